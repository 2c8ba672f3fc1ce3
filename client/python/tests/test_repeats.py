"""Repeated ids take one of two ways through the library, by how many they are."""

import numpy as np
import pytest

import paramd
from support import Cluster

ROWS, POSITIONS = 40_000, 30_000


@pytest.fixture(scope="module", params=[1, 3])
def shards(request):
    with Cluster(request.param) as cluster, cluster.connect() as client:
        yield client


@pytest.mark.parametrize("repeats", [100, 20_000])
@pytest.mark.parametrize("width", [3, 16, 48])  # the last takes several messages
def test_repeats_are_summed_in_order_and_pulled_everywhere(shards, repeats, width):
    random = np.random.default_rng(width)
    expected = random.normal(size=(ROWS, width)).astype(np.float32)
    table = shards.create(
        f"{repeats}x{width}", init=expected, optimizer=paramd.Optimizer("sgd", lr=1)
    )
    distinct = random.permutation(ROWS)[: POSITIONS - repeats]
    ids = random.permutation(np.concatenate([distinct, random.choice(distinct, repeats)]))

    for changes_ids in False, True:
        np.testing.assert_array_equal(table.pull(ids), expected[ids])
        if changes_ids:  # in place, so that only their values differ from the pull's
            ids[-1] = ids[0]
        gradient = random.normal(size=(POSITIONS, width)).astype(np.float32)
        table.push(gradient, ids)
        sums = np.zeros_like(expected)
        np.add.at(sums, ids, gradient)
        expected = expected - sums
        np.testing.assert_array_equal(table.pull(), expected)

    added = table.assign_add(gradient, ids, result=True)
    np.testing.assert_array_equal(added, (expected + sums)[ids])
    assigned = table.assign(gradient, ids, result=True)
    expected[ids] = gradient
    np.testing.assert_array_equal(assigned, expected[ids])


def test_pushes_find_their_own_repeats_in_any_order_after_the_pulls(shards):
    random = np.random.default_rng(0)
    batches = random.integers(0, 100, (4, 300))
    table = shards.create("interleaved", 100, optimizer=paramd.Optimizer("sgd", lr=1))
    expected, gradient = np.zeros(100), np.arange(300)
    for pulled, pushed in random.integers(0, 4, (60, 2)):
        np.testing.assert_array_equal(table.pull(batches[pulled]), expected[batches[pulled]])
        table.push(gradient, batches[pushed])
        np.subtract.at(expected, batches[pushed], gradient)


@pytest.mark.parametrize("wire", [None, "float16"])
@pytest.mark.parametrize(("rule", "rows"), [("adam", ROWS), ("lazy_adam", None)])
def test_many_repeats_are_as_their_sums_with_clipping(shards, rule, rows, wire):
    """Small whole numbers have the same sums in any order and on any wire."""
    random = np.random.default_rng(0)
    ids = random.integers(0, 20_000, POSITIONS)
    gradient = random.integers(-3, 4, (POSITIONS, 48)).astype(np.float32)
    distinct, places = np.unique(ids, return_inverse=True)
    sums = np.zeros((len(distinct), 48), np.float32)
    np.add.at(sums, places, gradient)
    repeated, merged = (
        shards.create(f"{rule}-{wire}-{i}", (rows, 48), optimizer=paramd.Optimizer(rule))
        for i in "ab"
    )
    repeated.push(gradient, ids, wire=wire, clip_global_norm=0.1)
    merged.push(sums, distinct, wire=wire, clip_global_norm=0.1)
    expected = merged.pull(distinct)[places]
    assert np.abs(expected).max() > 0
    np.testing.assert_allclose(repeated.pull(ids), expected, rtol=1e-5)
    np.testing.assert_allclose(repeated.pull(ids, wire="float16"), expected, rtol=1e-3)
