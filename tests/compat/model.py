"""Variables that between them have every kind of state that a checkpoint holds."""

import hashlib
from typing import Any

import numpy as np

import paramd
from paramd import Optimizer

FIXED, KEYED = (6000, 5), (None, 5)
SIGN_DECAY: dict[str, Any] = {"sign_decay": "cosine", "sign_decay_steps": 20}
SCHEDULE: dict[str, Any] = {"schedule": "cosine", "schedule_steps": 20, "warmup_steps": 2}
STAGES: dict[str, Any] = {
    "penalty": "l2",
    "penalty_scale": 0.01,
    "weight_decay": 0.01,
    "noise": 0.01,
    "average": 0.9,
    "save_step": True,
    "save_grad": True,
}

# The shape, dtype, layout and optimizer of each.
VARIABLES: dict[str, tuple[tuple[int | None, ...], str, Any, Optimizer]] = {
    # Each rule in float32, since 16-bit weights would round a change in the last bit away.
    "sgd": (FIXED, "float32", "spread", Optimizer("sgd", projection="nonnegative")),
    "momentum": (FIXED, "float32", "spread", Optimizer("momentum", nesterov=True, **SCHEDULE)),
    "adagrad": (FIXED, "float32", "spread", Optimizer("adagrad")),
    "rmsprop": (FIXED, "float32", "whole", Optimizer("rmsprop", centered=True, momentum=0.5)),
    "adam": (FIXED, "float32", "spread", Optimizer("adam", convention="pytorch", **STAGES)),
    "lazy_adam": (FIXED, "float32", "spread", Optimizer("lazy_adam")),
    "amsgrad": ((40, 3, 2), "float32", "auto", Optimizer("amsgrad")),
    "rowwise_adagrad": (FIXED, "float32", "spread", Optimizer("rowwise_adagrad")),
    "nesterov": (FIXED, "float32", "spread", Optimizer("nesterov", momentum_warmup=0.5)),
    "add_sign": (FIXED, "float32", "spread", Optimizer("add_sign", **SIGN_DECAY)),
    "power_sign": (FIXED, "float32", "spread", Optimizer("power_sign")),
    "variational_sgd": (FIXED, "float32", "spread", Optimizer("variational_sgd", examples=100)),
    "ftrl": (FIXED, "float32", "spread", Optimizer("ftrl", l1=0.01)),
    "float64": (FIXED, "float64", "spread", Optimizer("adam", **SCHEDULE)),
    "float16": (FIXED, "float16", "spread", Optimizer("adagrad")),
    "bfloat16": (FIXED, "bfloat16", "spread", Optimizer("lazy_adam", **STAGES)),
    "nearest": (FIXED, "float16", "whole", Optimizer("momentum", rounding="nearest")),
    "simplex": ((6, 6), "float64", "auto", Optimizer("sgd", projection="simplex_columns")),
    "scalar": ((), "float32", "auto", Optimizer("momentum")),
    "job/keyed": (KEYED, "float32", "auto", Optimizer("lazy_adam", **STAGES)),
    "job/admitted": (KEYED, "bfloat16", "auto", Optimizer("add_sign", admit_after=2)),
    "job/größe": (KEYED, "float64", "auto", Optimizer("rowwise_adagrad", idle_steps=3)),
}
KEYS = np.random.default_rng(0).integers(-(2**63), 2**63, 600)


def create(ps: paramd.Client) -> None:
    """Creates the variables, and gives them a history."""
    for name, (shape, dtype, layout, optimizer) in VARIABLES.items():
        init = paramd.Normal(0, 1)
        ps.create(name, shape, dtype, init=init, optimizer=optimizer, layout=layout, seed=2**63 + 1)
    ps.create("frozen", init=np.arange(12.0).reshape(4, 3))
    train(ps, range(4))
    ps["sgd"].set(lr=0.25)
    ps["job/keyed"].delete(KEYS[:50])


def train(ps: paramd.Client, steps: range) -> None:
    """The gradients depend only on the numbers of the steps."""
    variables = [ps[name] for name in VARIABLES]
    for step in steps:
        random = np.random.default_rng(step)
        for variable in variables:
            if variable.keyed or variable.shape == FIXED:
                ids = random.choice(KEYS if variable.keyed else np.arange(FIXED[0]), 400)
                variable.push(random.normal(size=(len(ids), FIXED[1])), ids)
            else:
                variable.push(random.normal(size=variable.pull().shape))
        # A direct write to 16-bit weights draws from a counter, which is state too.
        ps["float16"].assign_add(random.normal(size=FIXED) / 1000)


def state(ps: paramd.Client) -> dict[str, object]:
    """All that a client can see of the variables, with a hash for each array."""
    seen: dict[str, object] = {}
    for name in [*VARIABLES, "frozen"]:
        variable = ps[name]
        description = variable.describe()
        for field in "shape dtype init seed locking layout step slots".split():
            seen[f"{name}: {field}"] = getattr(description, field)
        for option, value in description.options.items():
            seen[f"{name}: option {option}"] = value
        ids = KEYS if variable.keyed else None
        arrays = {slot: variable.slot(slot, ids) for slot in description.slots}
        arrays["weights"] = variable.pull(ids, read_only=True)
        # When an idle key leaves the list depends on the sweeper.
        if variable.keyed and not description.options.get("idle_steps"):
            arrays["keys"] = np.sort(np.concatenate(list(variable.scan())))
        for array_name, array in arrays.items():
            seen[f"{name}: {array_name}"] = hashlib.sha256(array.tobytes()).hexdigest()[:16]
    return seen


def assert_state(ps: paramd.Client, expected: dict[str, object]) -> None:
    """A later daemon may show more, such as a new option."""
    seen = state(ps)
    assert {key: seen.get(key) for key in expected} == expected
