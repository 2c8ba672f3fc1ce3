"""Groups, followers, scans and changes of the catalog, while shards come and go."""

import contextlib
import threading
import time

import numpy as np
import pytest

import paramd
from daemons import free_address
from failing import IDS, ROWS, Background, Counter
from moving import MAY_BE_HELD_UP, Model, Scalable, assert_same, in_thread, state_of
from paramd import Optimizer
from relay import Relay
from support import SGD, Cluster, all_keys
from waiting import PATIENCE, eventually

pytestmark = MAY_BE_HELD_UP


@pytest.fixture
def nodes(stack):
    return Scalable(stack, 3, "--shards=2", "--standbys=0")


def test_promise_10_gradients_that_are_staged_count_once_after_a_switch(stack):
    nodes = Scalable(stack, 6, "--shards=2")

    def train(connect, between):
        """Ranks 0 and 1 have staged their gradients when `between` runs."""
        models = [Model(connect()) for _ in range(3)]
        groups = [one.ps.join("train", rank, 3, mode="sync") for rank, one in enumerate(models)]

        def step(rank, number):
            random = np.random.default_rng([rank, number])
            ids, values = random.choice(96, 40), random.normal(size=(96, 8))
            variables = models[rank].all[rank // 2 :]
            gradients = {
                one: (ids, values[:40]) if rank or one.keyed else values for one in variables
            }
            pulled = groups[rank].push_pull(gradients, dict.fromkeys(variables, ids))
            assert groups[rank].last_step == (number, 3, True)
            return [rows.tobytes() for rows in pulled.values()]

        seen = []
        for number, shards in enumerate((3, 1), 1):
            early = [in_thread(step, rank, number) for rank in (0, 1)]
            eventually(lambda: [one.state for one in models[2].ps.workers()][:2] == ["waiting"] * 2)
            between(shards)
            seen += [step(2, number), *(one.result(PATIENCE) for one in early)]
        return seen, models[0].state()

    def move(shards):
        nodes.scale(shards)
        nodes.admin.switchover(shards - 1)  # so the standby must have them too

    seen, state = train(nodes.client, move)
    with Cluster(1) as lone, lone.shards[0].clients as clients:
        expected = train(lambda: clients.enter_context(lone.connect()), lambda _: None)
    assert_same(state, expected[1])
    assert seen == expected[0]


def test_promise_10_groups_carry_on(nodes):
    stopping, steps = threading.Event(), {"sync": [0] * 3, "stale": [0] * 3}

    def work(mode, rank):
        with nodes.connect() as ps, ps.join(mode, rank, 3, mode=mode) as group:
            w, keyed, done = ps[mode], ps[f"{mode}-keyed"], steps[mode]
            group.barrier()
            while not stopping.is_set():
                gradients = {w: -np.ones(w.shape), keyed: (IDS, -np.ones((len(IDS), 4)))}
                pulled = group.push_pull(gradients, {w: None})[w]
                done[rank] += 1
                assert (group.last_step.number, group.last_step.counted) == (done[rank], True)
                if mode == "sync" and not stopping.is_set():
                    assert group.last_step.workers == 3 and set(pulled.flat) == {done[rank]}

    ps = nodes.client()
    counters = {mode: Counter(ps, mode) for mode in steps}
    workers = [in_thread(work, mode, rank) for mode in steps for rank in range(3)]
    for shards in 3, 1, 2, None:
        before = max(map(max, steps.values()))
        eventually(
            lambda before=before: (
                min(map(min, steps.values())) > before or any(one.done() for one in workers)
            )
        )
        nodes.scale(shards) if shards else stopping.set()
    for worker in workers:
        worker.result(PATIENCE)
    counters["sync"].pushes, counters["stale"].pushes = max(steps["sync"]), sum(steps["stale"])
    for counter in counters.values():
        counter.check()


def follow(follower, store):
    for changes in follower.round():
        rows = store.setdefault(changes.variable, {})
        if changes.starts_over:
            rows.clear()
        for key in changes.deleted.tolist():
            rows.pop(key, None)
        rows.update(zip(changes.ids.tolist(), changes.values.tolist(), strict=True))


def rows_of(variable):
    ids = all_keys(variable) if variable.keyed else range(variable.shape[0])
    return dict(zip(ids, variable.pull(ids, read_only=True).tolist(), strict=True))


def test_followers_and_replicas_never_take_moved_rows_for_deleted_ones(nodes, stack):
    ps = nodes.client()
    model, counter = Model(ps), Counter(ps)
    counter()
    replica = stack.enter_context(ps.replica([*model.all, counter.keyed], interval=0.005))
    follower = stack.enter_context(ps.follow(model.all, interval=0.005))
    store, stores_by_cursor = {}, {}

    def look_up():
        assert set(replica[counter.keyed.name].lookup(IDS).flat) == {3}
        assert replica.status().problem is None

    for shards in 3, 1:
        with Background(model), Background(look_up), Background(lambda: follow(follower, store)):
            nodes.scale(shards)
        expected = {one.name: rows_of(one) for one in model.all}
        follow(follower, store)
        assert store == expected
        replica.sync(PATIENCE)
        for name, rows in expected.items():
            values, found = replica[name].lookup(range(96), found=True)
            assert dict(zip(np.flatnonzero(found), values[found].tolist(), strict=True)) == rows
        for cursor, old in stores_by_cursor.items():
            with ps.follow(model.all, cursor=cursor) as resumed:
                follow(resumed, copy := {name: dict(rows) for name, rows in old.items()})
            assert copy == expected
        stores_by_cursor[follower.cursor] = expected


def test_a_scan_that_spans_a_switch_is_aborted_and_one_in_mid_copy_is_whole(nodes):
    table = nodes.client().create("table", (None, 1))
    table.pull(range(5000))
    for shards in 3, 1:
        batches = table.scan(batch_size=100)
        next(batches)
        with nodes.copying(shards):
            assert all_keys(table) == list(range(5000))
            assert table.describe().rows == 5000
        with pytest.raises(paramd.AbortedError):
            list(batches)
        assert all_keys(table) == list(range(5000))
        assert table.describe().rows == 5000


def test_promise_10_idle_clients_catch_up_with_a_shrink_and_a_grow(nodes):
    counters = [Counter(nodes.client(), f"count{i}") for i in range(3)]
    for counter in counters:
        counter()
    removed = nodes.one("primary", 1)
    nodes.scale(1)
    counters[0]()
    removed.stop()
    nodes.scale(2)
    counters[1]()
    removed.start()  # a spare, at the address that the third still takes for shard 1's
    for counter in reversed(counters):
        counter()
        assert counter.ps.status().loss is None


def alterations(ps, job):
    """Calls that do not depend on each other, on variables of their own."""
    ids, ones = np.arange(96), np.ones((96, 8))

    def trained(name, shape=(96, 8), layout="spread"):
        options = {"init": paramd.Normal(), "optimizer": Optimizer("momentum"), "layout": layout}
        variable = ps.create(f"{job}/{name}", shape, **options)
        variable.push(ones, ids)
        return variable

    def then_push(name, change, shape=(96, 8)):
        variable = trained(name, shape)
        return lambda: (change(variable), variable.push(ones, ids), variable.step)[-1]

    def replace(variable):
        ps.drop(variable)
        trained(variable.name.partition("/")[2], (96, 8) if variable.keyed else (None, 8)).push(
            ones, ids
        )

    calls = []
    for kind, shape in ("fixed", (96, 8)), ("keyed", (None, 8)):
        changes = {
            "set": lambda one: one.set(lr=0.5),
            "step": lambda one: one.set_step(77),
            "rule": lambda one: one.set_optimizer(Optimizer("lazy_adam", average=0.5)),
            "kept": lambda one: one.set_optimizer(
                Optimizer("momentum", save_grad=True), keep_slots=True
            ),
            "read": lambda one: one.describe(),
        }
        calls += [then_push(f"a-{kind}-{name}", change, shape) for name, change in changes.items()]
        dropped, replaced = trained(f"a-{kind}-drop", shape), trained(f"a-{kind}-new", shape)
        calls += [lambda one=dropped: ps.drop(one), lambda one=replaced: replace(one)]
        calls += [lambda kind=kind, shape=shape: trained(f"a-{kind}-create", shape).step]
    calls += [then_push("a-delete", lambda one: one.delete(ids[::2]), (None, 8))]
    calls += [lambda: ps.create(f"{job}/a-values", init=ones.cumsum(0), layout="spread").step]
    calls += [lambda: ps.set_quota(str(job), 1 << 30), lambda: len(ps.list()) > 0]
    ps.create(f"{job}/z", (1 << 14, 16))  # it is copied last
    ps.create(f"{job}/zz", (1,))
    return calls


@pytest.mark.parametrize("when", ["copying", "prepared"])
def test_promise_10_variables_are_created_altered_and_dropped(nodes, stack, when):
    ps, lone = nodes.client(), stack.enter_context(Cluster(1))
    reference = stack.enter_context(lone.connect())
    for shards in 3, 1:
        calls = alterations(ps, shards)
        if when == "copying":  # all but the last variable have been copied
            with nodes.copying(shards):
                nodes.copy_at_least(shards, 100_000)
                results = [call() for call in calls]
        else:
            with nodes.prepared(shards):
                futures = [in_thread(call) for call in calls]
                time.sleep(0.1)
            results = [future.result(PATIENCE) for future in futures]
        assert results == [call() for call in alterations(reference, shards)]
        assert_same(state_of(ps, 96), state_of(reference, 96))
        assert [one.quota_bytes for one in ps.jobs()] == [1 << 30]
        for client in ps, reference:
            client.drop_job(str(shards))
            client.set_quota(str(shards), None)


def fill(table):
    """Gives the number of rows once every shard has refused one."""
    for key in range(300):
        with contextlib.suppress(paramd.ExhaustedError):
            table.pull([key])
    return table.describe().rows


def test_limits_are_shared_out_anew(nodes):
    ps = nodes.client()
    limited = ps.create("limited", (None, 1), max_rows=120)
    evicting = ps.create("evicting", (None, 1), max_rows=1200, when_full="evict")
    brief = ps.create("brief", (None, 1), idle_seconds=3600)
    ps.set_quota("ads", 4 << 20)
    ps.create("ads/w", (3 << 10, 256))
    evicting.pull(range(900))
    for shards in 3, 1:
        limited.pull(range(60))
        brief.pull(range(60))
        nodes.scale(shards)
        assert all_keys(limited) == all_keys(brief) == list(range(60))
        assert all_keys(evicting) == list(range(900))
        assert 120 <= fill(limited) <= 120 + shards
        limited.delete(range(300))
        brief.set(idle_seconds=0.1)
        eventually(lambda: not brief.describe().rows)
        brief.set(idle_seconds=3600)
        with pytest.raises(paramd.ExhaustedError, match="quota"):
            ps.create("ads/more", (2 << 10, 256))
        ps.drop(ps.create("ads/less", (1 << 9, 256)))


def add_shard_behind_relay(nodes, stack):
    port = free_address()
    relay = stack.enter_context(Relay(port))
    nodes.add(f"--advertise={relay.address}", address=relay.address, listen=port)
    nodes.one("spare", None)
    nodes.scale(2)
    return relay


def test_promise_10_the_switch_waits_for_a_push_that_has_reached_only_some_shards(stack):
    nodes = Scalable(stack, 1, "--standbys=0")
    relay = add_shard_behind_relay(nodes, stack)
    w = nodes.client().create("w", (ROWS, 4), layout="spread", optimizer=SGD)
    gradient, arrives = -np.ones(w.shape, np.float32), threading.Event()
    stack.callback(arrives.set)
    relay.on_request = lambda _, data: gradient[:4].tobytes() not in data or arrives.wait()
    pushing = w.push_async(gradient)
    eventually(lambda: nodes.admin["w"].pull().any())
    scaling = in_thread(nodes.scale, 1)
    eventually(lambda: (move := nodes.admin.nodes().move) and "only some" in move.problem)
    arrives.set()
    scaling.result(PATIENCE)
    pushing.result()
    assert set(w.pull().flat) == {1} and w.step == 1


def test_promise_10_shard_0_answers_for_a_removed_shard_whose_reply_was_lost(stack):
    nodes = Scalable(stack, 1, "--standbys=0")
    relay = add_shard_behind_relay(nodes, stack)
    ps = nodes.client()
    pushed = ps.create("pushed", (ROWS, 4), layout="spread", optimizer=SGD)
    added = ps.create("added", (ROWS, 4), layout="spread")
    relay.lose_replies()
    nodes.admin = nodes.client()
    ones = np.ones((ROWS, 4))
    futures = [
        pushed.push_async(-ones),
        ps.run_async([paramd.Write(added, ones, kind="add", result=True)]),
    ]
    eventually(lambda: nodes.admin["added"].pull().all())
    assert not any(future.done() for future in futures)
    nodes.scale(1)
    futures[0].result()
    assert set(futures[1].result()[0].flat) == set(added.pull().flat) == {1}
    assert set(pushed.pull().flat) == {1} and pushed.step == 1
    assert ps.status().shards[0].repeats_dropped >= 2
