"""What a release's daemons saved opens in today's: checkpoints, and the saves at shutdown."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import model
import paramd
from mixed_cluster import MixedCluster
from relay import Relay
from waiting import PATIENCE, eventually

MORE_STEPS = range(4, 8)
SGD = paramd.Optimizer("sgd", lr=1)
PATIENT = {"lease": 600, "step_timeout": 600}


@pytest.fixture(scope="module")
def saved(release, tmp_path_factory):
    """A checkpoint of two released shards, with their state then and after more training."""
    with MixedCluster(tmp_path_factory.mktemp("saved") / "data", 2) as cluster:
        cluster.start(release.daemon)
        with cluster.connect() as ps:
            model.create(ps)
            ps.save("released")
            at_save = model.state(ps)
            model.train(ps, MORE_STEPS)
            later = model.state(ps)
    assert later != at_save
    return SimpleNamespace(folder=cluster.data_dir / "checkpoints", at_save=at_save, later=later)


@pytest.mark.parametrize("shards", [1, 2, 3])
def test_a_checkpoint_restores_and_training_goes_on_bit_for_bit(today, saved, tmp_path, shards):
    with MixedCluster(tmp_path / "data", shards) as cluster:
        cluster.start(today.daemon)
        shutil.copytree(saved.folder, cluster.data_dir / "checkpoints", dirs_exist_ok=True)
        with cluster.connect() as ps:
            assert [(each.name, each.problem) for each in ps.checkpoints()] == [("released", "")]
            ps.verify("released")
            ps.restore("released")
            model.assert_state(ps, saved.at_save)
            model.train(ps, MORE_STEPS)
            model.assert_state(ps, saved.later)


def test_daemons_start_from_a_checkpoint_and_save_beside_it(today, saved, tmp_path):
    with MixedCluster(tmp_path / "data", 3) as cluster:
        shutil.copytree(saved.folder, cluster.data_dir / "checkpoints")
        cluster.start(today.daemon)
        with cluster.connect() as ps:
            model.assert_state(ps, saved.at_save)
            model.train(ps, MORE_STEPS)
            ps.save("newer")
            ps.restore("released")
            model.assert_state(ps, saved.at_save)
            ps.restore("newer")
            model.assert_state(ps, saved.later)


def test_a_shutdown_save_keeps_the_variables(release, today, saved, tmp_path):
    with MixedCluster(tmp_path / "data", 2) as cluster:
        cluster.start(release.daemon)
        with cluster.connect() as ps:
            model.create(ps)
            for shard in range(2):
                cluster.upgrade(shard, today.daemon)
            model.assert_state(ps, saved.at_save)  # and the client hears of no lost state
            model.train(ps, MORE_STEPS)
            model.assert_state(ps, saved.later)


def test_a_restore_in_a_half_upgraded_cluster_is_no_loss_later(release, today, tmp_path):
    with MixedCluster(tmp_path / "data", 2) as cluster:
        cluster.start(release.daemon)
        with cluster.connect() as ps:
            w = ps.create("w", (9000, 2), optimizer=SGD, layout="spread")
            cluster.upgrade(0, today.daemon)
            ps.save("half")
            ps.restore("half")
            cluster.upgrade(1, today.daemon)
            w.push(np.ones((9000, 2)))
            ps.save("whole")
            assert ps.status().loss is None
            assert [each.after_loss for each in ps.checkpoints()] == [False, False]


def test_a_save_that_a_released_client_leads_is_marked_after_a_loss(install, today, tmp_path):
    old = install("new_daemon")
    with MixedCluster(tmp_path / "data", 2) as cluster:
        cluster.start(today.daemon)
        paramctl = old.paramctl, f"--server={cluster.addresses[0]}", f"--timeout={PATIENCE}"
        old.output_of(*paramctl, "create", "w", "--shape=9000x2", "--layout=spread")
        old.output_of(*paramctl, "save", "good")
        cluster.stop(1)
        shutil.rmtree(cluster.data_dir / "shard-1")
        (cluster.data_dir / "shard-1").mkdir()
        cluster.start(today.daemon, shards=[1])
        old.output_of(*paramctl, "save", "marked")
        old.assert_ran(old.library)
        with cluster.connect() as ps:
            assert [each.after_loss for each in ps.checkpoints()] == [False, True]


@pytest.mark.parametrize("upgrades", [True, False])
def test_a_push_whose_reply_was_lost_is_applied_once(release, today, tmp_path, upgrades):
    """The release's resend window works for today's library, and comes through a shutdown save."""
    with MixedCluster(tmp_path / "data", 1) as cluster, Relay(cluster.ports[0]) as relay:
        cluster.addresses[0] = relay.address
        cluster.start(release.daemon)
        with cluster.connect() as ps:
            w = ps.create("w", 4, optimizer=SGD)
            w.push(np.ones(4))
            relay.lose_replies()
            unanswered = w.push_async(np.full(4, 10))
            with cluster.connect() as observer:
                eventually(lambda: observer["w"].step == 2)
            assert not unanswered.done()
            if upgrades:
                cluster.upgrade(0, today.daemon)
            else:
                relay.cut()
            unanswered.result()
            assert (w.pull().tolist(), w.step) == ([-11] * 4, 2)
            assert ps.status().shards[0].repeats_dropped == 1


def test_a_shutdown_save_keeps_groups_and_an_open_synchronous_step(release, today, tmp_path):
    with MixedCluster(tmp_path / "data", 2) as cluster, ThreadPoolExecutor(2) as pool:
        cluster.start(release.daemon)
        clients = [cluster.enter_context(cluster.connect()) for _ in range(2)]
        tables = [ps.create("w", (9000, 2), optimizer=SGD, layout="spread") for ps in clients]
        groups = [ps.join("sync", rank, 2, **PATIENT) for rank, ps in enumerate(clients)]
        leader = clients[0].join("stale", 0, 2, "stale", staleness=5, **PATIENT)
        counter = clients[0].create("counter", 1, optimizer=SGD)

        def step(rank, gradient):
            gradients = {tables[rank]: np.full((9000, 2), gradient)}
            return pool.submit(groups[rank].push, gradients, timeout=PATIENCE)

        def workers():
            return [(w.group, w.mode, w.rank, w.state, w.step) for w in clients[1].workers()]

        assert leader.push({counter: [1]}).number == 1
        assert {each.result() for each in [step(0, 1), step(1, 3)]} == {paramd.Step(1, 2, True)}
        early = step(0, 10)
        eventually(lambda: ("sync", "sync", 0, "waiting", 2) in workers())
        before = workers()

        for shard in range(2):
            cluster.upgrade(shard, today.daemon)

        assert workers() == before
        assert step(1, 30).result() == early.result() == paramd.Step(2, 2, True)
        assert (tables[1].pull() == -22).all()
        assert leader.push({counter: [1]}).number == 2


def test_a_followers_cursor_resumes_in_todays_library(install, today, tmp_path):
    follow = """if True:
        import sys, paramd
        with paramd.connect(sys.argv[1], 120) as ps, ps.follow("w") as follower:
            list(follower.round())
            print(follower.cursor)
    """
    with MixedCluster(tmp_path / "data", 2) as cluster:
        cluster.start(today.daemon)
        with cluster.connect() as ps:
            w = ps.create("w", (9000, 2), layout="spread")
            old = install("new_daemon")
            cursor = old.output_of(sys.executable, "-c", follow, cluster.addresses[0]).strip()
            old.assert_ran(old.library)
            w.assign([[1, 2]], [7])
            with ps.follow("w", cursor=cursor) as follower:
                changes = list(follower.round())
    assert not any(change.starts_over for change in changes)
    assert [row for change in changes for row in change.ids] == [7]
