"""Moves that meet a client or a variable in an unusual state."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import paramd
import stock
from daemons import output_of, require
from failing import Background
from support import SGD
from waiting import PATIENCE, eventually

SHAPE = (4096, 4)


def test_promise_10_a_variable_that_is_copied_again_at_the_switch_doubles_no_gradient(start_nodes):
    nodes = start_nodes(3, "--shards=3", "--standbys=0")
    with nodes.connect() as ps, nodes.connect() as other, ThreadPoolExecutor(1) as pool:
        ps.create("sign", SHAPE, optimizer=paramd.Optimizer("add_sign"), layout="spread")
        weights = ps.create("weights", SHAPE, optimizer=SGD, layout="spread")
        first, second = ps.join("group", 0, 2), other.join("group", 1, 2)
        step = pool.submit(first.push, {weights: -np.ones(SHAPE)})
        # The planner gives shard 1 this change, and shard 1 then lacks what it was sent.
        beta = stock.pb.Option(name="beta", number=0.5)
        for shard in 0, 2:
            stock.call(
                stock.connect(nodes.one("primary", shard)), "Set", variable="sign", options=[beta]
            )
        nodes.ctl("scale", "--shards=2")
        second.push({other["weights"]: -np.ones(SHAPE)})
        step.result(PATIENCE)
        assert set(weights.pull().flat) == {1}


@pytest.mark.parametrize("shards", [1, 3])
def test_promise_5_an_idle_client_hears_of_a_loss_from_before_a_move(start_nodes, tmp_path, shards):
    nodes = start_nodes(4, "--shards=2", "--standbys=0", f"--data-dir={tmp_path}")
    with nodes.connect() as idle, nodes.connect() as busy:
        weights = idle.create("weights", SHAPE, optimizer=SGD, layout="spread")
        idle.save("early")
        weights.push(-np.ones(SHAPE))
        nodes.one("primary", 1).kill()
        eventually(lambda: nodes.try_ctl("recover", 1).returncode == 0)
        with pytest.raises(paramd.StateLostError):
            busy["weights"].pull()
        nodes.ctl("scale", f"--shards={shards}")
        with pytest.raises(paramd.StateLostError, match=r"shard 1 .* was recovered"):
            weights.pull([0])
        for ps in idle, busy:  # each has been told once
            assert set(ps["weights"].pull().flat) == {0, 1}


def test_keys_that_have_moved_count_once_against_a_quota(start_nodes):
    nodes = start_nodes(3, "--standbys=0")
    with nodes.connect() as ps:
        large, growing = (ps.create(f"job/{name}", (None, 64), optimizer=SGD) for name in "ab")
        ps.push({large: (np.arange(100_000), np.ones((100_000, 64), np.float32))})
        nodes.ctl("quota", "job", "90M")
        keys = itertools.count(step=4)
        with Background(lambda: growing.pull(next(keys) + np.arange(4))) as training:
            nodes.ctl("scale", "--shards=3")
            training.goes_on()


def test_doctor_finds_a_checkpoint_whose_files_a_shrink_has_left_behind(start_nodes, tmp_path):
    nodes = start_nodes(0, "--shards=2", "--standbys=0")
    for name in "ab":
        nodes.add(f"--data-dir={tmp_path / name}")
    nodes.settle()
    with nodes.connect() as ps:
        ps.create("weights", SHAPE, layout="spread")
        ps.save("before")
        assert "checkpoint_incomplete" not in nodes.try_ctl("--json", "doctor").stdout
        assert "`paramctl save NAME`" in nodes.try_ctl("scale", "--shards=1").stderr
        assert "checkpoint_incomplete" in nodes.try_ctl("--json", "doctor").stdout
        ps.save("after")
        assert "checkpoint_incomplete" not in nodes.try_ctl("--json", "doctor").stdout


def test_a_spare_whose_old_record_has_reached_etcd_late_still_gets_a_shard(start_nodes):
    require("etcdctl")
    nodes = start_nodes(3, "--standbys=0")
    etcdctl = ["etcdctl", f"--endpoints={nodes.etcd.url}"]
    key = f"paramd/alive/{nodes.one('spare', None).address}"
    eventually(lambda: output_of(*etcdctl, "get", key))
    record = json.loads(output_of(*etcdctl, "get", "--print-value-only", key))
    stale = json.dumps(record | {"role": "syncing", "shard": 1})
    output_of(*etcdctl, "put", "--ignore-lease", key, stale)
    nodes.ctl("scale", "--shards=2")
