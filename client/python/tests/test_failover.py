"""Losing a node costs clients a pause, and nothing else."""

import contextlib
import itertools
import subprocess
import threading

import numpy as np
import pytest

import paramd
from daemons import STANDIN_PARAMD, free_address, require
from failing import FAULTS, IDS, Background, Counter, crash, switch_over
from managed import frozen
from paramd import Optimizer
from support import SGD, Cluster, all_keys
from waiting import PATIENCE, eventually

MODEL = {
    "adam": {"shape": (300, 8), "optimizer": Optimizer("adam", lr=0.1)},
    "lazy": {"shape": (300, 8), "optimizer": Optimizer("lazy_adam", lr=0.1, average=0.5)},
    "half": {"shape": (300, 8), "optimizer": Optimizer("adagrad", lr=0.1), "dtype": "bfloat16"},
    "sign": {"shape": (300, 8), "optimizer": Optimizer("add_sign"), "dtype": "float64"},
    "noisy": {
        "shape": (300, 8),
        "optimizer": Optimizer("variational_sgd", examples=1000),
        "layout": "whole",
    },
    "keyed": {"shape": (None, 8), "optimizer": Optimizer("ftrl"), "admit_after": 3},
}


class Trainer:
    """Its steps depend only on their number."""

    def __init__(self, ps):
        self.ps = ps
        self.numbers = itertools.count()
        self.variables = [
            ps.create(name, **{"init": paramd.Normal(), "layout": "spread", **options})
            for name, options in MODEL.items()
        ]

    def __call__(self):
        number = next(self.numbers)
        random = np.random.default_rng(number)
        ids, gradient = random.choice(300, 40), random.normal(size=(40, 8))
        self.ps.push({variable: (ids, gradient) for variable in self.variables})
        if number % 7 == 0:
            self.variables[0].scatter_add(ids, gradient)
            self.variables[1].set(lr=1 / (number + 1))
            self.variables[-1].delete(ids[:5])

    def state(self):
        ids = np.arange(300)
        return [
            (one.step, one.pull(ids, read_only=True).tobytes())
            + tuple(one.slot(name, ids).tobytes() for name in one.describe().slots)
            for one in self.variables
        ] + all_keys(self.variables[-1])


def test_promise_1_one_worker_gets_the_bits_of_an_undisturbed_shard(start_nodes):
    nodes = start_nodes(5, "--shards=2")
    with nodes.connect() as ps:
        trainer = Trainer(ps)
        with Background(trainer) as training:
            for fault, shard in zip(FAULTS, itertools.cycle([0, 1]), strict=False):
                fault(nodes, shard)
                training.goes_on()
                nodes.settle()
            nodes.ctl("compare")
        assert ps.status().loss is None
        state = trainer.state()
    with Cluster(1, "--threads=2") as lone, lone.connect() as ps:
        reference = Trainer(ps)
        for _ in range(training.steps):
            reference()
        assert reference.state() == state


@pytest.mark.parametrize("standbys", [1, 2])
def test_promise_8_every_copy_but_one_can_go(start_nodes, standbys):
    nodes = start_nodes(standbys + 1, f"--standbys={standbys}")
    with nodes.connect() as ps, Background(Counter(ps)) as training:
        for left in range(standbys, 0, -1):
            eventually(lambda left=left: len(nodes.having("standby")) == left)
            nodes.one("primary").kill()
            training.goes_on()


@pytest.mark.parametrize("how", ["killed", "frozen"])
def test_a_lost_standby_is_replaced_by_a_spare(start_nodes, how):
    nodes = start_nodes(3)
    spare, standby = nodes.one("spare", None), nodes.one("standby")
    with nodes.connect() as ps, Background(Counter(ps)) as training, frozen(standby):
        if how == "killed":
            standby.kill()
        eventually(lambda: nodes.having("standby") == [spare])
        nodes.one("primary").kill()
        training.goes_on()


def test_a_standby_that_is_filled_under_racing_workers_has_the_primarys_bits(start_nodes, stack):
    nodes = start_nodes(2, "--standbys=0")
    ps = stack.enter_context(nodes.connect())
    ps.create("dense", (1 << 15, 16), optimizer=Optimizer("adam"), init=paramd.Normal())
    ps.create("hot", (1 << 15, 16), optimizer=Optimizer("lazy_adam"))
    ps.create("keyed", (None, 16), optimizer=SGD, max_rows=500, when_full="evict", admit_after=2)

    def worker(seed):
        own, random = stack.enter_context(nodes.connect()), np.random.default_rng(seed)
        variables = [own[name] for name in ("dense", "hot", "keyed")]
        return lambda: own.push(
            {
                one: (random.choice(2000, 200) * 16, random.normal(size=(200, 16)))
                for one in variables
            }
        )

    for seed in range(4):
        stack.enter_context(Background(worker(seed)))
    nodes.ctl("scale", "--standbys=1")
    nodes.ctl("compare")
    switch_over(nodes)
    nodes.settle()
    nodes.ctl("compare")


@pytest.mark.parametrize(
    ("mode", "fault"), [("sync", FAULTS[0]), ("sync", FAULTS[1]), ("stale", FAULTS[0])]
)
def test_a_group_carries_on(start_nodes, mode, fault):
    nodes = start_nodes(4, "--shards=2")
    stopping, steps, failures = threading.Event(), [0] * 3, []

    def work(rank):
        try:
            with nodes.connect() as ps, ps.join("train", rank, 3, mode=mode) as group:
                group.barrier()
                while not stopping.wait(0.002):
                    step = group.push({ps["w"]: -np.ones((2048, 2))})
                    steps[rank] += 1
                    assert (step.number, step.counted) == (steps[rank], True)
                    assert mode == "stale" or step.workers == 3 or stopping.is_set()
        except Exception as failure:
            failures.append(failure)

    with nodes.connect() as ps:
        w = ps.create("w", (2048, 2), optimizer=SGD, layout="spread")
        threads = [threading.Thread(target=work, args=(rank,), daemon=True) for rank in range(3)]
        for thread in threads:
            thread.start()
        for shard, each in (0, fault), (1, switch_over), (0, switch_over):
            eventually(lambda before=w.step: w.step > before + 3 or failures)
            each(nodes, shard)
            nodes.settle()
        stopping.set()
        for thread in threads:
            thread.join(PATIENCE)
        assert not failures
        assert set(w.pull().flat) == {max(steps) if mode == "sync" else sum(steps)}
        nodes.ctl("compare")


def test_a_replica_keeps_answering_and_catches_up(start_nodes):
    nodes = start_nodes(2)
    with nodes.connect() as ps:
        counter = Counter(ps)
        counter()
        with ps.replica(["count", "count-keyed"], interval=0.02) as replica:
            nodes.one("primary").kill()
            assert set(replica["count-keyed"].lookup(IDS).flat) == {3}
            counter()
            counter.keyed.delete(IDS[:1])
            replica.sync(PATIENCE)
            assert set(replica["count"].lookup(IDS).flat) == {6}
            assert replica["count-keyed"].lookup(IDS[:2], found=True)[1].tolist() == [False, True]


def test_a_scan_goes_on(start_nodes):
    nodes = start_nodes(2)
    with nodes.connect() as ps:
        table = ps.create("table", (None, 1), optimizer=SGD)
        table.pull(np.arange(5000))
        batches, seen = table.scan(batch_size=500), []
        for fault in crash, switch_over:  # to one that followed the log, and to one that was filled
            seen += next(batches).tolist()
            fault(nodes)
            nodes.settle()
        assert sorted(seen + [key for keys in batches for key in keys]) == list(range(5000))


def test_a_successor_continues_the_shards_clock(start_nodes):
    def days_on(days):
        offsets = [f"--{clock}={days * 86400}" for clock in ("monotonic", "boottime")]
        return ["unshare", "--map-current-user", "--time", *offsets]

    uptime = subprocess.run([*days_on(9000), "cat", "/proc/uptime"], capture_output=True).stdout
    if not uptime or float(uptime.split()[0]) < 9000 * 86400:
        pytest.skip("there are no time namespaces here")
    nodes = start_nodes(0)
    nodes.add(under=days_on(3))
    nodes.one("primary")
    nodes.add(under=days_on(30))
    nodes.settle()
    with nodes.connect() as ps:
        lasting = ps.create("lasting", (None, 1), optimizer=SGD, idle_seconds=3600)
        brief = ps.create("brief", (None, 1), optimizer=SGD, idle_seconds=3600)
        for _ in range(2):  # to a clock that is ahead, and back
            ps.push({one: (IDS, np.ones((len(IDS), 1))) for one in (lasting, brief)})
            crash(nodes)
            assert all_keys(brief) == all_keys(lasting) == list(IDS)
            brief.set(idle_seconds=0.2)
            eventually(lambda: not all_keys(brief))
            brief.set(idle_seconds=3600)
            nodes.settle()
        assert set(lasting.pull(IDS).flat) == {-2}


def test_gpu_nodes_and_cpu_nodes_stand_in_for_each_other(start_nodes):
    require(STANDIN_PARAMD)
    nodes = start_nodes(0)
    nodes.add()
    nodes.one("primary")
    with nodes.connect() as ps:
        trainer = Trainer(ps)
        with Background(Counter(ps)) as training, Background(trainer):
            nodes.add("--device=cuda:0", program=STANDIN_PARAMD)
            for _ in range(2):
                nodes.settle()
                nodes.ctl("compare")
                crash(nodes)
                training.goes_on()


def test_a_primary_whose_requests_are_stuck_is_replaced(start_nodes, tmp_path):
    require(STANDIN_PARAMD)
    nodes = start_nodes(0, "--failure-timeout=0.5s")
    hanging = {"STANDIN_HANG_FILE": str(tmp_path / "hang")}
    gpu = nodes.add("--device=cuda:0", program=STANDIN_PARAMD, environment=hanging)
    nodes.one("primary")
    nodes.add()
    nodes.settle()
    with nodes.connect() as ps, Background(Counter(ps)) as training:
        (tmp_path / "hang").touch()
        gpu.wait_for("stuck")
        training.goes_on()
    assert gpu.process.wait(PATIENCE) == 1
    gpu.start()


def test_dead_addresses_cost_no_wait_and_a_spare_will_do(start_nodes):
    nodes = start_nodes(4)
    spare, silent = nodes.having("spare", None)
    with frozen(silent), contextlib.ExitStack() as clients:
        addresses = {daemon: address for address, daemon in nodes.daemons.items()}
        seeds = f"{addresses[silent]}, {free_address()},{addresses[spare]}"
        Counter(clients.enter_context(paramd.connect(seeds, PATIENCE)))()


def test_a_client_finds_nodes_that_came_after_it(start_nodes):
    nodes = start_nodes(2)
    with nodes.connect() as ps, Background(Counter(ps)) as training:
        primary, standby = nodes.one("primary"), nodes.one("standby")
        nodes.add().wait_until_listening()
        standby.stop()
        nodes.settle()
        training.goes_on()
        primary.kill()
        training.goes_on()
