# The real CUDA kernels and staging, built for the host. See cuda_runtime_api.h.
STANDIN_CPPFLAGS = -I$(top_srcdir)/tests/standin $(AM_CPPFLAGS)
STANDIN_LIBS = tests/standin/libstandin.a server/libshard.la -lstdc++ -lm

check_LIBRARIES += tests/standin/libstandin.a
tests_standin_libstandin_a_CPPFLAGS = $(STANDIN_CPPFLAGS)
tests_standin_libstandin_a_CFLAGS = $(AM_CFLAGS) -Werror=unused-result
tests_standin_libstandin_a_CXXFLAGS = -std=gnu++17 $(CHECKING_CFLAGS) \
	$(KERNEL_FLAGS) -Wall -Wno-unused-variable
tests_standin_libstandin_a_SOURCES = \
	$(CUDA_DEVICE_FILES) \
	kernels/cuda/launch.c \
	tests/standin/cuda_runtime_api.h \
	tests/standin/grid.c \
	tests/standin/intrinsics.h \
	tests/standin/memory.c \
	tests/standin/sets/atomic_f32.cc tests/standin/sets/atomic_f64.cc \
	tests/standin/sets/wide_f32.cc tests/standin/sets/wide_f64.cc \
	tests/standin/standin.h \
	tests/standin/streams.c \
	tests/standin/warp.c

check_PROGRAMS += tests/standin/paramd
tests_standin_paramd_SOURCES =
tests_standin_paramd_LDADD = server/libdaemon.la $(STANDIN_LIBS) $(JEMALLOC_LIBS)

check_PROGRAMS += tests/standin/daemon_test tests/standin/staging_test
TESTS += tests/standin/daemon_test tests/standin/staging_test
tests_standin_staging_test_CPPFLAGS = $(STANDIN_CPPFLAGS)
tests_standin_staging_test_LDADD = tests/support/libsuite.la $(STANDIN_LIBS)

check_PROGRAMS += tests/standin/blocks_test
TESTS += tests/standin/blocks_test
tests_standin_blocks_test_SOURCES = tests/unit/blocks_test.c
tests_standin_blocks_test_CPPFLAGS = $(STANDIN_CPPFLAGS) -DON_STANDIN
tests_standin_blocks_test_LDADD = $(tests_standin_staging_test_LDADD)

# The system tests that reach a kernel, once more. Their names are not files.
STANDIN_TESTS = \
	tests/standin/checkpoint_test.standin \
	tests/standin/concurrency_test.standin \
	tests/standin/constrained_test.standin \
	tests/standin/extremes_test.standin \
	tests/standin/follow_test.standin \
	tests/standin/half_test.standin \
	tests/standin/keyed_model_test.standin \
	tests/standin/keyed_test.standin \
	tests/standin/option_refusal_test.standin \
	tests/standin/reference_test.standin \
	tests/standin/refusal_test.standin \
	tests/standin/resend_test.standin \
	tests/standin/restart_test.standin \
	tests/standin/same_bits_test.standin \
	tests/standin/shutdown_test.standin \
	tests/standin/training_test.standin \
	tests/standin/variables_test.standin \
	tests/standin/vectors_test.standin \
	tests/standin/worked_values_test.standin
TESTS += $(STANDIN_TESTS)
TEST_EXTENSIONS += .standin
STANDIN_LOG_COMPILER = $(top_srcdir)/tests/standin/on_standin.sh
$(STANDIN_TESTS): ;
EXTRA_DIST += tests/standin/on_standin.sh
