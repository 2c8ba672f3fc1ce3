SYSTEM_TESTS = \
	tests/system/checkpoint_test \
	tests/system/concurrency_test \
	tests/system/config_test \
	tests/system/daemon_test \
	tests/system/deadline_test \
	tests/system/extremes_test \
	tests/system/follow_test \
	tests/system/group_test \
	tests/system/half_test \
	tests/system/host_memory_test \
	tests/system/host_process_test \
	tests/system/keyed_model_test \
	tests/system/keyed_test \
	tests/system/large_test \
	tests/system/memory_test \
	tests/system/model_file_test \
	tests/system/option_refusal_test \
	tests/system/reference_test \
	tests/system/refusal_test \
	tests/system/resend_test \
	tests/system/restart_test \
	tests/system/ring_test \
	tests/system/same_bits_test \
	tests/system/shutdown_test \
	tests/system/tls_test \
	tests/system/training_test \
	tests/system/variables_test \
	tests/system/vectors_test \
	tests/system/worked_values_test
check_PROGRAMS += $(SYSTEM_TESTS)
STOCK_TESTS = \
	tests/system/access_test.py \
	tests/system/alter_test.py \
	tests/system/edit_test.py \
	tests/system/audit_test.py \
	tests/system/certificate_dates_test.py \
	tests/system/late_gradient_test.py \
	tests/system/long_requests_test.py \
	tests/system/operations_test.py \
	tests/system/overload_test.py \
	tests/system/paramctl_faulty_nodes_test.py \
	tests/system/paramctl_nodes_test.py \
	tests/system/refused_resend_test.py \
	tests/system/resident_memory_test.py \
	tests/system/service_test.py \
	tests/system/stock_client_test.py \
	tests/system/stress_test.py \
	tests/system/sync_mean_test.py
TESTS += $(SYSTEM_TESTS) $(STOCK_TESTS)

# Those that move rows through libparamd, once more over TCP. Of the tests of arithmetic, one is
# enough. Their names are not files.
TCP_TESTS = \
	tests/system/tcp/checkpoint_test.tcp \
	tests/system/tcp/concurrency_test.tcp \
	tests/system/tcp/daemon_test.tcp \
	tests/system/tcp/deadline_test.tcp \
	tests/system/tcp/follow_test.tcp \
	tests/system/tcp/group_test.tcp \
	tests/system/tcp/half_test.tcp \
	tests/system/tcp/host_process_test.tcp \
	tests/system/tcp/keyed_model_test.tcp \
	tests/system/tcp/keyed_test.tcp \
	tests/system/tcp/model_file_test.tcp \
	tests/system/tcp/large_test.tcp \
	tests/system/tcp/memory_test.tcp \
	tests/system/tcp/refusal_test.tcp \
	tests/system/tcp/restart_test.tcp \
	tests/system/tcp/shutdown_test.tcp \
	tests/system/tcp/tls_test.tcp \
	tests/system/tcp/training_test.tcp \
	tests/system/tcp/variables_test.tcp \
	tests/system/tcp/vectors_test.tcp
TESTS += $(TCP_TESTS)
TEST_EXTENSIONS += .tcp
TCP_LOG_COMPILER = $(top_srcdir)/tests/system/over_tcp.sh
$(TCP_TESTS): ;
EXTRA_DIST += tests/system/over_tcp.sh

CONCURRENT_TESTS += tests/system/concurrency_test tests/system/deadline_test tests/system/resend_test \
	tests/system/checkpoint_test tests/system/group_test tests/system/shutdown_test \
	tests/system/follow_test tests/system/keyed_test tests/system/tls_test
EXTRA_DIST += tests/data/record_vectors.py tests/data/vectors.jsonl $(STOCK_TESTS)

tests_system_host_memory_test_SOURCES = tests/system/host_memory_test.c server/config/host_memory.c \
	server/config/cgroup.c
tests_system_host_memory_test_LDADD = $(LDADD) common/libcommon.la
tests_system_host_memory_test_CFLAGS = $(AM_CFLAGS)

OPTIMIZER_TEST_SUPPORT = \
	tests/system/shared_daemons.c tests/system/shared_daemons.h \
	tests/system/shorthand.c tests/system/shorthand.h
tests_system_extremes_test_SOURCES = \
	tests/system/extremes_test.c tests/system/shorthand.c tests/system/shorthand.h
tests_system_half_test_SOURCES = \
	tests/system/half_test.c $(OPTIMIZER_TEST_SUPPORT)
tests_system_option_refusal_test_SOURCES = \
	tests/system/option_refusal_test.c $(OPTIMIZER_TEST_SUPPORT)
tests_system_reference_test_SOURCES = \
	tests/system/reference_test.c $(OPTIMIZER_TEST_SUPPORT) \
	tests/system/reference.c tests/system/reference.h
tests_system_same_bits_test_SOURCES = \
	tests/system/same_bits_test.c $(OPTIMIZER_TEST_SUPPORT)
tests_system_worked_values_test_SOURCES = \
	tests/system/worked_values_test.c $(OPTIMIZER_TEST_SUPPORT)

SAVING_TEST_SUPPORT = \
	tests/system/saving_fixture.c tests/system/saving_fixture.h \
	tests/system/shorthand.c tests/system/shorthand.h
tests_system_checkpoint_test_SOURCES = tests/system/checkpoint_test.c $(SAVING_TEST_SUPPORT)
tests_system_shutdown_test_SOURCES = tests/system/shutdown_test.c $(SAVING_TEST_SUPPORT)

KEYED_TEST_SUPPORT = tests/system/keyed_fixture.c tests/system/keyed_fixture.h $(SAVING_TEST_SUPPORT)
tests_system_follow_test_SOURCES = tests/system/follow_test.c $(KEYED_TEST_SUPPORT)
tests_system_keyed_model_test_SOURCES = tests/system/keyed_model_test.c $(KEYED_TEST_SUPPORT)
tests_system_keyed_test_SOURCES = tests/system/keyed_test.c $(KEYED_TEST_SUPPORT)
EXTRA_DIST += tests/data/checkpoint-v1-keyed
