"""A managed cluster's checkpoints and saves, and shards that have lost every copy."""

import contextlib
import shutil
import time

import numpy as np
import pytest

import paramd
from daemons import PARAMD, free_address, require, run
from failing import IDS, Background, Counter, crash, switch_over
from support import SGD, Cluster
from waiting import PATIENCE, eventually


def test_a_restore_changes_standbys_too_and_a_checkpoint_outlives_its_node(start_nodes, tmp_path):
    nodes = start_nodes(4, "--shards=2", f"--data-dir={tmp_path}")
    with nodes.connect() as ps:
        counter = Counter(ps)
        counter()
        ps.save("first")
        counter()
        switch_over(nodes, 0)
        ps.save("second", incremental=True)
        for name, pushes, shard in ("first", 3, 1), ("second", 6, 0):
            nodes.settle()
            ps.restore(name)
            nodes.ctl("compare")
            crash(nodes, shard)
            counter.pushes = pushes
            counter()
        assert ps.status().loss is None


def test_a_job_keeps_its_quota_and_its_restore(start_nodes, tmp_path):
    nodes = start_nodes(2, f"--data-dir={tmp_path}")
    with nodes.connect() as ps, nodes.connect() as other:
        ads, search = Counter(ps, "ads/w"), Counter(ps, "search/w")
        ps.set_quota("ads", 1 << 20)
        ps.save("first", job="ads")
        ads()
        search()
        ads.check(other)
        ps.restore("first", job="ads")
        crash(nodes)
        ads.pushes = 0
        ads()
        search.check(other)
        with pytest.raises(paramd.StateLostError):
            other["ads/w"].pull(IDS)
        with pytest.raises(paramd.ExhaustedError, match="quota"):
            ps.create("ads/big", (1 << 20,))


@pytest.mark.parametrize("task", ["save", "restore"])
def test_a_task_that_loses_its_primary_fails_cleanly_or_finishes(start_nodes, tmp_path, task):
    nodes = start_nodes(4, "--shards=2", f"--data-dir={tmp_path}")
    with nodes.connect() as ps:
        w = ps.create("w", (1 << 16, 64), init=1, optimizer=SGD)
        ps.save("it")
        w.assign_add(np.ones(w.shape, np.float32))
        primary = nodes.one("primary", 1)
        with contextlib.suppress(paramd.Error):
            getattr(ps, task)("it", progress=lambda *_: primary.kill())
        assert primary.process.poll() is not None
    with nodes.connect(lazy=True) as ps:
        ps.restore("it")
        assert np.unique(ps["w"].pull()).tolist() in ([1], [2] if task == "save" else [1])
        ps.save("again")
        ps.verify("again")


def test_timed_saves_go_on_under_a_new_primary(start_nodes, tmp_path):
    nodes = start_nodes(2, f"--data-dir={tmp_path}", "--save-every=1s")
    with nodes.connect() as ps:
        counter = Counter(ps)
        nodes.one("primary").kill()
        counter()
        eventually(lambda: any(one.step == 3 for one in ps.checkpoints()))


def test_timed_saves_are_made_though_no_primary_lasts_their_interval(start_nodes, tmp_path):
    nodes = start_nodes(2, f"--data-dir={tmp_path}", "--save-every=5s")
    with nodes.connect() as ps:
        Counter(ps)
        eventually(lambda: switch_over(nodes) or time.sleep(3) or ps.checkpoints())


def test_a_save_that_a_switchover_keeps_from_the_remote_fails(start_nodes, tmp_path):
    require("rclone")
    remote = tmp_path / "remote"
    remote.mkdir()
    nodes = start_nodes(0, f"--checkpoint-remote={remote}")
    for name in "ab":
        nodes.add(f"--data-dir={tmp_path}/{name}")
    nodes.settle()
    (remote / "checkpoints").write_text("in the way of the upload")

    def hand_over(phase, *_):
        if phase == "uploading":
            switch_over(nodes)

    with nodes.connect() as ps:
        Counter(ps)
        with pytest.raises(paramd.Error, match="a failover may lose it.*changed its primary"):
            ps.save("first", progress=hand_over)


def test_a_checkpoint_outlives_its_node_on_the_remote(start_nodes, tmp_path):
    require("rclone")
    (tmp_path / "remote").mkdir()
    nodes = start_nodes(0, f"--checkpoint-remote={tmp_path}/remote")
    for name in "ab":
        nodes.add(f"--data-dir={tmp_path}/{name}")
        nodes.one("primary")
    nodes.settle()
    with nodes.connect() as ps:
        counter = Counter(ps)
        counter()
        ps.save("first")
        counter()
        nodes.one("primary").kill()
        shutil.rmtree(tmp_path / "a")
        ps.restore("first")
        counter.pushes = 3
        counter()

    # A cluster that is new to etcd must not take that checkpoint for its latest state.
    nodes.one("primary").stop()
    nodes.etcd.wipe()
    nodes.add(f"--data-dir={tmp_path}/c").wait_for("has run before")
    eventually(lambda: "has run before" in nodes.ctl("nodes"))
    nodes.daemons[list(nodes.daemons)[1]].start()
    with nodes.connect() as ps:
        counter.check(ps)


def test_doctor_says_if_a_successor_could_not_restore(start_nodes, tmp_path):
    nodes = start_nodes(0)
    for name in "ab":
        nodes.add(f"--data-dir={tmp_path}/{name}")
    nodes.settle()
    eventually(lambda: "has another data directory" in nodes.try_ctl("doctor").stdout)


@pytest.mark.parametrize("shares", [True, False], ids=["shared", "apart"])
def test_a_whole_cluster_stops_and_starts_with_nothing_lost(start_nodes, tmp_path, shares):
    nodes = start_nodes(0, "--shards=2")
    daemons = [nodes.add(f"--data-dir={tmp_path}/{0 if shares else i}") for i in range(5)]
    nodes.settle()
    with nodes.connect() as ps, Background(Counter(ps)) as training:
        for without_etcd in False, True:
            if without_etcd:
                nodes.etcd.kill()
            for daemon in daemons:
                daemon.process.terminate()
            assert [daemon.process.wait(PATIENCE) for daemon in daemons] == [0] * len(daemons)
            if without_etcd:
                nodes.etcd.start()
            for daemon in daemons:
                daemon.start()
            training.goes_on()
            nodes.settle()
        assert ps.status().loss is None


def test_promise_12_a_shard_with_no_copy_stays_down_until_it_is_recovered(start_nodes, tmp_path):
    nodes = start_nodes(2, f"--data-dir={tmp_path}")
    with nodes.connect() as ps:
        counter = Counter(ps)
        counter()
        ps.save("first")
        counter()
        assert nodes.try_ctl("recover", 0).returncode == 1
        for daemon in nodes.daemons.values():
            daemon.kill()
        for daemon in nodes.daemons.values():
            daemon.start()
        with pytest.raises(paramd.TimeoutError):
            counter.fixed.pull(timeout=4.5)  # past the dead ones' leases
        assert len(nodes.having("spare", None)) == 2
        nodes.ctl("recover", 0)
        with pytest.raises(paramd.StateLostError):
            counter.fixed.pull()
        assert ps.status().loss
        counter.pushes = 3
        counter()
        nodes.settle()
        crash(nodes)
        assert ps.status().loss


@pytest.mark.parametrize("shards", [1, 2])
def test_a_static_cluster_becomes_managed_in_a_rolling_restart(
    start_nodes, stack, tmp_path, shards
):
    flags = f"--data-dir={tmp_path}", "--threads=2"
    static = stack.enter_context(Cluster(shards, *flags))
    nodes = start_nodes(0, *flags)
    with static.connect(timeout=PATIENCE) as ps, Background(Counter(ps)) as training:
        for shard, address in enumerate(static.addresses):
            static.shards[shard].stop()
            place = f"--cluster={','.join(static.addresses)}", f"--shard={shard}"
            nodes.add(*place, address=address)
            training.goes_on()
            nodes.add().wait_until_listening()
        nodes.settle()
        crash(nodes, shards - 1)
        training.goes_on()
        assert ps.status().loss is None
    refused = run(PARAMD, *flags, f"--listen={free_address()}")
    assert refused.returncode == 1 and "belongs to a managed cluster" in refused.stderr
    refused = run(
        PARAMD,
        *flags,
        f"--etcd={nodes.etcd.url}",
        "--cluster-name=other",
        f"--listen={free_address()}",
    )
    assert refused.returncode == 1 and "belongs to the cluster 'paramd'" in refused.stderr


def test_a_static_shard_does_not_join_a_cluster_that_was_founded_without_it(start_nodes, tmp_path):
    with Cluster(1, f"--data-dir={tmp_path}") as static, static.connect() as ps:
        counter = Counter(ps)
        counter()
    nodes = start_nodes(1, "--standbys=0")
    old = nodes.add(f"--data-dir={tmp_path}")
    old.wait_for("was founded without that")
    assert old.process.wait(PATIENCE) == 1
    nodes.one("primary").stop()
    nodes.etcd.wipe()
    old.start()
    with nodes.connect() as ps:
        counter.check(ps)


def test_a_cluster_is_not_founded_again_with_another_number_of_shards(start_nodes, tmp_path):
    nodes = start_nodes(2, "--shards=2", "--standbys=0", f"--data-dir={tmp_path}")
    for daemon in nodes.daemons.values():
        daemon.stop()
    nodes.etcd.wipe()
    refused = run(
        PARAMD, f"--etcd={nodes.etcd.url}", f"--data-dir={tmp_path}", f"--listen={free_address()}"
    )
    assert refused.returncode == 1 and "is from one of 2 shards" in refused.stderr


class Outage:
    """Two nodes with their own directories. The standby has stopped while etcd was down."""

    def __init__(self, start_nodes, folder):
        self.nodes = nodes = start_nodes(0)
        self.folder = folder
        self.primary = nodes.add(f"--data-dir={folder}/primary")
        nodes.one("primary")
        self.standby = nodes.add(f"--data-dir={folder}/standby")
        nodes.settle()
        self.push()
        nodes.etcd.kill()
        shutil.copytree(nodes.etcd.data, folder / "backup")
        self.standby.stop()
        assert self.saves_of("standby")
        nodes.etcd.start()
        self.push()

    def push(self):
        with self.nodes.connect() as ps:
            ps.create("w", (1,), optimizer=SGD).push([-1])

    def saves_of(self, name):
        return list((self.folder / name).glob("member-*"))

    def put_etcd_back(self, restores):
        self.nodes.etcd.kill()
        shutil.rmtree(self.nodes.etcd.data)
        if restores:
            shutil.copytree(self.folder / "backup", self.nodes.etcd.data)
        self.nodes.etcd.start()

    def state(self):
        with self.nodes.connect() as ps:
            return ps["w"].pull()[0], bool(ps.status().loss)


def test_a_save_that_its_shard_has_gone_on_from_is_removed(start_nodes, tmp_path):
    outage = Outage(start_nodes, tmp_path)
    outage.standby.start()
    eventually(lambda: not outage.saves_of("standby"))


@pytest.mark.parametrize("primary_saved", [True, False])
def test_a_stale_save_is_not_resumed_from_a_wiped_etcd(start_nodes, tmp_path, primary_saved):
    outage = Outage(start_nodes, tmp_path)
    outage.primary.stop() if primary_saved else outage.primary.kill()
    outage.put_etcd_back(restores=False)
    outage.standby.start()
    outage.standby.wait_until_listening()
    time.sleep(1.5)
    assert not outage.nodes.having("primary")
    outage.primary.start()
    if not primary_saved:
        outage.nodes.ctl("recover", 0)
    assert outage.state() == ((2, False) if primary_saved else (1, True))


def test_the_last_primarys_save_is_resumed_from_a_restored_etcd(start_nodes, tmp_path):
    outage = Outage(start_nodes, tmp_path)
    outage.standby.start()
    outage.nodes.settle()
    outage.primary.stop()
    outage.standby.stop()
    outage.put_etcd_back(restores=True)
    outage.standby.start()
    assert outage.state() == (2, False)


def test_doctor_reports_a_save_that_a_restored_etcd_has_passed_over(start_nodes, tmp_path):
    outage = Outage(start_nodes, tmp_path)
    outage.primary.stop()
    outage.put_etcd_back(restores=True)
    outage.standby.start()
    outage.nodes.one("primary")
    outage.primary.start()
    eventually(lambda: "never resumed" in outage.nodes.try_ctl("doctor").stdout)
    assert outage.saves_of("primary")
