"""What a managed cluster says of its nodes and standbys. See docs/high-availability.md."""

from dataclasses import dataclass
from typing import Any, Literal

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
    shard: int | None
    role: Role
    draining: bool  # or drained, or stopping
    lag_bytes: int  # behind its primary
    lag: float
    filled_bytes: int  # these two while its primary fills it
    total_bytes: int
    problem: str  # such as why it is down; or empty
    etcd_problem: str


@dataclass(frozen=True)
class ManagedShard:
    replication: Replication | None  # these two are None if no primary answers
    primary: str | None
    term: int
    settled: bool
    problem: str  # why it lacks a primary or a standby; or empty
    remedy: str


@dataclass(frozen=True)
class Nodes:
    settled: bool  # every shard has its primary and its standbys, and none is changing
    standbys: int  # asked for, for each shard
    nodes: list[Node]
    shards: list[ManagedShard]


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


def read_nodes(
    settled: bool, standbys: int, nodes: list[tuple[Any, ...]], shards: list[tuple[Any, ...]]
) -> Nodes:
    return Nodes(
        settled,
        standbys,
        [Node(*fields) for fields in nodes],
        [ManagedShard(read_replication(first), *rest) for first, *rest in shards],
    )
