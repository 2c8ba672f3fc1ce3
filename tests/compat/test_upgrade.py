"""A cluster goes from a release to today's daemon one shard at a time, while two workers train."""

import json
import subprocess
import sys

import numpy as np
import pytest

import model
import paramd
from builds import HERE, PATIENCE_SECONDS
from mixed_cluster import MixedCluster
from waiting import eventually
from worker import IDS, ROWS

WORKERS = 2


def create_counters(ps):
    sgd = paramd.Optimizer("sgd", lr=1)
    for name, rows in {"dense": ROWS, "sparse": ROWS, "keyed": None, "shared": ROWS}.items():
        ps.create(name, (rows, WORKERS), optimizer=sgd, layout="spread")


def counts(ps):
    """A column for each worker."""
    return np.concatenate(
        [ps["dense"].pull(), ps["sparse"].pull(IDS), ps["keyed"].pull(IDS, read_only=True)]
    )


def start_worker(cluster, parts, rank):
    command = [sys.executable, HERE / "worker.py", cluster.addresses[0], str(rank), str(WORKERS)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    worker = cluster.enter_context(subprocess.Popen(command, env=parts.environment, **pipes))
    cluster.callback(worker.kill)
    return worker


def wait_for_training(ps, workers):
    target = ps["shared"].step + 5
    eventually(lambda: ps["shared"].step >= target or any(worker.poll() for worker in workers))
    assert not any(worker.poll() for worker in workers), "a worker failed"


# Shard 0 writes the manifests and keeps the groups, so it goes first in one and last in the other.
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)], ids=["0_first", "0_last"])
def test_no_push_is_lost_or_doubled_and_every_save_restores(
    install, release, today, tmp_path, order
):
    installations = [install("release"), install("today")]
    with MixedCluster(tmp_path / "data", len(order)) as cluster:
        cluster.start(release.daemon)
        ps = cluster.enter_context(cluster.connect())
        model.create(ps)
        at_rest = model.state(ps)
        create_counters(ps)
        workers = [start_worker(cluster, parts, rank) for rank, parts in enumerate(installations)]
        wait_for_training(ps, workers)

        bounds = {}
        for shard in order:
            cluster.upgrade(shard, today.daemon)
            wait_for_training(ps, workers)
            before = counts(ps)
            ps.save(f"after-{shard}")
            bounds[f"after-{shard}"] = before, counts(ps)
            wait_for_training(ps, workers)

        for worker in workers:
            worker.stdin.close()
        assert [worker.wait(PATIENCE_SECONDS) for worker in workers] == [0] * WORKERS
        reports = [json.load(worker.stdout) for worker in workers]
        for parts in installations:
            parts.assert_ran(parts.library, parts.extension)
        pushes = [report["pushes"] for report in reports]
        assert (counts(ps) == pushes).all()
        assert {ps[name].step for name in ("dense", "sparse", "keyed")} == {sum(pushes)}
        assert (ps["shared"].pull() == max(report["steps"] for report in reports)).all()

        assert ps.status().loss is None
        for name, (before, after) in bounds.items():
            ps.restore(name)
            restored = counts(ps)
            assert ((before <= restored) & (restored <= after)).all(), name
            model.assert_state(ps, at_rest)
