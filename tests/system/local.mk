SYSTEM_TESTS = \
	tests/system/concurrency_test \
	tests/system/large_test \
	tests/system/refusal_test \
	tests/system/training_test \
	tests/system/variables_test \
	tests/system/vectors_test
check_PROGRAMS += $(SYSTEM_TESTS)
TESTS += $(SYSTEM_TESTS)
CONCURRENT_TESTS += tests/system/concurrency_test
EXTRA_DIST += tests/data/vectors.jsonl
