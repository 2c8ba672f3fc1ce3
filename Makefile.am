# One non-recursive build. Each directory lists its own files in local.mk.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir) -I$(top_srcdir)/client/include $(GRPC_CFLAGS) $(PROTOBUF_C_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden $(CHECKING_CFLAGS) \
	-Wall -Wextra -Wshadow -Wformat=2 -Wvla -Wstrict-prototypes -Wmissing-prototypes \
	-Wno-missing-field-initializers

bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
noinst_LIBRARIES =
check_LIBRARIES =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
BUILT_SOURCES =
CLEANFILES =
TESTS =
TEST_EXTENSIONS =
EXTRA_DIST = README.md docs run

include kernels/local.mk
include common/local.mk
include proto/local.mk
include server/local.mk
include server/node/local.mk
include server/moves/local.mk
include server/remote/local.mk
include server/metrics/local.mk
include client/files/local.mk
include client/lib/local.mk
include client/cli/local.mk
include client/python/local.mk
include client/examples/local.mk
include tests/local.mk
include tests/bench/local.mk
include tests/chaos/local.mk
include tests/compat/local.mk
include tests/fuzz/local.mk
include tests/model/local.mk
include tests/soak/local.mk
include tests/systems/local.mk
include packaging/local.mk
