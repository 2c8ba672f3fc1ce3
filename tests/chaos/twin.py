"""A worker that trains the cluster and an undisturbed shard alike, and must get the same bits.

It holds scans, a replica and checkpoints to that shard too. It runs until its input closes.
"""

import itertools
import random
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import paramd
from history import Pull, Recorder
from processes import PATIENCE
from workers import FOREVER

NAME = "twin"
PAUSE_SECONDS = 0.1
SAVE_SECONDS = 1  # a save may fail with a primary, so none is waited for long
ROWS, COLUMNS, BATCH = 2048, 8, 32
STEPS_A_SCAN, STEPS_A_SYNC, STEPS_A_SAVE, STEPS_A_CHANGE = 3, 5, 25, 7
KEYED = "twin-keyed"
VARIABLES = {
    "twin-sparse": {"shape": (ROWS, COLUMNS), "rule": "lazy_adam", "layout": "spread"},
    "twin-dense": {"shape": (ROWS, COLUMNS), "rule": "adam", "layout": "spread"},
    "twin-whole": {"shape": (ROWS, COLUMNS), "rule": "adam", "layout": "whole"},
    KEYED: {"shape": (None, COLUMNS), "rule": "adagrad"},
}
LOGGED = {
    "scans that began again after a switch": "a scan begins again",
    "scans checked": "a scan is right",
    "replicas checked": "the replica is right",
    "checkpoints restored and checked": "a checkpoint is right",
}


def say(text: str) -> None:
    print(text, file=sys.stderr)


def create(ps: paramd.Client, *names: str) -> None:
    for name in names:
        options = dict(VARIABLES[name])
        optimizer = paramd.Optimizer(options.pop("rule"))
        ps.create(name, init=paramd.Normal(0, 1), optimizer=optimizer, **options)


def contents(ps: paramd.Client) -> dict[str, np.ndarray]:
    pulls = [paramd.Pull(ps[name], range(ROWS), read_only=True) for name in VARIABLES]
    return dict(zip(VARIABLES, ps.run(pulls), strict=True))


def scan(ps: paramd.Client) -> np.ndarray:
    while True:
        try:
            return np.sort(np.concatenate([np.empty(0, np.int64), *ps[KEYED].scan(128)]))
        except paramd.AbortedError:
            say("a scan begins again")


def require_same(what: str, found: dict[str, np.ndarray], wanted: dict[str, np.ndarray]) -> None:
    for name, values in wanted.items():
        if found[name].tobytes() != values.tobytes():
            sys.exit(f"{what} of {name} differs from the undisturbed shard's")


class Twin:
    def __init__(self, address: str, data_dir: Path, own_dir: Path) -> None:
        self.checkpoint, self.copy = (top / "checkpoints" / NAME for top in (data_dir, own_dir))
        self.daemons = [
            paramd.local_cluster(1, threads=1, **settings)
            for settings in ({}, {"data_dir": own_dir})
        ]
        self.undisturbed, self.restored = (one.connect(timeout=PATIENCE) for one in self.daemons)
        self.ps = paramd.connect(address, timeout=FOREVER)
        create(self.ps, *VARIABLES)
        create(self.undisturbed, *VARIABLES)
        self.replica = self.ps.replica(list(VARIABLES), interval=0.3)

    def train(self, ps: paramd.Client, step: int) -> dict[str, np.ndarray]:
        """All calls are in flight at once. Only the last pulls: a resent pull sees later pushes."""
        noise = np.random.default_rng(step)
        variables = [ps[name] for name in VARIABLES]
        futures = []
        for pulled in ([], [], variables):
            ids = noise.integers(ROWS, size=BATCH)
            gradient = noise.standard_normal((BATCH, COLUMNS), np.float32)
            pushes = [paramd.Push(variable, gradient, ids) for variable in variables]
            futures.append(ps.run_async(pushes + [paramd.Pull(one, ids) for one in pulled]))
        *_, last = (future.result() for future in futures)
        ps[KEYED].delete(noise.integers(ROWS, size=BATCH))
        return dict(zip(VARIABLES, last[len(variables) :], strict=True))

    def change(self, ps: paramd.Client, step: int) -> None:
        """Sets an option of one variable, or now and then makes that anew."""
        dice = random.Random(step)
        name = dice.choice(list(VARIABLES))
        if dice.random() < 0.25:
            ps.drop(name)
            create(ps, name)
        else:
            ps[name].set(lr=dice.uniform(0.001, 0.1))

    def check_scan(self) -> None:
        require_same("a scan", {KEYED: scan(self.ps)}, {KEYED: scan(self.undisturbed)})
        say("a scan is right")

    def check_replica(self) -> None:
        self.replica.sync(FOREVER)
        found = {name: self.replica[name].lookup(range(ROWS)) for name in VARIABLES}
        require_same("the replica", found, contents(self.undisturbed))
        say("the replica is right")

    def check_checkpoint(self) -> None:
        """It is restored on one shard, whatever the number that saved it."""
        try:
            self.ps.save(NAME, timeout=SAVE_SECONDS)
        except paramd.Error as error:
            say(f"a save has failed: {error}")
            return
        shutil.rmtree(self.copy, ignore_errors=True)
        shutil.copytree(self.checkpoint, self.copy)
        self.restored.restore(NAME)
        require_same("a checkpoint", contents(self.restored), contents(self.undisturbed))
        say("a checkpoint is right")

    def check_contents(self) -> None:
        require_same("the whole", contents(self.ps), contents(self.undisturbed))

    def step(self, step: int) -> None:
        require_same(f"step {step}", self.train(self.ps, step), self.train(self.undisturbed, step))
        if step % STEPS_A_CHANGE == 0:
            self.change(self.ps, step)
            self.change(self.undisturbed, step)
        if step % STEPS_A_SCAN == 0:
            self.check_scan()
        if step % STEPS_A_SYNC == 0:
            self.check_contents()
            self.check_replica()
        if step % STEPS_A_SAVE == 0:
            self.check_checkpoint()


def main(address: str, folder: str, data_dir: str) -> None:
    recorder = Recorder(Path(folder), NAME)
    reader = threading.Thread(target=sys.stdin.buffer.raw.readall, daemon=True)
    reader.start()
    twin = Twin(address, Path(data_dir), Path(tempfile.mkdtemp(dir=Path(data_dir).parent)))
    for step in itertools.takewhile(lambda _: reader.is_alive(), itertools.count()):
        began = time.monotonic()
        twin.step(step)
        recorder.add(Pull(NAME, began, time.monotonic(), {}))  # only to show that it gets on
        time.sleep(PAUSE_SECONDS)
    twin.check_contents()
    twin.check_replica()


if __name__ == "__main__":
    main(*sys.argv[1:])
