"""What clients did and saw, as files of JSON lines.

The workloads are made of counters: numbers in the cluster that begin at 0, and to which a push adds
1. Times are time.monotonic(), which all clients share.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple


class Push(NamedTuple):
    client: str
    began: float
    acknowledged: float | None  # None if it failed, so that it may or may not count
    counters: list[str]


class Pull(NamedTuple):
    client: str
    began: float
    ended: float
    values: dict[str, float]
    is_final: bool = False  # it began after all clients had ended


class Office(NamedTuple):
    """A node's word, in its log, that it has become a primary."""

    process: str
    shard: int
    term: int


Event = Push | Pull | Office


class Recorder:
    """For one thread. Each event is on disk at once, so a client that hangs leaves its history."""

    def __init__(self, folder: Path, name: str) -> None:
        self.path = folder / f"{name}.history"
        self._file = self.path.open("w", buffering=1)

    def add(self, event: Event) -> None:
        self._file.write(json.dumps([type(event).__name__, *event]) + "\n")


def read(paths: Iterable[Path]) -> Iterator[Event]:
    kinds = {kind.__name__: kind for kind in (Push, Pull, Office)}
    for path in paths:
        with path.open() as lines:
            for line in lines:
                if not line.endswith("\n"):
                    break  # its client is still writing
                kind, *fields = json.loads(line)
                yield kinds[kind](*fields)
