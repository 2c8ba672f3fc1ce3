SYSTEM_TESTS = \
	tests/system/concurrency_test \
	tests/system/config_test \
	tests/system/daemon_test \
	tests/system/deadline_test \
	tests/system/large_test \
	tests/system/refusal_test \
	tests/system/resend_test \
	tests/system/restart_test \
	tests/system/training_test \
	tests/system/variables_test \
	tests/system/vectors_test
check_PROGRAMS += $(SYSTEM_TESTS)
TESTS += $(SYSTEM_TESTS) tests/system/stock_client_test.py
CONCURRENT_TESTS += tests/system/concurrency_test tests/system/deadline_test tests/system/resend_test
EXTRA_DIST += tests/data/vectors.jsonl tests/system/stock_client_test.py
