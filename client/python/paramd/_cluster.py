"""Real daemons on loopback, for a notebook or a test."""

from __future__ import annotations

import os
import socket
import subprocess
import threading
from collections import deque
from typing import Any, Self

from paramd._client import Client, connect
from paramd._enums import unsigned
from paramd._errors import InternalError, InvalidError, TimeoutError
from paramd._programs import path_of

_START_SECONDS = 60
_MOST_SHARDS = 256
_EXIT_BAD_SETTINGS = 2


class _Daemon:
    """A paramd that cannot outlive this process.

    The kernel kills it when the thread that started it ends, so it has a thread of its own, which
    reads its log. It has a session of its own too, or Ctrl-C would stop it.
    """

    def __init__(self, flags: list[str]) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._log: deque[str] = deque(maxlen=20)
        self._listening = False
        self._spawned = threading.Event()
        self._settled = threading.Event()
        threading.Thread(target=self._host, args=(flags,), name="paramd", daemon=True).start()

    def _host(self, flags: list[str]) -> None:
        try:
            self._spawn(flags)
            self._read_log()
        except (OSError, ValueError) as error:
            self._log.append(str(error))
        finally:
            self._spawned.set()
            self._settled.set()

    def _spawn(self, flags: list[str]) -> None:
        self.process = subprocess.Popen(
            [path_of("tether"), str(os.getpid()), path_of("paramd"), *flags],
            bufsize=0,  # a buffer has a lock, which a forked child would find held
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self._spawned.set()

    def _read_log(self) -> None:
        assert self.process and self.process.stderr
        with self.process.stderr as log:
            for line in log:
                self._log.append(line.decode(errors="replace").rstrip())
                if b"listening on" in line:
                    self._listening = True
                    self._settled.set()

    def wait_until_listening(self, shard: int) -> None:
        if not self._settled.wait(_START_SECONDS):
            raise TimeoutError(f"shard {shard} did not start in {_START_SECONDS} s", shard=shard)
        if not self._listening:
            refused = self.process and self.process.wait() == _EXIT_BAD_SETTINGS
            message = "\n".join([f"shard {shard} did not start:", *self._log])
            raise (InvalidError if refused else InternalError)(message, shard=shard)

    def kill(self) -> None:
        self._spawned.wait()
        if self.process:
            self.process.kill()  # this ends a stopped one too
            self.process.wait()


def _reserve_port() -> socket.socket:
    """While this is open, only a program that asks for the port by number can have it."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation


class LocalCluster:
    """From `local_cluster`. It runs until `stop`, the end of a `with`, or the end of Python."""

    def __init__(self, shards: int, settings: dict[str, object]) -> None:
        if not 1 <= unsigned("shards", shards, 32) <= _MOST_SHARDS:
            raise InvalidError(f"a cluster has from 1 to {_MOST_SHARDS} shards, not {shards}")
        self._owner = os.getpid()
        self._reservations = [_reserve_port() for _ in range(shards)]
        self.addresses = ["{}:{}".format(*port.getsockname()) for port in self._reservations]
        self.address = self.addresses[0]
        self._flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        self._daemons = [self._start(shard) for shard in range(shards)]
        try:
            for shard, daemon in enumerate(self._daemons):
                daemon.wait_until_listening(shard)
        except BaseException:
            self.stop()
            raise

    def __repr__(self) -> str:
        return f"<paramd.LocalCluster {','.join(self.addresses)}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pids(self) -> list[int]:
        return [daemon.process.pid for daemon in self._daemons if daemon.process]

    def connect(self, **options: Any) -> Client:
        """`paramd.connect(cluster.address, **options)`, with no credentials but those given."""
        # The environment's credentials are for some other cluster.
        none: dict[str, Any] = dict.fromkeys(("ca_file", "cert_file", "key_file", "token_file"), "")
        return connect(self.address, **(none | options))

    def restart(self, shard: int) -> None:
        """Kills a shard and starts it again, as after a crash."""
        if self._owner != os.getpid() or shard not in range(len(self._daemons)):
            raise InvalidError(f"this process runs no shard {shard!r}")
        self._daemons[shard].kill()
        self._daemons[shard] = self._start(shard)
        self._daemons[shard].wait_until_listening(shard)

    def stop(self) -> None:
        """Kills the daemons, so only checkpoints outlast it. In a forked child it does nothing."""
        if self._owner != os.getpid():
            return
        for daemon in self._daemons:
            daemon.kill()
        self._daemons = []
        for reservation in self._reservations:
            reservation.close()

    def _start(self, shard: int) -> _Daemon:
        return _Daemon([*self._flags, f"--cluster={','.join(self.addresses)}", f"--shard={shard}"])


def local_cluster(shards: int = 2, **settings: object) -> LocalCluster:
    """Starts daemons on free loopback ports, and waits until they listen.

    `settings` are those of docs/configuration.md, such as threads=1 or memory_limit="2G".
    """
    return LocalCluster(shards, settings)
