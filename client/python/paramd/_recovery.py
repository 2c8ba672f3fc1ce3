"""Carries a worker over a crash of a shard, or a restore."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import paramd


class Recovery:
    """A loss is raised once, and only when the worker is fit to go on.

    So dense weights never change under a forward pass that the caller will go on with.
    """

    def __init__(self, forget: Callable[[], None], establish: Callable[[], None]) -> None:
        self._forget = forget
        self._establish = establish
        self._unreported: paramd.StateLostError | None = None
        self.end: str | None = None  # why the worker must not use the servers any more

    def check_usable(self) -> None:
        if self.end:
            raise paramd.InvalidError(self.end)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """For work that a loss makes void. If the repair fails, the next such work tries again."""
        self.check_usable()
        if self._unreported is None:
            try:
                yield
                return
            except paramd.StateLostError as loss:
                self._unreported = loss
        unreported = self._unreported
        self.recover()
        raise unreported

    def insist(self, action: Callable[[], object]) -> None:
        """For work that must not stop halfway. A loss is left for `reporting` to raise."""
        self.check_usable()
        while True:
            try:
                action()
                return
            except paramd.StateLostError as loss:  # each crashed shard gives its own
                self._unreported = loss
                self._forget()

    def recover(self) -> None:
        self._forget()
        self.insist(self._establish)
        self._unreported = None
