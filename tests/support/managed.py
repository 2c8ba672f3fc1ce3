"""A real etcd, and the nodes of a managed cluster, on loopback for a Python test."""

import contextlib
import json
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from daemons import PARAMCTL, Daemon, free_address, output_of, require, run
from waiting import PATIENCE, eventually


@contextlib.contextmanager
def frozen(*servers: "Daemon | Etcd") -> Iterator[None]:
    processes = [server.process for server in servers]
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)


class Etcd:
    """One member, which dies with the test's process. Use it in a `with`."""

    def __init__(self, *flags: object, scheme: str = "http") -> None:
        require("etcd")
        self.address = free_address()
        self.url = f"{scheme}://{self.address}"
        # Its syncs would make a test wait for a busy disk.
        self._folder = tempfile.TemporaryDirectory(dir="/dev/shm")
        self.data = Path(self._folder.name) / "data"
        peer = f"http://{free_address()}"
        self._command = [
            *("setpriv", "--pdeathsig=KILL", "etcd", f"--data-dir={self.data}"),
            *(f"--listen-client-urls={self.url}", f"--advertise-client-urls={self.url}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            *(f"--initial-cluster=default={peer}", "--heartbeat-interval=10"),
            *("--election-timeout=50", *map(str, flags)),
        ]
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._folder.cleanup()

    def start(self) -> None:
        """Also after `kill`. It does not wait."""
        self.process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def wipe(self) -> None:
        self.kill()
        shutil.rmtree(self.data)
        self.start()


class Managed:
    """Nodes with the same flags, of which `count` start now. Use it in a `with`.

    At the end they are killed, but for a sanitizer's sake those that have ended must have done so
    well. `ctl_flags` are for paramctl.
    """

    def __init__(self, etcd: Etcd, count: int, *flags: object, ctl_flags: tuple[str, ...] = ()):
        self.etcd = etcd
        self.daemons: dict[str, Daemon] = {}
        self._flags = (f"--etcd={etcd.url}", "--threads=2", *flags)
        self._ctl_flags = ctl_flags
        for _ in range(count):
            self.add()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        statuses = [daemon.process.poll() for daemon in self.daemons.values()]
        for address, daemon in self.daemons.items():
            print(f"-- {address}")
            daemon.clients.close()
            daemon.discard()
        assert set(statuses) <= {None, 0, -signal.SIGKILL}

    def add(self, *flags: object, address: str | None = None, **options: Any) -> Daemon:
        """Starts one more. It does not wait. With `listen`, the flags must advertise it."""
        address = address or free_address()
        listen = options.pop("listen", address)
        self.daemons[address] = Daemon(*self._flags, f"--listen={listen}", *flags, **options)
        return self.daemons[address]

    @property
    def address(self) -> str:
        """Of all nodes, as a client takes them."""
        return ",".join(self.daemons)

    def _command(self, words: tuple[object, ...]) -> list[object]:
        flags = (f"--server={self.address}", f"--timeout={PATIENCE}", *self._ctl_flags)
        return [PARAMCTL, *flags, *words]

    def try_ctl(self, *words: object) -> subprocess.CompletedProcess[str]:
        return run(*self._command(words))

    def ctl(self, *words: object) -> str:
        return output_of(*self._command(words))

    def nodes(self) -> dict[str, Any]:
        time.sleep(0.05)  # it is called in loops, and each call costs a process
        return json.loads(self.ctl("--json", "nodes"))

    def having(self, role: str, shard: int | None = 0) -> list[Daemon]:
        return [
            self.daemons[node["address"]]
            for node in self.nodes()["nodes"]
            if (node["role"], node["shard"]) == (role, shard)
        ]

    def one(self, role: str, shard: int | None = 0) -> Daemon:
        """Waits until there is one."""
        found: list[Daemon] = []
        eventually(lambda: found.extend(self.having(role, shard)) or found)
        return found[0]

    def settle(self) -> None:
        eventually(lambda: self.nodes()["settled"])
