"""What the tests of moves share: ways to hold a move at a chosen point, and workloads."""

import contextlib
import hashlib
import itertools
import re
import socket
import threading
from concurrent.futures import Future

import numpy as np
import pytest

import paramd
from failing import Nodes
from managed import Etcd
from paramd import Optimizer, Pull, Push, Write
from relay import Relay
from support import Cluster, all_keys
from waiting import PATIENCE, eventually

# `scale` warns of whatever holds a move up.
MAY_BE_HELD_UP = pytest.mark.filterwarnings("ignore:paramd cluster")


def in_thread(call, *arguments, **options):
    future = Future()

    def run():
        try:
            future.set_result(call(*arguments, **options))
        except Exception as failure:
            future.set_exception(failure)

    threading.Thread(target=run, daemon=True).start()
    return future


class Switch:
    """The write to etcd that would commit a move. While it is held, every shard is prepared."""

    def __init__(self, epoch, may_be_undone):
        self.may_be_undone = may_be_undone
        self.mark = b'"epoch":%d,' % epoch
        self.is_reached, self.may_go = threading.Event(), threading.Event()

    def holds(self, data):
        if self.mark in data and not self.may_go.is_set():
            if not self.may_be_undone:
                self.mark = b'"attempt"'
            self.is_reached.set()
            self.may_go.wait()
        return True


def refuse(client, _):
    client.shutdown(socket.SHUT_RDWR)
    raise ConnectionError


class Scalable(Nodes):
    """Nodes that reach etcd through a relay. `admin` is a client, once they have been started."""

    def __init__(self, stack, count, *flags, client=None, **options):
        etcd = stack.enter_context(Etcd())
        self.relay = stack.enter_context(Relay(etcd.address))
        super().__init__(etcd, 0, f"--etcd={self.relay.address}", *flags, **options)
        self._stack, self._client = stack, client or {}
        stack.enter_context(self)
        if count:
            self.start(count)

    def start(self, count, *flags, **options):
        for _ in range(count):
            self.add(*flags, **options)
        for daemon in self.daemons.values():
            daemon.wait_for("listening on")
        self.admin = self.client(lazy=True)
        self.admin.scale(timeout=PATIENCE)
        eventually(lambda: len(self.admin.nodes().nodes) == len(self.daemons))

    def stop_all(self):
        for daemon in self.daemons.values():
            daemon.process.terminate()
        assert {daemon.process.wait(PATIENCE) for daemon in self.daemons.values()} == {0}

    def start_all(self):
        for daemon in self.daemons.values():
            daemon.start()

    @contextlib.contextmanager
    def cut_off_from_etcd(self):
        """A switch that is being held may still arrive."""
        self.relay.on_request = refuse
        yield
        self.relay.on_request = lambda *_: True

    def client(self, **options):
        return self._stack.enter_context(self.connect(**self._client, **options))

    def having(self, role, shard=0):
        nodes = self.admin.nodes().nodes
        return [
            self.daemons[one.address] for one in nodes if (one.role, one.shard) == (role, shard)
        ]

    def scale(self, shards, **options):
        self.admin.scale(shards=shards, timeout=PATIENCE, **options)
        assert len(self.admin.status().shards) == shards

    def begin_copying(self, shards):
        """Each source copies one piece, and then waits. Gives the future of `scale`."""
        scaling = in_thread(self.scale, shards, rate=1)

        def has_begun():
            move = self.admin.nodes().move
            return move and move.done_bytes or scaling.done()

        eventually(has_begun)
        assert not scaling.done(), scaling.result()
        return scaling

    def copy_at_least(self, shards, size):
        """Lets a move go on, slowly enough to be still copying after that many bytes, as a rule."""
        in_thread(self.scale, shards, rate=4 * size)
        eventually(lambda: not (move := self.admin.nodes().move) or move.done_bytes >= size)

    @contextlib.contextmanager
    def copying(self, shards):
        """The block runs in mid-copy. The move is then finished."""
        scaling = self.begin_copying(shards)
        yield
        self.scale(shards, rate=0)
        scaling.result(PATIENCE)

    @contextlib.contextmanager
    def prepared(self, shards, rate=0, may_be_undone=True):
        """The block runs in mid-switch, and may end that by `may_go`. The move is then finished."""
        switch = Switch(self.admin.status().epoch + 1, may_be_undone)
        self.relay.on_request = lambda _, data: switch.holds(data)
        scaling = in_thread(self.scale, shards, rate=rate)
        try:
            eventually(lambda: switch.is_reached.is_set() or scaling.done())
            assert not scaling.done(), scaling.result()
            yield switch
        finally:
            switch.may_go.set()
        scaling.result(PATIENCE)


def choices(ps, rule="sgd", **options):
    """What the daemon lists when it refuses those."""
    try:
        ps.create("refused", (None, 1), optimizer=Optimizer(rule, **options))
    except paramd.InvalidError as error:
        return re.search(r"(?:there are|it has|one of) (.*?)(, not '.*)?$", str(error))[1].split(
            ", "
        )
    raise AssertionError("it was not refused")


ROWS, WIDTH = 96, 8
SHAPES = {
    "spread": {"shape": (ROWS, WIDTH), "layout": "spread"},
    "whole": {"shape": (ROWS, WIDTH), "layout": "whole"},
    "keyed": {"shape": (None, WIDTH)},
}
DTYPES = "float32", "float64", "float16", "bfloat16"
NEEDS = {"variational_sgd": {"examples": 1000, "burnin": 3, "max_lr": 0.1}}
NEEDS_BY_CHOICE = {
    "capped_simplex": {"radius": 2},
    "log_simplex_columns": {"min_radius": 0.01},
    "linear": {"schedule_steps": 50, "end_factor": 0.5},
    "cosine": {"schedule_steps": 50, "min_lr": 0.001},
    "exponential": {"gamma": 0.99},
    "step": {"schedule_steps": 5, "gamma": 0.9},
}
ON_ALL_ROWS = re.compile("columns|simplex|single_rate")
STAGES = [
    ("sgd", {"weight_decay": 0.1, "noise": 0.01, "warmup_steps": 30, "warmup_start": 0.1}),
    ("lazy_adam", {"save_step": True, "save_grad": True, "average": 0.9, "convention": "pytorch"}),
    ("momentum", {"nesterov": True, "average": 1}),
    ("rmsprop", {"centered": True, "momentum": 0.5}),
    ("amsgrad", {"bias_correction": True}),
    ("nesterov", {"lr": 0.1, "momentum_warmup": 0.5}),
    ("power_sign", {"sign_decay": "cosine", "sign_decay_steps": 500}),
    ("ftrl", {"l1": 0.01, "l2": 0.1, "l2_shrinkage": 0.1}),
    ("variational_sgd", {"examples": 1000, "burnin": 3, "single_rate": True}),
]


def every_definition(ps):
    """Each of the daemon's rules and stages, in each shape that it allows. Dtypes take turns."""
    rules = choices(ps, "?")
    optimizers = [(rule, NEEDS.get(rule, {})) for rule in rules] + STAGES
    for name in "penalty", "projection", "schedule":
        for choice in choices(ps, **{name: "?"})[1:]:
            needs = (
                {"penalty_scale": 0.01} if name == "penalty" else NEEDS_BY_CHOICE.get(choice, {})
            )
            optimizers.append(("adagrad", {name: choice, **needs}))
    dtypes = itertools.cycle(DTYPES)
    for rule, options in optimizers:
        optimizer = Optimizer(rule, **options)
        if ON_ALL_ROWS.search(str(options)):
            for _ in range(3):  # so that one of them moves
                yield {"shape": (WIDTH, WIDTH), "optimizer": optimizer, "dtype": next(dtypes)}
            continue
        for kind, shape in SHAPES.items():
            if kind != "keyed" or f"lazy_{rule}" not in rules:
                yield {**shape, "optimizer": optimizer, "dtype": next(dtypes)}
    adagrad = Optimizer("adagrad", lr=0.1)
    for options in {"admit_after": 4}, {"idle_steps": 4}, {"admit_after": 2, "idle_steps": 6}:
        yield {**SHAPES["keyed"], "optimizer": adagrad, **options}
    yield {**SHAPES["keyed"], "optimizer": adagrad, "max_rows": 100 * ROWS}
    yield {**SHAPES["spread"], "optimizer": adagrad, "dtype": "float16", "rounding": "nearest"}
    for locking in "lock_free", "hogwild":
        yield {**SHAPES["spread"], "optimizer": adagrad, "locking": locking}


def digest(array):
    return None if array is None else hashlib.md5(array).hexdigest()


class Worker:
    """One worker, whose calls depend only on the number of its step. It notes all that it reads."""

    LARGE = 2304, 512  # of several chunks on each shard

    def __init__(self, ps):
        self.ps = ps
        self.steps, self.seen, self._pending = 0, [], []
        self.small = [
            ps.create(f"{one['optimizer'].rule}-{number}", init=paramd.Normal(), **one)
            for number, one in enumerate(every_definition(ps))
        ]
        momentum = Optimizer("momentum", lr=0.1)
        self.large = ps.create("large", self.LARGE, optimizer=momentum)
        self.keyed = ps.create("large-keyed", (None, self.LARGE[1]), optimizer=momentum)
        self.total = ps.create("total", (), dtype="float64")
        self.clipped = ps.create("clipped", **SHAPES["spread"], dtype="float64", optimizer=momentum)
        self._slots = {one.name: list(one.slots) for one in ps.list()}
        self._noise = np.random.default_rng(0).random(self.LARGE, np.float32)

    def __call__(self):
        """Its calls are still in flight when the next step begins."""
        self.steps += 1
        random = np.random.default_rng(self.steps)
        earlier, self._pending = self._pending, []
        for batch in self._batches(random):
            self._pending.append((batch, self.ps.run_async(batch)))
        self._note(earlier)
        if self.steps % 4 == 0:
            self.wait_for_each_call(random)

    def _batches(self, random):
        ids, values = random.choice(ROWS, 24), random.normal(size=(ROWS, WIDTH)).astype(np.float32)
        wire = (None, "bfloat16", "float16")[self.steps % 3]
        sparse = [one for one in self.small if one.shape[0] != WIDTH]

        def push(one):
            if one.shape[0] == WIDTH or not one.keyed and random.random() < 0.3:
                return Push(one, values[: one.shape[0]], wire=wire)
            return Push(one, values[: len(ids)], ids, wire=wire)

        def rows_of(one):
            return random.choice(ROWS, 8) if one.keyed else None

        yield [push(one) for one in self.small]
        yield [Pull(one, rows_of(one), wire=wire) for one in self.small]
        some = [sparse[i] for i in random.choice(len(sparse), 8, replace=False)]
        kinds = itertools.cycle(["assign", "add", "sub", "moving_average"])
        yield [
            *(
                Write(
                    one, values[: len(ids)], ids, kind=kind, decay=0.5 * ("_" in kind), result=True
                )
                for one, kind in zip(some, kinds, strict=False)
            ),
            Write(self.total, self.steps, kind="add", result=True),
            *(Pull(one, ids, slot=slot) for one in some for slot in self._slots[one.name]),
        ]
        many = random.choice(self.LARGE[0], self.LARGE[0])
        large, many = [(self.large, None), (self.keyed, many), (self.large, many)][self.steps % 3]
        yield [Push(large, self._noise, many), Pull(large, many)]
        yield [Write(self.large, self._noise[:24], ids * 20, slot="a")]

    def wait_for_each_call(self, random):
        ids, values = random.choice(ROWS, 24), random.normal(size=(24, WIDTH))
        lazy = [one for one in self.small if one.name.startswith(("lazy_adam", "add_sign"))]
        self.ps.push({self.clipped: (ids, values)}, clip_global_norm=0.01, lr=0.05)
        keyed = [one for one in self.small if one.keyed]
        for number in *random.choice(len(keyed), 2), -2, -4:
            keyed[number].delete(ids[:6])
        lazy[random.choice(len(lazy))].set(lr=1 / self.steps)

    def _note(self, calls):
        for batch, future in calls:
            results = zip(batch, future.result(), strict=True)
            self.seen += [(self.steps, item.variable.name, digest(read)) for item, read in results]

    def state(self):
        self._note(self._pending)
        self._pending = []
        state = state_of(self.ps, self.LARGE[0])
        del state["clipped"]  # a norm agrees only to rounding
        return state

    def check(self):
        """Against the same steps on a lone shard."""
        state = self.state()
        with Cluster(1, "--threads=2") as lone, lone.connect() as ps:
            reference = Worker(ps)
            for _ in range(self.steps):
                reference()
            expected = reference.state()
            assert np.allclose(self.clipped.pull(), reference.clipped.pull(), rtol=0, atol=1e-12)
        wrong = [one for one, other in zip(self.seen, reference.seen, strict=True) if one != other]
        assert not wrong, wrong[:10]
        assert_same(state, expected)


class Model:
    """A few variables of each shape, which take a step when called."""

    def __init__(self, ps, prefix=""):
        self.ps, self.prefix = ps, prefix
        common = {"init": paramd.Normal(), "optimizer": Optimizer("lazy_adam", lr=0.1)}
        shapes = [*SHAPES.values(), {**SHAPES["keyed"], "admit_after": 2}, *[SHAPES["whole"]] * 4]
        self.all = [ps.create(f"{prefix}v{i}", **common, **one) for i, one in enumerate(shapes)]
        self.steps = 0
        self(ROWS)

    def __call__(self, rows=8):
        self.steps += 1
        random = np.random.default_rng(self.steps)
        ids, gradient = random.choice(ROWS, rows), random.normal(size=(rows, WIDTH))
        self.ps.push({one: (ids, gradient) for one in self.all})
        self.all[2].delete(ids[:1])

    def use(self, ps):
        self.ps, self.all = ps, [ps[one.name] for one in self.all]

    def state(self):
        return state_of(self.ps, ROWS, self.prefix)

    def check(self):
        """Against the same steps on a lone shard."""
        with Cluster(1, "--threads=2") as lone, lone.connect() as ps:
            reference = Model(ps, self.prefix)
            while reference.steps < self.steps:
                reference()
            assert_same(self.state(), reference.state())


def state_of(ps, keys, prefix=""):
    """Of the variables whose names begin so. A keyed one's keys are below `keys`."""
    state = {}
    for one in (one for one in ps.list() if one.name.startswith(prefix)):
        variable = ps[one.name]
        ids = np.arange(keys) if variable.keyed else None
        reads = [Pull(variable, ids, slot=slot, read_only=True) for slot in (None, *one.slots)]
        state[one.name] = one.step, one.least_step, one.options, [*map(digest, ps.run(reads))]
        if variable.keyed and not one.options.get("idle_steps"):  # the sweeper takes its time
            state[one.name] += one.rows, all_keys(variable)
    return state


def assert_same(state, expected):
    wrong = [name for name in {*state, *expected} if state.get(name) != expected.get(name)]
    assert not wrong, sorted(wrong)
