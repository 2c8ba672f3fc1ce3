"""What the cluster says of its variables, shards and workers."""

from dataclasses import dataclass, replace
from typing import Any

from paramd._arrays import VariableShape
from paramd._definition import (
    KEY_OPTIONS,
    Distribution,
    Optimizer,
    OptionValue,
    decode_init,
    decode_options,
    decode_shape,
)
from paramd._enums import DTYPES, LAYOUTS, LOCKINGS, MODES, DType, Layout, Locking, Mode
from paramd._managed import Replication, read_replication


@dataclass(frozen=True)
class Description:
    """A variable as it was created, and from `options` on as it is now."""

    name: str
    shape: VariableShape  # its first axis is None if it is keyed
    dtype: DType
    init: Distribution | float | None  # None if it was given as an array
    seed: int
    optimizer: Optimizer | None
    key_options: dict[str, OptionValue]  # admission and eviction, if it is keyed
    locking: Locking
    layout: Layout
    options: dict[str, OptionValue]
    step: int
    slots: dict[str, int]  # the width of each
    memory_bytes: int
    shard_rows: list[int]
    complete: bool  # False while it is being created, or if a shard has lost it
    least_step: int = 0  # of any shard that has its rows. `step` is the highest
    first_name: str = ""  # which decides its placement and its random values
    carried: float = 0  # at `step`: the product of momenta of nadam and nesterov

    @property
    def rows(self) -> int:
        """Of a keyed variable: the keys that have a row now."""
        first = self.shape[0] if self.shape else 1
        return sum(self.shard_rows) if first is None else first


@dataclass(frozen=True)
class ShardStatus:
    address: str
    code: str  # unless "ok", `problem` says why the rest is zero
    problem: str
    version: str
    instruction_set: str
    threads: int
    uptime: float
    variables: int
    memory_bytes: int
    memory_limit_bytes: int
    rows_pushed: int
    rows_pulled: int
    repeats_dropped: int
    request_memory_bytes: int
    calls: int
    requests: int
    request_errors: int
    bytes_received: int
    bytes_sent: int
    round_trip: float = 0  # seconds that this shard took to answer
    replication: Replication | None = None  # from a shard of a managed cluster


@dataclass(frozen=True)
class Loss:
    """A shard has lost pushes, so the model may mix rows of different moments."""

    shard: int
    time: float  # when it was noticed, as from time.time()
    cause: str


@dataclass(frozen=True)
class Status:
    name: str
    epoch: int
    shards: list[ShardStatus]
    loss: Loss | None = None  # until a restore, or until it is accepted


@dataclass(frozen=True)
class WorkerStatus:
    """One rank of a group. docs/groups.md explains the states."""

    group: str
    mode: Mode
    rank: int
    state: str
    step: int
    lag: int
    idle: float
    process: str


@dataclass(frozen=True)
class Checkpoint:
    name: str
    problem: str  # why its manifest cannot be used, and the rest is zero; or empty
    timed: bool
    time: float  # as from time.time()
    shards: int
    variables: int
    bytes: int
    cluster_name: str = ""
    step: int = 0  # these two are of the variable that had got furthest
    least_step: int = 0
    after_loss: bool = False  # so it may mix rows of different moments
    rolled_back: bool = False  # a restore went back to before it


@dataclass(frozen=True)
class Job:
    """The variables and groups whose names begin with its name and a slash."""

    name: str
    variables: int
    memory_bytes: int
    quota_bytes: int | None
    step: int  # of its furthest variable
    workers: int
    unfinished: bool  # a restore of it is under way, or has failed


def read_shard_status(fields: tuple[Any, ...]) -> ShardStatus:
    return replace(ShardStatus(*fields[:-1]), replication=read_replication(fields[-1]))


def read_job(fields: tuple[Any, ...]) -> Job:
    name, variables, memory_bytes, quota_bytes, *rest = fields
    return Job(name, variables, memory_bytes, quota_bytes or None, *rest)


def read_description(fields: dict[str, Any]) -> Description:
    rule, created_options = fields.pop("rule"), decode_options(fields.pop("created_options"))
    key_options = {
        name: created_options.pop(name) for name in KEY_OPTIONS if name in created_options
    }
    fields.update(
        shape=decode_shape(fields["shape"]),
        dtype=DTYPES[fields["dtype"]],
        init=decode_init(fields["init"]),
        optimizer=Optimizer(rule, **created_options) if rule else None,
        key_options=key_options,
        locking=LOCKINGS[fields["locking"]],
        layout=LAYOUTS[fields["layout"]],
        options=decode_options(fields["options"]),
        slots=dict(fields["slots"]),
    )
    return Description(**fields)


def read_worker(fields: tuple[Any, ...]) -> WorkerStatus:
    group, mode, *rest = fields
    return WorkerStatus(group, MODES[mode], *rest)
