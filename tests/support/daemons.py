"""Real daemons on loopback for a Python test. They die with the test's process, however that ends.

PARAMD_BUILD_DIR names the build whose programs run. The default is build/default.
"""

import contextlib
import ipaddress
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import pytest

from waiting import PATIENCE, eventually

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PARAMD_BUILD_DIR") or SOURCE / "build/default").resolve()
PARAMD, PARAMCTL = BUILD / "paramd", BUILD / "paramctl"
STANDIN_PARAMD = BUILD / "tests/standin/paramd"  # `make check` builds it

OWN_HOST = str(ipaddress.ip_address("127.64.0.0") + os.getpid())  # on loopback
_ports = itertools.count(20000)


def require(program: str | Path) -> None:
    """Skips the calling test or module unless that program is there."""
    if not shutil.which(program):
        pytest.skip(f"{program} is missing", allow_module_level=True)


def run(*command: object, **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs a program to its end, whatever its exit status."""
    words = [str(word) for word in command]
    options.setdefault("timeout", PATIENCE)
    return subprocess.run(words, capture_output=True, text=True, **options)


def output_of(*command: object, **options: Any) -> str:
    """Runs a program, which must succeed."""
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def free_address() -> str:
    """A port on OWN_HOST, which only this process uses, so it stays free."""
    while True:
        port = next(_ports)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((OWN_HOST, port))
            return f"{OWN_HOST}:{port}"


class Daemon:
    """A paramd with exactly these flags, which stops at the end of a `with`.

    The kernel kills it when the thread that started it ends. Its log is collected, unless it goes
    to the descriptor `log_to`.
    """

    def __init__(
        self,
        *flags: object,
        program: Path = PARAMD,
        environment: Mapping[str, str] | None = None,
        log_to: int | None = None,
        under: Sequence[str] = (),  # a command that becomes the daemon, as by exec
    ) -> None:
        self.clients = contextlib.ExitStack()  # what to close before the `with` stops it
        self._command = [*under, "setpriv", "--pdeathsig=KILL", str(program), *map(str, flags)]
        self._environment = {**os.environ, **(environment or {})}
        self._log_to = log_to
        self._log_file = tempfile.TemporaryFile(buffering=0)
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._log_file:
            self.clients.close()
            self.stop()
            print(*self.log, sep="\n")  # which pytest shows if the test has failed

    def start(self) -> None:
        """Also after `stop` or `kill`, with an empty log. It does not wait for the daemon."""
        self._log_file.seek(0)
        self._log_file.truncate()
        self.process = subprocess.Popen(
            self._command,
            stdin=subprocess.DEVNULL,
            stderr=self._log_file if self._log_to is None else self._log_to,
            env=self._environment,
        )

    def stop(self) -> None:
        """It must exit with 0, which is how a sanitizer's report fails the test."""
        self.process.terminate()
        try:
            assert self.process.wait(PATIENCE) == 0, "\n".join(self.log)
        finally:
            self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def discard(self) -> None:
        """Kills it, in place of the end of a `with`."""
        with self._log_file:
            self.kill()
            print(*self.log, sep="\n")

    @property
    def log(self) -> list[str]:
        """The whole lines so far."""
        file = self._log_file.fileno()
        text = os.pread(file, os.fstat(file).st_size, 0)
        return [line.decode() for line in text.split(b"\n")[:-1]]

    def wait_for(self, text: str, since: int = 0) -> str:
        """Gives the first line of the log, from number `since` on, that has `text`."""

        def lines() -> list[str]:
            return [line for line in self.log[since:] if text in line]

        eventually(lambda: lines() or self.process.poll() is not None)
        assert lines(), f"the daemon ended without {text!r}: {self.log}"
        return lines()[0]

    def wait_until_listening(self) -> str:
        """Gives its address."""
        return self.wait_for("listening on").split()[-1].rstrip('"}')

    address = property(wait_until_listening)

    def reload(self) -> str:
        """Gives the line of the log that says how it went."""
        since = len(self.log)
        self.process.send_signal(signal.SIGHUP)
        return self.wait_for("reload", since)

    def paramctl(self, *words: object) -> str:
        return output_of(PARAMCTL, "--server", self.address, f"--timeout={PATIENCE}", *words)


class Cluster:
    """Daemons that are the shards of one cluster, and are listening. Use it in a `with`."""

    def __init__(self, shards: int, *flags: object) -> None:
        self.addresses = [free_address() for _ in range(shards)]
        self.address = self.addresses[0]
        with contextlib.ExitStack() as running:
            self.shards = [
                running.enter_context(
                    Daemon(f"--cluster={','.join(self.addresses)}", f"--shard={shard}", *flags)
                )
                for shard in range(shards)
            ]
            for shard in self.shards:
                shard.wait_until_listening()
            self._running = running.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    @property
    def pids(self) -> list[int]:
        return [shard.process.pid for shard in self.shards]

    def restart(self, shard: int) -> None:
        """Kills a shard and starts it again, as after a crash."""
        self.shards[shard].kill()
        self.shards[shard].start()
        self.shards[shard].wait_until_listening()
