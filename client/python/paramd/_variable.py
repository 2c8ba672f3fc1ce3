"""A handle on one variable. It checks the shapes of its items, and the library checks the rest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeAlias, cast

import numpy as np

from paramd._arrays import (
    Array,
    Ids,
    Shape,
    Tensor,
    Values,
    VariableShape,
    allocate,
    convert,
    read_out,
    read_values,
)
from paramd._connection import PULL, PUSH, READ_ONLY_PULL, WRITE, Connection
from paramd._definition import Optimizer, OptionValue, encode_options
from paramd._enums import (
    BFLOAT16,
    FLOAT64,
    WIRES,
    WRITE_KINDS,
    Wire,
    WriteKind,
    number_of,
    unsigned,
)
from paramd._errors import InvalidError
from paramd._future import Future
from paramd._keys import read_keys
from paramd._reports import Description, read_description
from paramd._rows import RowSource

if TYPE_CHECKING:
    from paramd._native import Item

Variables: TypeAlias = "Iterable[Variable | str] | Variable | str"

_MOST_SCANNED_KEYS = 1 << 17  # that a shard gives at once


class Variable(RowSource):
    """A variable on the servers, from `Client.create` or `client[name]`.

    `ids` are integers of any shape, with repeats, or a range; None is the whole variable. Values
    for them have the shape `ids.shape + variable.shape[1:]`. A direct write returns the new values
    if `result` is set, and otherwise None. A keyed variable always needs ids: any 64-bit keys.
    """

    def __init__(
        self,
        client: Any,
        connection: Connection,
        handle: object,
        name: str,
        shape: VariableShape,
        dtype: int,
    ) -> None:
        super().__init__(name, shape, dtype)
        self.client = client  # the paramd.Client, whose module imports this one
        self._connection = connection
        self._handle = handle
        self._slot_widths: dict[str, int] = {}
        self._exact_wire: Wire | None = "bfloat16" if dtype == BFLOAT16 else None

    def __repr__(self) -> str:
        return f"<paramd.Variable {self.name!r} {self.dtype} {self.shape}>"

    def pull(
        self,
        ids: Ids | None = None,
        *,
        out: Array | Tensor | None = None,
        wire: Wire | None = None,
        read_only: bool = False,
        timeout: float | None = None,
    ) -> Array:
        """The weights: in a new array, or in `out`, which it then returns.

        With `read_only`, a keyed variable makes no row, and does not count it as a use.
        """
        item, result = self._pull_item(ids, None, out, wire, read_only)
        self._connection.native().run([item], None, timeout)
        return result

    def push(
        self,
        gradient: Values,
        ids: Ids | None = None,
        *,
        lr: float | None = None,
        wire: Wire | None = None,
        clip_global_norm: float | None = None,
        timeout: float | None = None,
    ) -> None:
        """Takes one step of the optimizer, and returns once it is applied."""
        item = self._push_item(gradient, ids, lr, wire)
        self._connection.native().run([item], clip_global_norm, timeout)

    def pull_async(
        self,
        ids: Ids | None = None,
        *,
        out: Array | Tensor | None = None,
        wire: Wire | None = None,
        read_only: bool = False,
        timeout: float | None = None,
    ) -> Future[Array]:
        item, result = self._pull_item(ids, None, out, wire, read_only)
        ticket = self._connection.start([item], None, timeout)
        return Future(self.client, self._connection, ticket, result)

    def push_async(
        self,
        gradient: Values,
        ids: Ids | None = None,
        *,
        lr: float | None = None,
        wire: Wire | None = None,
        clip_global_norm: float | None = None,
        timeout: float | None = None,
    ) -> Future[None]:
        item = self._push_item(gradient, ids, lr, wire)
        ticket = self._connection.start([item], clip_global_norm, timeout)
        return Future(self.client, self._connection, ticket, None)

    def slot(
        self,
        name: str,
        ids: Ids | None = None,
        *,
        out: Array | Tensor | None = None,
        wire: Wire | None = None,
        timeout: float | None = None,
    ) -> Array:
        """Pulls some of the optimizer's state, such as Adam's "m"."""
        item, result = self._pull_item(ids, name, out, wire, False)
        self._connection.native().run([item], None, timeout)
        return result

    def assign(
        self,
        values: Values,
        ids: Ids | None = None,
        *,
        result: bool = False,
        slot: str | None = None,
    ) -> Any:
        """x = values, for the weights or a slot. Of repeated ids the last wins."""
        return self._write("assign", values, ids, result, slot=slot)

    def assign_add(self, delta: Values, ids: Ids | None = None, *, result: bool = False) -> Any:
        """x += delta. Repeated ids accumulate."""
        return self._write("add", delta, ids, result)

    def assign_sub(self, delta: Values, ids: Ids | None = None, *, result: bool = False) -> Any:
        """x -= delta. Repeated ids accumulate."""
        return self._write("sub", delta, ids, result)

    def scatter_update(
        self, ids: Ids, values: Values, *, result: bool = False, slot: str | None = None
    ) -> Any:
        return self.assign(values, ids, result=result, slot=slot)

    def scatter_add(self, ids: Ids, delta: Values, *, result: bool = False) -> Any:
        return self.assign_add(delta, ids, result=result)

    def scatter_sub(self, ids: Ids, delta: Values, *, result: bool = False) -> Any:
        return self.assign_sub(delta, ids, result=result)

    def moving_average(
        self, values: Values, decay: float, ids: Ids | None = None, *, result: bool = False
    ) -> Any:
        """x -= (1 - decay)(x - values). Of repeated ids the last wins."""
        return self._write("moving_average", values, ids, result, decay)

    def delete(self, keys: Ids) -> None:
        """Removes a keyed variable's rows, with their slots. A key that has none is no error."""
        self._connection.native().delete(self._handle, read_keys(keys))

    def scan(self, batch_size: int = 65536) -> Iterator[Array]:
        """Yields the keys that have rows, in no order, in int64 arrays of up to `batch_size`.

        A key that has its row throughout comes exactly once. If the number of shards changes
        meanwhile, it raises AbortedError, since to begin again would repeat keys.
        """
        keys = np.empty(min(unsigned("batch_size", batch_size, 64), _MOST_SCANNED_KEYS), np.int64)
        cursor = 0
        while True:
            cursor, count = self._connection.native().scan(self._handle, cursor, keys)
            if count:
                yield keys[:count].copy()
            if not cursor:
                return

    def describe(self) -> Description:
        return read_description(self._connection.native().describe(self.name))

    @property
    def step(self) -> int:
        """The number of pushes so far, asked of the servers."""
        return self.describe().step

    def set(self, **options: OptionValue) -> None:
        """Changes options of the optimizer or of eviction, for all that starts after it returns."""
        self._connection.native().set(self.name, encode_options(options))

    def set_step(self, step: int) -> None:
        """Goes on as if that many pushes had been made, in bias correction and schedules."""
        self._connection.native().set_step(self.name, unsigned("step", step, 64))

    def set_optimizer(self, optimizer: Optimizer | None, *, keep_slots: bool = False) -> None:
        """Defines the variable anew with this optimizer, and keeps its weights and keys.

        With `keep_slots`, the step and the slots that both rules have stay too. If it is defined
        so already, nothing changes.
        """
        if not isinstance(optimizer, Optimizer | None):
            raise InvalidError(f"expected a paramd.Optimizer or None, not {optimizer!r}")
        rule, options = (optimizer.rule, optimizer.options) if optimizer else (None, {})
        self._connection.native().set_rule(self.name, rule, encode_options(options), keep_slots)

    def grow(self, rows: int) -> Self:
        """Adds rows, with their initial values, until it has that many, and returns itself.

        Other workers go on with the rows that they know, until they open it again.
        """
        self._connection.native().grow(self.name, unsigned("rows", rows, 63))
        self.client._reopen(self, self.name)
        return self

    def rename(self, name: str) -> Self:
        """Returns itself. Workers that use the old name get NotFoundError."""
        self._connection.native().rename(self.name, name)
        self.client._reopen(self, name)
        return self

    def copy(self, name: str) -> Variable:
        """A new variable with its weights, slots, options and step count, made on the servers."""
        self._connection.native().copy(self.name, name)
        return cast("Variable", self.client.open(name))

    def penalty(self) -> float:
        """The value of the optimizer's `penalty`, to add to a loss."""
        return self._connection.native().penalty(self._handle)

    def distribution(self) -> Array:
        """The stationary distribution of a square variable whose columns are on the simplex."""
        distribution = allocate((self._row_count,), FLOAT64)
        self._connection.native().distribution(self._handle, distribution)
        return distribution

    def _write(
        self,
        kind: WriteKind,
        values: Values,
        ids: Ids | None,
        result: bool,
        decay: float = 0.0,
        slot: str | None = None,
    ) -> Any:
        item, new_values = self._write_item(kind, values, ids, result, decay, slot)
        self._connection.native().run([item], None, None)
        return new_values

    def _push_item(
        self, gradient: Values, ids: Ids | None, lr: float | None, wire: Wire | None
    ) -> Item:
        rows, axes = self._select(ids, ranges=False)
        array, dtype = read_values(gradient, self._arithmetic)
        self._check_shape("the gradient", array, axes + self._row_shape)
        wire_number = 0 if wire is None else number_of("wire", wire, WIRES)
        return PUSH, self._handle, rows, array, dtype, wire_number, lr

    def _write_item(
        self,
        kind: WriteKind,
        values: Values,
        ids: Ids | None,
        result: bool,
        decay: float,
        slot: str | None,
    ) -> tuple[Item, Array | None]:
        rows, axes = self._select(ids)
        array, dtype = read_values(values, self._arithmetic)
        if slot is None:
            self._check_shape("the values", array, axes + self._row_shape)
        else:
            row_shape = self._slot_row_shape(slot)
            if slot in self._slot_widths:  # else the library says which slots there are
                self._check_shape("the values", array, axes + row_shape)
        new_values = None
        if result:  # it comes in the dtype of the values, which must not round it
            dtype = self._arithmetic
            array = convert(array, dtype)
            new_values = allocate(array.shape, dtype)
        number = number_of("kind", kind, WRITE_KINDS)
        details = decay, new_values, slot
        return (WRITE, self._handle, rows, array, dtype, number, details), new_values

    def _pull_item(
        self,
        ids: Ids | None,
        slot: str | None,
        out: Array | Tensor | None,
        wire: Wire | None,
        read_only: bool,
    ) -> tuple[Item, Array]:
        rows, axes = self._select(ids)
        if slot is None:
            shape, dtype = axes + self._row_shape, self._pulled_dtype
            if wire is None:
                wire = self._exact_wire
        else:
            shape, dtype = axes + self._slot_row_shape(slot), self._arithmetic
        if out is None:
            result = array = allocate(shape, dtype)
        else:
            result = cast("Array", out)  # even a tensor, which its owner knows it to be
            array, dtype = read_out(out)
            self._check_shape("out", array, shape)
        wire_number = 0 if wire is None else number_of("wire", wire, WIRES)
        operation = READ_ONLY_PULL if read_only else PULL
        return (operation, self._handle, rows, array, dtype, wire_number, slot), result

    def _slot_row_shape(self, slot: str) -> Shape:
        if str(slot) not in self._slot_widths:  # a name has one width under every rule
            self._slot_widths = self.describe().slots
        full_width = self._slot_widths.get(str(slot)) == math.prod(self._row_shape)
        return self._row_shape if full_width else ()


def name_of(variable: Variable | str) -> str:
    return variable.name if isinstance(variable, Variable) else variable


def names_of(variables: Variables) -> tuple[str, ...]:
    several = isinstance(variables, Iterable) and not isinstance(variables, str)
    chosen: Any = variables if several else [variables]
    return tuple(name_of(each) for each in chosen)
