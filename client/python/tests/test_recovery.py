"""Crashes, wrong directories and failed saves never mix or lose a model unnoticed."""

import json
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import paramd
from hosts import SGD, carry_on, create, train, weights
from waiting import eventually

TIMED = "--save-every=0.1s", "--keep=2"


def train_briefly(hosts, amount=1):
    """From a client that is gone afterwards, so that only the shards remember it."""
    with hosts.connect() as ps:
        create(ps)
        train(ps, amount)


def seen(hosts):
    with hosts.connect() as ps:
        return weights(ps)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("crashes", [0, 1])
def test_the_last_checkpoint_before_a_crash_is_kept_and_later_ones_are_marked(
    start_hosts, shared, crashes
):
    hosts = start_hosts(2, *TIMED, shared=shared)
    train_briefly(hosts)
    hosts.wait_for_timed_saves(1)
    hosts.crash(crashes)
    train_briefly(hosts, 10)
    hosts.wait_for_timed_saves(3)

    assert hosts.loss()["shard"] == crashes
    assert "STATE LOST" in hosts.run("status").stdout
    for shard in range(2):
        hosts.daemons[shard].wait_for(f"STATE LOST on shard {crashes}")
        assert hosts.metric(shard, "paramd_state_lost") == 1
    oldest, *later = hosts.checkpoints()
    assert (oldest["after_loss"], oldest["step"]) == (False, 1)
    assert later and all(each["after_loss"] for each in later)
    assert "AFTER A LOSS" in hosts.run("checkpoints").stdout

    assert hosts.ctl("restore", "--consistent")["name"] == oldest["name"]
    assert seen(hosts) == {1}
    assert hosts.loss() is None and hosts.metric(crashes, "paramd_state_lost") == 0
    hosts.wait_for_timed_saves(1)
    assert not hosts.checkpoints()[-1]["after_loss"]


def test_a_marked_checkpoint_warns_and_brings_its_loss_back(start_hosts):
    hosts = start_hosts(2)
    train_briefly(hosts)
    hosts.ctl("save", "good")
    train_briefly(hosts, 10)
    hosts.crash(1)
    assert "after a loss" in hosts.ctl("save", "mixed")["warnings"][0]
    assert [(c["least_step"], c["step"]) for c in hosts.checkpoints()] == [(1, 1), (1, 2)]
    with hosts.connect() as ps:
        ps.restore(consistent=True)
        assert weights(ps) == {1} and ps.status().loss is None
        with pytest.warns(paramd.CheckpointWarning, match="after a loss"):
            ps.restore("mixed")
        assert weights(ps) == {1, 11} and "'mixed'" in ps.status().loss.cause
        with pytest.raises(paramd.InvalidError, match="takes no name"):
            ps.restore("good", consistent=True)
    assert "warning: checkpoint mixed" in hosts.run("restore").stderr


def test_a_loss_outlasts_restarts_and_warm_starts_until_it_is_accepted(start_hosts):
    hosts = start_hosts(2)
    train_briefly(hosts)
    hosts.ctl("save", "good")
    hosts.crash(1)
    hosts.ctl("restore", "good", "--only=whole")
    hosts.stop()
    hosts.start()
    with hosts.connect() as ps:
        train(ps)
        assert ps.status().loss.shard == 1
        assert hosts.ctl("accept-loss") == {"accepted": True}
        hosts.daemons[1].wait_for("accepted the loss")
        hosts.stop(1)
        hosts.start(1)
        train(ps)  # which brings back no loss that it heard of before
        ps.save("later")
        assert ps.status().loss is None and not ps.checkpoints()[-1].after_loss
    assert not hosts.checks()


@pytest.mark.parametrize("shared", [False, True])
def test_saving_to_one_name_after_a_loss_keeps_the_last_good_checkpoint(start_hosts, shared):
    hosts = start_hosts(2, shared=shared)
    train_briefly(hosts)
    hosts.ctl("save", "latest")
    train_briefly(hosts, 10)
    hosts.crash(1)
    for _ in range(2):
        hosts.ctl("save", "latest")
    assert len(hosts.checkpoints()) == 2
    assert hosts.ctl("restore", "--consistent")["name"].startswith("before-loss-")
    assert seen(hosts) == {1}
    hosts.ctl("restore", "latest", "--weights-only")
    assert seen(hosts) == {1, 11} and hosts.loss()


def test_a_save_that_is_under_way_does_not_undo_accepting_a_loss(start_hosts):
    hosts = start_hosts(2)
    with hosts.connect() as ps:
        # All on one shard, which is then still writing when the other has finished.
        ps.create("large", (2**12, 2**12), layout="whole")
        ps.save("good")
    hosts.crash(1)
    with hosts.connect() as ps, pytest.warns(paramd.CheckpointWarning):
        ps.save("during", progress=lambda *_: hosts.ctl("accept-loss"))
    assert hosts.loss() is None


def test_with_no_checkpoint_from_before_the_loss_none_is_consistent(start_hosts):
    hosts = start_hosts(1)
    train_briefly(hosts)
    hosts.crash(0)
    train_briefly(hosts)
    hosts.ctl("save", "after")
    done = hosts.run("restore", "--consistent")
    assert done.returncode == 1 and "before any loss" in done.stderr


@pytest.mark.parametrize("unmounted", [0, 1])
def test_an_empty_directory_is_a_loss_and_costs_no_good_checkpoint(start_hosts, unmounted):
    hosts = start_hosts(2, *TIMED)
    train_briefly(hosts)
    hosts.wait_for_timed_saves(1)
    hosts.stop(unmounted)
    volume = hosts.directory(unmounted).rename(hosts.root / "volume")
    hosts.start(unmounted)
    assert hosts.loss()["shard"] == unmounted
    hosts.daemons[unmounted].wait_for("STATE LOST")
    train_briefly(hosts, 10)
    hosts.wait_for_timed_saves(3)

    hosts.stop(unmounted)
    shutil.rmtree(hosts.directory(unmounted))
    volume.rename(hosts.directory(unmounted))
    hosts.start(unmounted)
    assert hosts.loss()
    hosts.ctl("restore", "--consistent")
    assert seen(hosts) == {1} and hosts.loss() is None


def test_a_second_loss_is_named_beside_the_first(start_hosts):
    hosts = start_hosts(2)
    train_briefly(hosts)
    hosts.ctl("save", "x")
    hosts.crash(1)
    hosts.stop(0)
    shutil.rmtree(hosts.directory(0))
    hosts.start(0)
    hosts.daemons[0].wait_for("warning: starting empty")
    assert [f["shard"] for f in hosts.findings() if f["check"] == "state_lost"] == [1, 0]
    hosts.daemons[0].wait_for("STATE LOST on shard 0")


def test_mounting_the_volume_before_anything_has_changed_loses_nothing(start_hosts):
    hosts = start_hosts(2)
    train_briefly(hosts)
    hosts.stop(1)
    volume = hosts.directory(1).rename(hosts.root / "volume")
    hosts.start(1)
    assert "state_lost" in hosts.checks()
    hosts.stop(1)
    shutil.rmtree(hosts.directory(1))
    volume.rename(hosts.directory(1))
    hosts.start(1)
    assert not hosts.checks() and seen(hosts) == {1}


def test_a_new_host_without_the_files_is_noticed_and_loads_them_once_it_has_them(start_hosts):
    hosts = start_hosts(3)
    train_briefly(hosts)
    hosts.ctl("save", "resize")
    hosts.resize(5, copy_to=range(4))
    assert hosts.loss()["shard"] == 4
    hosts.stop(4)
    hosts.copy_checkpoints([hosts.directory(0)], [4])
    hosts.start(4)
    assert not hosts.checks() and seen(hosts) == {1}


@pytest.mark.parametrize("shared", [False, True])
def test_resizing_and_going_back_before_any_change_loses_nothing(start_hosts, shared):
    hosts = start_hosts(2, shared=shared)
    train_briefly(hosts)
    hosts.ctl("save", "resize")
    hosts.ctl("restore", "resize")
    for size in 1, 2, 3, 2:
        hosts.resize(size)
        hosts.stop(0)
        hosts.start(0)
        assert not hosts.checks() and seen(hosts) == {1}


def test_a_shard_that_missed_a_resize_is_noticed(start_hosts):
    hosts = start_hosts(2)
    train_briefly(hosts)
    hosts.ctl("save", "resize")
    hosts.resize(1)
    train_briefly(hosts, 4)
    hosts.ctl("save", "alone")
    hosts.resize(2, copy_to=[])
    assert seen(hosts) == {1, 5} and hosts.loss()["shard"] == 1
    hosts.copy_checkpoints([hosts.directory(0)], [1])
    hosts.ctl("restore", "--consistent")
    assert seen(hosts) == {5} and not hosts.checks()


@pytest.mark.parametrize("saves", [False, True])
def test_another_shards_or_clusters_directory_is_refused_by_name(start_hosts, saves):
    hosts = start_hosts(2)
    train_briefly(hosts)
    if saves:
        hosts.ctl("save", "x")
    hosts.stop()
    for check in [], ["--check-config"]:
        swapped = f"--data-dir={hosts.directory(1)}"
        assert "directory of shard 1, and this is shard 0" in hosts.refusal(0, swapped, *check)
        for place in [], [swapped]:
            refusal = hosts.refusal(0, "--cluster-name=other", *place, *check)
            assert "cluster 'paramd'" in refusal and "'other'" in refusal
    (hosts.directory(1) / "shard-1").rename(hosts.directory(1) / "shard-0")
    assert "written by shard 1" in hosts.refusal(0, swapped)
    (hosts.directory(1) / "shard-0").rename(hosts.directory(1) / "shard-1")
    hosts.start()
    assert not hosts.checks() and seen(hosts) == {1}


def test_another_clusters_checkpoint_loads_only_when_it_is_restored(start_hosts):
    theirs = start_hosts(1, "--cluster-name=theirs", *TIMED)
    train_briefly(theirs, 7)
    theirs.wait_for_timed_saves(1)
    theirs.stop()
    ours = start_hosts(2, "--keep=1")
    ours.stop()
    ours.copy_checkpoints([theirs.directory(0)], range(2))
    ours.start()
    ours.daemons[0].wait_for("resumed from")
    assert ours.ctl("ls")["variables"] == [] and ours.ctl("checkpoints")["consistent"] is None
    foreign = [each["name"] for each in ours.checkpoints() if not each.get("problem")]
    ours.ctl("restore", foreign[-1])
    ours.crash(1)
    assert seen(ours) == {7}
    ours.stop(0)
    ours.start(0, flags=["--save-every=0.1s"])
    ours.wait_for_timed_saves(2)
    assert set(foreign) <= {each["name"] for each in ours.checkpoints()}


def test_a_crash_after_a_restore_does_not_bring_back_the_rejected_checkpoint(start_hosts):
    hosts = start_hosts(2)
    train_briefly(hosts)
    hosts.ctl("save", "older")
    train_briefly(hosts, 10)
    hosts.ctl("save", "rejected")
    hosts.stop()
    hosts.start()
    hosts.ctl("restore", "older")
    hosts.crash(1)
    assert seen(hosts) == {1}
    assert [each["rolled_back"] for each in hosts.checkpoints()] == [False, True]
    hosts.ctl("save", "marked")
    hosts.ctl("restore", "marked")
    assert hosts.ctl("restore", "--consistent")["name"] == "older"


def go_back_to_a_copy(hosts, shard, work):
    hosts.stop(shard)
    copy = shutil.copytree(hosts.directory(shard), hosts.root / "copy")
    hosts.start(shard)
    work()
    hosts.stop(shard)
    shutil.rmtree(hosts.directory(shard))
    copy.rename(hosts.directory(shard))
    hosts.start(shard)


@pytest.mark.parametrize("role", ["reader", "worker"])
def test_promise_5_a_client_hears_of_a_shard_that_comes_back_from_an_old_copy(
    start_hosts, tmp_path, monkeypatch, role
):
    for each in "reader", "worker":
        (tmp_path / each).write_text(each * 8)
    monkeypatch.setenv("PARAMD_TOKEN_FILE", str(tmp_path / "worker"))
    hosts = start_hosts(1, *(f"--{r}-token-file={tmp_path / r}" for r in ("reader", "worker")))
    train_briefly(hosts, 11)
    with hosts.connect(token_file=tmp_path / role) as ps:

        def work():
            train_briefly(hosts, 99)
            assert weights(ps) == {110}

        go_back_to_a_copy(hosts, 0, work)
        with pytest.raises(paramd.StateLostError, match="old copy"):
            weights(ps)
        assert weights(ps) == {11}
    assert bool(hosts.loss()) == (role == "worker")  # a reader cannot have checkpoints marked


@pytest.mark.parametrize("shard", [0, 1])
def test_another_shard_notices_an_old_copy_when_no_client_is_left_to(start_hosts, shard):
    hosts = start_hosts(2)
    train_briefly(hosts, 11)
    go_back_to_a_copy(hosts, shard, lambda: train_briefly(hosts, 99))
    assert hosts.loss()["shard"] == shard


def test_a_worker_that_slept_through_a_run_does_not_cover_up_its_loss(start_hosts):
    hosts = start_hosts(2)
    with hosts.connect() as sleeper:
        create(sleeper)
        train(sleeper)
        go_back_to_a_copy(hosts, 1, lambda: train_briefly(hosts, 10))
        with pytest.raises(paramd.StateLostError):
            eventually(lambda: train(sleeper))
    assert hosts.loss()["shard"] == 1


def test_an_old_copy_that_lacks_nothing_is_no_loss(start_hosts):
    hosts = start_hosts(2)
    train_briefly(hosts)
    go_back_to_a_copy(hosts, 1, lambda: seen(hosts))
    assert not hosts.checks()


def test_clean_restarts_and_restores_under_a_sleeping_client_raise_no_alarm(start_hosts):
    hosts = start_hosts(2)
    with hosts.connect() as sleeper:
        create(sleeper)
        train(sleeper)
        for _ in range(20):  # more than a shard remembers
            hosts.stop(1)
            hosts.start(1)
            train_briefly(hosts)
        assert not carry_on(sleeper)
        hosts.ctl("save", "x")
        hosts.stop(1)
        shutil.rmtree(hosts.directory(1) / "shard-1")
        hosts.start(1)
        hosts.ctl("restore", "x")
        assert carry_on(sleeper)
        train(sleeper)
        assert weights(sleeper) == {22}
    assert not hosts.checks()


def test_a_save_that_fails_at_its_manifest_costs_no_good_checkpoint(start_hosts):
    hosts = start_hosts(2, *TIMED)
    with hosts.connect() as ps:
        ps.create("w", 2, optimizer=SGD)
        hosts.wait_for_timed_saves(2)
        hosts.limit_files(0, 600)  # enough for its tensors, but not for a manifest
        with pytest.raises(paramd.ExhaustedError, match="manifest"):
            ps.save("failed")
        good = [each.name for each in ps.checkpoints()]
        failed = set()

        def three_have_failed():
            folder = hosts.directory(1) / "checkpoints"
            failed.update({path.name for path in folder.iterdir()} - {*good, "failed"})
            return len(failed) >= 3

        eventually(three_have_failed)
        assert "save_failed" in hosts.checks()
        assert len(good) == 2
        for name in good:
            ps.verify(name)
        assert not (hosts.directory(1) / "checkpoints/failed").exists()
        hosts.limit_files(0)
        eventually(lambda: not hosts.checks())


def test_a_shard_with_a_lower_keep_breaks_no_checkpoint(start_hosts):
    hosts = start_hosts(2, "--keep=1")
    train_briefly(hosts)
    hosts.stop(0)
    hosts.start(0, flags=["--save-every=0.1s", "--keep=3"])
    hosts.wait_for_timed_saves(4)
    hosts.stop(0)
    hosts.start(0)
    names = [each["name"] for each in hosts.checkpoints()]
    assert len(names) >= 3
    for name in names:
        hosts.ctl("verify", name)


def test_saves_succeed_while_variables_come_and_go(start_hosts):
    hosts = start_hosts(3)
    stop = threading.Event()

    def churn():
        with hosts.connect() as other:
            for turn in range(10**9):
                name = f"brief-{turn % 3}"
                other.create(name, (24, 4096), init=turn)
                other.drop(name)
                if stop.is_set():
                    return

    train_briefly(hosts)
    thread = threading.Thread(target=churn)
    thread.start()
    try:
        for turn in range(40):
            hosts.ctl("save", f"s{turn}")
    finally:
        stop.set()
        thread.join()
    with hosts.connect() as ps:
        for checkpoint in hosts.checkpoints():
            hosts.ctl("restore", checkpoint["name"])
            carry_on(ps)
            assert weights(ps) == {1}
            for name in {each.name for each in ps.list()} - {"spread", "keyed", "whole"}:
                assert len(np.unique(ps[name].pull())) == 1
    assert not hosts.checks()


def cut_off(hosts, shard, work):
    """Runs work(ps) for a client whose requests never reach that shard, and which then ends."""
    with hosts.connect(timeout=1) as ps:
        handles = {name: ps[name] for name in ("spread", "keyed")}
        hosts.stop(shard)
        work(ps, handles)
    hosts.start(shard)


def test_a_half_dropped_variable_is_reported_and_fails_no_save(start_hosts):
    hosts = start_hosts(2)
    train_briefly(hosts)

    def drop(ps, _):
        with pytest.raises(paramd.TimeoutError):
            ps.drop("spread")

    cut_off(hosts, 1, drop)
    assert hosts.checks() == {"variable_incomplete"}
    for _ in range(2):
        assert "'spread'" in hosts.ctl("save", "x")["warnings"][0]
        hosts.stop(0)
        hosts.start(0)
    manifest = json.loads((hosts.directory(0) / "checkpoints/x/manifest.json").read_text())
    assert (manifest["version"], manifest["left_out"]) == (2, ["spread"])
    train_briefly(hosts)  # which makes half of its rows anew
    assert "'spread'" in hosts.loss()["cause"]


def test_promise_6_a_save_brings_step_counts_level(start_hosts):
    hosts = start_hosts(2)
    warming = paramd.Optimizer("sgd", lr=1, warmup_steps=10)
    gradient = np.ones((24, 4096), np.float32)
    with hosts.connect() as ps:
        ps.create("spread", gradient.shape, optimizer=warming)
        ps.create("keyed", (None, 2), optimizer=SGD)

    def push(_, handles):
        for future in [handles["spread"].push_async(gradient * 0) for _ in range(5)]:
            with pytest.raises(paramd.TimeoutError):
                future.result()

    cut_off(hosts, 1, push)
    assert hosts.checks() == {"steps_apart"} and "0..5" in hosts.run("ls").stdout
    with hosts.connect() as ps:
        ps.save("x")
        assert (ps["spread"].describe().least_step, hosts.checks()) == (5, set())
        ps["spread"].push(gradient)
        trained_on = ps["spread"].pull()
        ps.restore("x")
        ps["spread"].push(gradient)
        assert len(np.unique(trained_on)) == 1 and (ps["spread"].pull() == trained_on).all()


PUSH_WHEN_TOLD = """
import sys, numpy, paramd
spread = paramd.connect(sys.argv[1], 120)["spread"]
print(flush=True)
input()
spread.push(numpy.full(spread.shape, -1, numpy.float32))
"""


def test_a_save_does_not_count_a_push_that_is_still_on_its_way(start_hosts):
    hosts = start_hosts(2)
    train_briefly(hosts)
    command = [sys.executable, "-c", PUSH_WHEN_TOLD, hosts.addresses[0]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    worker = hosts.enter_context(subprocess.Popen(command, **pipes))
    hosts.callback(worker.kill)
    worker.stdout.readline()
    hosts.stop(1)
    print(file=worker.stdin, flush=True)
    eventually(lambda: hosts.metric(0, 'paramd_variable_step{variable="spread"}') == 2)
    worker.send_signal(signal.SIGSTOP)
    hosts.start(1)
    hosts.ctl("save", "x")
    worker.send_signal(signal.SIGCONT)
    assert worker.wait() == 0
    description = hosts.ctl("describe", "spread")
    assert (description["least_step"], description["step"]) == (2, 2)
