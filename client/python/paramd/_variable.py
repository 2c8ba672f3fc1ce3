"""A handle on one variable."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from paramd import _items
from paramd._arrays import Array, Ids, Shape, Tensor, Values, VariableShape, allocate
from paramd._definition import OptionValue, encode_options
from paramd._enums import BFLOAT16, FLOAT64, Wire, WriteKind, unsigned
from paramd._keys import read_keys
from paramd._rows import RowSource

if TYPE_CHECKING:
    from paramd._client import Client
    from paramd._future import Future
    from paramd._reports import Description

Variables: TypeAlias = "Iterable[Variable | str] | Variable | str"

_MOST_SCANNED_KEYS = 1 << 17  # that a shard gives at once


class Variable(RowSource):
    """A variable on the servers, from `Client.create` or `client[name]`.

    `ids` are integers of any shape, with repeats, or a range; None is the whole variable. Values
    for them have the shape `ids.shape + variable.shape[1:]`. A direct write returns the new values
    if `result` is set, and otherwise None. A keyed variable always needs ids: any 64-bit keys.
    """

    def __init__(
        self, client: Client, handle: object, name: str, shape: VariableShape, dtype: int
    ) -> None:
        super().__init__(name, shape, dtype)
        self.client = client
        self._handle = handle
        self._slot_widths: dict[str, int] | None = None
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
        item, result = _items.pull_item(self, ids, None, out, wire, read_only)
        self.client._connection.native().run([item], None, timeout)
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
        item = _items.push_item(self, gradient, ids, lr, wire)
        self.client._connection.native().run([item], clip_global_norm, timeout)

    def pull_async(
        self,
        ids: Ids | None = None,
        *,
        out: Array | Tensor | None = None,
        wire: Wire | None = None,
        read_only: bool = False,
        timeout: float | None = None,
    ) -> Future[Array]:
        item, result = _items.pull_item(self, ids, None, out, wire, read_only)
        return self.client._start([item], result, None, timeout)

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
        item = _items.push_item(self, gradient, ids, lr, wire)
        return self.client._start([item], None, clip_global_norm, timeout)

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
        pull = _items.Pull(self, ids, slot=name, out=out, wire=wire)
        result: Array = self.client.run([pull], timeout=timeout)[0]
        return result

    def assign(self, values: Values, ids: Ids | None = None, *, result: bool = False) -> Any:
        """x = values. Of repeated ids the last wins."""
        return self._write("assign", values, ids, result)

    def assign_add(self, delta: Values, ids: Ids | None = None, *, result: bool = False) -> Any:
        """x += delta. Repeated ids accumulate."""
        return self._write("add", delta, ids, result)

    def assign_sub(self, delta: Values, ids: Ids | None = None, *, result: bool = False) -> Any:
        """x -= delta. Repeated ids accumulate."""
        return self._write("sub", delta, ids, result)

    def scatter_update(self, ids: Ids, values: Values, *, result: bool = False) -> Any:
        return self.assign(values, ids, result=result)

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
        self.client._connection.native().delete(self._handle, read_keys(keys))

    def scan(self, batch_size: int = 65536) -> Iterator[Array]:
        """Yields the keys that have rows, in no order, in int64 arrays of up to `batch_size`.

        A key that has its row throughout comes exactly once.
        """
        room = np.empty(min(unsigned("batch_size", batch_size, 64), _MOST_SCANNED_KEYS), np.int64)
        cursor = 0
        while True:
            cursor, count = self.client._connection.native().scan(self._handle, cursor, room)
            if count:
                yield room[:count].copy()
            if not cursor:
                return

    def describe(self) -> Description:
        return self.client.describe(self.name)

    @property
    def step(self) -> int:
        """The number of pushes so far, asked of the servers."""
        return self.describe().step

    def set(self, **options: OptionValue) -> None:
        """Changes options of the optimizer or of eviction, for all that starts after it returns."""
        self.client._connection.native().set(self.name, encode_options(options))

    def penalty(self) -> float:
        """The value of the optimizer's `penalty`, to add to a loss."""
        return self.client._connection.native().penalty(self._handle)

    def distribution(self) -> Array:
        """The stationary distribution of a square variable whose columns are on the simplex."""
        distribution = allocate((self._row_count,), FLOAT64)
        self.client._connection.native().distribution(self._handle, distribution)
        return distribution

    def _write(
        self, kind: WriteKind, values: Values, ids: Ids | None, result: bool, decay: float = 0.0
    ) -> Any:
        write = _items.Write(self, values, ids, kind=kind, decay=decay, result=result)
        return self.client.run([write])[0]

    def _slot_row_shape(self, slot: str) -> Shape:
        if self._slot_widths is None:
            self._slot_widths = self.describe().slots
        full_width = self._slot_widths.get(str(slot)) == math.prod(self._row_shape)
        return self._row_shape if full_width else ()


def name_of(variable: Variable | str) -> str:
    return variable.name if isinstance(variable, Variable) else variable


def names_of(variables: Variables) -> tuple[str, ...]:
    several = isinstance(variables, Iterable) and not isinstance(variables, str)
    chosen: Any = variables if several else [variables]
    return tuple(name_of(each) for each in chosen)
