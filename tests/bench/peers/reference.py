"""What some rows of a workload should be after its steps, worked out in float64."""

import numpy as np

from workloads import BATCHES, MOMENTUM

SAMPLED_ROWS = 256  # of each variable that has more


def sample_rows(workload, batches, variable):
    """The most pushed rows, others that are pushed, and some from anywhere."""
    random = np.random.default_rng(variable)
    anywhere = random.integers(0, workload.rows, SAMPLED_ROWS // workload.variables + 2)
    if not workload.ids:
        return np.unique([0, workload.rows - 1, *range(0, workload.rows, 64)])
    pushed, counts = np.unique(batches[:, variable], return_counts=True)
    hottest = pushed[np.argsort(counts)[-8:]]
    return np.unique([*anywhere, *hottest, *random.choice(pushed, len(anywhere))])


def merged_pushes(workload, batches, values, samples):
    """For each batch, the sampled rows that it pushes, of all variables, and their gradients."""
    if not workload.ids:
        gradient = np.concatenate([values[v][rows] for v, rows in enumerate(samples)])
        return [(np.arange(len(gradient)), gradient.astype(np.float64))] * BATCHES
    pushes = []
    for batch in batches:
        sums, counts = [], []
        for ids, gradient, rows in zip(batch, values, samples, strict=True):
            places = np.searchsorted(rows, ids).clip(max=len(rows) - 1)
            sampled = rows[places] == ids
            sums.append(np.zeros((len(rows), workload.width)))
            np.add.at(sums[-1], places[sampled], gradient[sampled])
            counts.append(np.bincount(places[sampled], minlength=len(rows)))
        pushed = np.flatnonzero(np.concatenate(counts))
        pushes.append((pushed, np.concatenate(sums)[pushed]))
    return pushes


def replay(workload, weights, pushes, steps):
    """With paramd's default options, from docs/optimizers.md. Gives the weights, and Adam's v."""
    weights = weights.astype(np.float64)
    m = np.zeros_like(weights)
    v = np.full_like(weights, 0.1 if workload.rule == "adagrad" else 0)
    for t in range(1, steps + 1):
        rows, g = pushes[(t - 1) % BATCHES]
        if not len(rows):
            continue
        if workload.rule == "sgd":
            step = g
        elif workload.rule == "momentum":
            step = m[rows] = MOMENTUM * m[rows] + g
        elif workload.rule == "adagrad":
            v[rows] += g * g
            step = g / np.sqrt(v[rows])
        else:
            m[rows] = 0.9 * m[rows] + 0.1 * g
            v[rows] = 0.999 * v[rows] + 0.001 * g * g
            step = np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m[rows] / (np.sqrt(v[rows]) + 1e-8)
        weights[rows] -= workload.lr * step
    return weights, v
