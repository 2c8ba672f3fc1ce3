"""Every test gets daemons of its own, which take a few hundredths of a second to start."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

import paramd
from hosts import Hosts
from support import Cluster

# Programs that the tests start must import the same package.
os.environ["PYTHONPATH"] = str(Path(paramd.__file__).parents[1])


@pytest.fixture
def cluster() -> Iterator[Cluster]:
    with Cluster(2, "--threads=2") as daemons:
        yield daemons


@pytest.fixture
def ps(cluster: Cluster) -> Iterator[paramd.Client]:
    with cluster.connect() as client:
        yield client


@pytest.fixture
def start_hosts(tmp_path_factory):
    """start_hosts(shards, *flags) gives Hosts that are serving."""
    with contextlib.ExitStack() as running:

        def start(shards, *flags, **options):
            root = tmp_path_factory.mktemp("hosts")
            hosts = running.enter_context(Hosts(root, shards, *flags, **options))
            hosts.start()
            return hosts

        yield start
