# How paramd builds on other systems. `make check` runs the tests, and `./run trials` the trials.
check_PROGRAMS += tests/systems/grpc_log_test
TESTS += tests/systems/grpc_log_test tests/systems/configure_test.sh
EXTRA_DIST += \
	tests/systems/conda.sh \
	tests/systems/configure_test.sh \
	tests/systems/debian13.sh \
	tests/systems/environment.sh \
	tests/systems/pythons.sh \
	tests/systems/trials.sh
