"""A cluster on loopback whose shards may be of different builds, and a relay that loses replies."""

import contextlib
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from builds import PATIENCE_SECONDS

import paramd

CALL_SECONDS = 120  # far longer than a shard takes to restart


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + CALL_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def reserve_port() -> socket.socket:
    """While this is open, only a program that asks for the port by number can have it."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation


def address_of(port: socket.socket) -> str:
    return "{}:{}".format(*port.getsockname())


class Cluster(contextlib.ExitStack):
    """Its shards share a data directory. The end of the `with` block kills them, with no save."""

    def __init__(self, data_dir: Path, shards: int) -> None:
        super().__init__()
        data_dir.mkdir(exist_ok=True)
        self.data_dir = data_dir
        self.ports = [self.enter_context(reserve_port()) for _ in range(shards)]
        self.addresses = [address_of(port) for port in self.ports]
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    def start(self, daemon: Path, *flags: object, shards: Sequence[int] | None = None) -> None:
        for shard in range(len(self.ports)) if shards is None else shards:
            self._start_shard(daemon, shard, [str(flag) for flag in flags])

    def stop(self, shard: int) -> None:
        self._processes[shard].terminate()
        assert self._processes[shard].wait(PATIENCE_SECONDS) == 0, self._log(shard).read_text()

    def upgrade(self, shard: int, daemon: Path) -> None:
        self.stop(shard)
        self.start(daemon, shards=[shard])

    def connect(self, **options: Any) -> paramd.Client:
        """With today's package and library."""
        return paramd.connect(self.addresses[0], CALL_SECONDS, **options)

    def _log(self, shard: int) -> Path:
        return self.data_dir.with_name(f"{self.data_dir.name}-{shard}.log")

    def _start_shard(self, daemon: Path, shard: int, flags: list[str]) -> None:
        place = [
            f"--cluster={','.join(self.addresses)}",
            f"--shard={shard}",
            f"--listen={address_of(self.ports[shard])}",
            f"--data-dir={self.data_dir}",
            "--threads=2",
        ]
        log = self._log(shard)
        with log.open("wb") as stderr:
            process = self.enter_context(subprocess.Popen([daemon, *place, *flags], stderr=stderr))
        self.callback(process.kill)
        self._processes[shard] = process
        eventually(lambda: "listening on" in log.read_text() or process.poll() is not None)
        # A shard that cannot read its newest state falls back on an older one, and only logs that.
        assert process.poll() is None and "CANNOT BE USED" not in log.read_text(), log.read_text()


class Relay(contextlib.ExitStack):
    """Passes TCP connections from `address` on to a port."""

    def __init__(self, target: socket.socket) -> None:
        super().__init__()
        self._target = target.getsockname()
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.callback(self._listener.shutdown, socket.SHUT_RDWR)
        self.address = address_of(self._listener)
        self._clients: list[socket.socket] = []
        self._muted: list[socket.socket] = []
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_replies(self) -> None:
        """On the connections that are open now."""
        self._muted = list(self._clients)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._clients.append(client)
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, socket.create_connection(self._target) as shard:
            threading.Thread(target=self._copy, args=(client, shard), daemon=True).start()
            self._copy(shard, client)

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if sink not in self._muted:
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
