"""Real daemons on loopback, for a notebook or a test."""

from __future__ import annotations

import atexit
import os
import shutil
import socket
import tempfile
import time
from typing import Any, Self

from paramd._client import Client, connect
from paramd._enums import unsigned
from paramd._errors import InvalidError, NotFoundError, TimeoutError, UnavailableError
from paramd._programs import path_of
from paramd._server import START_SECONDS, Server

_MOST_SHARDS = 256
_MOST_STANDBYS = 3
_MOST_SPARES = 1024
_POLL_SECONDS = 0.02


def _reserve_port() -> socket.socket:
    """While this is open, only a program that asks for the port by number can have it."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation


def _find_etcd() -> str:
    if program := shutil.which("etcd"):
        return program
    raise NotFoundError(
        "a cluster with standbys needs the program etcd on PATH; on Debian and Ubuntu it is in the "
        "package etcd-server"
    )


def _credentials_for(settings: dict[str, object]) -> dict[str, Any]:
    """Those with which daemons of these settings admit each other."""
    names = {"ca_file": "tls_ca", "token_file": "admin_token_file"}
    if "tls_client_ca" in settings:
        names |= {"cert_file": "tls_cert", "key_file": "tls_key"}
    return {option: str(settings.get(name, "")) for option, name in names.items()}


class LocalCluster:
    """From `local_cluster`. It runs until `stop`, the end of a `with`, or the end of Python."""

    def __init__(
        self, shards: int, settings: dict[str, object], standbys: int | None = None, spares: int = 0
    ) -> None:
        if not 1 <= unsigned("shards", shards, 32) <= _MOST_SHARDS:
            raise InvalidError(f"a cluster has from 1 to {_MOST_SHARDS} shards, not {shards}")
        if standbys is not None and unsigned("standbys", standbys, 32) > _MOST_STANDBYS:
            raise InvalidError(f"a shard has at most {_MOST_STANDBYS} standbys, not {standbys}")
        if unsigned("spares", spares, 32) and standbys is None:
            raise InvalidError("only a managed cluster has spares, so give standbys too, even 0")
        if spares > _MOST_SPARES:
            raise InvalidError(f"a local cluster has at most {_MOST_SPARES} spares, not {spares}")
        self._owner = os.getpid()
        self._credentials = _credentials_for(settings)
        self._flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        self._reservations: list[socket.socket] = []
        self._daemons: list[Server] = []
        self._etcd: Server | None = None
        self._etcd_folder: str | None = None
        try:
            count = shards * (1 + (standbys or 0)) + spares
            self.addresses = [self._reserve() for _ in range(count)]
            self.address = self.addresses[0] if standbys is None else ",".join(self.addresses)
            if standbys is not None:
                url = self._start_etcd()
                self._flags += [f"--etcd={url}", f"--shards={shards}", f"--standbys={standbys}"]
            self._daemons.extend(self._start(index) for index in range(len(self.addresses)))
            for index in range(len(self._daemons)):
                self._wait_for(index)
            if self._etcd:
                self._settle(count)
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
        """In the order of `addresses`."""
        return [daemon.process.pid for daemon in self._daemons if daemon.process]

    def primary_pid(self, shard: int) -> int:
        """Of the daemon that serves the shard now, to kill or freeze it."""
        return self.pids[self._find_primary(shard)[0]]

    def connect(self, **options: Any) -> Client:
        """`paramd.connect(cluster.address, **options)`, with no credentials but those given."""
        # The environment's credentials are for some other cluster.
        none: dict[str, Any] = dict.fromkeys(("ca_file", "cert_file", "key_file", "token_file"), "")
        return connect(self.address, **(none | options))

    def restart(self, shard: int) -> None:
        """Kills a shard's primary and starts it again, as after a crash.

        If the cluster was settled with standbys, one takes over, and this waits until the cluster
        is settled again. A managed shard with no standby stays down until `Client.recover`.
        """
        index, will_settle = self._find_primary(shard)
        self._daemons[index].kill()
        self._daemons[index] = self._start(index)
        self._wait_for(index)
        if will_settle:
            self._settle()

    def stop(self) -> None:
        """Kills the daemons, so only checkpoints outlast it. In a forked child it does nothing."""
        if self._owner != os.getpid():
            return
        for daemon in self._daemons:
            daemon.kill()
        self._daemons = []
        if self._etcd:
            self._etcd.kill()
        if self._etcd_folder:
            shutil.rmtree(self._etcd_folder, ignore_errors=True)
            self._etcd_folder = None
            atexit.unregister(self.stop)
        for reservation in self._reservations:
            reservation.close()

    def _reserve(self) -> str:
        self._reservations.append(_reserve_port())
        return "{}:{}".format(*self._reservations[-1].getsockname())

    def _start_etcd(self) -> str:
        """Gives its URL."""
        program = _find_etcd()
        url, peer = f"http://{self._reserve()}", f"http://{self._reserve()}"
        self._etcd_folder = tempfile.mkdtemp(prefix="paramd-etcd-")
        atexit.register(self.stop)
        command = [
            *(program, f"--data-dir={self._etcd_folder}", f"--initial-cluster=default={peer}"),
            *(f"--listen-client-urls={url}", f"--advertise-client-urls={url}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            *("--heartbeat-interval=10", "--election-timeout=100"),  # alone, it need not wait
        ]
        # Settings in the environment are for some other etcd.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("ETCD_") or name == "ETCD_UNSUPPORTED_ARCH"
        }
        self._etcd = Server(command, b"ready to serve client requests", environment)
        self._etcd.wait_until_listening("etcd")
        return url

    def _start(self, index: int) -> Server:
        if self._etcd:
            place = [f"--listen={self.addresses[index]}"]
        else:
            place = [f"--cluster={','.join(self.addresses)}", f"--shard={index}"]
        return Server([path_of("paramd"), *self._flags, *place], b"listening on")

    def _wait_for(self, index: int) -> None:
        if self._etcd:
            self._daemons[index].wait_until_listening(f"node {self.addresses[index]}")
        else:
            self._daemons[index].wait_until_listening(f"shard {index}", index)

    def _settle(self, least_nodes: int = 0) -> None:
        """Not by `scale`, which would warn of too few nodes while they start."""
        deadline = time.monotonic() + START_SECONDS
        with self._connect_as_operator() as ps:
            while not (nodes := ps.nodes()).settled or len(nodes.nodes) < least_nodes:
                for index, daemon in enumerate(self._daemons):
                    daemon.check_running(f"node {self.addresses[index]}")
                if time.monotonic() > deadline:
                    why = "".join(
                        f"; shard {index}: {shard.problem}"
                        for index, shard in enumerate(nodes.shards)
                        if shard.problem
                    )
                    raise TimeoutError(f"the cluster did not settle in {START_SECONDS} s{why}")
                time.sleep(_POLL_SECONDS)

    def _connect_as_operator(self) -> Client:
        return self.connect(lazy=True, **self._credentials)

    def _find_primary(self, shard: int) -> tuple[int, bool]:
        """Gives its daemon's index, and whether the cluster is settled with standbys."""
        nodes, count = None, len(self._daemons) if self._owner == os.getpid() else 0
        if count and self._etcd:
            with self._connect_as_operator() as ps:
                nodes = ps.nodes()
            count = len(nodes.shards)
        if shard not in range(count):
            raise InvalidError(f"this process runs no shard {shard!r}")
        if not nodes:
            return shard, False
        found = nodes.shards[shard]
        if found.primary not in self.addresses:
            why = found.problem if found.primary is None else "another process started its primary"
            raise UnavailableError(f"shard {shard}: {why}", shard=shard)
        return self.addresses.index(found.primary), nodes.settled and nodes.standbys > 0


def local_cluster(
    shards: int = 2, *, standbys: int | None = None, spares: int = 0, **settings: object
) -> LocalCluster:
    """Starts daemons on free loopback ports, and waits until they are ready.

    With `standbys`, even 0, the cluster is managed, and has an etcd of its own from PATH. It then
    has `spares` more nodes than it needs, which `Client.scale` can use.
    `settings` are those of docs/configuration.md, such as threads=1 or memory_limit="2G".
    """
    return LocalCluster(shards, settings, standbys, spares)
