# The model of failover, checked with Spin.
TESTS += tests/model/failover_test.py
EXTRA_DIST += tests/model/failover.pml tests/model/failover_test.py
