# The models of failover and of a move, checked with Spin.
TESTS += tests/model/failover_test.py tests/model/move_test.py
EXTRA_DIST += tests/model/failover.pml tests/model/failover_test.py \
	tests/model/move.pml tests/model/move_test.py tests/model/verifier.py
