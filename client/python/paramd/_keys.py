"""A key is 64 bits: a signed or an unsigned number, which paramd holds and returns as an int64."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from paramd import _native
from paramd._arrays import Array, Ids, as_array, read_ids
from paramd._errors import ExhaustedError, InvalidError

_MODULUS = 1 << 64
_LEAST = -(1 << 63)


def read_key(given: object) -> int:
    """The int64 with the same bits."""
    if isinstance(given, bool) or not isinstance(given, numbers.Integral):
        raise InvalidError(f"keys must be integers, not {given!r}")
    key = int(given)
    if not _LEAST <= key < _MODULUS:
        raise InvalidError("a key must be from -2**63 to 2**64 - 1")
    return (key - _LEAST) % _MODULUS + _LEAST


def _from_range(keys: range) -> Array:
    for end in *keys[:1], *keys[-1:]:
        read_key(end)
    try:
        steps = np.arange(len(keys), dtype=np.uint64)
    except (OverflowError, ValueError, MemoryError):
        raise ExhaustedError(f"{keys} has too many keys") from None
    # In arithmetic that wraps around, since a step may not fit in an int64.
    steps *= np.uint64(keys.step % _MODULUS)
    steps += np.uint64(keys.start % _MODULUS)
    return steps.view(np.int64)


def _one_by_one(given: Any) -> Array:
    objects = np.array(given, dtype=object)
    return np.array([read_key(each) for each in objects.flat], np.int64).reshape(objects.shape)


def read_keys(given: Ids) -> Array:
    """Contiguous int32 or int64, in the shape that was given."""
    if type(given) is range:
        return _from_range(given)
    keys = given if type(given) is np.ndarray else as_array(given)
    kind = keys.dtype.kind
    if kind == "u" and keys.itemsize == 8:
        keys = keys.astype(np.uint64, copy=False).view(np.int64)
    elif kind in "UST" and keys.size:
        raise InvalidError("keys must be integers; paramd.string_keys makes them from strings")
    elif kind == "O" or (kind == "f" and isinstance(given, list | tuple)):
        # NumPy makes floats of a list that has both signed and unsigned numbers, and rounds them.
        return _one_by_one(given)
    return read_ids(keys)


def string_keys(strings: ArrayLike) -> NDArray[np.int64]:
    """The key for each str or bytes, in the shape that was given: XXH64 of its UTF-8, seed 0."""
    # As objects, since NumPy's own strings drop trailing NULs and would make text of numbers.
    objects = np.asarray(strings, dtype=object)
    keys = np.empty(objects.shape, np.int64)
    _native.string_keys(objects.ravel().tolist(), keys)
    return keys
