"""A replica, behind the few calls of a client that a Worker needs in order to read."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NoReturn

import paramd
from paramd._arrays import Array, Ids


def _refuse(call: str) -> NoReturn:
    raise paramd.InvalidError(
        f"a paramd Worker on a replica only looks rows up, and has no {call}(): give it a client"
    )


class _Variable:
    def __init__(self, copy: paramd.ReplicaVariable) -> None:
        self._copy, self.name, self.shape = copy, copy.name, copy.shape
        self.dtype = copy.dtype

    def pull(self, ids: Ids | None = None, out: object = None, read_only: bool = True) -> Array:
        """Its callers take the result, so `out` need not be used."""
        return self._copy.lookup(ids)

    def __getattr__(self, name: str) -> NoReturn:
        _refuse(name)


class ReplicaClient:
    def __init__(self, replica: paramd.Replica) -> None:
        self._replica = replica

    def __contains__(self, name: str) -> bool:
        return name in self._replica

    def __getitem__(self, name: str) -> _Variable:
        return _Variable(self._replica[name])

    def run(self, items: Sequence[Any], clip_global_norm: None = None) -> list[Array]:
        if not all(isinstance(item, paramd.Pull) for item in items):
            _refuse("assign")
        return [item.variable.pull(item.ids) for item in items]

    def run_async(self, items: Sequence[Any]) -> Future[list[Array]]:
        future: Future[list[Array]] = Future()
        future.set_result(self.run(items))
        return future

    def __getattr__(self, name: str) -> NoReturn:
        _refuse(name)
