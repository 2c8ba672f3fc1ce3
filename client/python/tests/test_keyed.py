"""Keyed variables: their keys, options and descriptions, and deleting and scanning."""

import numpy as np
import pytest

import paramd
from support import EDGE_KEYS, SGD, all_keys, create_keyed
from waiting import eventually


def test_every_int64_has_a_row_of_its_own(ps):
    table = ps.create("table", shape=(None, 2, 3), optimizer=SGD)
    gradient = np.arange(len(EDGE_KEYS) * 6).reshape(-1, 2, 3)
    table.push(gradient, ids=EDGE_KEYS)
    assert np.array_equal(table.pull(EDGE_KEYS), -gradient)
    assert all_keys(table) == sorted(EDGE_KEYS)
    assert table.pull(np.int32([[-1], [0]])).shape == (2, 1, 2, 3)
    assert table.pull(-1).shape == (2, 3) and table.pull([]).shape == (0, 2, 3)


@pytest.mark.parametrize(
    ("given", "keys"),
    [
        (np.uint64([2**64 - 1, 2**63, 5]), [-1, -(2**63), 5]),
        (np.uint64([2**64 - 1, 7, 2**63])[::2], [-1, -(2**63)]),
        (np.array([2**64 - 2], ">u8"), [-2]),
        (np.uint32([2**32 - 1]), [2**32 - 1]),
        (np.int8([-1]), [-1]),
        (2**64 - 1, [-1]),
        ([2**63 + 1, 2**62 + 1, -3], [1 - 2**63, 2**62 + 1, -3]),
        ([[np.uint64(2**62 + 1)], [-1]], [2**62 + 1, -1]),
        (range(-2, 1), [-2, -1, 0]),
        (range(2**63 - 1, 2**63 + 1), [2**63 - 1, -(2**63)]),
        (range(2**63 - 1, -(2**63) - 1, 1 - 2**64), [2**63 - 1, -(2**63)]),
        (range(0), []),
    ],
    ids=repr,
)
def test_a_key_is_its_64_bits(ps, given, keys):
    table = create_keyed(ps)
    assert np.array_equal(table.pull(given).reshape(-1, 4), table.pull(keys))
    assert all_keys(table) == sorted(keys)
    table.delete(given)
    assert all_keys(table) == []


@pytest.mark.parametrize(
    "keys",
    [None, [2**64], [-(2**63) - 1], [1.0], [2**63, 0.5], [True], ["a"], np.ones(1), range(2**65)],
    ids=repr,
)
def test_what_is_no_key_is_refused(ps, keys):
    table = create_keyed(ps)
    for call in table.pull, table.delete, lambda ids: table.push(np.ones((1, 4)), ids):
        with pytest.raises(paramd.InvalidError):
            call(keys)
    assert all_keys(table) == []


def test_bad_requests_are_refused(ps):
    keyed, fixed = create_keyed(ps), ps.create("fixed", (4, 2))
    for call in (
        lambda: ps.create("v", (None, None)),
        lambda: ps.create("v", (-1, 2)),
        lambda: ps.create("v", (None, 2), init=np.zeros((1, 2))),
        lambda: ps.create("v", (None, 2), optimizer=paramd.Optimizer("adam")),
        lambda: ps.create("v", (None, 2), max_rows=1.5),
        lambda: ps.create("v", (4, 2), max_rows=3),
        lambda: keyed.set(admit_after=2),
        lambda: keyed.distribution(),
        lambda: list(keyed.scan(0)),
        lambda: list(keyed.scan(-1)),
        lambda: list(fixed.scan()),
        lambda: fixed.delete([0]),
    ):
        with pytest.raises(paramd.InvalidError):
            call()
    with pytest.raises(paramd.ExhaustedError):
        keyed.pull(range(2**63))


def test_read_only_pulls_make_nothing(ps):
    table, fixed = create_keyed(ps), ps.create("fixed", 2)
    wanted = {table: EDGE_KEYS, fixed: None}
    with ps.join("g", 0, 1) as group:
        pulled = [
            table.pull(EDGE_KEYS, read_only=True),
            table.pull_async(EDGE_KEYS, read_only=True).result(),
            ps.pull(wanted, read_only=True)[table],
            ps.pull_async(wanted, read_only=True).result()[table],
            ps.push_pull({}, wanted, read_only=True)[table],
            ps.run([paramd.Pull(table, EDGE_KEYS, read_only=True)])[0],
            group.pull(wanted, read_only=True)[table],
            group.push_pull({}, wanted, read_only=True)[table],
        ]
    assert table.describe().rows == 0
    assert all(np.array_equal(rows, table.pull(EDGE_KEYS)) for rows in pulled)
    assert table.describe().rows == len(EDGE_KEYS)


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (None, {}),
        (None, {"max_rows": 10, "when_full": "evict", "idle_seconds": 60.5}),
        (SGD, {}),
        (SGD, {"admit_after": 3, "admit_keys": 100, "idle_steps": 7}),
    ],
)
def test_a_description_is_enough_to_create_it_again(cluster, ps, optimizer, options):
    table = ps.create("table", (None, 2), optimizer=optimizer, **options)
    table.assign(np.ones((3, 2)), [1, 2, 3])
    with cluster.connect() as other:
        found = other.describe("table")
        assert (found.shape, found.rows) == ((None, 2), 3)
        assert other["table"].keyed and other["table"].shape == (None, 2)
        assert options.items() <= found.key_options.items() <= found.options.items()
        assert all(type(found.options[name]) is type(options[name]) for name in options)
        other.create("table", found.shape, optimizer=found.optimizer, **found.key_options)


def test_admission(ps):
    table = create_keyed(ps, init=0, admit_after=3)
    for expected in 0, 0, -1, -2:
        table.push(np.ones((1, 4)), [-5])
        assert table.pull(-5)[0] == expected and table.describe().rows == bool(expected)


def test_a_full_table_refuses_until_it_is_set_to_evict(ps):
    table = ps.create("table", (None,), layout="whole", max_rows=4)
    table.assign([1, 2, 3, 4], range(4))
    with pytest.raises(paramd.ExhaustedError):
        table.pull([9])
    assert table.pull(range(4)).tolist() == [1, 2, 3, 4]
    table.set(when_full="evict")
    table.pull([9])
    assert 9 in all_keys(table) and table.describe().rows == 4
    table.set(idle_seconds=0.1)
    eventually(lambda: table.describe().rows == 0)


def test_pushes_and_deletes_follow_a_dictionary(ps):
    random = np.random.default_rng(1)
    universe = np.append(random.integers(-(2**63), 2**63, 300), EDGE_KEYS)
    table, model = ps.create("table", (None,), optimizer=SGD), {}
    for _ in range(60):
        keys, gradient = random.choice(universe, 40), random.integers(9, size=40)
        table.push(gradient, keys)
        for key, step in zip(keys.tolist(), gradient.tolist(), strict=True):
            model[key] = model.get(key, 0) - step
        table.delete(keys := random.choice(universe, 20))
        model = {key: value for key, value in model.items() if key not in keys}
    batches = list(table.scan(batch_size=7))
    assert all(0 < len(batch) <= 7 and batch.dtype == np.int64 for batch in batches)
    assert sorted(np.concatenate(batches).tolist()) == sorted(model)
    assert table.pull(list(model)).tolist() == list(model.values())
