"""Switching a variable's rule in place."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import paramd
from paramd import Optimizer
from support import SGD, Cluster, all_keys
from waiting import eventually

IDS = np.arange(600)
ONES = np.ones((600, 8), np.float32)
ADAM = Optimizer("lazy_adam", lr=0.1)
OPTIMIZERS = [
    None,
    SGD,
    ADAM,
    Optimizer("momentum", lr=0.1),
    Optimizer("adagrad", lr=0.1),
    Optimizer("rowwise_adagrad", lr=0.1, average=0.5),
    Optimizer("rmsprop", centered=True, save_grad=True),
    Optimizer("add_sign", average=0.9),
    Optimizer("nesterov", lr=0.1),
]


def create(ps, optimizer, rows=600, name="w", **options):
    return ps.create(name, (rows, 8), optimizer=optimizer, layout="spread", **options)


def train(variable):
    random = np.random.default_rng(0)
    for _ in range(3):
        variable.push(random.normal(size=(200, 8)), random.choice(600, 200))


def slots(variable):
    return {name: variable.slot(name, IDS).tolist() for name in variable.describe().slots}


def memory(ps):
    return sum(shard.memory_bytes for shard in ps.status().shards)


def switch_each(ps, pairs, rows, keep):
    """It must go on as a new variable does that is given its state."""
    for before, after in pairs:
        w, new = create(ps, before, rows), create(ps, after, rows, "new")
        if before:
            train(w)
        weights, old_slots = w.pull(IDS), slots(w)
        new.assign(weights, IDS)
        w.set_optimizer(after, keep_slots=keep)
        assert create(ps, after, rows) is w and (w.pull(IDS) == weights).all()
        kept = {name: v for name, v in old_slots.items() if keep and name != "a"}
        if after is ADAM and "v" not in kept:
            kept.pop("m", None)
        assert slots(w) == {name: kept.get(name, v) for name, v in slots(new).items()}
        assert w.step == (3 if keep and before else 0)
        if after:
            for name in kept.keys() & slots(new).keys() - {"average"}:
                new.assign(kept[name], IDS, slot=name)
            new.set_step(w.step)
            train(w)
            train(new)
            assert (w.pull(IDS) == new.pull(IDS)).all()
        ps.drop(w)
        ps.drop(new)
    assert memory(ps) == 0


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("rows", [600, None])
def test_every_pair_of_rules(ps, rows, keep):
    switch_each(ps, itertools.permutations(OPTIMIZERS, 2), rows, keep)


def test_a_large_variable_keeps_a_slot_that_changes_place(ps):
    w = ps.create("w", (1 << 13, 1 << 10), optimizer=ADAM, layout="whole")
    w.push(np.ones((2, 1 << 10)), [0, 8191])
    weights, v = w.pull([0, 1, 8191]), w.slot("v", [0, 1, 8191])
    w.set_optimizer(Optimizer("rmsprop"), keep_slots=True)
    assert (w.pull([0, 1, 8191]) == weights).all() and (w.slot("v", [0, 1, 8191]) == v).all()
    assert not w.slot("u", [0, 1, 8191]).any()


def test_the_options_for_keys_stay(ps):
    w = create(ps, SGD, None, admit_after=2, max_rows=100)
    w.set(max_rows=200)
    w.push(ONES[:1], [5])
    w.set_optimizer(ADAM)
    w.push(ONES[:2], [5, 6])
    assert all_keys(w) == [5] and "200" in str(w.describe())
    create(ps, ADAM, None, admit_after=2, max_rows=100)
    with pytest.raises(paramd.InvalidError, match="need a rule"):
        w.set_optimizer(None)


def test_a_refusal_changes_no_shard():
    with Cluster(2, "--threads=2", "--memory-limit=64M") as cluster, cluster.connect() as ps:
        w = create(ps, SGD, name="job/w")
        big = ps.create("big", (5 << 10, 1 << 10), optimizer=SGD, layout="whole")
        ps.set_quota("job", 2 * ONES.nbytes)
        before = memory(ps)
        for variable, optimizer, cause in [
            (w, Optimizer("adam", beta1=2), "beta1"),
            (w, Optimizer("sgd", lr=1, projection="simplex_columns"), "cannot be spread"),
            (w, ADAM, "quota"),
            (big, ADAM, "memory"),
        ]:
            with pytest.raises(paramd.Error, match=cause):
                variable.set_optimizer(optimizer)
        assert memory(ps) == before and big.describe().complete
        w.push(ONES)
        assert (w.pull() == -1).all()


def test_workers_race_to_make_the_same_switch_and_lose_no_push(cluster, ps):
    w = create(ps, None)
    ready = threading.Barrier(4)

    def work(_):
        with cluster.connect() as own:
            for lr in range(1, 11):
                variable = own["w"]
                ready.wait(30)
                variable.set_optimizer(Optimizer("sgd", lr=lr))
                variable.push(ONES)
                ready.wait(30)
                assert variable.step == variable.describe().least_step == 4

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert (w.pull() == -4 * 55).all()


@pytest.mark.parametrize("rows", [600, None])
def test_others_go_on_pulling_writing_and_following(cluster, ps, rows):
    w = create(ps, SGD, rows)
    done = threading.Event()
    with cluster.connect() as other, other.replica(["w"]) as replica:
        theirs = other["w"]

        def write():
            count = 0
            while not done.is_set():
                theirs.assign_add(ONES, IDS)
                count += 1
                assert (theirs.pull(IDS) == count).all()
                replica.sync()
                assert (replica["w"].lookup(IDS) == count).all()

        with ThreadPoolExecutor(1) as pool:
            writing = pool.submit(write)
            try:
                for optimizer in OPTIMIZERS * 5:
                    w.set_optimizer(optimizer)
            finally:
                done.set()
            writing.result()
        assert replica.status().problem is None
        with pytest.raises(paramd.ConflictError, match="switched to nesterov; open it again"):
            theirs.push(ONES, IDS)
        assert other["w"] is theirs
        theirs.push(ONES, IDS)
        assert w.step == 1


@pytest.mark.parametrize(("optimizer", "weight"), [(Optimizer("momentum", lr=2), -4), (None, 0)])
def test_a_staged_gradient_counts_on_all_shards_or_none(cluster, ps, optimizer, weight):
    w = create(ps, SGD)
    with cluster.connect() as other, ThreadPoolExecutor(1) as pool:
        group, theirs = ps.join("train", 0, 2), other.join("train", 1, 2)
        waiting = pool.submit(theirs.push, {other["w"]: 3 * ONES})
        eventually(lambda: any(worker.state == "waiting" for worker in ps.workers()))
        w.set_optimizer(optimizer)
        group.push({w: ONES} if optimizer else {})
        waiting.result()
        assert (w.pull() == weight).all()


@pytest.mark.parametrize("rows", [600, None])
def test_checkpoints_and_restarts_keep_the_rule(start_hosts, rows):
    hosts = start_hosts(2)
    with hosts.connect() as ps, hosts.connect() as other:
        w, theirs = create(ps, SGD, rows), create(other, SGD, rows)
        create(ps, SGD, 6000, "still")  # it makes a chain worth having
        train(w)
        ps.save("before", incremental=True)
        w.set_optimizer(ADAM)
        train(w)
        ps.save("after", incremental=True)
        w.push(ONES[:1], [3])
        ps.save("later", incremental=True)
        assert list(hosts.directory(0).glob("checkpoints/later/*.base-1.*"))
        state = w.pull(IDS).tolist(), slots(w), 4
        hosts.stop()
        hosts.start()
        assert (theirs.pull(IDS).tolist(), slots(w), w.step) == state
        ps.restore("before")
        assert not slots(w)
        train(w)
        ps.restore("later")
        assert (w.pull(IDS).tolist(), slots(w), w.step) == state
        train(w)
        assert create(ps, ADAM, rows) is w


def test_a_replica_from_after_a_switch_goes_back_with_a_restore(start_hosts):
    with start_hosts(2).connect() as ps:
        w = create(ps, SGD, name="job/w")
        ps.save("before", job="job")
        w.set_optimizer(ADAM)
        w.push(ONES)
        with ps.replica([w]) as replica:
            ps.restore("before", job="job")
            replica.sync()
            assert not replica[w].lookup(IDS).any()


def test_switches_beside_pushes_and_saves_end_in_one_rule(start_hosts):
    hosts = start_hosts(2)
    done = threading.Event()

    def repeat(call, error):
        with hosts.connect() as own:
            while not done.is_set():
                with contextlib.suppress(error):
                    call(own)

    def push(own):
        own["w"].push(ONES, np.random.default_rng().choice(5000, 600))

    with hosts.connect() as ps, ThreadPoolExecutor(3) as pool:
        w = create(ps, SGD, None)
        others = [pool.submit(repeat, push, paramd.ConflictError) for _ in range(2)]
        others.append(
            pool.submit(repeat, lambda own: own.save("x", incremental=True), paramd.AbortedError)
        )
        try:
            for count, optimizer in enumerate(OPTIMIZERS[1:] * 4):
                w.set_optimizer(optimizer, keep_slots=count % 3 > 0)
                w.set_step(count)
        finally:
            done.set()
        for other in others:
            other.result()
        assert w.describe().complete and create(ps, OPTIMIZERS[-1], None) is w
        ps.save("y", incremental=True)
        state = w.pull(IDS, read_only=True).tolist(), slots(w)
        ps.restore("y")
        assert (w.pull(IDS, read_only=True).tolist(), slots(w)) == state
        ps.restore("x")
        ps.drop(w)
        assert memory(ps) == 0


def test_a_replica_of_an_average_starts_over_with_the_slot(ps):
    averaged = Optimizer("sgd", lr=1, average=0.9)
    w = create(ps, averaged)
    for _ in range(5):
        w.push(ONES)
    with ps.replica([w], average=True, interval=3600) as replica:
        assert (replica[w].lookup(IDS) > -5).all()
        w.set_optimizer(SGD, keep_slots=True)
        w.set_optimizer(averaged, keep_slots=True)
        replica.sync()
        assert (replica[w].lookup(IDS) == -5).all() and (w.slot("average") == -5).all()


@pytest.mark.parametrize("after", ["tensorflow", "pytorch"])
@pytest.mark.parametrize("before", ["tensorflow", "pytorch"])
def test_rmsprop_keeps_u_only_in_its_convention(ps, before, after):
    w = create(ps, Optimizer("rmsprop", momentum=0.9, convention=before))
    w.push(ONES)
    u, v = w.slot("u"), w.slot("v")
    w.set_optimizer(Optimizer("rmsprop", momentum=0.8, convention=after), keep_slots=True)
    assert u.all() and (w.slot("u") == u * (before == after)).all() and (w.slot("v") == v).all()


@pytest.mark.parametrize("after", ["adamax", "partial_rowwise_adam", "nadam", "amsgrad", "lion"])
def test_m_stays_only_with_the_slot_that_divides_it(ps, after):
    w = create(ps, ADAM)
    w.push(ONES)
    m, weights = w.slot("m"), w.pull()
    w.set_optimizer(Optimizer(after, lr=0.1), keep_slots=True)
    assert m.all() and (w.slot("m") == m * (after in {"nadam", "amsgrad", "lion"})).all()
    w.push(0 * ONES)
    assert np.abs(w.pull() - weights).max() < 1


def test_nadam_keeps_its_product_of_momenta_when_it_turns_lazy(ps):
    switched, steady = (create(ps, Optimizer("nadam", beta1=0.99), name=name) for name in "ab")
    for variable in switched, steady:
        train(variable)
        variable.set(beta1=0.5)
    switched.set_optimizer(Optimizer("lazy_nadam", beta1=0.5), keep_slots=True)
    for variable in switched, steady:
        variable.push(ONES)
    assert (switched.pull() == steady.pull()).all()


def test_a_handle_from_before_a_switch_cannot_write_a_slot(cluster, ps):
    w = create(ps, Optimizer("momentum", lr=1))
    with cluster.connect() as other:
        theirs = other["w"]
        w.set_optimizer(Optimizer("adagrad", initial_accumulator=0.5))
        with pytest.raises(paramd.ConflictError, match="switched to adagrad; open it again"):
            theirs.assign(ONES, slot="a")
        assert (w.slot("a") == 0.5).all()
        other["w"].assign(ONES, slot="a")
        assert (w.slot("a") == 1).all()


@pytest.mark.parametrize("keep", [False, True])
def test_ftrl_does_not_wipe_trained_weights(ps, keep):
    for name in "w0", "w1", "w2", "w3":  # so that not only shard 0 has the steps
        w = ps.create(name, (600, 8), optimizer=SGD, layout="whole")
        w.push(ONES)
        with pytest.raises(paramd.InvalidError, match="set the step count to 0 first"):
            w.set_optimizer(Optimizer("ftrl"), keep_slots=keep)
        w.push(ONES)
        assert (w.pull() == -2).all()


@pytest.mark.parametrize("has_rule", [False, True])
def test_ftrl_starts_at_step_0_or_from_no_rule(ps, has_rule):
    w, new = create(ps, SGD), create(ps, Optimizer("ftrl"), name="new")
    w.push(ONES)
    new.assign(-ONES)
    if has_rule:
        w.set_step(0)
    else:
        w.set_optimizer(None, keep_slots=True)
    w.set_optimizer(Optimizer("ftrl"))
    for variable in w, new:
        train(variable)
    with pytest.raises(paramd.InvalidError, match="use keep_slots"):
        w.set_optimizer(Optimizer("ftrl", l1=0.01))
    w.set_optimizer(Optimizer("ftrl", l1=0.01), keep_slots=True)
    new.set(l1=0.01)
    for variable in w, new:
        train(variable)
    assert (w.pull() == new.pull()).all()


def test_nesterov_goes_on_alike_from_a_save_after_a_switch(start_hosts):
    with start_hosts(2).connect() as ps:
        before = Optimizer("nesterov", lr=1, momentum=0.5)
        variables = [ps.create(f"w{i}", (1,), optimizer=before, layout="whole") for i in range(4)]
        assert {w.describe().shard_rows[0] for w in variables} == {0, 1}
        for w in variables:
            w.push([1.0])
            w.set_optimizer(Optimizer("nesterov", lr=1, momentum=0.75), keep_slots=True)
        ps.save("x")
        product = 0.5 * 0.75
        first = 0.5 * 0.5 / (1 - 0.5 * 0.5) + 1
        second = 0.75 * 0.625 / (1 - 0.75 * product) + 0.25 / (1 - product)
        for _ in range(2):
            for w in variables:
                w.push([1.0])
                assert w.pull()[0] == pytest.approx(-first - second)
            ps.restore("x")


def test_a_call_that_times_out_behind_a_push_says_if_pushes_may_be_refused(cluster, ps):
    w = ps.create("w", (4000, 1024), optimizer=Optimizer("adam", noise=0.1), layout="whole")
    row = np.ones((1, 1024), np.float32)
    with ThreadPoolExecutor(1) as pool, cluster.connect(timeout=0.1, connect_timeout=60) as other:
        theirs = None
        while theirs is None:
            with contextlib.suppress(paramd.TimeoutError):
                theirs = other["w"]
        pushing = pool.submit(ps.run, [paramd.Push(w, row, [0]) for _ in range(8)])
        eventually(lambda: w.step or pushing.done())
        said = ""
        try:
            theirs.set_step(7)
        except paramd.Error as error:
            said = str(error)
        pushing.result()
    if "refused until this call is repeated" in said:
        w.set_step(7)
    w.push(row, [0])
    assert w.describe().complete


def test_a_variable_that_was_created_with_idle_steps_needs_a_rule(ps):
    w = create(ps, SGD, None, idle_steps=3)
    w.set(idle_steps=0)
    with pytest.raises(paramd.InvalidError, match="need a rule"):
        w.set_optimizer(None)
    w.push(ONES, IDS)
    assert (w.pull(IDS) == -1).all()


@pytest.mark.parametrize("accepts", [False, True])
@pytest.mark.parametrize("layout", ["spread", "whole"])
@pytest.mark.parametrize(
    ("optimizer", "weight"),
    [(Optimizer("sgd", lr=1, projection="nonnegative"), 0), (Optimizer("momentum", lr=2), -2)],
)
def test_a_lost_switch_stops_pushes_until_it_is_repeated(
    start_hosts, optimizer, weight, layout, accepts
):
    hosts = start_hosts(2)
    with hosts.connect() as ps:
        w = ps.create("w0", (600, 8), optimizer=SGD, layout=layout)
        assert w.describe().shard_rows[1]
        ps.save("before")
        w.set_optimizer(optimizer)
        hosts.crash(1)
        with pytest.raises(paramd.StateLostError):
            w.pull()
        assert not w.describe().complete
        with hosts.connect() as other:
            if accepts:
                other.accept_loss()
            else:
                other["w0"]
        for _ in range(2):
            with pytest.raises(paramd.ConflictError, match="repeat the call"):
                w.push(ONES)
            with pytest.raises(paramd.ConflictError, match="lost a switch"):
                w.set_step(3)
        assert not ps["w0"].pull().any()
        with pytest.raises(paramd.ConflictError, match="repeat the call"):
            w.push(ONES)
        w.set_optimizer(optimizer)
        w.push(ONES)
        assert w.describe().complete and (w.pull() == weight).all()


def test_two_rules_are_not_saved_as_one(start_hosts):
    hosts = start_hosts(2)
    with hosts.connect() as ps:
        w = create(ps, SGD)
        ps.save("before")
        w.set_optimizer(Optimizer("sgd", lr=2))
        hosts.crash(1)
        with pytest.raises(paramd.StateLostError):
            w.pull()
        w.set(lr=3)  # which makes the revisions equal
        ps.accept_loss()
        with pytest.raises(paramd.AbortedError, match="only some shards"):
            ps.save("mixed")
