"""The variables, and the workers that train them through libparamd and must never see an error.

As a program it runs one host's workers until its input closes.
"""

import itertools
import os
import random
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

import paramd
from history import Pull, Push, Recorder

HOSTS = 2
KINDS = ("local", "wide", "sync")  # each host has one worker of each
NAMES = [f"{kind}{host}" for kind in KINDS for host in range(HOSTS)]
FOREVER = 24 * 3600  # the harness notices a hang
PAUSE_SECONDS = 0.05  # on average, between steps
COUNTING = paramd.Optimizer("sgd", lr=1)  # so a gradient of -1 adds 1
HOT_SHAPE = (16384, 16)  # large enough for a fill to take several pieces
HOT_ROWS = range(0, HOT_SHAPE[0], 1024)
PUSHES_A_KEY = 4
STOP_ROW = len(NAMES)


def create_on_shard(ps: paramd.Client, stem: str, rows: int, shard: int) -> str:
    """A whole variable goes where its name takes it."""
    for name in (f"{stem}-{attempt}" for attempt in itertools.count()):
        variable = ps.create(name, shape=(rows,), optimizer=COUNTING, layout="whole")
        if variable.describe().shard_rows[shard]:
            break
        ps.drop(name)
    return name


def create_shared(ps: paramd.Client) -> None:
    normal = paramd.Normal(0, 1)
    lazy_adam, adam = paramd.Optimizer("lazy_adam"), paramd.Optimizer("adam")
    ps.create("hot", shape=HOT_SHAPE, init=normal, optimizer=lazy_adam, layout="spread")
    ps.create("dense", shape=(256, 16), init=normal, optimizer=adam, layout="spread")
    ps.create("keyed", shape=(None, 1), optimizer=COUNTING)


def counter(variable: str, row: int | str) -> str:
    return f"{variable}[{row}]"


def counts(variable: str, values: Iterable[float]) -> dict[str, float]:
    """Of a pull of a tally, which has a row for each worker."""
    return {counter(variable, row): float(value) for row, value in enumerate(values)}


def pull_finally(ps: paramd.Client, counters: Iterable[str]) -> Pull:
    began = time.monotonic()
    values = {}
    parts = sorted(name.rstrip("]").split("[") for name in counters)
    for name, pairs in itertools.groupby(parts, lambda pair: pair[0]):
        rows = [row for _, row in pairs]
        if rows == ["least_step", "step"]:
            found = [getattr(ps.describe(name), row) for row in rows]
        else:
            found = ps[name].pull([int(row) for row in rows], read_only=True).ravel().tolist()
        values |= {counter(name, row): value for row, value in zip(rows, found, strict=True)}
    return Pull("harness", began, time.monotonic(), values, is_final=True)


class Worker:
    def __init__(self, kind: str, host: int, address: str, folder: Path, tallies: list[str]):
        self.name = f"{kind}{host}"
        self.host = host
        self.row = NAMES.index(self.name)
        self.dice = random.Random(self.name)
        self.recorder = Recorder(folder, self.name)
        self.ps = paramd.connect(address, timeout=FOREVER)
        self.tallies = [self.ps[name] for name in tallies]

    def pause(self) -> None:
        time.sleep(self.dice.uniform(0, 2 * PAUSE_SECONDS))

    def note_pull(self, began: float, pulled: dict[paramd.Variable, np.ndarray]) -> None:
        ended = time.monotonic()
        values = {}
        for tally, rows in pulled.items():
            values |= counts(tally.name, rows[:STOP_ROW])
        self.recorder.add(Pull(self.name, began, ended, values))

    def step(self, tallies: list[paramd.Variable], extra: Callable[[], tuple[dict, list]]) -> None:
        """Several pushes are in flight at once, so that a failover has several to sort out."""
        flying = []
        for _ in range(self.dice.randint(1, 3)):
            gradients, counters = extra()
            gradients |= {tally: ([self.row], [-1.0]) for tally in tallies}
            counters += [counter(tally.name, self.row) for tally in tallies]
            flying.append((time.monotonic(), counters, self.ps.push_async(gradients)))
        for began, counters, future in flying:
            future.result()
            self.recorder.add(Push(self.name, began, time.monotonic(), counters))
        self.pause()
        self.note_pull(time.monotonic(), self.ps.pull(dict.fromkeys(tallies)))

    def local(self, stopping: threading.Event) -> None:
        """It keeps to one tally, and so goes on while another shard is down."""
        while not stopping.is_set():
            self.step([self.tallies[self.host % len(self.tallies)]], lambda: ({}, []))

    def wide(self, stopping: threading.Event) -> None:
        """It pushes to all shards, races the others under Adam, and keeps making keys."""
        hot, dense, keyed = self.ps["hot"], self.ps["dense"], self.ps["keyed"]
        noise = np.random.default_rng(self.host)
        pushes = itertools.count()

        def extra() -> tuple[dict, list]:
            key = next(pushes) // PUSHES_A_KEY * HOSTS + self.host
            gradients = {
                hot: (HOT_ROWS, noise.standard_normal((len(HOT_ROWS), HOT_SHAPE[1]), np.float32)),
                dense: noise.standard_normal(dense.shape, np.float32),
                keyed: ([key], [[-1.0]]),
            }
            steps = itertools.product(("hot", "dense"), ("step", "least_step"))
            return gradients, [counter("keyed", key), *itertools.starmap(counter, steps)]

        while not stopping.is_set():
            self.step(self.tallies, extra)

    def sync(self, stopping: threading.Event) -> None:
        """A step must average all ranks. They vote to stop in a row, to stop at the same step."""
        counters = [counter(tally.name, self.row) for tally in self.tallies]
        with self.ps.join("sync", self.host, HOSTS, lease=3600, step_timeout=3600) as group:
            for number in itertools.count(1):
                gradient = ([self.row, STOP_ROW], [-float(HOSTS), float(stopping.is_set())])
                began = time.monotonic()
                pulled = group.push_pull(
                    dict.fromkeys(self.tallies, gradient), dict.fromkeys(self.tallies)
                )
                self.recorder.add(Push(self.name, began, time.monotonic(), counters))
                self.note_pull(began, pulled)
                if group.last_step != (number, HOSTS, True):
                    raise RuntimeError(f"step {number} of the group was {group.last_step}")
                if pulled[self.tallies[0]][STOP_ROW]:
                    return
                self.pause()


def main(host: str, address: str, folder: str, *tallies: str) -> None:
    stopping = threading.Event()

    def work(kind: str) -> None:
        try:
            getattr(Worker(kind, int(host), address, Path(folder), list(tallies)), kind)(stopping)
        except Exception as error:
            traceback.print_exc()
            print(f"{kind}{host} got {error!r}", getattr(error, "outcome", ""), file=sys.stderr)
            os._exit(1)

    for kind in KINDS:
        threading.Thread(target=work, args=(kind,)).start()
    sys.stdin.read()
    stopping.set()


if __name__ == "__main__":
    main(*sys.argv[1:])
