"""Every test gets daemons of its own, which take a few hundredths of a second to start."""

import contextlib
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

import pytest

import paramd
from failing import Nodes
from hosts import Hosts
from managed import Etcd
from support import Cluster

# Programs that the tests start must import the same package.
os.environ["PYTHONPATH"] = str(Path(paramd.__file__).parents[1])


@pytest.fixture(autouse=True)
def transport_by_name(request, monkeypatch):
    """Half of the tests share memory and half use TCP, unless PARAMD_TRANSPORT says which."""
    if "PARAMD_TRANSPORT" not in os.environ:
        uses_tcp = zlib.crc32(request.node.name.encode()) % 2
        monkeypatch.setenv("PARAMD_TRANSPORT", "tcp" if uses_tcp else "auto")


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


@pytest.fixture
def stack(tmp_path):
    with contextlib.ExitStack() as running:
        yield running


@pytest.fixture
def start_nodes(stack):
    """start_nodes(count, *flags) gives Nodes, which have settled unless there are none."""

    def start(count, *flags, etcd=None, **options):
        etcd = etcd or stack.enter_context(Etcd())
        nodes = stack.enter_context(Nodes(etcd, count, *flags, **options))
        if count:
            nodes.settle()
        return nodes

    return start
