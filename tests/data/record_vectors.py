"""Prints lines for vectors.jsonl: what another library's optimizers compute in float64.

Run it as `record_vectors.py pytorch|keras|fbgemm`, with a Python that has that library. FBGEMM
runs partial_rowwise_adam only on a GPU, so its lines come from a NumPy reading of its formula.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]
Options = dict[str, Any]

ROWS, WIDTH = 5, 3
STEPS = 9  # RAdam first divides by v at step 6
LR = 0.125

random = np.random.default_rng(0)


def normal(rows: int) -> Matrix:
    return random.normal(size=(rows, WIDTH)).round(3)


class Case:
    def __init__(self, sparse: bool) -> None:
        self.initial = normal(ROWS)
        self.pushes = [
            (random.choice(ROWS, 2, replace=False), normal(2)) if sparse else (None, normal(ROWS))
            for _ in range(STEPS)
        ]

    def line(self, source: str, optimizer: Options, final: Matrix) -> str:
        pushes = [
            {"ids": None if ids is None else ids.tolist(), "grad": grad.tolist()}
            for ids, grad in self.pushes
        ]
        entries = {"source": source, "optimizer": optimizer, "initial": self.initial.tolist()}
        return json.dumps(
            entries | {"pushes": pushes, "final": final.tolist()}, separators=(",", ":")
        )


def pytorch() -> Iterator[str]:
    import torch

    torch.set_default_dtype(torch.float64)  # else NAdam keeps its product of momenta in float32
    betas, moments = {"betas": (0.8, 0.9)}, {"beta1": 0.8, "beta2": 0.9}
    coupled, l2 = {"weight_decay": 0.1}, {"penalty": "l2", "penalty_scale": 0.1}
    decoupled = coupled | {"decoupled_weight_decay": True}
    warmup = {"momentum_decay": 0.3}
    cases: list[tuple[str, bool, Options, Options]] = [
        ("Adadelta", False, {}, {}),
        ("Adadelta", True, {"rho": 0.8} | coupled, {"rho": 0.8} | l2),
        ("Adamax", False, {}, {}),
        ("Adamax", True, betas | coupled, moments | l2),
        ("NAdam", False, {}, {}),
        ("NAdam", True, betas | warmup | coupled, moments | warmup | l2),
        ("NAdam", True, decoupled, coupled),
        ("RAdam", False, {}, {}),
        ("RAdam", True, betas | coupled, moments | l2),
        ("RAdam", True, decoupled, coupled),
    ]
    for kind, sparse, theirs, ours in cases:
        case = Case(sparse)
        x = torch.tensor(case.initial)
        optimizer = getattr(torch.optim, kind)([x], lr=LR, eps=1e-3, **theirs)
        for ids, grad in case.pushes:  # these take no sparse tensors, so other rows get zeros
            x.grad = torch.zeros_like(x)
            x.grad[slice(None) if ids is None else ids] = torch.tensor(grad)
            optimizer.step()
        rule = {"rule": kind.lower(), "lr": LR, "eps": 1e-3, "convention": "pytorch"} | ours
        yield case.line(f"pytorch {torch.__version__.split('+')[0]} {kind}", rule, x.numpy())


def keras() -> Iterator[str]:
    import keras
    import tensorflow as tf

    keras.config.set_floatx("float64")
    # Even so it rounds the betas and the decay to float32, so these are exact there. It also rounds
    # Nadam's constant 0.96, whose error stays under 1e-9 only at a rate near the default.
    epsilon, eps = {"epsilon": 1e-3}, {"eps": 1e-3}
    betas, moments = {"beta_1": 0.875, "beta_2": 0.9375}, {"beta1": 0.875, "beta2": 0.9375}
    decay, nadam = {"weight_decay": 0.0625}, {"lr": 2**-10, "momentum_decay": 1}
    cases: list[tuple[str, bool, Options, Options]] = [
        (kind, sparse, theirs | (decay if sparse else {}), ours | (decay if sparse else {}))
        for kind, theirs, ours in [
            ("Adadelta", epsilon, eps | {"rho": 0.95}),
            ("Adamax", epsilon | betas, eps | moments),
            ("Nadam", epsilon | betas, eps | moments | nadam),
            ("Lion", betas, moments),
        ]
        for sparse in (False, True)
    ]
    for kind, sparse, theirs, ours in cases:
        case = Case(sparse)
        x = keras.Variable(case.initial, dtype="float64")
        rule = {"rule": kind.lower(), "lr": LR} | ours
        optimizer = getattr(keras.optimizers, kind)(rule["lr"], **theirs)
        for ids, grad in case.pushes:
            values = tf.constant(grad)
            if ids is not None:
                values = tf.IndexedSlices(values, tf.constant(ids), tf.constant([ROWS, WIDTH]))
            optimizer.apply([values], [x])
        yield case.line(f"keras {keras.__version__} {kind}", rule, x.numpy())


def fbgemm() -> Iterator[str]:
    for sparse, beta1, beta2, decay in (False, 0.9, 0.999, 0), (True, 0.8, 0.9, 0.1):
        case = Case(sparse)
        x, m, v = case.initial.copy(), np.zeros((ROWS, WIDTH)), np.zeros((ROWS, 1))
        for t, (ids, grad) in enumerate(case.pushes, 1):
            rows = slice(None) if ids is None else ids
            m[rows] = beta1 * m[rows] + (1 - beta1) * grad
            v[rows] = beta2 * v[rows] + (1 - beta2) * (grad**2).mean(1, keepdims=True)
            root = np.sqrt(v[rows] / (1 - beta2**t))
            x[rows] -= LR * (m[rows] / (1 - beta1**t) / (root + 1e-3) + decay * x[rows])
        rule = {"rule": "partial_rowwise_adam", "lr": LR, "beta1": beta1, "beta2": beta2}
        yield case.line("numpy, after FBGEMM", rule | {"eps": 1e-3, "weight_decay": decay}, x)


if __name__ == "__main__":
    print(*{"pytorch": pytorch, "keras": keras, "fbgemm": fbgemm}[sys.argv[1]](), sep="\n")
