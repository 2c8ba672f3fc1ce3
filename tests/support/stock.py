"""A stock gRPC client, which knows only paramd.proto and sends what libparamd never would.

Importing this skips the importer where grpcio, protobuf or protoc is absent.
"""

import contextlib
import importlib.util
import struct
import tempfile

import pytest

from daemons import SOURCE, output_of, require
from waiting import PATIENCE

grpc = pytest.importorskip("grpc")
pytest.importorskip("google.protobuf")
require("protoc")


def compile_proto(path):
    proto = SOURCE / path
    name = f"{proto.stem}_pb2"
    with tempfile.TemporaryDirectory() as folder:
        output_of("protoc", f"-I{proto.parent}", f"--python_out={folder}", proto)
        spec = importlib.util.spec_from_file_location(name, f"{folder}/{name}.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


pb = compile_proto("proto/paramd.proto")
Code = grpc.StatusCode
CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.http2.bdp_probe", 0),  # so that what a test does not read stays on the shard
    ("grpc.max_receive_message_length", -1),
]


def connect(daemon, credentials=None, address=None):
    """A channel with a connection of its own, which lasts as long as the daemon's `with`."""
    address = address or daemon.address
    if credentials:
        channel = grpc.secure_channel(address, credentials, CHANNEL_OPTIONS)
    else:
        channel = grpc.insecure_channel(address, CHANNEL_OPTIONS)
    return daemon.clients.enter_context(channel)


@contextlib.contextmanager
def fails_with(code, cause=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code() == code and cause in caught.value.details(), caught.value


def call(channel, method, metadata=(), **fields):
    request = getattr(pb, f"{method}Request")(**fields).SerializeToString()
    send = channel.unary_unary(f"/paramd.Paramd/{method}")
    return getattr(pb, f"{method}Reply").FromString(send(request, PATIENCE, metadata))


def stream(channel, requests, metadata=()):
    return channel.stream_stream(
        "/paramd.Paramd/Stream", pb.StreamRequest.SerializeToString, pb.StreamReply.FromString
    )(requests, PATIENCE, metadata)


def pack(*values):
    return struct.pack(f"<{len(values)}f", *values)


def rows(ids=None, variable="w", **fields):
    ids = None if ids is None else pb.Selection.Ids(values=ids)
    return pb.Selection(variable=variable, ids=ids, **fields)


def create(channel, name, shape=(5, 2), rule="sgd", metadata=()):
    """With a rate of 1, so that under sgd the weights count the pushes."""
    options = [pb.Option(name="lr", number=1)] if rule else []
    definition = pb.Definition(name=name, shape=shape, rule=rule, options=options)
    return call(channel, "Create", metadata, definition=definition)


def push(channel, selection, payload, **fields):
    call(channel, "Push", items=[pb.PushItem(rows=selection)], payload=payload, **fields)


def act_in_group(channel, action, rank, group="train", **fields):
    """In a stale group of three, from which nobody is dropped."""
    settings = pb.GroupSettings(
        size=3, mode="STALE", staleness=9, lease_ms=3600_000, step_timeout_ms=3600_000
    )
    member = {"rank": rank, "member": rank + 1, "process": "test"}
    call(channel, "Group", group=group, settings=settings, action=action, **member, **fields)
