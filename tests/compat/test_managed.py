"""A release's client works on a managed cluster until its map changes, and is told the truth."""

import json
import subprocess
import sys

import pytest

import paramd
from managed import Etcd, Managed
from waiting import PATIENCE, eventually

WORKER = """
import json, sys, paramd
with paramd.connect(sys.argv[1], timeout=float(sys.argv[2])) as ps:
    w, pushes = ps["w"], 0
    try:
        while True:
            w.push([[-1]] * 8192)
            pushes += 1
    except paramd.Error as error:
        print(json.dumps({"pushes": pushes, "outcome": error.outcome, "message": str(error)}))
"""
MORE_THAN_ACKNOWLEDGED = {"not_applied": {0}, "applied": {1}}


@pytest.mark.parametrize("shards", [1, 2])
def test_a_push_that_meets_a_switchover_has_a_true_outcome(install, shards):
    parts = install("new_daemon")
    with Etcd() as etcd, Managed(etcd, 2 * shards, f"--shards={shards}") as nodes:
        nodes.settle()
        with paramd.connect(nodes.address, PATIENCE) as ps:
            w = ps.create("w", (8192, 1), optimizer=paramd.Optimizer("sgd", lr=1), layout="spread")
            seed = nodes.one("primary" if shards == 1 else "standby").address
            command = [sys.executable, "-c", WORKER, seed, str(PATIENCE)]
            with subprocess.Popen(command, env=parts.environment, stdout=subprocess.PIPE) as worker:
                try:
                    eventually(lambda: w.step > 5 or worker.poll() is not None)
                    assert worker.poll() is None
                    nodes.ctl("switchover", 0)
                    told = json.loads(worker.communicate(timeout=PATIENCE)[0])
                finally:
                    worker.kill()
            assert "not a primary" in told["message"]
            more = set((w.pull() - told["pushes"]).flat)
            assert more <= MORE_THAN_ACKNOWLEDGED.get(told["outcome"], {0, 1})
    parts.assert_ran(parts.library, parts.extension)
