noinst_PROGRAMS += client/examples/classifier
client_examples_classifier_CFLAGS = $(AM_CFLAGS) -ftree-vectorize
client_examples_classifier_LDADD = libparamd.la -lunistring -lm
client_examples_classifier_SOURCES = \
	client/examples/corpus.c client/examples/corpus.h \
	client/examples/dictionary.c client/examples/dictionary.h \
	client/examples/evaluate.c client/examples/evaluate.h \
	client/examples/lines.c client/examples/lines.h \
	client/examples/main.c \
	client/examples/model.c client/examples/model.h \
	client/examples/must.h \
	client/examples/options.c client/examples/options.h \
	client/examples/schedule.c client/examples/schedule.h \
	client/examples/train.c client/examples/train.h

noinst_PROGRAMS += client/examples/constrained
client_examples_constrained_LDADD = libparamd.la -lm
client_examples_constrained_SOURCES = client/examples/constrained.c client/examples/must.h

EXTRA_DIST += client/examples/demo.sh

check_PROGRAMS += tests/system/constrained_test tests/system/example_test
TESTS += tests/system/constrained_test tests/system/example_test
tests_system_constrained_test_SOURCES = tests/system/constrained_test.c
tests_system_example_test_SOURCES = tests/system/example_test.c
