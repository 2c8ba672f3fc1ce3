"""Batches, and dicts by variable, as the library's items.

Every call on the data path runs these functions once for each variable, so they do little.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from paramd._arrays import NUMPY_DTYPES, Array, Ids, Shape, Tensor, Values, allocate
from paramd._connection import PULL, PUSH, READ_ONLY_PULL
from paramd._enums import WIRES, Wire, WriteKind, number_of
from paramd._errors import InvalidError
from paramd._variable import Variable

if TYPE_CHECKING:
    from paramd._native import Item

Gradients: TypeAlias = "Mapping[Variable, Values | tuple[Ids | None, Values]]"
Wanted: TypeAlias = "Mapping[Variable, Ids | None]"
Outputs: TypeAlias = "Mapping[Variable, Array | Tensor]"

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
    """A direct change of weights or a slot, in a batch. With `result` it returns the new ones."""

    variable: Variable
    values: Values
    ids: Ids | None = None
    _: KW_ONLY
    kind: WriteKind = "assign"
    decay: float = 0.0
    result: bool = False
    slot: str | None = None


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


def _checked(variable: Variable) -> Variable:
    if not isinstance(variable, Variable):
        raise InvalidError(f"expected a Variable, such as ps[name], not {variable!r}")
    return variable


def _check_mapping(given: object) -> None:
    if type(given) is not dict and not isinstance(given, Mapping):
        raise InvalidError(f"expected a dict by variable, not a {type(given).__name__}")


def _shape_at(variable: Variable, ids: Any) -> Shape | None:
    """Of the rows, if the ids can go to the library as they are.

    A dict may have hundreds of variables, so this spares most of them the general way.
    """
    if type(ids) is np.ndarray and ids.dtype is _INT64 and ids.flags.carray:
        axes: Shape = ids.shape
        return axes + variable._row_shape
    return None


def push_items(gradients: Gradients, lr: float | None, wire: Wire | None) -> list[Item]:
    _check_mapping(gradients)
    items: list[Item] = []
    wire_number = 0 if wire is None else number_of("wire", wire, WIRES)
    ndarray, append = np.ndarray, items.append
    for variable, gradient in gradients.items():
        ids: Any = None
        if type(gradient) is not ndarray and isinstance(gradient, tuple):
            if len(gradient) != 2:
                raise InvalidError("a tuple in a push must be (ids, gradient)")
            ids, gradient = gradient
        if (
            type(gradient) is ndarray
            and type(variable) is Variable
            and gradient.shape
            == (variable._whole_shape if ids is None else _shape_at(variable, ids))
            and gradient.dtype is NUMPY_DTYPES[dtype := variable._arithmetic]
            and gradient.flags.carray
        ):
            append((PUSH, variable._handle, ids, gradient, dtype, wire_number, lr))
        else:
            append(_checked(variable)._push_item(gradient, ids, lr, wire))
    return items


def pull_items(
    wanted: Wanted, out: Outputs | None, wire: Wire | None, read_only: bool
) -> tuple[list[Item], dict[Variable, Array]]:
    _check_mapping(wanted)
    if out is not None:
        _check_mapping(out)
    items: list[Item] = []
    results = {}
    operation = READ_ONLY_PULL if read_only else PULL
    wire_number = 0 if wire is None else number_of("wire", wire, WIRES)
    ids: Any
    for variable, ids in wanted.items():
        if (
            not out
            and type(variable) is Variable
            and (shape := variable._whole_shape if ids is None else _shape_at(variable, ids))
            and not variable._exact_wire
        ):
            dtype = variable._pulled_dtype
            results[variable] = array = allocate(shape, dtype)
            items.append((operation, variable._handle, ids, array, dtype, wire_number, None))
        else:
            buffer = out.get(variable) if out else None
            item, results[variable] = _checked(variable)._pull_item(
                ids, None, buffer, wire, read_only
            )
            items.append(item)
    return items, results


def _batch_item(entry: Push | Write | Pull) -> tuple[Item, Any]:
    if isinstance(entry, Push):
        variable = _checked(entry.variable)
        return variable._push_item(entry.gradient, entry.ids, entry.lr, entry.wire), None
    if isinstance(entry, Pull):
        variable = _checked(entry.variable)
        return variable._pull_item(entry.ids, entry.slot, entry.out, entry.wire, entry.read_only)
    if isinstance(entry, Write):
        variable = _checked(entry.variable)
        return variable._write_item(
            entry.kind, entry.values, entry.ids, entry.result, entry.decay, entry.slot
        )
    raise InvalidError(f"a batch holds Push, Write and Pull items, not {entry!r}")


def batch_items(batch: Batch) -> tuple[list[Item], list[Any]]:
    if not isinstance(batch, Iterable):
        raise InvalidError(f"a batch is a list of items, not a {type(batch).__name__}")
    prepared = [_batch_item(entry) for entry in batch]
    return [item for item, _ in prepared], [result for _, result in prepared]
