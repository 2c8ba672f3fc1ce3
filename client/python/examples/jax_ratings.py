"""Predicts ratings with JAX: the tables train on paramd, and the rest with Optax in one process.

    paramd &
    python jax_ratings.py

The ratings are made up, from a hidden taste for each user and each item.
"""

import argparse
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import optax

import paramd

JOB, ROWS, WIDTH, BATCH = "jax-ratings", {"users": 200, "items": 100}, 8, 64

Arrays = dict[str, np.ndarray | jax.Array]

DENSE_OPTIMIZER = optax.adam(0.01)
TABLE_OPTIMIZER = paramd.Optimizer("adagrad", lr=0.5, initial_accumulator=0.1)


def batches(count: int) -> Iterator[tuple[Arrays, np.ndarray]]:
    random = np.random.default_rng(0)
    tastes = {name: random.normal(0.5, 0.5, (rows, 2)) for name, rows in ROWS.items()}
    for _ in range(count):
        ids = {name: random.integers(rows, size=BATCH) for name, rows in ROWS.items()}
        yield ids, (tastes["users"][ids["users"]] * tastes["items"][ids["items"]]).sum(1)


def create_tables(ps: paramd.Client) -> dict[str, paramd.Variable]:
    """Afresh, as the dense weights are."""
    for earlier in ps.list(job=JOB):
        ps.drop(earlier.name)
    options = {"init": paramd.Normal(0, 0.1), "optimizer": TABLE_OPTIMIZER}
    return {name: ps.create(f"{JOB}/{name}", (n, WIDTH), **options) for name, n in ROWS.items()}


def create_dense() -> Arrays:
    hidden, output = jax.random.split(jax.random.key(0))
    return {
        "hidden": 0.2 * jax.random.normal(hidden, (3 * WIDTH, 16)),
        "output": 0.2 * jax.random.normal(output, (16,)),
        "bias": jnp.zeros(()),
    }


def loss_of(dense: Arrays, rows: Arrays, ratings: jax.Array) -> jax.Array:
    features = jnp.concatenate([rows["users"], rows["items"], rows["users"] * rows["items"]], 1)
    predictions = jnp.tanh(features @ dense["hidden"]) @ dense["output"] + dense["bias"]
    return jnp.mean((predictions - ratings) ** 2)


@jax.jit
def step(dense: Arrays, state: optax.OptState, rows: Arrays, ratings: jax.Array) -> tuple:
    """The rows are an argument like any other, and their gradients a result."""
    loss, (gradients, row_gradients) = jax.value_and_grad(loss_of, (0, 1))(dense, rows, ratings)
    updates, state = DENSE_OPTIMIZER.update(gradients, state, dense)
    return optax.apply_updates(dense, updates), state, row_gradients, loss


def train(ps: paramd.Client, tables: dict[str, paramd.Variable], steps: int) -> Arrays:
    dense = create_dense()
    state = DENSE_OPTIMIZER.init(dense)
    for number, (ids, ratings) in enumerate(batches(steps), 1):
        pulled = ps.pull({table: ids[name] for name, table in tables.items()})
        rows = {name: pulled[table] for name, table in tables.items()}
        dense, state, gradients, loss = step(dense, state, rows, ratings)
        ps.push({table: (ids[name], gradients[name]) for name, table in tables.items()})
        if number == 1 or number % 100 == 0:
            print(f"step {number}: loss {loss:.3f}")
    return dense


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--server", default="127.0.0.1:7470")
    parser.add_argument("--steps", type=int, default=500)
    arguments = parser.parse_args()
    with paramd.connect(arguments.server) as ps:
        train(ps, create_tables(ps), arguments.steps)
