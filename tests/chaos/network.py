"""Hosts, each a network namespace on one bridge, and the cutting of links between them."""

import asyncio
import contextlib
import socket
import subprocess
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import NamedTuple

SUBNET = "10.77.0"
RULES = """
table bridge chaos {
    set cuts { type ipv4_addr . ipv4_addr; }
    chain forward { type filter hook forward priority 0; ip saddr . ip daddr @cuts drop; }
}
"""


class Host(NamedTuple):
    name: str
    ip: str

    @property
    def entry(self) -> tuple[str, ...]:
        """Goes before a command, to run it on this host."""
        return ("nsenter", f"--net=/run/netns/{self.name}")


Link = tuple[Host, Host]  # one way: from, to


def configure(*command: str, script: str = "") -> None:
    subprocess.run(command, input=script, text=True, check=True)


class Network:
    """The caller's own namespace has the bridge, and is never cut off from any host."""

    def __init__(self) -> None:
        if [name for _, name in socket.if_nameindex()] != ["lo"] or not Path("/proc/1").samefile(
            "/proc/self"
        ):
            raise RuntimeError("this is not a new namespace; start the harness through chaos.py")
        self.hosts: list[Host] = []
        self._cuts: Counter[Link] = Counter()
        self._changing = asyncio.Lock()
        configure("mount", "-t", "tmpfs", "chaos", "/run")
        script = f"link add name hub type bridge\naddr add {SUBNET}.1/24 dev hub\nlink set hub up\n"
        configure("ip", "-batch", "-", script=script)
        configure("nft", "-f", "-", script=RULES)

    def add_host(self, name: str) -> Host:
        host = Host(name, f"{SUBNET}.{10 + len(self.hosts)}")
        self.hosts.append(host)
        outside = (
            f"netns add {name}\nlink add name {name} type veth peer name eth0 netns {name}\n"
            f"link set {name} master hub up\n"
        )
        inside = f"addr add {host.ip}/24 dev eth0\nlink set eth0 up\nlink set lo up\n"
        configure("ip", "-batch", "-", script=outside)
        configure(*host.entry, "ip", "-batch", "-", script=inside)
        return host

    @contextlib.asynccontextmanager
    async def cut(self, links: Iterable[Link]) -> AsyncIterator[None]:
        """Packets vanish, with no reset. Cuts may overlap."""
        cuts = Counter(links)
        self._cuts += cuts
        await self._apply()
        yield
        self._cuts -= cuts
        await self._apply()

    async def _apply(self) -> None:
        async with self._changing:
            pairs = ", ".join(f"{source.ip} . {target.ip}" for source, target in self._cuts)
            script = "flush set bridge chaos cuts\n"
            script += f"add element bridge chaos cuts {{ {pairs} }}\n" if pairs else ""
            await asyncio.to_thread(configure, "nft", "-f", "-", script=script)


def unsent_bytes(pid: int, port: int) -> int:
    """What that process's host has yet to deliver to that port anywhere, closed sockets too."""
    tables = (Path(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6"))
    rows = [
        line.split()
        for table in tables
        if table.exists()
        for line in table.read_text().splitlines()[1:]
    ]
    return sum(int(row[4].split(":")[0], 16) for row in rows if row[2].endswith(f":{port:04X}"))
