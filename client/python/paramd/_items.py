"""Pushes, writes and pulls: their shapes are checked here, and all the rest in the library.

Every call on the data path runs these functions once for each variable, so they do little.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from paramd import _variable
from paramd._arrays import (
    NUMPY_DTYPES,
    Array,
    Ids,
    Shape,
    Tensor,
    Values,
    allocate,
    convert,
    read_out,
    read_values,
)
from paramd._enums import WIRES, WRITE_KINDS, Wire, WriteKind, number_of
from paramd._errors import InvalidError

if TYPE_CHECKING:
    from paramd._native import Item, Rows
    from paramd._variable import Variable

Gradients: TypeAlias = "Mapping[Variable, Values | tuple[Ids | None, Values]]"
Wanted: TypeAlias = "Mapping[Variable, Ids | None]"
Outputs: TypeAlias = "Mapping[Variable, Array | Tensor]"

_PUSH, _WRITE, _PULL, _READ_ONLY_PULL = range(4)  # as in native/batch.c
_INT64 = np.dtype(np.int64)


@dataclass(frozen=True, eq=False, slots=True)
class Push:
    """One step of a variable's optimizer, as an item of a batch."""

    variable: Variable
    gradient: Values
    ids: Ids | None = None
    _: KW_ONLY
    lr: float | None = None
    wire: Wire | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Write:
    """A direct change of weights, as an item of a batch. With `result` it returns the new ones."""

    variable: Variable
    values: Values
    ids: Ids | None = None
    _: KW_ONLY
    kind: WriteKind = "assign"
    decay: float = 0.0
    result: bool = False


@dataclass(frozen=True, eq=False, slots=True)
class Pull:
    """A read of weights or of a slot, as an item of a batch."""

    variable: Variable
    ids: Ids | None = None
    _: KW_ONLY
    slot: str | None = None
    out: Array | Tensor | None = None
    wire: Wire | None = None
    read_only: bool = False


Batch: TypeAlias = Iterable[Push | Write | Pull]


def _select(variable: Variable, ids: Ids | None, ranges: bool = True) -> tuple[Rows, Shape]:
    if not isinstance(variable, _variable.Variable):
        raise InvalidError(f"expected a Variable, such as ps[name], not {variable!r}")
    return variable._select(ids, ranges)


def _wire_number(wire: Wire | None) -> int:
    return number_of("wire", wire, WIRES)


def push_item(
    variable: Variable, gradient: Values, ids: Ids | None, lr: float | None, wire: Wire | None
) -> Item:
    rows, axes = _select(variable, ids, ranges=False)
    array, dtype = read_values(gradient, variable._arithmetic)
    variable._check_shape("the gradient", array, axes + variable._row_shape)
    return (
        _PUSH,
        variable._handle,
        rows,
        array,
        dtype,
        0 if wire is None else _wire_number(wire),
        lr,
    )


def write_item(write: Write) -> tuple[Item, Array | None]:
    variable = write.variable
    rows, axes = _select(variable, write.ids)
    array, dtype = read_values(write.values, variable._arithmetic)
    variable._check_shape("the values", array, axes + variable._row_shape)
    result = None
    if write.result:  # it comes in the dtype of the values, which must not round it
        dtype = variable._arithmetic
        array = convert(array, dtype)
        result = allocate(array.shape, dtype)
    kind = number_of("kind", write.kind, WRITE_KINDS)
    return (_WRITE, variable._handle, rows, array, dtype, kind, (write.decay, result)), result


def pull_item(
    variable: Variable,
    ids: Ids | None,
    slot: str | None,
    out: Array | Tensor | None,
    wire: Wire | None,
    read_only: bool,
) -> tuple[Item, Array]:
    rows, axes = _select(variable, ids)
    if slot is None:
        shape, dtype = axes + variable._row_shape, variable._pulled_dtype
        if wire is None:
            wire = variable._exact_wire
    else:
        shape, dtype = axes + variable._slot_row_shape(slot), variable._arithmetic
    if out is None:
        result = array = allocate(shape, dtype)
    else:
        result = cast("Array", out)  # even a tensor, which its owner knows it to be
        array, dtype = read_out(out)
        variable._check_shape("out", array, shape)
    wire_number = 0 if wire is None else _wire_number(wire)
    operation = _READ_ONLY_PULL if read_only else _PULL
    return (operation, variable._handle, rows, array, dtype, wire_number, slot), result


def _check_mapping(given: object) -> None:
    if type(given) is not dict and not isinstance(given, Mapping):
        raise InvalidError(f"expected a dict by variable, not a {type(given).__name__}")


def _usual_shape(variable: Variable, ids: Any) -> Shape | None:
    """Of the rows, if the ids can go to the library as they are.

    A dict may have hundreds of variables, so this spares most of them the general way.
    """
    if type(variable) is not _variable.Variable:
        return None
    if ids is None:
        return variable._whole_shape
    if type(ids) is np.ndarray and ids.dtype is _INT64 and ids.flags.carray:
        axes: Shape = ids.shape
        return axes + variable._row_shape
    return None


def push_items(gradients: Gradients, lr: float | None, wire: Wire | None) -> list[Item]:
    _check_mapping(gradients)
    items: list[Item] = []
    wire_number = 0 if wire is None else _wire_number(wire)
    for variable, gradient in gradients.items():
        ids: Any = None
        if isinstance(gradient, tuple):
            if len(gradient) != 2:
                raise InvalidError("a tuple in a push must be (ids, gradient)")
            ids, gradient = gradient
        if (
            type(gradient) is np.ndarray
            and gradient.shape == _usual_shape(variable, ids)
            and gradient.dtype is NUMPY_DTYPES[dtype := variable._arithmetic]
            and gradient.flags.carray
        ):
            items.append((_PUSH, variable._handle, ids, gradient, dtype, wire_number, lr))
        else:
            items.append(push_item(variable, gradient, ids, lr, wire))
    return items


def pull_items(
    wanted: Wanted, out: Outputs | None, wire: Wire | None, read_only: bool
) -> tuple[list[Item], dict[Variable, Array]]:
    _check_mapping(wanted)
    if out is not None:
        _check_mapping(out)
    items: list[Item] = []
    results = {}
    operation = _READ_ONLY_PULL if read_only else _PULL
    is_plain = not out and wire is None
    ids: Any
    for variable, ids in wanted.items():
        if is_plain and (shape := _usual_shape(variable, ids)) and not variable._exact_wire:
            dtype = variable._pulled_dtype
            results[variable] = array = allocate(shape, dtype)
            items.append((operation, variable._handle, ids, array, dtype, 0, None))
        else:
            buffer = out.get(variable) if out else None
            item, results[variable] = pull_item(variable, ids, None, buffer, wire, read_only)
            items.append(item)
    return items, results


def _batch_item(entry: Push | Write | Pull) -> tuple[Item, Any]:
    if isinstance(entry, Push):
        return push_item(entry.variable, entry.gradient, entry.ids, entry.lr, entry.wire), None
    if isinstance(entry, Pull):
        return pull_item(
            entry.variable, entry.ids, entry.slot, entry.out, entry.wire, entry.read_only
        )
    if isinstance(entry, Write):
        return write_item(entry)
    raise InvalidError(f"a batch holds Push, Write and Pull items, not {entry!r}")


def batch_items(batch: Batch) -> tuple[list[Item], list[Any]]:
    if not isinstance(batch, Iterable):
        raise InvalidError(f"a batch is a list of items, not a {type(batch).__name__}")
    prepared = [_batch_item(entry) for entry in batch]
    return [item for item, _ in prepared], [result for _, result in prepared]


def changes_anything(items: list[Item]) -> bool:
    return any(item[0] < _PULL for item in items)
