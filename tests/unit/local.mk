UNIT_TESTS = tests/unit/kernels_test tests/unit/rows_test tests/unit/store_test
UNIT_LIBS = tests/support/libsuite.la server/libstore.la
check_PROGRAMS += $(UNIT_TESTS)
TESTS += $(UNIT_TESTS)

tests_unit_kernels_test_LDADD = $(UNIT_LIBS)
tests_unit_rows_test_LDADD = $(UNIT_LIBS)
tests_unit_store_test_LDADD = $(UNIT_LIBS)

# One test for each instruction set. Their names are not files.
check_PROGRAMS += tests/unit/kernel_digest
tests_unit_kernel_digest_LDADD = kernels/libkernels.la kernels/libhalf.la
DIGEST_TESTS = tests/unit/atomic.digest tests/unit/avx2.digest tests/unit/avx512.digest \
	tests/unit/neon.digest
TESTS += $(DIGEST_TESTS)
TEST_EXTENSIONS += .digest
DIGEST_LOG_COMPILER = env KERNEL_FLAGS='$(KERNEL_FLAGS)' $(top_srcdir)/tests/unit/same_as_scalar.sh
$(DIGEST_TESTS): ;
EXTRA_DIST += tests/unit/same_as_scalar.sh

TESTS += tests/unit/compiled_kernels.sh
EXTRA_DIST += tests/unit/compiled_kernels.sh
