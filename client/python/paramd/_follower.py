"""The changes of some variables, round by round, for a store of the caller's own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from paramd._arrays import NUMPY_DTYPES, Array, convert
from paramd._enums import BFLOAT16, FLOAT32

if TYPE_CHECKING:
    from paramd import _native
    from paramd._reports import Description


@dataclass(frozen=True, eq=False)
class Changes:
    """About 1 MiB of one variable's changes, to apply in this order. The arrays are yours."""

    variable: str
    starts_over: bool  # a snapshot begins: any row that the rest of it lacks is gone
    deleted: Array
    ids: Array
    values: Array  # a row for each id
    ends_snapshot: bool  # with these, the snapshot is whole


class Follower:
    """From `Client.follow`. It outlives the client. One thread at a time may run rounds."""

    def __init__(self, native: _native.Follower, descriptions: list[Description]) -> None:
        self._native = native
        self._descriptions = descriptions

    def __repr__(self) -> str:
        return f"<paramd.Follower of {[each.name for each in self._descriptions]}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def round(self) -> Iterator[Changes]:
        """Waits out the interval, then yields all that was acknowledged before the round began.

        After a failure, Ctrl-C or a `break`, the next one goes on from where it was.
        """
        while fields := self._native.peek():
            changes = self._read(*fields)
            self._native.take()
            yield changes

    @property
    def cursor(self) -> str:
        """Stands for all the changes yielded so far, even once the follower is closed."""
        return self._native.cursor()

    def close(self) -> None:
        """Any thread may call it: a round that is waiting raises CancelledError."""
        self._native.close()

    def _read(
        self,
        index: int,
        starts_over: bool,
        deleted: bytearray,
        id_bytes: bytearray,
        value_bytes: bytearray,
        dtype: int,
        ends_snapshot: bool,
    ) -> Changes:
        description = self._descriptions[index]
        ids = np.frombuffer(id_bytes, np.int64)
        values = np.frombuffer(value_bytes, NUMPY_DTYPES[dtype])
        if dtype == BFLOAT16:
            values = convert(values, FLOAT32)
        shape: tuple[Any, ...] = (len(ids), *description.shape[1:])
        return Changes(
            description.name,
            starts_over,
            np.frombuffer(deleted, np.int64),
            ids,
            values.reshape(shape),
            ends_snapshot,
        )
