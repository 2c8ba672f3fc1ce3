"""Growing, renaming and copying variables, and restoring them under other names."""

import numpy as np
import pytest

import paramd
from failing import Background
from moving import in_thread
from support import SGD, Cluster, all_keys
from waiting import eventually

INIT = paramd.Normal(0, 1)
ADAM = paramd.Optimizer("adam", lr=0.1)


@pytest.fixture
def cluster(tmp_path):
    with Cluster(3, "--threads=2", f"--data-dir={tmp_path}", "--memory-limit=512M") as daemons:
        yield daemons


@pytest.fixture
def other(cluster):
    with cluster.connect() as client:
        yield client


@pytest.fixture
def apart():
    """A client of a cluster of one shard, for what a variable would have been."""
    with Cluster(1) as daemons, daemons.connect() as client:
        yield client


def state_of(variable):
    described = variable.describe()
    ids = all_keys(variable) if variable.keyed else None
    arrays = [variable.pull(ids, read_only=True), *(variable.slot(s, ids) for s in described.slots)]
    return ids, [a.tobytes() for a in arrays], described.step, described.options


def train(variable, steps=3, rows=1000):
    for step in range(steps):
        ids = np.random.default_rng(step).integers(0, rows, 50)
        variable.push(np.random.default_rng(step).normal(size=(50, *variable.shape[1:])), ids=ids)
    return variable


@pytest.mark.parametrize(
    ("rows", "grown", "definition"),
    [
        (1000, 70_001, {"optimizer": ADAM}),
        (20_001, 50_003, {"optimizer": paramd.Optimizer("adagrad", average=0.9)}),
        (1001, 1002, {"optimizer": paramd.Optimizer("lazy_adam", noise=0.1), "layout": "spread"}),
        (1000, 2_200_000, {"optimizer": paramd.Optimizer("rowwise_adagrad"), "layout": "spread"}),
        (20_000, 30_000, {"optimizer": paramd.Optimizer("rmsprop"), "dtype": "bfloat16"}),
    ],
)
def test_a_grown_variable_is_what_it_would_have_been(ps, apart, rows, grown, definition):
    table = train(ps.create("t", (rows, 4), init=INIT, **definition))
    expected = train(apart.create("t", (grown, 4), init=INIT, **definition))
    assert table.grow(grown) is table and table.shape == (grown, 4) and ps["t"] is table
    assert state_of(table) == state_of(expected)
    assert state_of(train(table, rows=grown)) == state_of(train(expected, rows=grown))


def test_it_grows_from_no_rows_and_many_times(ps, other, apart):
    table = ps.create("t", (0, 2), init=INIT, layout="spread").grow(1)
    old = other["t"]
    for rows in range(1, 40, 2):
        table.grow(rows)
    assert np.array_equal(old.pull(), table.pull([0]))
    assert np.array_equal(table.pull(), apart.create("t", (39, 2), init=INIT).pull())


@pytest.mark.parametrize("rule", ["adam", "momentum"])
@pytest.mark.parametrize("rows", [600, 300_000])  # the larger takes several chunks
def test_a_worker_with_the_old_shape_carries_on(ps, other, apart, rule, rows):
    optimizer = paramd.Optimizer(rule, lr=0.1)
    old = other.create("t", (rows, 4), init=INIT, optimizer=optimizer, layout="spread")
    table = ps["t"].grow(rows + 500)
    expected = apart.create("t", (rows + 500, 4), init=INIT, optimizer=optimizer)
    for variable in table, expected:  # so that the new rows have momentum
        variable.push(np.ones((rows + 500, 4)))
    gradient = np.random.default_rng(0).normal(size=(rows, 4))
    old.push(gradient)
    expected.push(gradient, ids=range(rows))
    for variable in old, expected:
        variable.push(gradient, ids=range(rows))
        variable.push(gradient[:2], ids=[5, 7])
    old.assign_add(gradient)
    expected.assign_add(gradient, ids=range(rows))
    assert state_of(table) == state_of(expected)
    assert np.array_equal(old.pull(), expected.pull(range(rows)))
    with pytest.raises(paramd.InvalidError, match=str(rows)):
        old.pull([rows])
    assert other["t"].shape == (rows + 500, 4) and old.shape == (rows, 4)
    old.push(gradient[:1], ids=[0])


def test_a_sync_step_with_the_old_shape_leaves_the_new_rows(ps, other):
    old = other.create("t", (4,), init=1, optimizer=paramd.Optimizer("sgd", lr=0.5, weight_decay=1))
    table = ps["t"].grow(6)
    other.join("g", rank=0, size=1).push({old: np.zeros(4)})
    assert table.pull().tolist() == [0.5] * 4 + [1] * 2


@pytest.mark.parametrize("knows_growth", [False, True])
def test_so_does_a_step_with_a_sparse_gradient_in_it(ps, other, cluster, knows_growth):
    optimizer = paramd.Optimizer("sgd", lr=0.5, weight_decay=1)
    old = other.create("t", (3000,), init=1, optimizer=optimizer, layout="spread")
    with cluster.connect() as third:
        sparse = third["t"]
        table = ps["t"].grow(6000)
        sparse = third["t"] if knows_growth else sparse
        groups = [each.join("g", rank=rank, size=2) for rank, each in enumerate((other, third))]
        step = in_thread(groups[0].push, {old: np.zeros(3000)})
        groups[1].push({sparse: ([7], np.zeros(1))})
        step.result()
    assert table.pull().tolist() == [0.5] * 3000 + [0.5 if knows_growth else 1] * 3000


def test_what_needs_all_rows_gets_a_clear_error(ps, other):
    old = other.create("t", (4, 4), optimizer=paramd.Optimizer("sgd", projection="simplex_columns"))
    follower = other.follow("t")
    ps["t"].grow(6)
    for call in lambda: old.push(np.ones((4, 4))), lambda: list(follower.round()):
        with pytest.raises(paramd.ConflictError, match="has grown from 4 to 6 rows"):
            call()


def test_a_script_that_grows_can_be_run_again(ps, other):
    ps.create("t", (100, 1000), init=INIT).grow(200).grow(300)
    for rows in 100, 200, 300:
        assert other.create("t", (rows, 1000), init=INIT).grow(300).pull().shape == (300, 1000)
    with pytest.raises(paramd.ConflictError, match="shape"):
        other.create("t", (99, 1000), init=INIT)


def test_no_push_or_option_is_lost_while_it_grows_and_is_copied(ps, other):
    old = other.create("t", (3000, 4), optimizer=SGD, layout="spread")

    def step():
        old.push(-np.ones((3000, 4)))
        old.set(lr=1)

    with Background(step) as worker:
        for rows in range(4000, 12_000, 1000):
            copy = ps["t"].grow(rows).copy(f"copy-{rows}").describe()
            assert copy.complete and copy.least_step == copy.step
            worker.goes_on()
    weights = ps["t"].pull()
    assert set(weights[:3000].flat) == {worker.steps} and not weights[3000:].any()


def test_a_sync_step_that_is_staged_outlasts_a_growth_and_a_renaming(ps, other):
    table = ps.create("t", (3000, 1), optimizer=SGD, layout="spread")
    groups = [each.join("g", rank=rank, size=2) for rank, each in enumerate((ps, other))]
    old = other["t"]
    step = in_thread(groups[1].push, {old: -np.ones((3000, 1))})
    eventually(lambda: ps.workers()[1].state == "waiting")
    table.grow(4000).rename("u")
    groups[0].push({table: -np.ones((4000, 1))})
    step.result()
    assert table.pull()[:, 0].tolist() == [1] * 3000 + [0.5] * 1000


def test_a_replica_follows_the_size(ps):
    table = ps.create("t", (30_000, 4), init=INIT)
    ps.save("small")
    with ps.replica("t") as replica:
        table.grow(400_000)
        replica.sync()
        assert np.array_equal(replica["t"].lookup(), table.pull())
        ps.restore("small")
        replica.sync()
        assert replica["t"].shape == (30_000, 4)
    with pytest.raises(paramd.ConflictError, match="restored from 400000 to 30000 rows"):
        table.pull([0])


KINDS = {
    "whole": ((1000, 4), {"optimizer": paramd.Optimizer("nesterov", noise=0.1)}),
    "spread": ((300_000, 4), {"optimizer": paramd.Optimizer("lazy_adam", noise=0.1, average=0.9)}),
    "keyed": ((None, 4), {"optimizer": paramd.Optimizer("lazy_adam"), "admit_after": 2}),
    "half": ((None, 4), {"optimizer": SGD, "dtype": "float16", "idle_steps": 100}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_under_any_new_name_it_trains_on_as_it_would_have(ps, kind):
    shape, definition = KINDS[kind]
    table = train(ps.create("a/t", shape, init=INIT, seed=3, **definition), steps=20)
    table.set(lr=0.5)
    ps.save("all")
    ps.save("own", job="a")
    forks = [table.copy("copy"), table.copy("first").rename("second").rename("renamed")]
    ps.copy_job("a", "b")
    ps.restore("all", into={"a/t": "restored"})
    ps.restore("own", job="a", into_job="c/d")
    forks += [ps["b/t"], ps["restored"], ps["c/d/t"]]
    ps.save("forks")
    ps.restore("forks")
    expected = state_of(train(table, steps=25))
    for fork in forks:
        assert state_of(train(fork, steps=25)) == expected
        described = fork.describe()
        assert (described.first_name, described.shard_rows) == ("a/t", table.describe().shard_rows)


def test_a_large_keyed_variable_is_copied_whole(ps):
    keys = np.arange(300_000) * 7
    table = ps.create("t", (None, 32), init=INIT, optimizer=SGD)
    table.pull(keys)
    table.delete(keys[::3])
    assert state_of(table.copy("u")) == state_of(table)


def test_the_old_name_gets_one_clear_error(ps, other):
    old = other.create("a/t", (4,), optimizer=SGD)
    ps["a/t"].rename("a/u")
    for call in old.pull, lambda: old.push(np.ones(4)), lambda: other["a/t"]:
        with pytest.raises(paramd.NotFoundError, match="renamed to 'a/u'"):
            call()
    assert old.rename("a/u").step == 0  # it is safe to repeat
    ps["a/u"].rename("b/secret")
    with pytest.raises(paramd.NotFoundError, match="renamed into another job$"):
        other["a/u"]


def test_a_worker_that_creates_the_old_name_meanwhile_gets_a_whole_variable(ps, other):
    def create(client):
        return client.create("t", (600, 4), layout="spread")

    for _ in range(30):
        table = create(ps).grow(700)
        with Background(lambda: create(other)):
            table.rename("u")
        assert all(each.complete for each in ps.list())
        assert create(ps).shape == (600, 4)
        ps.drop("u")


def test_a_restore_under_new_names_disturbs_nobody(ps, other):
    table = train(other.create("t", (30_000, 4), init=INIT, optimizer=ADAM))
    ps.save("c")
    saved = table.pull()
    with Background(lambda: train(table, 1)) as worker:
        ps.restore("c", into={"t": "fresh"}, weights_only=True)
        worker.goes_on()
    assert np.array_equal(ps["fresh"].pull(), saved)
    assert ps["fresh"].step == 0 and not ps["fresh"].slot("m").any()


def test_a_smaller_saved_table_warm_starts_a_larger_one(ps):
    saved = train(ps.create("t", (1000, 4), init=INIT, optimizer=ADAM)).pull()
    ps.save("c")
    ps.drop("t")
    table = ps.create("t", (50_000, 4), init=7, optimizer=SGD)
    ps.restore("c", weights_only=True)
    assert np.array_equal(table.pull(), np.concatenate([saved, np.full((49_000, 4), 7)]))
    ps.drop("t")
    ps.create("t", (999, 4))
    with pytest.raises(paramd.ConflictError, match="another dtype or shape"):
        ps.restore("c", weights_only=True)


@pytest.mark.parametrize("shape", [(30_000, 4), (None, 4)])
def test_incremental_checkpoints_hold_every_change(ps, shape):
    ps.create("ballast", (300_000, 4))
    table = train(ps.create("t", shape, init=INIT, optimizer=SGD))
    changes = [lambda: None, lambda: None, lambda: table.rename("u"), lambda: None]
    changes += [] if table.keyed else [lambda: table.grow(40_000), lambda: None]
    for number, change in enumerate(changes):
        change()
        train(table)
        ps.save("c", incremental=True)
        ps.restore("c", into={table.name: f"saved-{number}"})
        assert state_of(ps[f"saved-{number}"]) == state_of(table)


@pytest.mark.parametrize("shard", [0, 2])
def test_a_repair_keeps_the_size_and_the_placement(shard):
    with Cluster(3) as cluster:
        with cluster.connect() as ps:
            before = ps.create("t", (20_000, 4), init=INIT).grow(90_000).rename("u").pull()
        cluster.restart(shard)
        with cluster.connect() as ps:
            assert np.array_equal(ps.create("u", (20_000, 4), init=INIT).pull(), before)


def test_a_repair_takes_the_first_array():
    values = np.ones((30_000, 4), np.float32)
    with Cluster(2) as cluster:
        with cluster.connect() as ps:
            before = ps.create("t", init=values).grow(40_000).pull()
        cluster.restart(1)
        with cluster.connect() as ps:
            assert np.array_equal(ps.create("t", init=values).pull(), before)


def test_repeating_them_mends_a_shard_that_came_back_from_before(cluster):
    with cluster.connect() as ps:
        table = ps.create("t", (30_000, 4), init=INIT)
        ps.save("c")
        before = table.grow(50_000).pull()
    cluster.restart(0)
    with cluster.connect() as ps:
        ps.accept_loss()
        assert not ps.describe("t").complete
        table = ps["t"].grow(50_000)
        ps.save("c")
        table.rename("u")
    cluster.restart(1)
    cluster.shards[0].paramctl("accept-loss")
    cluster.shards[0].paramctl("rename", "t", "u")
    with cluster.connect() as ps:
        assert np.array_equal(ps["u"].pull(), before) and "t" not in ps


def test_a_refusal_changes_nothing(ps):
    table = ps.create("a/t", (30_000, 4), optimizer=ADAM)
    ps.create("a/u", (None, 4))
    ps.create("b/u", ())
    ps.set_quota("small", 1000)
    ps.save("c")
    before = ps.list(), [shard.memory_bytes for shard in ps.status().shards]
    for error, cause, call in [
        (paramd.InvalidError, "cannot shrink to 5", lambda: table.grow(5)),
        (paramd.InvalidError, "is keyed", lambda: ps["a/u"].grow(5)),
        (paramd.InvalidError, "is a scalar", lambda: ps["b/u"].grow(5)),
        (paramd.ExhaustedError, "memory-limit", lambda: table.grow(10**8)),
        (paramd.ExhaustedError, "at most", lambda: table.grow(2**62)),
        (paramd.ConflictError, "'b/u' already", lambda: table.rename("b/u")),
        (paramd.ConflictError, "'b/u' already", lambda: table.copy("b/u")),
        (paramd.ConflictError, "'b/u' already", lambda: ps.copy_job("a", "b")),
        (paramd.ConflictError, "'b/u' already", lambda: ps.restore("c", into={"a/t": "b/u"})),
        (paramd.InvalidError, "same as the old", lambda: table.rename("a/t")),
        (paramd.InvalidError, "control character", lambda: table.copy("x\n")),
        (paramd.InvalidError, "1 to 255 bytes", lambda: table.rename("x" * 256)),
        (paramd.NotFoundError, "no variables", lambda: ps.copy_job("none", "d")),
        (paramd.NotFoundError, "no variable 'x'", lambda: ps.restore("c", into={"x": "y"})),
        (paramd.ConflictError, "'x'", lambda: ps.restore("c", into={"a/t": "x", "a/u": "x"})),
        (paramd.ExhaustedError, "quota", lambda: table.rename("small/t")),
        (paramd.ExhaustedError, "quota", lambda: table.copy("small/t")),
        (paramd.ExhaustedError, "quota", lambda: ps.restore("c", into_job="small")),
    ]:
        with pytest.raises(error, match=cause) as raised:
            call()
        assert raised.value.outcome == "not_applied"
        assert (ps.list(), [shard.memory_bytes for shard in ps.status().shards]) == before


def test_growth_counts_against_a_quota(ps):
    table = ps.create("a/t", (1000, 1))
    ps.set_quota("a", 10_000)
    table.grow(2000)
    for call in lambda: table.grow(3000), lambda: ps.create("a/u", (1000, 1)):
        with pytest.raises(paramd.ExhaustedError, match="quota"):
            call()


def test_saves_and_changes_take_turns(ps, other):
    table = ps.create("t-0", (30_000, 4), init=INIT)

    def save():
        other.save("c")
        assert other.checkpoints()[0].variables == 1

    with Background(save) as saver:
        for number in range(1, 6):
            table.grow(30_000 + number).rename(f"t-{number}")
            saver.goes_on()
