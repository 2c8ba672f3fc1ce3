"""A client that dies while it switches a rule leaves no shard training, and can be followed up."""

import json
import queue

import pytest

from daemons import PARAMCTL, Cluster, run
from staging import apply, stage
from stock import Code, call, connect, create, fails_with, pack, pb, push, rows, stream
from waiting import eventually

# In the order in which a client sends them.
STEPS = [("FREEZE", 0), ("FREEZE", 1), ("APPLY", 0), ("APPLY", 1), ("END", 1)]
SWITCH = ["set", "w", "--rule=momentum", "lr=2"]


@pytest.fixture
def cluster(cleanup, tmp_path):
    cluster = cleanup.enter_context(Cluster(2, "--threads=2", f"--data-dir={tmp_path}"))
    ctl(cluster, "create", "w", "--shape=512x1", "--layout=spread", "--rule=momentum", "lr=1")
    return cluster


def ctl(cluster, *words):
    return json.loads(cluster.shards[0].paramctl("--json", *words))


def refusal(cluster, *words, timeout=60):
    done = run(PARAMCTL, f"--server={cluster.address}", f"--timeout={timeout}", *words)
    assert done.returncode != 0
    return done.stderr


def alter(channel, phase, hold_ms=1, **fields):
    """Only an option differs, so no fingerprint would tell the shards apart."""
    change = {"sets_rule": True, "rule": "momentum", "options": [pb.Option(name="lr", number=2)]}
    fields = {"variable": "w", "token": 1, "revision": 1, **(fields or change)}
    return call(channel, "Alter", phase=phase, hold_ms=hold_ms, **fields)


def insist(channel, phase, **fields):
    """So short a hold can pass before the shard has frozen."""
    eventually(lambda: alter(channel, phase, **fields).state != pb.AlterReply.BUSY)


def die_after(cluster, count, **fields):
    for phase, shard in STEPS[:count]:
        insist(connect(cluster.shards[shard]), phase, **fields)


def push_nothing(daemon):
    push(connect(daemon), rows([]), b"")


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("count", range(1, len(STEPS) + 1))
def test_pushes_are_refused_until_the_call_is_repeated(cluster, count, restarts):
    die_after(cluster, count)
    for daemon in cluster.shards if restarts else []:
        daemon.stop()
        daemon.start()
        daemon.wait_until_listening()
    for daemon in cluster.shards[: 2 if 1 < count < len(STEPS) else 1]:
        with fails_with(Code.ALREADY_EXISTS, "repeat the call"):
            push_nothing(daemon)
    assert not ctl(cluster, "describe", "w")["complete"]
    now = ctl(cluster, *SWITCH)
    assert now["complete"]
    for daemon in cluster.shards:
        push_nothing(daemon)
        variable = call(connect(daemon), "Describe", variable="w").variable
        assert variable.progress.options[0].number == 2 and variable.progress.step == 1


def test_a_half_made_switch_takes_no_other_change_and_is_not_saved(cluster):
    die_after(cluster, 3)
    for words in [*SWITCH, "--keep-slots"], [*SWITCH[:3], "lr=1"], ["set", "w", "--step=1"]:
        assert "left unfinished" in refusal(cluster, *words)
    assert "is being set" in refusal(cluster, "set", "w", "lr=3")
    assert "only some shards" in refusal(cluster, "save", "mixed")
    ctl(cluster, *SWITCH)
    ctl(cluster, "save", "whole")


def test_a_restore_ends_a_half_made_switch(cluster):
    ctl(cluster, "save", "before")
    die_after(cluster, 3)
    ctl(cluster, "restore", "before")
    now = ctl(cluster, "describe", "w")
    assert now["complete"] and now["options"]["lr"] == 1


def test_a_half_set_step_takes_only_another_step(cluster):
    die_after(cluster, 3, step=9)
    assert "step count was left unfinished" in refusal(cluster, *SWITCH)
    now = ctl(cluster, "set", "w", "--step=4")
    assert now["step"] == now["least_step"] == 4


def test_a_living_client_is_not_taken_over(cluster):
    channel = connect(cluster.shards[0])
    alter(channel, "FREEZE", hold_ms=3600_000)
    assert alter(channel, "FREEZE", token=2, step=3).state == pb.AlterReply.BUSY
    with fails_with(Code.ABORTED):
        alter(channel, "APPLY", token=2, step=3)


def test_a_client_is_taken_over_once_its_stream_has_closed(cluster):
    requests = queue.Queue()
    replies = stream(connect(cluster.shards[0]), iter(requests.get, None))
    hello = pb.HelloRequest(protocol_version=1, client=1, next_sequence=1)
    freeze = pb.AlterRequest(
        header=pb.Header(client=1), variable="w", phase="FREEZE", token=1, hold_ms=3600_000
    )
    for request in pb.StreamRequest(hello=hello), pb.StreamRequest(alter=freeze):
        requests.put(request)
        assert not next(replies).code
    replies.cancel()
    requests.put(None)
    assert ctl(cluster, *SWITCH)["complete"]


def test_a_sync_step_that_one_shard_has_applied_holds_the_switch_back(cluster):
    first, second = channels = [connect(daemon) for daemon in cluster.shards]
    for channel in channels:
        stage(channel, 1, rows([]), b"")
    apply(first, 1)
    said = refusal(cluster, *SWITCH, timeout=2)
    assert "step counts differ" in said and "between the group's steps" in said
    assert ctl(cluster, "describe", "w")["options"]["lr"] == 1
    apply(second, 1)
    now = ctl(cluster, *SWITCH, "--keep-slots")
    assert now["step"] == now["least_step"] == 1


def test_a_push_cannot_go_on_across_a_switch(start):
    channel = connect(start())
    create(channel, "w", [2, 1], "momentum")
    call(channel, "Hello", protocol_version=1, client=1, next_sequence=1)

    def send(chunk, **fields):
        item = pb.PushItem(rows=rows([chunk]), **fields)
        header = pb.Header(client=1, sequence=1, chunk=chunk)
        call(channel, "Push", header=header, items=[item], payload=pack(1))

    send(0, goes_on=True)
    for phase in "FREEZE", "APPLY", "END":
        insist(channel, phase)
    with fails_with(Code.ALREADY_EXISTS, "in the middle of this push"):
        send(1, continues=True)


def test_a_freeze_is_dropped_once_its_hold_has_passed(cluster):
    assert alter(connect(cluster.shards[0]), "FREEZE", hold_ms=0).state == pb.AlterReply.BUSY
    push_nothing(cluster.shards[0])
    assert ctl(cluster, "describe", "w")["complete"]
