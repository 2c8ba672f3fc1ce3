"""The Keras initializers that the shards can draw from."""

import numbers
from typing import Any

from keras import initializers

import paramd
from paramd._definition import Distribution


def distribution_of(initializer: Any) -> Distribution | float | None:
    """None for any other, and for a subclass, which may draw differently."""
    kind = type(initializer)
    if kind is initializers.RandomUniform:
        return paramd.Uniform(initializer.minval, initializer.maxval)
    if kind is initializers.RandomNormal:
        return paramd.Normal(initializer.mean, initializer.stddev)
    if kind is initializers.TruncatedNormal:
        return paramd.TruncatedNormal(initializer.mean, initializer.stddev)
    if kind is initializers.Constant and isinstance(initializer.value, numbers.Real):
        return float(initializer.value)
    return {initializers.Zeros: 0.0, initializers.Ones: 1.0}.get(kind)


def seed_of(initializer: Any) -> int:
    seed = getattr(initializer, "seed", 0)
    return seed % 2**64 if isinstance(seed, int) else 0
