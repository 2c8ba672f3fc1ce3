"""A pull of many ids sends its first tables ahead, and a shard's threads share small items."""

import numpy as np
import pytest

import paramd
from support import SGD, Cluster, all_keys, create_keyed

TABLES, ROWS, WIDTH, IDS = 12, 3000, 16, 2000


def first_values(index):
    return np.arange(ROWS * WIDTH, dtype=np.float32).reshape(ROWS, WIDTH) + index


def create_and_choose_ids(ps):
    random = np.random.default_rng(0)
    return {
        ps.create(f"t{i}", init=first_values(i), optimizer=SGD): random.integers(0, ROWS, IDS)
        for i in range(TABLES)
    }


def test_every_table_gets_its_own_rows_and_gradients(ps):
    wanted = create_and_choose_ids(ps)
    ps.push({table: (ids, np.ones((IDS, WIDTH))) for table, ids in wanted.items()})
    pulled = ps.pull(wanted)
    for i, (table, ids) in enumerate(wanted.items()):
        expected = first_values(i) - np.bincount(ids, minlength=ROWS)[:, None]
        np.testing.assert_array_equal(pulled[table], expected[ids])


@pytest.mark.parametrize("place", [0, TABLES - 1])
def test_a_bad_id_in_any_table_fails_the_pull_and_makes_no_key(ps, place):
    keyed, wanted = create_keyed(ps), create_and_choose_ids(ps)
    list(wanted.values())[place][-1] = ROWS
    for rows in wanted, {keyed: [5]} | wanted:
        with pytest.raises(paramd.InvalidError, match=f"'t{place}'"):
            ps.pull(rows)
    assert all_keys(keyed) == []


@pytest.mark.parametrize("place", [0, TABLES - 1])
def test_a_shard_that_refuses_any_table_fails_the_pull(cluster, ps, place):
    wanted = create_and_choose_ids(ps)
    with cluster.connect() as other:
        other.drop(f"t{place}")
    with pytest.raises(paramd.NotFoundError, match=f"'t{place}'"):
        ps.pull(wanted)


def test_a_pull_that_fits_one_message_makes_no_key_if_it_is_refused():
    with Cluster(1) as cluster, cluster.connect() as ps, cluster.connect() as other:
        gone, large, keyed = ps.create("gone", 9), ps.create("large", 9), create_keyed(ps)
        other.drop("gone")
        with pytest.raises(paramd.NotFoundError):
            ps.pull({gone: [0], large: [0] * 20_000, keyed: [5]})
        assert all_keys(keyed) == []


def test_pushes_to_one_variable_in_a_batch_keep_their_order(ps):
    gradients = np.random.default_rng(0).normal(size=(60, 32, 64))
    momentum = paramd.Optimizer("momentum", lr=0.1, momentum=0.5)
    batched, one_by_one = (ps.create(name, (32, 64), optimizer=momentum) for name in "ab")
    ps.run([paramd.Push(batched, gradient) for gradient in gradients])
    for gradient in gradients:
        one_by_one.push(gradient)
    np.testing.assert_array_equal(batched.pull(), one_by_one.pull())


def test_a_restart_is_reported_once(cluster, ps):
    wanted = create_and_choose_ids(ps)
    cluster.restart(0)
    with pytest.raises(paramd.StateLostError):
        ps.pull(wanted)
    assert len(ps.pull(create_and_choose_ids(ps))) == TABLES
