"""The native client, and the batches and groups that must end before it can be freed."""

from __future__ import annotations

import contextlib
import math
import os
import warnings
from collections import deque
from typing import TYPE_CHECKING

from paramd import _native
from paramd._errors import CancelledError, Error, StateLostError

if TYPE_CHECKING:
    from paramd._native import Item

PUSH, WRITE, PULL, READ_ONLY_PULL = range(4)  # what an item begins with, as in native/batch.c


class Connection:
    """It refers to no public object, so that it can outlive them and clean up after them."""

    def __init__(self, native: _native.Client) -> None:
        self._native = native
        self._process = os.getpid()
        self._changes_by_ticket: dict[_native.Ticket, bool] = {}
        self._dropped: deque[_native.Ticket] = deque()
        self.groups: set[_native.Group] = set()

    def native(self) -> _native.Client:
        """The client to call. First it collects the batches whose futures were dropped."""
        if self._dropped:
            self._collect_dropped()
        return self._native

    def start(
        self, items: list[Item], clip_global_norm: float | None, timeout: float | None
    ) -> _native.Ticket:
        changes = any(item[0] < PULL for item in items)
        ticket = self.native().start(items, clip_global_norm, timeout)
        self._changes_by_ticket[ticket] = changes
        return ticket

    def finish(self, ticket: _native.Ticket) -> None:
        self._changes_by_ticket.pop(ticket, None)
        ticket.finish()

    def drop(self, ticket: _native.Ticket) -> None:
        """No one will ask for this result. The batch goes on, and keeps its buffers until done."""
        if ticket in self._changes_by_ticket:
            self._dropped.append(ticket)

    def _pop_dropped_if_done(self) -> _native.Ticket | None:
        try:
            ticket = self._dropped.popleft()
        except IndexError:
            return None
        if ticket.wait(0):
            return ticket
        self._dropped.appendleft(ticket)
        return None

    def _collect_dropped(self) -> None:
        loss = None
        while ticket := self._pop_dropped_if_done():
            error = self._finish_unasked(ticket)
            if isinstance(error, StateLostError):
                loss = error
        if loss:  # the library reports it only once, so the caller must hear of it
            raise StateLostError(str(loss), shard=loss.shard)

    def _finish_unasked(self, ticket: _native.Ticket) -> Error | None:
        changes = self._changes_by_ticket.get(ticket)
        try:
            self.finish(ticket)
        except Error as error:
            if changes and not isinstance(error, CancelledError):
                message = f"a paramd future was dropped, and its changes failed: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
            return error
        return None

    def close(self) -> None:
        if self._process != os.getpid():
            return
        try:
            for ticket, changes in self._changes_by_ticket.copy().items():
                ticket.wait(math.inf if changes else 0)
            for ticket in self._dropped.copy():
                self._finish_unasked(ticket)
        finally:
            self._native.close()
            self._dropped.clear()
            for ticket in self._changes_by_ticket.copy():
                with contextlib.suppress(Error):  # its future can still raise this
                    self.finish(ticket)
            for group in self.groups.copy():
                group.abandon()
