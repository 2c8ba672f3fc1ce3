"""A release's own examples and tests, unchanged, on mixes of its parts and today's.

Left out are those that depend on timing, and those that an addition would fail: on the exact text
of a table, on the version, on the files of a checkpoint, or on a new feature being refused.
"""

import importlib.util
import sys

import pytest

from builds import build_release, link

EXIT_SKIPPED = 77
EXAMPLES = ["client/examples/classifier", "client/examples/constrained"]
C_TESTS = ["constrained", "example", "half", "restart", "training", "vectors", "worked_values"]
# It cuts connections at given messages, which only the release's own library is bound to send.
RESEND_TEST = "resend"

PYTHON_TESTS = [
    "test_checkpoints.py",
    "test_data.py",
    "test_following.py",
    "test_futures.py::test_futures_take_effect_in_order",
    "test_futures.py::test_close_cancels_pulls",
    "test_groups.py",
    "test_keyed.py",
    "test_variables.py",
]
PYTHON_TESTS_LEFT_OUT = [
    "test_a_fork_fails_at_once_and_exit_needs_no_close",
    "test_a_replica_answers_through_a_restart",
    "test_a_stalled_worker_is_dropped_and_rejoins",
    "test_closing_cancels_calls_in_other_threads",
    "test_closing_under_lookups_is_safe",
    "test_connect_options",
    "test_failures_have_their_own_classes",
    "test_status_reports_every_shard",
    "test_the_rest_go_on_when_a_worker_is_killed",
    "test_the_safetensors_package_reads_a_checkpoint_by_the_docs",
    "test_torch_tensors",
]
TORCH_TESTS = [
    "test_torch_keyed.py::test_training_is_pytorchs",
    "test_torch_optimizer.py::test_sparse_adam_beside_adam_follows_local_training",
    "test_torch_restart.py::test_training_goes_on_exactly_from_a_restore",
    "test_torch_worker.py::test_three_sync_workers_equal_one_with_the_batches_joined",
]
STOCK_CLIENT_TESTS = [
    "a_keyed_variable",
    "a_write",
    "list_",
    "promise_3",
    "promise_5",
    "set_",
    "sums",
]


@pytest.fixture(scope="session")
def c_programs(version):
    tests = [f"tests/system/{name}_test" for name in [*C_TESTS, RESEND_TEST]]
    return build_release(version, *EXAMPLES, *tests).directory


def unwrapped(program):
    """The binary behind libtool's wrapper, which would choose the release's library."""
    return program.parent / ".libs" / program.name


@pytest.mark.parametrize(
    ("mix", "name"),
    [
        *(("new_daemon_and_library", name) for name in C_TESTS),
        *(("old_daemon", name) for name in C_TESTS),
        *(("new_daemon", name) for name in ["restart", "training", RESEND_TEST]),
    ],
)
def test_c_programs(install, c_programs, mix, name):
    parts = install(mix)
    for example in EXAMPLES:
        link(parts.root / example, unwrapped(c_programs / example))
    link(parts.root / "tests/data", c_programs / "tests/data")
    program = unwrapped(c_programs / f"tests/system/{name}_test")
    report = parts.output_of(program, PARAMD_TEST_ROOT=str(parts.root), CK_VERBOSITY="normal")
    assert "100%: Checks: " in report and "Checks: 0," not in report
    parts.assert_ran(parts.daemon, parts.library)


def run_python_tests(release, parts, tests, *options):
    folder = release.source / "client/python/tests"
    parts.output_of(
        *(sys.executable, "-m", "pytest", "--quiet", "--tb=short", "--maxfail=3"),
        f"--override-ini=pythonpath={parts.python_path}",
        f"--basetemp={parts.root / 'tmp'}",
        *options,
        *(folder / test for test in tests),
    )
    parts.assert_ran(parts.daemon, parts.library, parts.extension)


@pytest.mark.parametrize("mix", ["new_daemon", "new_daemon_and_library", "old_daemon", "today"])
def test_python_programs(install, release, mix):
    chosen = f"not ({' or '.join(PYTHON_TESTS_LEFT_OUT)})"
    run_python_tests(release, install(mix), PYTHON_TESTS, "-k", chosen)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
@pytest.mark.parametrize("mix", ["new_daemon_and_library", "old_daemon"])
def test_torch_programs(install, release, mix):
    run_python_tests(release, install(mix), TORCH_TESTS)


def test_a_stock_grpc_client_with_the_released_proto(install, release):
    parts = install("new_daemon")
    patterns = [f"-k{pattern}" for pattern in STOCK_CLIENT_TESTS]
    done = parts.run(release.source / "tests/system/stock_client_test.py", *patterns)
    if done.returncode == EXIT_SKIPPED:
        pytest.skip(done.stdout.strip())
    assert done.returncode == 0 and "Ran 0 tests" not in done.stderr, done.stderr
    parts.assert_ran(parts.daemon)
