# `./run chaos` runs the harness. `make check` only shows that its checker can fail.
TESTS += tests/chaos/checker_test.py
EXTRA_DIST += tests/chaos/chaos.py tests/chaos/checker.py tests/chaos/checker_test.py \
	tests/chaos/cluster.py tests/chaos/faults.py tests/chaos/harness.py tests/chaos/history.py \
	tests/chaos/moves.py tests/chaos/network.py tests/chaos/probes.py tests/chaos/processes.py \
	tests/chaos/twin.py tests/chaos/workers.py
