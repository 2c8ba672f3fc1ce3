"""What a managed cluster says of its nodes and standbys. See docs/high-availability.md."""

from dataclasses import dataclass
from typing import Any, Literal

from paramd._enums import unsigned
from paramd._errors import InvalidError

Role = Literal["primary", "standby", "syncing", "spare", "down"]


@dataclass(frozen=True)
class Replication:
    """A shard as its primary sees it. Times are in seconds."""

    term: int  # each new primary has a higher one
    standbys: int  # that are in sync
    wanted_standbys: int
    lag_bytes: int  # that the slowest of them has yet to acknowledge
    lag: float
    time_without_standby: float  # 0 while it has one, or none is wanted
    failovers: int


@dataclass(frozen=True)
class Node:
    address: str
    zone: str
    shard: int | None  # one that is being added or removed is beyond `Nodes.shards`
    role: Role
    draining: bool  # or drained, or stopping
    lag_bytes: int  # behind its primary
    lag: float
    filled_bytes: int  # these two while its primary fills it
    total_bytes: int
    problem: str  # such as why it is down; or empty
    etcd_problem: str
    memory_limit_bytes: int  # for variables; 0 while it is down


@dataclass(frozen=True)
class ManagedShard:
    replication: Replication | None  # these two are None if no primary answers
    primary: str | None
    term: int
    settled: bool
    problem: str  # why it lacks a primary or a standby; or empty
    remedy: str


@dataclass(frozen=True)
class Move:
    """A change of the number of shards that is under way. See docs/scaling.md."""

    phase: Literal["waiting", "copying", "switching", "tidying"]
    rate: int  # the most bytes to copy in a second; 0 for no limit
    done_bytes: int  # these two are of the present attempt
    total_bytes: int
    time_left: float  # of copying, in seconds; 0 if that is not known
    attempts: int
    problem: str  # what it waits for, or why the last attempt was undone; or empty
    remedy: str  # empty unless that needs an operator


@dataclass(frozen=True)
class Nodes:
    settled: bool  # every shard has its primary and its standbys, and nothing is changing
    standbys: int  # asked for, for each shard
    nodes: list[Node]
    shards: list[ManagedShard]  # that serve
    wanted_shards: int
    move: Move | None


@dataclass(frozen=True)
class Flow:
    """What one shard gives another."""

    source: int
    target: int
    partitions: int
    bytes: int


@dataclass(frozen=True)
class PlannedShard:
    partitions_before: int  # 0 for a shard that is added
    partitions_after: int  # 0 for one that is removed
    bytes_before: int  # of memory, on each of its nodes
    bytes_after: int
    limit_bytes: int  # the lowest among its nodes. An added one may get any spare
    node: str  # that has that limit; empty if there is none


@dataclass(frozen=True)
class ScalePlan:
    flows: list[Flow]
    shards: list[PlannedShard]  # with those that are added or removed
    fits: bool
    problem: str  # why not; or empty
    shards_before: int
    shards_after: int
    needed_nodes: int
    usable_nodes: int
    bytes: int  # of all flows
    least_time: float  # in seconds at the rate; 0 with no limit

    def __bool__(self) -> bool:
        return self.fits


@dataclass(frozen=True)
class Difference:
    standby: str
    variable: str  # the first that differs
    pieces: int  # that differ, of about a MiB each, over all variables


@dataclass(frozen=True)
class ShardComparison:
    differences: list[Difference]
    problem: str  # why it was not compared, and the rest is zero; or empty
    standbys: int  # these three were compared
    variables: int
    bytes: int
    skipped: int  # lock_free and hogwild variables, whose copies may differ


@dataclass(frozen=True)
class Comparison:
    equal: bool  # every shard was compared with a standby or more, and none differs
    shards: list[ShardComparison]

    def __bool__(self) -> bool:
        return self.equal


def read_comparison(equal: bool, shards: list[tuple[Any, ...]]) -> Comparison:
    return Comparison(
        equal,
        [ShardComparison([Difference(*one) for one in first], *rest) for first, *rest in shards],
    )


def read_replication(fields: tuple[Any, ...] | None) -> Replication | None:
    return Replication(*fields) if fields else None


def read_nodes(fields: tuple[Any, ...]) -> Nodes:
    settled, standbys, nodes, shards, wanted_shards, move = fields
    return Nodes(
        settled,
        standbys,
        [Node(*one) for one in nodes],
        [ManagedShard(read_replication(first), *rest) for first, *rest in shards],
        wanted_shards,
        Move(*move) if move else None,
    )


def read_plan(fields: tuple[Any, ...]) -> ScalePlan:
    flows, shards, *rest = fields
    return ScalePlan([Flow(*one) for one in flows], [PlannedShard(*one) for one in shards], *rest)


def encode_size(
    shards: int | None, standbys: int | None, rate: int | None
) -> tuple[int, bool, int, bool, int]:
    if shards == 0:
        raise InvalidError("a cluster has at least one shard")
    return (
        0 if shards is None else unsigned("shards", shards, 32),
        standbys is not None,
        0 if standbys is None else unsigned("standbys", standbys, 32),
        rate is not None,
        0 if rate is None else unsigned("rate", rate, 64),
    )
