"""What a daemon that was started with PROBES says to an orchestrator."""

import contextlib
import http.client

from daemons import Daemon
from waiting import PATIENCE

PROBES = "--probes=127.0.0.1:0"


def ask(daemon: Daemon, path: str) -> tuple[int, bytes]:
    address = daemon.wait_for("probes are on").split()[-1]
    with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as connection:
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.status, reply.read()


def passes(daemon: Daemon) -> set[str]:
    """Those of "live", "startup" and "ready" that do."""
    answers = {name: ask(daemon, f"/{name}z") for name in ("live", "startup", "ready")}
    assert set(answers.values()) <= {(200, b""), (503, b"")}
    return {name for name, (status, _) in answers.items() if status == 200}
