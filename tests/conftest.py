"""Fixtures for the Python tests of the daemon."""

import contextlib

import pytest

from daemons import SOURCE, Daemon, output_of, require


@pytest.fixture
def cleanup(tmp_path):
    """What is entered here is left when the test ends, the last first, before tmp_path goes."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start(cleanup):
    """start(*flags) gives a Daemon that is listening on a free port."""

    def start_daemon(*flags, **options):
        daemon = cleanup.enter_context(Daemon("--listen=127.0.0.1:0", *flags, **options))
        daemon.wait_until_listening()
        return daemon

    return start_daemon


@pytest.fixture
def make_credentials(tmp_path_factory):
    """Each call gives a new directory, with the files that make_credentials.sh describes."""
    require("openssl")

    def make():
        folder = tmp_path_factory.mktemp("credentials")
        output_of(SOURCE / "tests/support/make_credentials.sh", folder)
        return folder

    return make
