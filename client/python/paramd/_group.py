"""A worker's membership of a group that trains in step."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Self

from paramd._arrays import Array
from paramd._connection import Connection
from paramd._enums import Mode, Wire
from paramd._items import Batch, Gradients, Outputs, Wanted, batch_items, pull_items, push_items
from paramd._variable import Variable

if TYPE_CHECKING:
    from paramd import _native


class Step(NamedTuple):
    number: int  # sync: the steps that the group has closed. Stale: this worker's own
    workers: int  # sync: how many gradients that step averaged. Stale: the group's members
    counted: bool  # False if a sync step had closed without this worker, which has rejoined


class Group:
    """From `Client.join`. Each `push`, `push_pull` or `run` is one step, and sets `last_step`.

    One thread at a time may use it.
    """

    def __init__(
        self,
        client: Any,
        connection: Connection,
        native: _native.Group,
        name: str,
        rank: int,
        size: int,
        mode: Mode,
    ) -> None:
        self.client = client  # the paramd.Client, whose module imports this one
        self.name = name
        self.rank = rank
        self.size = size
        self.mode = mode
        self.last_step: Step | None = None
        self._native = native
        self._connection = connection
        connection.groups.add(native)

    def __repr__(self) -> str:
        return f"<paramd.Group {self.name!r} {self.mode}, rank {self.rank} of {self.size}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type:  # the cluster may be the cause: do not wait for it again, or hide this error
            self._native.abandon()
        self.leave()

    def push(
        self,
        gradients: Gradients,
        *,
        lr: float | None = None,
        wire: Wire | None = None,
        clip_global_norm: float | None = None,
        timeout: float | None = None,
    ) -> Step:
        """Gives this worker's gradients, and waits for the others as the mode requires."""
        return self._step(push_items(gradients, lr, wire), clip_global_norm, timeout)

    def pull(
        self,
        wanted: Wanted,
        *,
        out: Outputs | None = None,
        wire: Wire | None = None,
        read_only: bool = False,
        timeout: float | None = None,
    ) -> dict[Variable, Array]:
        """The same as `Client.pull`. It is not a step, and waits for no worker."""
        items, results = pull_items(wanted, out, wire, read_only)
        self._connection.native().run(items, None, timeout)
        return results

    def push_pull(
        self,
        gradients: Gradients,
        wanted: Wanted,
        *,
        lr: float | None = None,
        out: Outputs | None = None,
        wire: Wire | None = None,
        read_only: bool = False,
        clip_global_norm: float | None = None,
        timeout: float | None = None,
    ) -> dict[Variable, Array]:
        """`push`, and then `pull` of the new weights."""
        pulls, results = pull_items(wanted, out, wire, read_only)
        self._step(push_items(gradients, lr, wire) + pulls, clip_global_norm, timeout)
        return results

    def run(
        self, batch: Batch, *, clip_global_norm: float | None = None, timeout: float | None = None
    ) -> list[Any]:
        """As `Client.run`, with the wait for the others after the pushes."""
        items, results = batch_items(batch)
        self._step(items, clip_global_norm, timeout)
        return results

    def barrier(self, timeout: float | None = None) -> int:
        """Waits until every member has called it, and returns how many met."""
        return self._native.barrier(timeout)

    def leave(self) -> None:
        """Shrinks the group at once. Leaving twice is harmless."""
        self._native.leave()
        self._connection.groups.discard(self._native)

    def _step(
        self, items: list[_native.Item], clip_global_norm: float | None, timeout: float | None
    ) -> Step:
        self._connection.native()  # collects dropped futures, as every call does
        self.last_step = Step(*self._native.run(items, clip_global_norm, timeout))
        return self.last_step
