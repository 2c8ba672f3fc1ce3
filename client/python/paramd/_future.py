"""A batch that goes on in the background."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Generic, TypeVar

from paramd._connection import Connection
from paramd._errors import TimeoutError

if TYPE_CHECKING:
    from paramd._native import Ticket

T = TypeVar("T")


class Future(Generic[T]):
    """Leave the batch's gradients, values and `out` buffers unchanged until it is done.

    Dropping a future does not stop its batch.
    """

    __slots__ = ("_client", "_connection", "_ticket", "_value")

    def __init__(self, client: object, connection: Connection, ticket: Ticket, value: T) -> None:
        self._client = client  # which would close the connection if it were collected
        self._connection = connection
        self._ticket = ticket
        self._value = value

    def done(self) -> bool:
        return self._ticket.wait(0)

    def result(self, timeout: float | None = None) -> T:
        """Waits for the batch, and raises if it failed. After `timeout` or Ctrl-C it goes on."""
        if not self._ticket.wait(math.inf if timeout is None else timeout):
            raise TimeoutError(f"the future is not done after {timeout} s", "maybe_applied")
        self._connection.finish(self._ticket)
        return self._value

    def cancel(self) -> None:
        """Makes it done now, and its buffers free. What it had sent may still be applied."""
        self._ticket.cancel()

    def __del__(self) -> None:
        self._connection.drop(self._ticket)
