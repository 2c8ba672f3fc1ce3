"""Turns what callers give into buffers that the library takes, copying only when it must."""

import sys
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from paramd import _native
from paramd._enums import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from paramd._errors import ExhaustedError, InvalidError


class Tensor(Protocol):
    """A torch.Tensor, described so that torch need not be installed."""

    def detach(self) -> Any: ...


Array: TypeAlias = NDArray[Any]
Values: TypeAlias = ArrayLike | Tensor
Ids: TypeAlias = ArrayLike | Tensor | range
Shape: TypeAlias = tuple[int, ...]
VariableShape: TypeAlias = tuple[int | None, ...]  # a keyed variable's first axis is None

# By paramd's dtype. NumPy has no bfloat16, so its bits are held in a type that nothing else uses.
BFLOAT16_BITS = np.dtype([("bfloat16", np.uint16)])
NUMPY_DTYPES: tuple[np.dtype[Any], ...] = (
    np.dtype(np.float32),
    np.dtype(np.float64),
    np.dtype(np.float16),
    BFLOAT16_BITS,
)
_DTYPE_OF = {numpy_dtype: dtype for dtype, numpy_dtype in enumerate(NUMPY_DTYPES)}
_ID_DTYPES = frozenset((np.dtype(np.int64), np.dtype(np.int32)))


def _is_tensor(given: object) -> bool:
    # Whoever has a tensor has imported torch.
    return isinstance(given, getattr(sys.modules.get("torch"), "Tensor", ()))


def _from_tensor(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.detach().resolve_neg().view(torch.int16)
        return np.asarray(tensor.numpy(force=True)).view(BFLOAT16_BITS)
    return np.asarray(tensor.numpy(force=True))


def as_array(given: object) -> Array:
    try:
        array = _from_tensor(given) if _is_tensor(given) else np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidError(f"cannot read a {type(given).__name__} as an array: {error}") from error
    return array


def allocate(shape: Shape, dtype: int) -> Array:
    try:
        return np.empty(shape, NUMPY_DTYPES[dtype])
    except MemoryError as error:
        raise ExhaustedError(str(error)) from error


def _packed(array: Array) -> Array:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def convert(array: Array, dtype: int) -> Array:
    """A contiguous array of `dtype`. What overflows becomes infinite, and the library says so."""
    source = _DTYPE_OF.get(array.dtype)
    if source == dtype:
        return _packed(array)
    if source is None:
        if array.dtype.kind == "c" or not np.can_cast(array.dtype, np.float64, "same_kind"):
            raise InvalidError(f"values must be real numbers, not {array.dtype}")
        with np.errstate(over="ignore"):
            return convert(array.astype(np.float64, order="C"), dtype)
    converted = allocate(array.shape, dtype)
    _native.convert(_packed(array), source, converted, dtype, array.size)
    return converted


def read_values(given: Values, arithmetic: int) -> tuple[Array, int]:
    """A buffer and its dtype, which is `arithmetic` unless the values came as 16 bits."""
    array = given if type(given) is np.ndarray else as_array(given)
    dtype = _DTYPE_OF.get(array.dtype)
    if dtype == arithmetic or dtype == FLOAT16 or dtype == BFLOAT16:
        return _packed(array), dtype
    return convert(array, arithmetic), arithmetic


def read_ids(given: Ids) -> Array:
    """Contiguous int32 or int64, in the shape that was given."""
    ids = given if type(given) is np.ndarray else as_array(given)
    if ids.dtype in _ID_DTYPES:
        return _packed(ids)
    if not ids.size:  # NumPy takes [] for floats
        return np.empty(ids.shape, np.int64)
    if ids.dtype.kind not in "iu":
        raise InvalidError(f"ids must be integers of at most 64 bits, not {ids.dtype}")
    if not np.can_cast(ids.dtype, np.int64) and ids.max() > np.iinfo(np.int64).max:
        raise InvalidError(f"id {ids.max()} is too large")
    return ids.astype(np.int64, order="C")


def read_out(out: Any) -> tuple[Array, int]:
    """The memory of an array or tensor that a pull is to fill, and its dtype."""
    if not isinstance(out, np.ndarray) and not (_is_tensor(out) and out.is_cpu):
        raise InvalidError("out must be a NumPy array or a tensor on the CPU")
    array = as_array(out)
    dtype = _DTYPE_OF.get(array.dtype)
    if dtype is None:
        raise InvalidError(f"out must hold floats, not {array.dtype}")
    if not array.flags.carray:
        raise InvalidError("out must be contiguous, aligned and writable")
    return array, dtype


def arithmetic_of(dtype: int) -> int:
    return FLOAT64 if dtype == FLOAT64 else FLOAT32
