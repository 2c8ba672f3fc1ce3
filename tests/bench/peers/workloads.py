"""The five workloads, and how a runner times them.

A step is what one worker does for a batch: pull, wait, push, and wait until that is applied.
There is one server process and one worker process, in float32, on loopback.
"""

import socket
import statistics
import sys
import time
from dataclasses import dataclass

import numpy as np

BATCHES = 256  # of ids, so that rows come from memory and not from cache
WARM_UP_STEPS = 10


@dataclass(frozen=True)
class Workload:
    variables: int
    rows: int
    width: int
    ids: int  # for each variable and step; 0 for a dense step
    zipf: bool
    rule: str
    lr: float


WORKLOADS = {
    "sparse": Workload(1, 1_000_000, 64, 4096, False, "lazy_adam", 0.001),
    "ctr": Workload(26, 100_000, 16, 2048, True, "adagrad", 0.01),
    "tiny": Workload(1, 1_000_000, 16, 16, False, "sgd", 0.01),
    "dense": Workload(1, 4096, 1024, 0, False, "adam", 0.001),
    "layers": Workload(200, 64, 64, 0, False, "momentum", 0.01),
}
MOMENTUM = 0.9


def id_batches(workload):
    """int64[BATCHES, variables, ids]. Repeats are left in, so merging them is timed."""
    random = np.random.default_rng(0)
    size = (BATCHES, workload.variables, workload.ids)
    if not workload.zipf:
        return random.integers(0, workload.rows, size)
    weights = np.arange(1, workload.rows + 1) ** -1.05
    return random.choice(random.permutation(workload.rows), size, p=weights / weights.sum())


def gradients(workload):
    """float32[variables, ids or rows, width]."""
    shape = (workload.variables, workload.ids or workload.rows, workload.width)
    return np.random.default_rng(1).normal(0, 0.01, shape).astype(np.float32)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def take_turns(step):
    """Runs step(batch) for as many seconds as each line of input says. Gives the steps taken."""
    print("ready", flush=True)
    taken = 0
    for line in sys.stdin:
        for _ in range(WARM_UP_STEPS):
            step(taken % BATCHES)
            taken += 1
        times = []
        end = time.perf_counter() + float(line)
        while (start := time.perf_counter()) < end:
            step(taken % BATCHES)
            times.append(time.perf_counter() - start)
            taken += 1
        print(statistics.median(times) * 1e3, flush=True)
    return taken
