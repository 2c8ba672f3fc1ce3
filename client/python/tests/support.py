"""What several test files need."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import daemons
import paramd
from waiting import PATIENCE, eventually

T = TypeVar("T")
SGD = paramd.Optimizer("sgd", lr=1)
# What closing gives a call that had begun, and one that had not.
ENDED_BY_CLOSING = (paramd.CancelledError, paramd.InvalidError)
EDGE_KEYS = [0, -1, 1, 2**32, 2**63 - 1, -(2**63)]


class Cluster(daemons.Cluster):
    def connect(self, **options: Any) -> paramd.Client:
        return paramd.connect(self.address, **options)


def in_time(call: Callable[[], T]) -> T:
    """Repeats a call of a client with a short timeout, until the machine is quick enough."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(paramd.TimeoutError):
            return call()
    return call()


def create_keyed(ps: paramd.Client, **options: Any) -> paramd.Variable:
    return ps.create("table", (None, 4), **{"init": paramd.Normal(), "optimizer": SGD, **options})


def all_keys(variable: paramd.Variable) -> list[int]:
    return sorted(key for keys in variable.scan() for key in keys.tolist())


def process_state(pid: int) -> str | None:
    """The kernel's letter for it, or None if there is no such process."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return None


def is_running(pid: int) -> bool:
    return process_state(pid) not in (None, "Z", "X")


@contextlib.contextmanager
def stopped(*pids: int) -> Iterator[None]:
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        eventually(lambda: all(process_state(pid) == "T" for pid in pids))
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def _command(source: str, arguments: tuple[object, ...]) -> list[str]:
    return [sys.executable, "-u", "-c", textwrap.dedent(source), *map(str, arguments)]


def run_python(source: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    """Runs a program in a fresh interpreter, which must succeed."""
    done = subprocess.run(_command(source, arguments), capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done


@contextlib.contextmanager
def start_python(source: str, *arguments: object) -> Iterator[subprocess.Popen[str]]:
    """Starts a program in a process group of its own, as a terminal would."""
    with subprocess.Popen(
        _command(source, arguments),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()
