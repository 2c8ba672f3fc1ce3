"""Each pod has a network namespace with a new address, and DNS follows the EndpointSlices."""

import contextlib
import ipaddress
import signal
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from control_plane import ControlPlane, spawn
from daemons import output_of

GATEWAY = ipaddress.ip_address("10.0.0.1")
DNS_LAG_SECONDS = 2  # as of a cache: a name has its old address, or none, for that long


def ip(script: str, *under: str) -> None:
    output_of(*under, "ip", "-batch", "-", input=script)


class PodNetwork:
    """It changes /run and /etc/resolv.conf, so it needs a mount namespace of its own."""

    def __init__(self, api: ControlPlane, folder: Path, stack: contextlib.ExitStack) -> None:
        self._api = api
        self._numbers = iter(range(1, 60000))
        self._hosts = folder / "hosts"
        self._hosts.touch()
        self._news: deque[tuple[float, str]] = deque()
        self.resolv_conf = folder / "resolv.conf"
        self.resolv_conf.write_text(f"nameserver {GATEWAY}\n")
        output_of("mount", "--bind", self.resolv_conf, "/etc/resolv.conf")
        output_of("mount", "-t", "tmpfs", "pods", "/run")
        ip(f"link add name hub type bridge\naddr add {GATEWAY}/16 dev hub\n")
        ip("link set hub address 02:00:00:00:00:01 up\n")  # or it would change with its ports
        self._dns = spawn(
            stack,
            folder / "dnsmasq.log",
            *("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"),
            *("--local=/#/", f"--listen-address={GATEWAY}", f"--addn-hosts={self._hosts}"),
        )

    @contextlib.contextmanager
    def sandbox(self) -> Iterator[tuple[str, list[str]]]:
        """Gives its address, and what goes before a command to run it there."""
        number = next(self._numbers)
        name, address = f"pod{number}", str(GATEWAY + number)
        entry = ["nsenter", f"--net=/run/netns/{name}"]
        ip(f"netns add {name}\nlink add name {name} type veth peer name eth0 netns {name}\n")
        ip(f"link set {name} master hub up\n")
        ip(f"addr add {address}/16 dev eth0\nlink set eth0 up\nlink set lo up\n", *entry)
        try:
            yield address, entry
        finally:
            ip(f"link del {name}\nnetns del {name}\n")

    def unplug(self, address: str) -> None:
        """Its packets vanish from now on, with no reset."""
        ip(f"link set pod{int(ipaddress.ip_address(address)) - int(GATEWAY)} nomaster\n")

    def follow_endpoints(self) -> None:
        lines = []
        for part in self._api.call("GET", "/apis/discovery.k8s.io/v1/endpointslices")["items"]:
            about = part["metadata"]
            service = about["labels"]["kubernetes.io/service-name"]
            name = f"{service}.{about['namespace']}.svc.cluster.local"
            lines += [
                f"{endpoint['addresses'][0]} {endpoint['hostname']}.{name} {name}\n"
                for endpoint in part["endpoints"] or []
                if endpoint["conditions"]["ready"]
            ]
        self._news.append((time.monotonic() + DNS_LAG_SECONDS, "".join(sorted(lines))))
        while self._news[0][0] < time.monotonic():
            if (text := self._news.popleft()[1]) != self._hosts.read_text():
                self._hosts.write_text(text)
                self._dns.send_signal(signal.SIGHUP)
