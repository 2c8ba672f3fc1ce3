# A test program is one file with its own name. It gets these libraries unless it names its own.
AM_CPPFLAGS += $(CHECK_CFLAGS) $(JANSSON_CFLAGS) \
	-DBUILD_DIR='"$(abs_top_builddir)"' -DSOURCE_DIR='"$(abs_top_srcdir)"'
LDADD = tests/support/libsuite.la tests/support/libcluster.la libparamd.la

noinst_LTLIBRARIES += tests/support/libcluster.la
tests_support_libcluster_la_SOURCES = \
	tests/support/cluster.c tests/support/cluster.h \
	tests/support/credentials.c tests/support/credentials.h \
	tests/support/process.c tests/support/process.h \
	tests/support/scratch.c tests/support/scratch.h

check_LTLIBRARIES += tests/support/libsuite.la
tests_support_libsuite_la_LIBADD = $(CHECK_LIBS) $(JANSSON_LIBS) -lm
tests_support_libsuite_la_SOURCES = \
	tests/support/fixture.c tests/support/fixture.h \
	tests/support/relay.c tests/support/relay.h \
	tests/support/suite.c tests/support/suite.h \
	tests/support/threads.c tests/support/threads.h

# The system tests that `./run sanitize` also runs under ThreadSanitizer.
CONCURRENT_TESTS =
# For `./run sanitize --quick`.
MEMORY_TESTS = tests/unit/allocation_test tests/unit/replay_test tests/unit/shard_test \
	tests/unit/shrinking_test tests/unit/checkpoint_damage_test tests/unit/checkpoint_increment_test \
	tests/system/follow_test tests/system/keyed_test tests/system/model_file_test \
	tests/system/resend_test tests/system/ring_test tests/system/variables_test
EXTRA_DIST += tests/summarize.sh tests/support/make_credentials.sh

# `make check` also runs the Python tests of the daemon, with $(PYTHON)'s pytest.
TEST_EXTENSIONS += .py
PY_LOG_COMPILER = $(top_srcdir)/tests/support/run_pytest.sh $(PYTHON)
EXTRA_DIST += tests/conftest.py tests/support/daemons.py tests/support/managed.py \
	tests/support/probing.py tests/support/relay.py tests/support/run_pytest.sh \
	tests/support/slow_disk.c tests/support/stock.py tests/support/systemd_stand_in.py \
	tests/support/staging.py tests/support/waiting.py

include tests/standin/local.mk
include tests/unit/local.mk
include tests/system/local.mk

EXTRA_DIST += client/examples/first_push.c tests/installed.sh
installcheck-local:
	$(top_srcdir)/tests/installed.sh $(bindir) $(libdir) $(pkgconfigdir)
