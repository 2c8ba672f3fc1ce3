"""For tests that drive daemons with stock gRPC. They run from the build directory."""

import importlib
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import unittest

EXIT_SKIPPED = 77
SOURCE = pathlib.Path(__file__).resolve().parents[2]
PATIENCE = 60

try:
    import grpc

    importlib.import_module("google.protobuf")
except ImportError as missing:
    print(f"skipped: {missing}")
    sys.exit(EXIT_SKIPPED)
if not shutil.which("protoc"):
    print("skipped: protoc is missing")
    sys.exit(EXIT_SKIPPED)


def compile_proto(path):
    proto = SOURCE / path
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["protoc", f"-I{proto.parent}", f"--python_out={folder}", proto], check=True)
        sys.path.insert(0, folder)
        return importlib.import_module(f"{proto.stem}_pb2")


pb = compile_proto("proto/paramd.proto")
Code = grpc.StatusCode
CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.http2.bdp_probe", 0),  # so that what a test does not read stays on the shard
    ("grpc.max_receive_message_length", -1),
]


class Daemon:
    """A running paramd, whose log a thread collects."""

    def __init__(self, flags, environment=None):
        self.process = subprocess.Popen(
            ["./paramd", *map(str, flags)],
            stderr=subprocess.PIPE,
            env=os.environ | (environment or {}),
        )
        self.log = []
        self._grew = threading.Condition()
        self._has_ended = False
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        with self.process.stderr as lines:
            for line in lines:
                with self._grew:
                    self.log.append(line.decode().rstrip("\n"))
                    self._grew.notify_all()
        with self._grew:
            self._has_ended = True
            self._grew.notify_all()

    def wait_for(self, text, since=0):
        def found():
            return next((line for line in self.log[since:] if text in line), None)

        with self._grew:
            self._grew.wait_for(lambda: found() or self._has_ended, PATIENCE)
        assert found(), f"{text!r} is not in {self.log}"
        return found()

    @property
    def address(self):
        return self.wait_for("listening on").split()[-1].rstrip('"}')

    def reload(self):
        """Gives the line that says how it went."""
        self.wait_for("listening on")
        since = len(self.log)
        self.process.send_signal(signal.SIGHUP)
        return self.wait_for("reload", since)

    def stop(self):
        self.process.terminate()
        self._reader.join()
        assert self.process.wait() == 0, self.log


def call(channel, method, metadata=(), **fields):
    request = getattr(pb, f"{method}Request")(**fields).SerializeToString()
    send = channel.unary_unary(f"/paramd.Paramd/{method}")
    return getattr(pb, f"{method}Reply").FromString(send(request, PATIENCE, metadata))


def stream(channel, requests, metadata=()):
    return channel.stream_stream(
        "/paramd.Paramd/Stream", pb.StreamRequest.SerializeToString, pb.StreamReply.FromString
    )(requests, PATIENCE, metadata)


def create(channel, name, shape, metadata=()):
    """Under sgd with a rate of 1, so that the weights count the pushes."""
    options = [pb.Option(name="lr", number=1)]
    definition = pb.Definition(name=name, shape=shape, rule="sgd", options=options)
    return call(channel, "Create", metadata, definition=definition)


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE)


class DaemonTest(unittest.TestCase):
    def scratch(self):
        return pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))

    def start(self, *flags, environment=None):
        listen = [] if "--cluster" in flags else ["--listen", "127.0.0.1:0"]
        daemon = Daemon([*listen, *flags], environment)
        self.addCleanup(daemon.stop)
        return daemon

    def connect(self, address, credentials=None):
        if credentials:
            return self.enterContext(grpc.secure_channel(address, credentials, CHANNEL_OPTIONS))
        return self.enterContext(grpc.insecure_channel(address, CHANNEL_OPTIONS))

    def assert_status(self, code, cause, function, *arguments, **options):
        with self.assertRaises(grpc.RpcError) as caught:
            function(*arguments, **options)
        self.assertEqual(caught.exception.code(), code, caught.exception.details())
        self.assertIn(cause, caught.exception.details())
