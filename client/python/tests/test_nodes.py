"""local_cluster with standbys, and the operator's methods."""

import os
import signal
import tempfile

import pytest

import paramd
from daemons import require
from support import is_running


def test_a_missing_etcd_is_explained(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(paramd.NotFoundError, match="etcd-server"):
        paramd.local_cluster(standbys=1)
    with pytest.raises(paramd.InvalidError, match="standbys"):
        paramd.local_cluster(standbys=4)


def test_a_static_cluster_has_no_nodes():
    with paramd.local_cluster(1) as cluster, cluster.connect() as ps:
        assert ps.status().shards[0].replication is None
        assert cluster.primary_pid(0) == cluster.pids[0]
        for method in (ps.nodes, ps.scale, ps.compare, ps.rebuild):
            with pytest.raises(paramd.UnsupportedError, match="static"):
                method()


def test_a_restart_is_a_failover_and_nothing_is_left_behind(monkeypatch, tmp_path):
    require("etcd")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("ETCD_DATA_DIR", str(tmp_path / "another"))
    with paramd.local_cluster(2, standbys=1, threads=1) as cluster, cluster.connect() as ps:
        nodes = ps.nodes()
        assert nodes.settled
        assert [(node.shard, node.role) for node in nodes.nodes] == [
            (shard, role) for shard in range(2) for role in ("primary", "standby")
        ]
        assert {node.address for node in nodes.nodes} == set(cluster.address.split(","))
        w = ps.create("w", 64, init=1, layout="spread")
        killed = cluster.primary_pid(1)
        cluster.restart(1)
        assert not is_running(killed) and ps.nodes().shards[1].primary == nodes.nodes[3].address
        assert [shard.replication.failovers for shard in ps.status().shards] == [0, 1]
        ps.switchover(0)
        assert ps.nodes().shards[0].primary == nodes.nodes[1].address
        assert set(w.pull()) == {1}
        comparison = ps.compare()
        assert comparison and [shard.variables for shard in comparison.shards] == [1, 1]

        with pytest.warns(RuntimeWarning, match="3 of the 4"):
            ps.drain(nodes.nodes[0].address)
        assert not ps.compare()
        pids = cluster.pids
        assert len(list(tmp_path.iterdir())) == 1
    assert not any(map(is_running, pids)) and not list(tmp_path.iterdir())


def test_progress_can_end_a_wait_and_only_an_admin_may_manage(tmp_path):
    require("etcd")
    admin, reader = tmp_path / "admin", tmp_path / "reader"
    admin.write_text("a" * 16)
    reader.write_text("r" * 16)
    tokens = {"admin_token_file": admin, "reader_token_file": reader}
    with paramd.local_cluster(1, standbys=0, threads=1, **tokens) as cluster:
        with cluster.connect(token_file=reader) as ps:
            assert ps.nodes().settled
            for method in (ps.compare, ps.rebuild, lambda: ps.scale(standbys=1)):
                with pytest.raises(paramd.ForbiddenError):
                    method()

        def give_up(phase, *_):
            if phase == "waiting for nodes":
                raise KeyboardInterrupt

        with cluster.connect(token_file=admin) as ps:
            with pytest.raises(KeyboardInterrupt):
                ps.scale(standbys=1, progress=give_up)
            assert ps.nodes().standbys == 1
            with pytest.raises(paramd.ConflictError, match="not lost"):
                ps.recover(0)
            os.kill(cluster.primary_pid(0), signal.SIGKILL)
            with pytest.raises(paramd.Error, match="no node answers"):
                ps.rebuild(timeout=0.2)


def test_a_local_cluster_grows_into_its_spares():
    require("etcd")
    with pytest.raises(paramd.InvalidError, match="managed"):
        paramd.local_cluster(spares=1)
    with (
        paramd.local_cluster(1, standbys=0, spares=1, threads=1) as cluster,
        cluster.connect() as ps,
    ):
        users = ps.create("users", (None, 2), init=1)
        users.pull(range(1000))
        plan = ps.plan_scale(shards=2, rate=1 << 10)
        assert plan and plan.least_time == plan.bytes / 1024 and plan.flows[0].target == 1
        assert "too few nodes" in ps.plan_scale(shards=3).problem
        with pytest.raises(paramd.ExhaustedError, match="too few nodes"):
            ps.scale(shards=2, standbys=1)
        with pytest.raises(paramd.ConflictError, match="no move"):
            ps.cancel_scale()

        scan = users.scan(batch_size=100)
        next(scan)
        ps.scale(shards=2)
        with pytest.raises(paramd.AbortedError):
            list(scan)
        assert sorted(key for keys in users.scan() for key in keys) == list(range(1000))
        nodes = ps.nodes()
        assert (nodes.settled, nodes.wanted_shards, nodes.move) == (True, 2, None)
        assert {cluster.primary_pid(0), cluster.primary_pid(1)} == set(cluster.pids)
