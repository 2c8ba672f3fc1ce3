"""A sync step that is applied in pieces gives the bits of one ordinary push of its mean."""

import pytest

from staging import apply, stage
from stock import call, connect, pb, push, rows

np = pytest.importorskip("numpy")

STAGES = {"noise": 0.01, "average": 0.9, "weight_decay": 0.01}
# Pieces end within these and between them. WIDE has rows that are wider than a piece.
VARIABLES = {
    "adam": ([9001, 130], "adam", pb.FLOAT32, STAGES),
    "empty": ([0, 3], "sgd", pb.FLOAT32, {}),
    "nesterov": ([700, 1000], "nesterov", pb.FLOAT32, {}),
    "half": ([300_000, 5], "add_sign", pb.BFLOAT16, {}),
    "small": ([7, 2], "momentum", pb.FLOAT32, {}),
}
WIDE = {"wide": ([3, (1 << 20) + 1], "adagrad", pb.FLOAT32, {})}


def create_all(channel, variables):
    for name, (shape, rule, dtype, options) in variables.items():
        given = [pb.Option(name=option, number=number) for option, number in options.items()]
        definition = pb.Definition(name=name, shape=shape, rule=rule, dtype=dtype, options=given)
        call(channel, "Create", definition=definition)


def state(channel, name):
    weights = call(channel, "Pull", items=[pb.PullItem(rows=rows(variable=name))]).payload
    return hash(weights), call(channel, "Describe", variable=name).variable.progress


@pytest.mark.parametrize("variables", [VARIABLES, WIDE], ids=["several", "wide"])
def test_promise_1_dense_sparse_and_partial_gradients_are_summed_by_rank(start, variables):
    stepped, pushed = connect(start("--threads=3")), connect(start("--threads=3"))
    create_all(stepped, variables)
    create_all(pushed, variables)
    random = np.random.default_rng(0)
    for step in 1, 2:
        for name, (shape, *_) in variables.items():
            count = shape[0]
            ids = random.permutation(count)[: count // 2]
            part = pb.Selection.Range(begin=count // 3, end=count - count // 4)
            gradients = [
                (slice(None), rows(variable=name)),
                (ids, rows(ids, name)),
                (slice(part.begin, part.end), rows(variable=name, range=part)),
            ]
            total = np.zeros(shape, np.float32)
            for rank, (where, selection) in enumerate(gradients):
                values = random.random(total[where].shape, np.float32) - 0.5
                total[where] += values
                stage(stepped, rank + 1, selection, values.tobytes(), step=step, rank=rank)
            push(pushed, rows(variable=name), (total / np.float32(3)).tobytes())
        apply(stepped, 1, 2, 3, step=step)
    for name in variables:
        assert state(stepped, name) == state(pushed, name), name
