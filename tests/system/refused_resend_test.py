"""What libparamd says of an applied change whose answer is lost and whose resend is refused."""

import concurrent.futures
import struct

import pytest

from daemons import PARAMCTL, free_address, run
from stock import Code, call, connect, create, grpc, pack, pb, rows, stream
from waiting import PATIENCE

IN_DOUBT = "the change may or may not have been applied"


def another_epoch(request):
    request.push.header.epoch += 1


def unknown_field(request):
    request.push.MergeFromString(b"\xf8\x07\x01")  # number 127, as a later version might send


def no_sequence(request):
    request.push.header.sequence = 0


def too_many_items(request):
    request.push.items.extend([pb.PushItem()] * 5000)


# Each makes the shard refuse before it looks in its resend window.
SPOILERS = [another_epoch, unknown_field, no_sequence, too_many_items]


@pytest.fixture
def shard(start):
    channel = connect(start())
    create(channel, "w", shape=[1])
    return channel


@pytest.fixture
def relay(shard, cleanup):
    """relay(spoil) gives an address that leads to the shard.

    It loses the answer to a change's first copy, unless told not to, and gives the next to `spoil`.
    """

    def start_relay(spoil, loses_an_answer=True):
        def pass_on(requests, context):
            for request in requests:
                kind = request.WhichOneof("request")
                is_change = kind in ("push", "set")
                loses = is_change and loses_an_answer and not getattr(request, kind).header.resend
                if is_change and not loses:
                    spoil(request)
                (reply,) = stream(shard, iter([request]))
                if loses:
                    assert not reply.code
                    context.abort(Code.UNAVAILABLE, "cut")
                yield reply

        handler = grpc.stream_stream_rpc_method_handler(
            pass_on, pb.StreamRequest.FromString, pb.StreamReply.SerializeToString
        )
        server = grpc.server(
            cleanup.enter_context(concurrent.futures.ThreadPoolExecutor(4)),
            [grpc.method_handlers_generic_handler("paramd.Paramd", {"Stream": handler})],
        )
        address = free_address()
        server.add_insecure_port(address)
        server.start()
        cleanup.callback(lambda: server.stop(0).wait())
        return address

    return start_relay


@pytest.fixture
def one(tmp_path):
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (1,)}\n"
    path = tmp_path / "one.npy"
    path.write_bytes(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + pack(1))
    return path


def failure_of(address, *words):
    done = run(PARAMCTL, "--server", address, f"--timeout={PATIENCE}", *words)
    assert done.returncode == 1
    return done.stderr


def weight(shard):
    return call(shard, "Pull", items=[pb.PullItem(rows=rows())]).payload


@pytest.mark.parametrize("spoil", SPOILERS)
def test_promise_3_a_refused_resend_leaves_the_outcome_in_doubt(shard, relay, one, spoil):
    failure = failure_of(relay(spoil), "push", "w", one)
    assert weight(shard) == pack(-1)
    assert IN_DOUBT in failure


@pytest.mark.parametrize("spoil", SPOILERS)
def test_a_refused_first_copy_has_changed_nothing(shard, relay, one, spoil):
    failure = failure_of(relay(spoil, loses_an_answer=False), "push", "w", one)
    assert weight(shard) == pack(0)
    assert "nothing was changed" in failure


def test_promise_3_so_does_a_resent_set_whose_variable_has_gone(shard, relay):
    address = relay(lambda _: call(shard, "Drop", variable="w"))
    assert IN_DOUBT in failure_of(address, "set", "w", "lr=2")
