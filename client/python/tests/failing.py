"""What the tests of managed clusters share."""

import threading
import time

import numpy as np

import paramd
from managed import Managed, frozen
from support import SGD
from waiting import PATIENCE, eventually

ROWS = 4096
IDS = np.arange(0, ROWS, 37)


class Nodes(Managed):
    def connect(self, timeout=PATIENCE, **options):
        return paramd.connect(self.address, timeout, **options)

    def wait_for_successor(self, old, shard=0):
        eventually(lambda: set(self.having("primary", shard)) - {old})


def crash(nodes, shard=0):
    primary = nodes.one("primary", shard)
    primary.kill()
    nodes.wait_for_successor(primary, shard)
    primary.start()


def freeze(nodes, shard=0):
    primary = nodes.one("primary", shard)
    with frozen(primary):
        nodes.wait_for_successor(primary, shard)


def restart(nodes, shard=0):
    primary = nodes.one("primary", shard)
    primary.stop()
    primary.start()


def switch_over(nodes, shard=0):
    nodes.ctl("switchover", shard)


FAULTS = [crash, freeze, restart, switch_over]


class Background:
    """Calls `step` again and again on a thread, until the `with` ends. It must never raise."""

    def __init__(self, step):
        self.steps = 0
        self._step = step
        self._stopping = threading.Event()
        self._failure = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def __enter__(self):
        self.goes_on()
        return self

    def __exit__(self, kind, *_):
        self._stopping.set()
        if not kind:
            self._thread.join()
            self._check()

    def _run(self):
        try:
            while not self._stopping.wait(0.002):
                self._step()
                self.steps += 1
        except Exception as failure:
            self._failure = failure

    def _check(self):
        if self._failure:
            raise self._failure

    def goes_on(self):
        target = self.steps + 3
        eventually(lambda: self.steps >= target or self._failure)
        self._check()

    def is_held_up(self, seconds):
        time.sleep(seconds / 2)
        before = self.steps
        time.sleep(seconds / 2)
        self._check()
        return self.steps == before


class Counter:
    """Variables that count their pushes. Each step checks that none was lost or doubled."""

    def __init__(self, ps, name="count"):
        self.ps = ps
        self.pushes = 0
        self.fixed = ps.create(name, (ROWS, 4), optimizer=SGD, layout="spread")
        self.keyed = ps.create(f"{name}-keyed", (None, 4), optimizer=SGD)

    def __call__(self):
        gradients = {self.fixed: -np.ones((ROWS, 4)), self.keyed: (IDS, -np.ones((len(IDS), 4)))}
        for future in [self.ps.push_async(gradients) for _ in range(3)]:
            future.result()
        self.pushes += 3
        self.check()

    def check(self, ps=None):
        ps = ps or self.ps
        for name in self.fixed.name, self.keyed.name:
            assert set(ps[name].pull(IDS).flat) == {self.pushes}
            assert ps[name].step == self.pushes
