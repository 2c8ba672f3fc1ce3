"""The processes that the harness starts, and the one log that they all write to."""

import asyncio
import re
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from network import Host

PATIENCE = 60  # seconds. Only a guard against hangs


class Failure(Exception):
    """The cluster or a client has broken a promise, so the run ends."""


class Timeline:
    """Lines from all processes and faults, stamped with the history's clock."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("w", buffering=1)
        self.watchers: list[Callable[[str, str], None]] = []

    def note(self, source: str, line: str) -> None:
        self._file.write(f"{time.monotonic():.3f} {source:10} {line}\n")
        for watcher in self.watchers:
            watcher(source, line)

    async def next_line(self, pattern: str, seconds: float) -> tuple[str, re.Match[str]] | None:
        """The source of the next line that matches, if one comes in time."""
        found = asyncio.get_running_loop().create_future()

        def watch(source: str, line: str) -> None:
            if not found.done() and (match := re.search(pattern, line)):
                found.set_result((source, match))

        self.watchers.append(watch)
        try:
            await asyncio.wait([found], timeout=seconds)
        finally:
            self.watchers.remove(watch)
        return found.result() if found.done() else None


class Process:
    """A program on a host. If it ends unasked, or badly, it raises Failure in `tasks`."""

    def __init__(
        self, host: Host, command: Sequence[object], timeline: Timeline, tasks: asyncio.TaskGroup
    ) -> None:
        self.host = host
        self.is_taken = False  # by a fault that signals it
        self.is_ending = False
        self.has_spoken = False  # by then it has its signal handlers
        self._command = [*host.entry, *map(str, command)]
        self._timeline = timeline
        self._tasks = tasks
        self._starts = 0

    @property
    def pid(self) -> int:
        return self._child.pid

    async def start(self) -> None:
        self._starts += 1
        self._good_statuses: tuple[int, ...] = ()
        self._child = await asyncio.create_subprocess_exec(
            *self._command,
            stdin=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,  # a busy CPU is shared by session, so all would stall as one
        )
        self.is_ending = self.has_spoken = False
        self._watch = self._tasks.create_task(self._follow(f"{self.host.name}.{self._starts}"))

    async def _follow(self, name: str) -> None:
        last = ""
        async for line in self._child.stderr:
            self.has_spoken = True
            self._timeline.note(name, last := line.decode(errors="replace").rstrip())
        status = await self._child.wait()
        self._timeline.note(name, f"ended with {status}")
        if status not in self._good_statuses:
            how = "" if self._good_statuses else " by itself"
            raise Failure(f"{name} ended{how} with {status}, after: {last}")

    def freeze(self) -> None:
        self._child.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    async def kill(self) -> None:
        self._child.kill()
        await self._end(-signal.SIGKILL)

    async def terminate(self, *good_statuses: int) -> None:
        self._child.terminate()
        await self._end(0, *good_statuses)

    def hurry(self) -> None:
        """A second signal, if it is still stopping."""
        if self.is_ending and self._child.returncode is None:
            self._child.terminate()

    async def close_input(self) -> None:
        self._child.stdin.close()
        await self._end(0)

    async def _end(self, *good_statuses: int) -> None:
        self.is_ending = True
        self._good_statuses = good_statuses
        if not (await asyncio.wait([self._watch], timeout=PATIENCE))[0]:
            raise Failure(f"{self.host.name} had not ended {PATIENCE} s after it was told to")
