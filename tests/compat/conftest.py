"""Every test runs once for each line of `releases`."""

import os
from collections.abc import Callable
from pathlib import Path

import pytest

pytest.register_assert_rewrite("builds", "daemons", "mixed_cluster", "model")

from builds import HERE, Build, Installation, build_release, release_versions  # noqa: E402
from daemons import OWN_HOST, output_of  # noqa: E402

# The caller's server, credentials and devices are for some other cluster.
for name in [name for name in os.environ if name.startswith("PARAMD_")]:
    del os.environ[name]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--build-dir", type=Path, required=True, help="today's build")


@pytest.fixture(scope="session")
def today(pytestconfig: pytest.Config) -> Build:
    return Build(HERE.parents[1], pytestconfig.getoption("build_dir"))


@pytest.fixture(scope="session", params=release_versions())
def version(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture(scope="session")
def release(version: str, today: Build) -> Build:
    try:
        build = build_release(version, "python")
    except AssertionError as failure:
        pytest.exit(str(failure), pytest.ExitCode.TESTS_FAILED)
    assert not build.daemon.samefile(today.daemon), "today's build is the release itself"
    return build


@pytest.fixture(scope="session")
def install(
    release: Build, today: Build, tmp_path_factory: pytest.TempPathFactory
) -> Callable[[str], Installation]:
    """Makes a new installation of one of the mixes below."""
    witness = tmp_path_factory.mktemp("witness") / "witness.so"
    output_of("cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", witness, HERE / "witness.c")
    mixes = {
        # The clients, the library and the daemon.
        "release": (release, release, release),
        "new_daemon": (release, release, today),
        "new_daemon_and_library": (release, today, today),
        "old_daemon": (today, today, release),
        "today": (today, today, today),
    }

    def install_mix(mix: str) -> Installation:
        clients, library, daemon = mixes[mix]
        root = tmp_path_factory.mktemp(mix)
        return Installation(root, witness, clients=clients, library=library, daemon=daemon)

    return install_mix


@pytest.fixture(scope="session")
def credentials(release: Build, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder of certificates for loopback, with their keys, and a token for each role."""
    folder = tmp_path_factory.mktemp("credentials")
    names = "IP:127.0.0.1", f"IP:{OWN_HOST}"
    output_of(release.source / "tests/support/make_credentials.sh", folder, *names)
    return folder
