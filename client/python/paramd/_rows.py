"""What a variable on the servers and its copy in a replica share: a shape, and choosing rows."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, cast

import numpy as np

from paramd._arrays import Array, Ids, Shape, VariableShape, arithmetic_of, read_ids
from paramd._enums import BFLOAT16, DTYPES, FLOAT32, DType
from paramd._errors import InvalidError
from paramd._keys import read_keys

if TYPE_CHECKING:
    from paramd._native import Rows


def with_rows(shape: VariableShape, rows: int) -> VariableShape:
    """A variable may have grown since `shape` was its shape."""
    return (rows, *shape[1:]) if shape and shape[0] is not None else shape


def growth_hint(name: str, stored: VariableShape, own: VariableShape) -> str:
    """A sentence to add to an error, if a model's shape differs only in its number of rows."""
    if not (stored and own and stored[0] and own[0]) or stored[1:] != own[1:]:
        return ""
    if stored[0] > own[0]:
        return ". If it has grown, resize the model before making its Worker"
    if stored[0] == own[0]:
        return ""
    return (
        f". To keep its rows, first run `paramctl grow {name} {own[0]}`, which adds zeros unless "
        "the servers drew its values"
    )


class RowSource:
    def __init__(self, name: str, shape: VariableShape, dtype: int) -> None:
        self.name = name
        self.dtype: DType = DTYPES[dtype]
        self.keyed = shape[:1] == (None,)
        self._arithmetic = arithmetic_of(dtype)
        self._pulled_dtype = FLOAT32 if dtype == BFLOAT16 else dtype
        self._take_shape(shape)

    @property
    def shape(self) -> VariableShape:
        return self._shape

    def _take_shape(self, shape: VariableShape) -> None:
        self._shape = shape

        # Worked out once, for the data path.
        self._row_axis = cast("Shape", (0,) if self.keyed else shape[:1])
        self._row_shape = cast("Shape", shape[1:])
        self._whole_shape = None if self.keyed else cast("Shape", shape)
        self._row_count = math.prod(self._row_axis)

    def _select(self, ids: Ids | None, ranges: bool = True) -> tuple[Rows, Shape]:
        """The rows for the library, and the axes that come before those of a row."""
        if self.keyed:
            if ids is None:
                raise InvalidError(f"variable '{self.name}' is keyed, so a request needs ids")
            array = read_keys(ids)
            return array, array.shape
        if ids is None:
            return None, self._row_axis
        if type(ids) is range and ids:  # checked here, before memory is found for a huge one
            if not (0 <= ids[0] < self._row_count and 0 <= ids[-1] < self._row_count):
                raise InvalidError(
                    f"variable '{self.name}': {ids} is outside its {self._row_count} rows"
                )
            if ranges and ids.step == 1:
                return (ids.start, len(ids)), (len(ids),)
            ids = np.arange(ids.start, ids.stop, ids.step)
        array = read_ids(ids)
        return array, array.shape

    def _check_shape(self, what: str, array: Array, shape: Shape) -> None:
        if array.shape != shape:
            raise InvalidError(
                f"variable '{self.name}': {what} must have shape {shape}, not {array.shape}"
            )
