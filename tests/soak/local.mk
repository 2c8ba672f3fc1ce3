# With no arguments the soak runs for a few seconds. `./run soak` gives it longer.
check_PROGRAMS += tests/soak/soak tests/soak/network_test tests/soak/network_names_test
TESTS += tests/soak/soak tests/soak/network_test tests/soak/network_names_test

tests_soak_soak_LDADD = $(LDADD) common/libcommon.la -lm
tests_soak_soak_SOURCES = \
	server/config/setting_values.c \
	tests/soak/faults.c tests/soak/faults.h \
	tests/soak/footprint.c tests/soak/footprint.h \
	tests/soak/ledger.c tests/soak/ledger.h \
	tests/soak/soak.c \
	tests/soak/workers.c tests/soak/workers.h

tests_soak_network_test_SOURCES = \
	tests/soak/ledger.c tests/soak/ledger.h \
	tests/soak/network.c tests/soak/network.h \
	tests/soak/network_test.c

tests_soak_network_names_test_SOURCES = \
	tests/soak/network.c tests/soak/network.h \
	tests/soak/network_names_test.c \
	tests/soak/network_resolver.c tests/soak/network_resolver.h
