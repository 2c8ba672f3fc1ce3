"""The JAX example, against the same model trained with Optax alone."""

import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import paramd

jax = pytest.importorskip("jax")
optax = pytest.importorskip("optax")

PATH = Path(__file__).parents[1] / "examples/jax_ratings.py"
STEPS = 200


def train_with_optax(example, tables, table_optimizer):
    weights = {"tables": tables, "dense": example.create_dense()}
    optimizers = {"tables": table_optimizer, "dense": example.DENSE_OPTIMIZER}
    optimizer = optax.multi_transform(optimizers, {name: name for name in weights})

    def loss_of(weights, ids, ratings):
        rows = {name: table[ids[name]] for name, table in weights["tables"].items()}
        return example.loss_of(weights["dense"], rows, ratings)

    @jax.jit
    def step(weights, state, batch):
        updates, state = optimizer.update(jax.grad(loss_of)(weights, *batch), state, weights)
        return optax.apply_updates(weights, updates), state

    state = optimizer.init(weights)
    for batch in example.batches(STEPS):
        weights, state = step(weights, state, batch)
    return weights


@pytest.mark.parametrize(
    "theirs, ours",
    [
        (optax.adagrad(0.5), None),
        (optax.sgd(0.5), paramd.Optimizer("sgd", lr=0.5)),
        (optax.adam(0.001), paramd.Optimizer("adam", lr=0.001, convention="pytorch")),
    ],
    ids=["the example's own", "sgd", "adam"],
)
def test_it_matches_optax_alone(ps, theirs, ours):
    example = SimpleNamespace(**runpy.run_path(str(PATH)))
    tables = example.create_tables(ps)
    for table in tables.values() if ours else ():
        table.set_optimizer(ours)
    first = {name: table.pull() for name, table in tables.items()}
    dense = example.train(ps, tables, STEPS)
    expected = train_with_optax(example, first, theirs)
    found = {"tables": {name: table.pull() for name, table in tables.items()}, "dense": dense}
    for mine, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(mine, other, rtol=0, atol=1e-5, equal_nan=False)
    assert np.abs(found["tables"]["users"] - first["users"]).max() > 0.01


def test_it_learns_from_the_command_line(cluster):
    command = [sys.executable, PATH, "--server", cluster.address]
    output = subprocess.check_output(command, text=True)
    losses = [float(line.split()[-1]) for line in output.splitlines()]
    assert losses[-1] < losses[0] / 5
