"""The extension in client/python/native. Numbers stand for the enums of paramd.h."""

import builtins
from collections.abc import Callable
from typing import Any, TypeAlias, final

from numpy.typing import NDArray

from paramd._errors import Error

Rows: TypeAlias = tuple[int, int] | NDArray[Any] | None
Option: TypeAlias = tuple[str, float, str | None]
# kind, value, low, high, mean, stddev
Init: TypeAlias = tuple[int, float, float, float, float, float]
# operation, handle, rows, values, dtype, the wire or a write's kind, and then a push's lr, a
# write's (decay, result) or a pull's slot
Item: TypeAlias = tuple[int, object, Rows, NDArray[Any], int, int, object]
# name, job, variables, weights_only, consistent, incremental, timeout, progress, warn
Task: TypeAlias = tuple[
    str | None,
    str | None,
    tuple[str, ...],
    bool,
    bool,
    bool,
    float | None,
    Callable[[str, int, int], object] | None,
    Callable[[str], object],
]
# timeout, progress, warn
Managing: TypeAlias = tuple[
    float | None, Callable[[str, int, int], object] | None, Callable[[str], object]
]
# path, names, job, strip_prefix, add_prefix, average, skip, rule, options
FileCall: TypeAlias = tuple[
    bytes,
    tuple[str, ...],
    str | None,
    str,
    str,
    bool,
    tuple[str, ...],
    str | None,
    tuple[Option, ...],
]
# name, variable, shape, why it was skipped, created, values that are not finite
TensorReport: TypeAlias = tuple[str, str | None, builtins.list[int], str | None, bool, int]
# names, interval, average, wire, cursor
Following: TypeAlias = tuple[tuple[str, ...], float | None, bool, int, str | None]

@final
class Ticket:
    def wait(self, seconds: float, /) -> bool: ...
    def cancel(self) -> None: ...
    def finish(self) -> None:
        """Cancels it unless a wait saw it done, releases its buffers, and raises if it failed."""

@final
class Group:
    def run(
        self, items: list[Item], clip_global_norm: float | None, timeout: float | None, /
    ) -> tuple[int, int, bool]: ...
    def barrier(self, timeout: float | None, /) -> int: ...
    def leave(self) -> None: ...
    def abandon(self) -> None:
        """Leaves without raising or waiting long. If a call is using it, that call does so."""

@final
class Follower:
    def peek(self) -> tuple[int, bool, bytearray, bytearray, bytearray, int, bool] | None:
        """The fields of `struct paramd_changes`, until they are taken. None ends a round."""
    def take(self) -> None: ...
    def cursor(self) -> str: ...
    def close(self) -> None: ...

@final
class Replica:
    def lookup(
        self, name: str, rows: Rows, out: NDArray[Any], dtype: int, found: NDArray[Any] | None, /
    ) -> None: ...
    def sync(self, timeout: float | None, /) -> None: ...
    def status(self) -> tuple[float, int, int, int, int, int, Error | None]: ...
    def close(self) -> None: ...

@final
class Client:
    def close(self) -> None: ...
    def create(
        self,
        name: str,
        dtype: int,
        shape: NDArray[Any],
        init: Init,
        values: NDArray[Any] | None,
        seed: int,
        rule: str | None,
        options: tuple[Option, ...],
        locking: int,
        layout: int,
        /,
    ) -> tuple[object, int]: ...
    def open(self, name: str, /) -> tuple[object, int]: ...
    def describe(self, name: str, /) -> dict[str, Any]: ...
    def list(self, job: str | None, /) -> builtins.list[dict[str, Any]]: ...
    def set(self, name: str, options: tuple[Option, ...], /) -> None: ...
    def set_step(self, name: str, step: int, /) -> None: ...
    def set_rule(
        self, name: str, rule: str | None, options: tuple[Option, ...], keep_slots: bool, /
    ) -> None: ...
    def drop(self, name: str, /) -> None: ...
    def penalty(self, handle: object, /) -> float: ...
    def distribution(self, handle: object, out: NDArray[Any], /) -> None: ...
    def run(
        self, items: builtins.list[Item], clip_global_norm: float | None, timeout: float | None, /
    ) -> None: ...
    def start(
        self, items: builtins.list[Item], clip_global_norm: float | None, timeout: float | None, /
    ) -> Ticket: ...
    def delete(self, handle: object, keys: NDArray[Any], /) -> None: ...
    def scan(self, handle: object, cursor: int, out: NDArray[Any], /) -> tuple[int, int]:
        """The next cursor, and how many keys it gave."""
    def follow(self, *following: *Following) -> Follower: ...
    def replicate(self, *following: *Following) -> Replica: ...
    def join(
        self,
        name: str,
        rank: int,
        size: int,
        mode: int,
        staleness: int,
        lease: float | None,
        step_timeout: float | None,
        /,
    ) -> Group: ...
    def save(self, *task: *Task) -> None: ...
    def restore(self, *task: *Task) -> None: ...
    def export(self, *call: *FileCall) -> builtins.list[TensorReport]: ...
    def import_(self, *call: *FileCall) -> builtins.list[TensorReport]: ...
    def verify(self, *task: *Task) -> None: ...
    def accept_loss(self) -> None: ...
    def delete_checkpoint(self, *task: *Task) -> None: ...
    def jobs(self) -> builtins.list[tuple[Any, ...]]: ...
    def drop_job(self, job: str, /) -> None: ...
    def set_quota(self, job: str, size: int, /) -> None: ...
    def checkpoints(self, job: str | None, /) -> builtins.list[tuple[Any, ...]]: ...
    def status(
        self,
    ) -> tuple[str, int, builtins.list[tuple[Any, ...]], tuple[int, float, str] | None]: ...
    def nodes(
        self,
    ) -> tuple[bool, int, builtins.list[tuple[Any, ...]], builtins.list[tuple[Any, ...]]]: ...
    def scale(self, how: Managing, shards: int, sets_standbys: bool, standbys: int, /) -> None: ...
    def switchover(self, how: Managing, shard: int, /) -> None: ...
    def drain(self, how: Managing, address: str, /) -> None: ...
    def recover(self, how: Managing, shard: int, /) -> None: ...
    def rebuild(self, how: Managing, /) -> None: ...
    def compare(self, how: Managing, /) -> tuple[bool, builtins.list[tuple[Any, ...]]]: ...
    def workers(self) -> builtins.list[tuple[Any, ...]]: ...

def connect(
    address: str,
    timeout: float | None,
    connect_timeout: float | None,
    keepalive: float | None,
    cluster_name: str | None,
    lazy: bool,
    ca_file: str | None,
    cert_file: str | None,
    key_file: str | None,
    token_file: str | None,
    /,
) -> Client: ...
def convert(
    source: NDArray[Any], source_dtype: int, target: NDArray[Any], target_dtype: int, count: int, /
) -> None: ...
def version() -> str: ...
