"""What a variable is created from: its optimizer, initializer, dtype and shape."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from paramd._arrays import Array, Values, VariableShape, as_array, convert
from paramd._enums import DTYPES, FLOAT64, number_of
from paramd._errors import InvalidError

if TYPE_CHECKING:
    from paramd._native import Init, Option

OptionValue: TypeAlias = float | bool | str

_CONSTANT, _UNIFORM, _NORMAL, _TRUNCATED_NORMAL, _VALUES = range(5)  # enum paramd_init_kind
_FLAGS = {"true": True, "false": False}
_KEYED_AXIS = -1  # PARAMD_KEYED
_KEY_COUNTS = ("admit_after", "admit_keys", "max_rows", "idle_steps")
KEY_OPTIONS = (*_KEY_COUNTS, "when_full", "idle_seconds")


@dataclass(init=False)
class Optimizer:
    """A rule and its options, named as in docs/optimizers.md: Optimizer("adam", lr=1e-3)."""

    rule: str
    options: dict[str, OptionValue]

    def __init__(self, rule: str, **options: OptionValue) -> None:
        self.rule = rule
        self.options = options


@dataclass(frozen=True)
class Uniform:
    low: float = 0.0
    high: float = 1.0


@dataclass(frozen=True)
class Normal:
    mean: float = 0.0
    stddev: float = 1.0


@dataclass(frozen=True)
class TruncatedNormal:
    """A normal distribution, drawn again until within two `stddev` of the mean."""

    mean: float = 0.0
    stddev: float = 1.0


Distribution: TypeAlias = Uniform | Normal | TruncatedNormal


def _encode_option(name: str, value: Any) -> Option:
    if isinstance(value, str):
        return name, 0.0, value
    try:
        return name, float(value), None
    except (TypeError, ValueError, OverflowError):
        raise InvalidError(
            f"option {name} must be a number, a bool or a str, not {value!r}"
        ) from None


def encode_options(options: Mapping[str, OptionValue]) -> tuple[Option, ...]:
    return tuple(_encode_option(name, value) for name, value in options.items())


def _decode_option(name: str, number: float, text: str | None) -> OptionValue:
    if text is not None:
        return _FLAGS.get(text, text)
    return int(number) if name in _KEY_COUNTS else number


def decode_options(options: Iterable[Option]) -> dict[str, OptionValue]:
    return {option[0]: _decode_option(*option) for option in options}


def encode_init(init: Distribution | Values, dtype: int) -> tuple[Init, Array | None]:
    """The initializer, and the whole variable if that is what was given."""
    if isinstance(init, Uniform):
        return (_UNIFORM, 0, init.low, init.high, 0, 0), None
    if isinstance(init, Normal | TruncatedNormal):
        kind = _NORMAL if isinstance(init, Normal) else _TRUNCATED_NORMAL
        return (kind, 0, 0, 0, init.mean, init.stddev), None
    if isinstance(init, numbers.Real):
        return (_CONSTANT, float(convert(as_array(init), FLOAT64)), 0, 0, 0, 0), None
    return (_VALUES, 0, 0, 0, 0, 0), convert(as_array(init), dtype)


def decode_init(init: Init) -> Distribution | float | None:
    kind, value, low, high, mean, stddev = init
    by_kind: dict[int, Distribution | float] = {
        _CONSTANT: value,
        _UNIFORM: Uniform(low, high),
        _NORMAL: Normal(mean, stddev),
        _TRUNCATED_NORMAL: TruncatedNormal(mean, stddev),
    }
    return by_kind.get(kind)


def dtype_number(dtype: object) -> int:
    """From a name, or from NumPy's or PyTorch's own dtype."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    return number_of("dtype", name, DTYPES)


def read_shape(shape: Iterable[int | None] | int | None, values: Array | None) -> VariableShape:
    if shape is None:
        if values is None:
            raise InvalidError("a variable needs a shape, or an array as its init")
        return values.shape
    axes: tuple[Any, ...] = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    keyed = bool(axes) and axes[0] is None
    try:
        axes = tuple(int(np.int64(operator.index(axis))) for axis in axes[keyed:])
    except (TypeError, OverflowError):
        raise InvalidError(f"a shape holds 64-bit whole numbers, not {shape!r}") from None
    if keyed:
        if values is not None:
            raise InvalidError("a keyed variable's init is a number or a distribution, not values")
        return None, *axes
    if axes[:1] == (_KEYED_AXIS,):
        raise InvalidError(f"shape {axes} is negative; a keyed variable's first axis is None")
    if values is not None and values.shape != axes:
        raise InvalidError(f"init must have shape {axes}, not {values.shape}")
    return axes


def encode_shape(shape: VariableShape) -> Array:
    return np.array([_KEYED_AXIS if axis is None else axis for axis in shape], np.int64)


def decode_shape(axes: Iterable[int]) -> VariableShape:
    return tuple(None if axis == _KEYED_AXIS else axis for axis in axes)
