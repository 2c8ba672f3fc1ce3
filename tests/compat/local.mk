EXTRA_DIST += tests/bench/beside_release.py \
	tests/compat/build_release.sh \
	tests/compat/builds.py \
	tests/compat/conftest.py \
	tests/compat/mixed_cluster.py \
	tests/compat/model.py \
	tests/compat/pytest.ini \
	tests/compat/python_api.py \
	tests/compat/releases \
	tests/compat/run.sh \
	tests/compat/test_c_api.py \
	tests/compat/test_daemon.py \
	tests/compat/test_managed.py \
	tests/compat/test_new_requests.py \
	tests/compat/test_paramctl.py \
	tests/compat/test_programs.py \
	tests/compat/test_protocol.py \
	tests/compat/test_python_api.py \
	tests/compat/test_saved_state.py \
	tests/compat/test_upgrade.py \
	tests/compat/witness.c \
	tests/compat/worker.py
