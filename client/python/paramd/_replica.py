"""A live copy of some variables in this process."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np

from paramd._arrays import Array, Ids, Tensor, VariableShape, allocate, read_out
from paramd._definition import dtype_number
from paramd._errors import Error, InvalidError, NotFoundError
from paramd._rows import RowSource, with_rows
from paramd._variable import Variable, name_of

if TYPE_CHECKING:
    from paramd import _native
    from paramd._reports import Description


@dataclass(frozen=True)
class ReplicaStatus:
    age: float  # seconds: the copy has all that was acknowledged this long ago
    rows: int  # that it holds, of all variables
    rounds: int
    snapshots: int  # how often a variable has started over, the first time included
    rows_received: int
    rows_deleted: int
    problem: Error | None  # why the latest round failed, if it did


class ReplicaVariable(RowSource):
    """One variable's copy, from `replica[name]`."""

    def __init__(self, native: _native.Replica, description: Description, average: bool) -> None:
        super().__init__(description.name, description.shape, dtype_number(description.dtype))
        self._native = native
        if average:
            self._pulled_dtype = self._arithmetic

    def __repr__(self) -> str:
        return f"<paramd.ReplicaVariable {self.name!r} {self.dtype} {self.shape}>"

    @overload
    def lookup(
        self,
        ids: Ids | None = None,
        *,
        out: Array | Tensor | None = None,
        found: Literal[False] = False,
    ) -> Array: ...

    @overload
    def lookup(
        self, ids: Ids | None = None, *, out: Array | Tensor | None = None, found: Literal[True]
    ) -> tuple[Array, Array]: ...

    def lookup(
        self, ids: Ids | None = None, *, out: Array | Tensor | None = None, found: bool = False
    ) -> Any:
        """As a read-only pull, with no network call.

        With `found` it returns the values and an array of bools: whether each id has a row.
        """
        if ids is None or type(ids) is range:  # the library checks all other ids itself
            self._follow_size()
        rows, axes = self._select(ids)
        shape = axes + self._row_shape
        if out is None:
            dtype = self._pulled_dtype
            out = array = allocate(shape, dtype)
        else:
            array, dtype = read_out(out)
            self._check_shape("out", array, shape)
        mask = np.empty(axes, np.bool_) if found else None
        self._native.lookup(self.name, rows, array, dtype, mask)
        return (out, mask) if found else out

    @property
    def shape(self) -> VariableShape:
        """It follows the variable's growth."""
        self._follow_size()
        return self._shape

    def _follow_size(self) -> None:
        with contextlib.suppress(InvalidError):  # it is closed
            self._take_shape(with_rows(self._shape, self._native.rows(self.name)))


class Replica:
    """From `Client.replica`. It outlives the client, and threads may share it."""

    def __init__(
        self, native: _native.Replica, descriptions: list[Description], average: bool
    ) -> None:
        self._native = native
        self._variables = {
            each.name: ReplicaVariable(native, each, average) for each in descriptions
        }

    def __repr__(self) -> str:
        return f"<paramd.Replica of {list(self)}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getitem__(self, variable: Variable | str) -> ReplicaVariable:
        name = name_of(variable)
        try:
            return self._variables[name]
        except KeyError:
            raise NotFoundError(f"the replica does not follow variable {name!r}") from None

    def __contains__(self, variable: Variable | str) -> bool:
        return name_of(variable) in self._variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    @property
    def age(self) -> float:
        """The copy has all that was acknowledged this many seconds ago."""
        return self._native.status()[0]

    def status(self) -> ReplicaStatus:
        return ReplicaStatus(*self._native.status())

    def sync(self, timeout: float | None = None) -> None:
        """Starts a round now, and waits until the copy has all that was acknowledged before."""
        self._native.sync(timeout)

    def close(self) -> None:
        """Cancels a `sync`, and frees the copy once the lookups under way have ended."""
        self._native.close()
