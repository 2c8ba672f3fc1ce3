UNIT_TESTS = tests/unit/blocks_test tests/unit/groups_test tests/unit/kernels_test \
	tests/unit/key_table_test tests/unit/rows_test tests/unit/shard_test tests/unit/shrinking_test
UNIT_LIBS = tests/support/libsuite.la server/libshard.la
check_PROGRAMS += $(UNIT_TESTS)
TESTS += $(UNIT_TESTS)

tests_unit_blocks_test_LDADD = $(UNIT_LIBS)
tests_unit_groups_test_LDADD = $(UNIT_LIBS)
tests_unit_kernels_test_LDADD = $(UNIT_LIBS)
tests_unit_key_table_test_LDADD = $(UNIT_LIBS)
tests_unit_rows_test_LDADD = $(UNIT_LIBS)
tests_unit_shard_test_LDADD = $(UNIT_LIBS)
tests_unit_shrinking_test_LDADD = $(UNIT_LIBS)

# One test for each instruction set. Their names are not files.
check_PROGRAMS += tests/unit/kernel_digest
tests_unit_kernel_digest_LDADD = kernels/libkernels.la kernels/libinitial.la kernels/libhalf.la
DIGEST_TESTS = tests/unit/atomic.digest tests/unit/avx2.digest tests/unit/avx512.digest \
	tests/unit/neon.digest
TESTS += $(DIGEST_TESTS)
TEST_EXTENSIONS += .digest
DIGEST_LOG_COMPILER = env KERNEL_FLAGS='$(KERNEL_FLAGS)' $(top_srcdir)/tests/unit/same_as_scalar.sh
$(DIGEST_TESTS): ;
EXTRA_DIST += tests/unit/same_as_scalar.sh

TESTS += tests/unit/compiled_kernels.sh
EXTRA_DIST += tests/unit/compiled_kernels.sh

CHECKPOINT_TESTS = tests/unit/checkpoint_damage_test tests/unit/checkpoint_fault_test \
	tests/unit/checkpoint_increment_test tests/unit/checkpoint_v1_test tests/system/crash_test
check_PROGRAMS += $(CHECKPOINT_TESTS)
TESTS += $(CHECKPOINT_TESTS)
EXTRA_DIST += tests/data/checkpoint-v1 tests/data/checkpoint-v2-chain

check_LTLIBRARIES += tests/unit/librig.la
tests_unit_librig_la_SOURCES = \
	tests/unit/checkpoint_churn.c tests/unit/checkpoint_churn.h \
	tests/unit/checkpoint_model.c tests/unit/checkpoint_model.h \
	tests/unit/checkpoint_rig.c tests/unit/checkpoint_rig.h \
	tests/unit/faulty_disk.c tests/unit/faulty_disk.h
RIG_LIBS = tests/unit/librig.la tests/support/libcluster.la server/libcheckpoint.la $(UNIT_LIBS)
tests_unit_checkpoint_damage_test_LDADD = $(RIG_LIBS)
tests_unit_checkpoint_fault_test_LDADD = $(RIG_LIBS)
tests_unit_checkpoint_increment_test_LDADD = $(RIG_LIBS)
tests_unit_checkpoint_v1_test_LDADD = $(RIG_LIBS)

check_PROGRAMS += tests/unit/allocation_test
TESTS += tests/unit/allocation_test
FAULTY_HEAP_CALLS = malloc calloc realloc reallocarray aligned_alloc posix_memalign strdup free \
	mmap mremap munmap arena_array arena_zeros arena_copy arena_string \
	pthread_mutex_lock pthread_mutex_trylock pthread_mutex_unlock pthread_rwlock_rdlock \
	pthread_rwlock_tryrdlock pthread_rwlock_wrlock pthread_rwlock_trywrlock pthread_rwlock_unlock
tests_unit_allocation_test_SOURCES = tests/unit/allocation_test.c \
	tests/unit/faulty_heap.c tests/unit/faulty_heap.h $(PLAYER_FILES)
nodist_tests_unit_allocation_test_SOURCES = $(PLAYER_MESSAGES)
tests_unit_allocation_test_LDFLAGS = $(PLAYER_LINK_FLAGS) $(FAULTY_HEAP_CALLS:%=-Wl,--wrap=%)
tests_unit_allocation_test_LDADD = tests/support/libsuite.la tests/support/libcluster.la \
	server/libdaemon.la server/libshard.la
EXTRA_tests_unit_allocation_test_DEPENDENCIES = $(PLAYER_BINARIES)

check_PROGRAMS += tests/unit/replay_test
TESTS += tests/unit/replay_test
tests_unit_replay_test_SOURCES = tests/unit/replay_test.c $(PLAYER_FILES) \
	tests/support/local_move.c tests/support/local_move.h
nodist_tests_unit_replay_test_SOURCES = $(PLAYER_MESSAGES)
tests_unit_replay_test_LDFLAGS = $(PLAYER_LINK_FLAGS)
tests_unit_replay_test_LDADD = $(tests_unit_allocation_test_LDADD)
EXTRA_tests_unit_replay_test_DEPENDENCIES = $(PLAYER_BINARIES)

TESTS += tests/unit/layers_test.py
EXTRA_DIST += tests/unit/layers_test.py
