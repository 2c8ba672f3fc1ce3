"""Every test gets daemons of its own, which take a few hundredths of a second to start."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

import paramd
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
