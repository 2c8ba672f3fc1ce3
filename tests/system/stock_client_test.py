"""A stock gRPC client drives a daemon by unary calls, knowing nothing but paramd.proto."""

import contextlib
import math
import struct

import pytest

from daemons import Cluster
from stock import Code, call, connect, create, fails_with, grpc, pack, pb, push, rows
from waiting import PATIENCE

ROWS, WIDTH = 5, 2


@pytest.fixture
def channel(start):
    """To a daemon that has the variable w."""
    channel = connect(start())
    assert create(channel, "w", [ROWS, WIDTH]).outcome == pb.CreateReply.CREATED
    return channel


def unpack(payload):
    return [value for (value,) in struct.iter_unpack("<f", payload)]


def send(channel, method, request, **options):
    return channel.unary_unary(f"/paramd.Paramd/{method}")(request, PATIENCE, **options)


def pull(channel, ids=None, variable="w"):
    return unpack(call(channel, "Pull", items=[pb.PullItem(rows=rows(ids, variable))]).payload)


def write(channel, kind, ids, *values):
    item = pb.WriteItem(rows=rows(ids), kind=kind, return_values=True)
    return unpack(call(channel, "Write", items=[item], payload=pack(*values)).payload)


def names(channel):
    return [variable.definition.name for variable in call(channel, "List").variables]


@contextlib.contextmanager
def refused(channel, code, cause):
    """Also that the daemon lives, and that nothing has changed."""
    with fails_with(code, cause):
        yield
    assert pull(channel) == [0] * ROWS * WIDTH
    assert call(channel, "Describe", variable="w").variable.progress.step == 0


def test_a_keyed_variable_can_be_followed_scanned_and_deleted_from(channel):
    call(channel, "Create", definition=pb.Definition(name="k", shape=[-1, 1], rule="sgd"))
    item = pb.WriteItem(rows=rows([-(2**63), 5, 5], "k"), kind=pb.WriteItem.ADD)
    call(channel, "Write", items=[item], payload=pack(1, 2, 3))
    first = call(channel, "Follow", variable="k")
    assert (first.starts_over, first.more) == (True, False)
    assert dict(zip(first.ids, unpack(first.payload), strict=True)) == {-(2**63): 1, 5: 5}
    call(channel, "Delete", items=[pb.DeleteItem(rows=rows([5, 5], "k"))])
    second = call(channel, "Follow", variable="k", cursor=first.cursor)
    assert (second.starts_over, second.deleted, second.ids) == (False, [5], [])
    assert call(channel, "Scan", variable="k").keys == [-(2**63)]
    assert pull(channel, [9, -(2**63), 9], "k") == [0, 1, 0]

    first.cursor[1:] = [2**64 - 1] * (len(first.cursor) - 1)
    assert call(channel, "Follow", variable="k", cursor=first.cursor).starts_over
    with refused(channel, Code.INVALID_ARGUMENT, "it is keyed"):
        pull(channel, None, "k")
    item = pb.DeleteItem(rows=rows([1]))
    with refused(channel, Code.INVALID_ARGUMENT, "not keyed"):
        call(channel, "Delete", items=[item])


def test_hello_describes_the_cluster(channel):
    hello = call(channel, "Hello", protocol_version=1)
    assert (hello.protocol_version, hello.shard) == (1, 0)
    assert hello.cluster.name == "paramd"
    assert list(hello.cluster.owners) == [0] * 1024
    with refused(channel, Code.FAILED_PRECONDITION, "version 1, not 2"):
        call(channel, "Hello", protocol_version=2)


def test_promise_5_a_push_for_another_incarnation_is_refused(channel):
    incarnation = call(channel, "Hello", protocol_version=1).incarnation
    with refused(channel, Code.DATA_LOSS, "has lost its state"):
        push(channel, rows([0]), pack(1, 1), header=pb.Header(incarnation=incarnation ^ 2))


def test_the_shard_sums_repeated_ids_before_the_rule(channel):
    push(channel, rows([3, 0, 3]), pack(1, 2, 5, 6, 10, 20))
    assert pull(channel, [3, 1, 0, 3]) == [-11, -22, 0, 0, -5, -6, -11, -22]
    create(channel, "a", [ROWS, WIDTH], "adam")
    push(channel, rows([2, 2], "a"), pack(1, -4, 2, 1))
    assert pull(channel, [2], "a") == pytest.approx([-1, 1], abs=5e-5)


def test_a_write_returns_the_final_value_for_each_repeated_id(channel):
    assert write(channel, pb.WriteItem.ADD, [4, 1, 4], 1, 2, 3, 4, 10, 20) == [11, 22, 3, 4, 11, 22]
    assert write(channel, pb.WriteItem.ASSIGN, [1, 1], 5, 6, 7, 8) == [7, 8, 7, 8]
    assert pull(channel) == [0, 0, 7, 8, 0, 0, 0, 0, 11, 22]


def test_set_changes_the_next_push(channel):
    call(channel, "Set", variable="w", options=[pb.Option(name="lr", number=0.25)])
    push(channel, rows(), pack(*range(ROWS * WIDTH)))
    assert pull(channel) == [-0.25 * i for i in range(ROWS * WIDTH)]


def test_list_follows_create_and_drop(channel):
    create(channel, "b", [ROWS, WIDTH])
    assert create(channel, "w", [ROWS, WIDTH]).outcome == pb.CreateReply.EXISTS
    assert names(channel) == ["b", "w"]
    call(channel, "Drop", variable="w")
    assert names(channel) == ["b"]


def test_promise_3_a_flagged_resend_is_applied_once(channel):
    call(channel, "Hello", protocol_version=1, client=7, next_sequence=1)
    for sequence, resend in [(1, False), (1, True), (2, True), (1, True), (2, False)]:
        header = pb.Header(client=7, sequence=sequence, resend=resend)
        push(channel, rows([0]), pack(sequence, 10), header=header)
    assert pull(channel, [0]) == [-3, -20]
    assert call(channel, "Status").repeats_dropped == 3


def test_promise_3_a_resend_from_an_unknown_client_has_an_unknown_outcome(channel):
    with refused(channel, Code.UNKNOWN, "outcome unknown"):
        push(channel, rows([0]), pack(1, 1), header=pb.Header(client=8, sequence=1, resend=True))


@pytest.mark.parametrize(
    ("code", "cause", "selection", "payload"),
    [
        (Code.INVALID_ARGUMENT, "width 2", rows([0, 1]), pack(1, 1)),
        (Code.INVALID_ARGUMENT, "12 bytes", rows([0]), pack(1, 1, 1)),
        (Code.INVALID_ARGUMENT, "float64", rows([0], dtype=pb.FLOAT64), pack(1, 1, 1, 1)),
        (Code.INVALID_ARGUMENT, "dtype", rows([0], dtype=99), pack(1, 1)),
        (Code.NOT_FOUND, "'x'", rows([0], "x"), pack(1, 1)),
        (Code.INVALID_ARGUMENT, "id -1", rows([0, -1]), pack(1, 1, 1, 1)),
        (Code.INVALID_ARGUMENT, f"id {ROWS}", rows([0, ROWS]), pack(1, 1, 1, 1)),
        (Code.INVALID_ARGUMENT, "NaN", rows([0, 1]), pack(1, 1, 1, math.nan)),
    ],
)
def test_a_bad_push_is_refused_and_changes_nothing(channel, code, cause, selection, payload):
    with refused(channel, code, cause):
        push(channel, selection, payload)


@pytest.mark.parametrize(
    "garbage", [b"\xff" * 40, b"\x7a\x7f short", b"\x12\x03\x0a\x05w", b"GET / HTTP/1.1"]
)
def test_garbage_is_refused(channel, garbage):
    with refused(channel, Code.INVALID_ARGUMENT, "not a valid paramd.PushRequest"):
        send(channel, "Push", garbage)


def test_an_unknown_field_is_refused(channel):
    drop = pb.DropRequest(variable="w").SerializeToString()
    for cause, field in [("no field 9", b"\x48\x01"), ("no field 15", b"\x7a\x01x")]:
        with refused(channel, Code.UNIMPLEMENTED, cause):
            send(channel, "Drop", drop + field)


def test_a_name_is_not_cut_short_at_a_nul(channel):
    with refused(channel, Code.INVALID_ARGUMENT, "NUL"):
        call(channel, "Drop", variable="w\0x")


def test_an_unknown_method_is_refused(channel):
    with refused(channel, Code.UNIMPLEMENTED, "no such method"):
        send(channel, "Train", b"")


def test_promise_7_a_message_past_a_limit_is_refused(channel):
    full = Code.RESOURCE_EXHAUSTED
    with refused(channel, full, "a payload has at most"):
        push(channel, rows(), bytes((256 << 20) + 1))
    with refused(channel, full, "outside its payload"):
        pull(channel, None, "w" * (17 << 20))
    with refused(channel, full, "to decode"):
        send(channel, "Pull", b"\x12\x00" * (2 << 20))
    with refused(channel, full, "4096 items"):
        call(channel, "Pull", items=[pb.PullItem(rows=rows())] * 4097)
    call(channel, "Create", definition=pb.Definition(name="wide", shape=[1, 1 << 18]))
    with refused(channel, full, "a reply has at most"):
        pull(channel, [0] * 257, "wide")


def test_the_stream_ignores_nothing(channel):
    inner = pb.StreamRequest(push=pb.PushRequest(payload=pack(1))).SerializeToString()
    unknown = pb.StreamRequest(status=pb.StatusRequest()).SerializeToString() + b"\x10\x01"
    stream = channel.stream_stream("/paramd.Paramd/Stream", None, pb.StreamReply.FromString)
    codes = [reply.code for reply in stream(iter([inner, unknown]), PATIENCE)]
    assert codes == [Code.INVALID_ARGUMENT.value[0], Code.UNIMPLEMENTED.value[0]]


def test_a_set_overrides_those_that_reached_one_shard_only():
    with Cluster(2) as cluster:
        first, second = map(connect, cluster.shards)
        for channel in first, second:
            create(channel, "w")
        for _ in range(3):
            call(second, "Set", variable="w", options=[pb.Option(name="lr", number=0.1)])
        cluster.shards[0].paramctl("set", "w", "lr=0.5")
        options = call(second, "Describe", variable="w").variable.progress.options
        assert (options[0].name, options[0].number) == ("lr", 0.5)


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_a_compressed_request_is_refused(channel, compression):
    # gRPC compresses only what that makes smaller.
    request = pb.PushRequest(items=[pb.PushItem(rows=rows([0] * 500))], payload=pack(1, 1) * 500)
    with refused(channel, Code.UNIMPLEMENTED, "ompress"):
        send(channel, "Push", request.SerializeToString(), compression=compression)
