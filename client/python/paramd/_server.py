"""A server's process, tied to the life of this one."""

from __future__ import annotations

import os
import subprocess
import threading
from collections import deque

from paramd._errors import InternalError, InvalidError, TimeoutError
from paramd._programs import path_of

START_SECONDS = 60
_EXIT_BAD_SETTINGS = 2


class Server:
    """A paramd or an etcd that cannot outlive this process.

    The kernel kills it when the thread that started it ends, so it has a thread of its own, which
    reads its log. It has a session of its own too, or Ctrl-C would stop it.
    """

    def __init__(
        self, command: list[str], ready: bytes, environment: dict[str, str] | None = None
    ) -> None:
        """`ready` is a part of the line that it logs once it listens."""
        self._command, self._ready, self._environment = command, ready, environment
        self.process: subprocess.Popen[bytes] | None = None
        self._log: deque[str] = deque(maxlen=20)
        self._listening = False
        self._spawned = threading.Event()
        self._settled = threading.Event()
        threading.Thread(target=self._host, name="paramd", daemon=True).start()

    def _host(self) -> None:
        try:
            self._spawn()
            self._read_log()
        except (OSError, ValueError) as error:
            self._log.append(str(error))
        finally:
            self._spawned.set()
            self._settled.set()

    def _spawn(self) -> None:
        self.process = subprocess.Popen(
            [path_of("tether"), str(os.getpid()), *self._command],
            env=self._environment,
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
                if self._ready in line:
                    self._listening = True
                    self._settled.set()

    def wait_until_listening(self, name: str, shard: int | None = None) -> None:
        if not self._settled.wait(START_SECONDS):
            raise TimeoutError(f"{name} did not start in {START_SECONDS} s", shard=shard)
        if not self._listening:
            refused = self.process and self.process.wait() == _EXIT_BAD_SETTINGS
            message = "\n".join([f"{name} did not start:", *self._log])
            raise (InvalidError if refused else InternalError)(message, shard=shard)

    def check_running(self, name: str) -> None:
        """Raises if it has failed by itself."""
        if self.process and (self.process.poll() or 0) > 0:
            raise InternalError("\n".join([f"{name} has exited:", *self._log]))

    def kill(self) -> None:
        self._spawned.wait()
        if self.process:
            self.process.kill()  # this ends a stopped one too
            self.process.wait()
