"""A stock client that sends or asks for more than a shard has request memory for."""

import queue
import struct

import pytest

from stock import Code, call, connect, create, fails_with, grpc, pb, stream
from waiting import PATIENCE, eventually

MIB = 1 << 20
ROWS = MIB // 4  # so that a variable of width N has N MiB


def whole(name):
    return pb.Selection(variable=name)


@pytest.fixture
def daemon(start):
    return start("--memory-limit=64M", "--request-memory=32M", "--threads=2")


@pytest.fixture
def channel(daemon):
    return connect(daemon)


def leave_unread(channel, name):
    """A pull whose reply is too large to leave the shard before it is read."""
    pull = pb.PullRequest(items=[pb.PullItem(rows=whole(name))])
    replies = stream(channel, iter([pb.StreamRequest(pull=pull)]))
    eventually(lambda: call(channel, "Status").rows_pulled)
    return replies


def test_a_create_past_the_limit_is_refused_with_the_sizes(channel):
    create(channel, "first", [ROWS, 20])
    sizes = "needs 16.0 MiB on this shard, which uses 20.0 MiB of the 32.0 MiB"
    with fails_with(Code.RESOURCE_EXHAUSTED, sizes):
        create(channel, "w", [ROWS, 16])


def test_a_message_or_reply_past_its_share_is_refused_and_the_shard_goes_on(daemon, channel):
    create(channel, "w", [ROWS, 30])
    pull = {"items": [pb.PullItem(rows=whole("w"))]}
    with fails_with(Code.RESOURCE_EXHAUSTED, "8388608"):
        call(channel, "Pull", **pull)
    push = {"items": [pb.PushItem(rows=whole("w"))], "payload": bytes(200 * MIB)}
    with fails_with(Code.RESOURCE_EXHAUSTED):
        call(channel, "Push", **push)
    channel = connect(daemon)
    grpc.channel_ready_future(channel).result(PATIENCE)  # a recent gRPC refuses it at first
    described = call(channel, "Describe", variable="w")
    assert described.variable.progress.step == 0


def test_replies_wait_for_memory_and_a_write_that_waits_is_applied_once(channel):
    create(channel, "big", [ROWS, 8])
    create(channel, "w", [ROWS])
    unread = leave_unread(channel, "big")
    call(channel, "Hello", protocol_version=1, client=5, next_sequence=1)
    write = pb.WriteRequest(
        header=pb.Header(client=5, sequence=1),
        items=[pb.WriteItem(rows=whole("w"), kind=pb.WriteItem.ADD, return_values=True)],
        payload=struct.pack("<f", 1) * ROWS,
    )
    send = channel.unary_unary("/paramd.Paramd/Write", None, pb.WriteReply.FromString)
    waiting = send.future(write.SerializeToString(), PATIENCE)
    with pytest.raises(grpc.FutureTimeoutError):
        waiting.result(0.5)
    row = pb.PullItem(rows=pb.Selection(variable="w", ids=pb.Selection.Ids(values=[0])))
    assert call(channel, "Pull", items=[row]).payload == struct.pack("<f", 0)

    assert len(next(unread).payload) == 8 * MIB
    assert waiting.result().payload == write.payload


def test_replies_that_fit_pass_one_that_is_stuck(channel):
    create(channel, "big", [ROWS, 6])
    create(channel, "w", [ROWS])
    unread = leave_unread(channel, "big")
    pull = pb.PullRequest(items=[pb.PullItem(rows=whole("big"))]).SerializeToString()
    stuck = channel.unary_unary("/paramd.Paramd/Pull").future(pull, PATIENCE)
    for _ in range(3):
        reply = call(channel, "Pull", items=[pb.PullItem(rows=whole("w"))])
        assert len(reply.payload) == MIB
    assert not stuck.done()
    unread.cancel()
    assert stuck.code() == Code.OK


def test_calls_past_the_limit_are_refused(start):
    """They stay open because a reply that nobody reads has taken all the request memory."""
    channel = connect(start("--request-memory=1G"))
    create(channel, "big", [ROWS, 256])
    unread = leave_unread(channel, "big")
    rows = pb.Selection(variable="big", range=pb.Selection.Range(end=32))
    pull = pb.PullRequest(items=[pb.PullItem(rows=rows)]).SerializeToString()
    send = channel.unary_unary("/paramd.Paramd/Pull")
    done = queue.Queue()
    futures = [send.future(pull, PATIENCE) for _ in range(8192)]
    for future in futures:
        future.add_done_callback(done.put)
    assert "at most 8192 calls" in done.get(timeout=PATIENCE).details()
    unread.cancel()
    assert sum(future.code() == Code.OK for future in futures) == 8191
