"""The enums of paramd.h by name, in the order of their numbers, and checks on plain arguments."""

import numbers
from typing import Literal, get_args

from paramd._errors import InvalidError

DType = Literal["float32", "float64", "float16", "bfloat16"]
Locking = Literal["mutex", "lock_free", "hogwild"]
Layout = Literal["auto", "whole", "spread"]
Wire = Literal["float16", "bfloat16"]
WriteKind = Literal["assign", "add", "sub", "moving_average"]
Mode = Literal["sync", "stale"]
Transport = Literal["auto", "tcp", "shm"]

DTYPES: tuple[DType, ...] = get_args(DType)
LOCKINGS: tuple[Locking, ...] = get_args(Locking)
LAYOUTS: tuple[Layout, ...] = get_args(Layout)
WIRES: tuple[Wire | None, ...] = (None, *get_args(Wire))
WRITE_KINDS: tuple[WriteKind, ...] = get_args(WriteKind)
MODES: tuple[Mode, ...] = get_args(Mode)

FLOAT32, FLOAT64, FLOAT16, BFLOAT16 = range(len(DTYPES))


def number_of(what: str, choice: object, choices: tuple[object, ...]) -> int:
    try:
        return choices.index(choice)
    except ValueError:
        listed = ", ".join(map(repr, choices))
        raise InvalidError(f"{what} must be one of {listed}, not {choice!r}") from None


def unsigned(what: str, value: object, bits: int) -> int:
    """Refuses what C would wrap around."""
    if isinstance(value, numbers.Integral) and 0 <= int(value) < 1 << bits:
        return int(value)
    raise InvalidError(f"{what} must be a whole number from 0 to 2**{bits} - 1, not {value!r}")
