"""The Python client of the paramd parameter server. docs/python.md is the guide."""

from paramd import _native
from paramd._client import Client, connect
from paramd._cluster import LocalCluster, local_cluster
from paramd._definition import Normal, Optimizer, TruncatedNormal, Uniform
from paramd._errors import (
    AbortedError,
    CancelledError,
    CheckpointWarning,
    ConflictError,
    DamagedError,
    Error,
    ExhaustedError,
    FileError,
    ForbiddenError,
    InternalError,
    InvalidError,
    MismatchError,
    NotFoundError,
    OutcomeUnknownError,
    StateLostError,
    TimeoutError,
    UnauthenticatedError,
    UnavailableError,
    UnsupportedError,
)
from paramd._files import FileTensor
from paramd._follower import Changes, Follower
from paramd._future import Future
from paramd._group import Group, Step
from paramd._items import Pull, Push, Write
from paramd._keys import string_keys
from paramd._managed import (
    Comparison,
    Difference,
    Flow,
    ManagedShard,
    Move,
    Node,
    Nodes,
    PlannedShard,
    Replication,
    ScalePlan,
    ShardComparison,
)
from paramd._replica import Replica, ReplicaStatus, ReplicaVariable
from paramd._reports import Checkpoint, Description, Job, Loss, ShardStatus, Status, WorkerStatus
from paramd._variable import Variable

__version__ = _native.version()

__all__ = [
    "AbortedError",
    "CancelledError",
    "Changes",
    "Checkpoint",
    "CheckpointWarning",
    "Client",
    "Comparison",
    "ConflictError",
    "DamagedError",
    "Description",
    "Difference",
    "Error",
    "ExhaustedError",
    "FileError",
    "FileTensor",
    "Flow",
    "Follower",
    "ForbiddenError",
    "Future",
    "Group",
    "InternalError",
    "InvalidError",
    "Job",
    "LocalCluster",
    "Loss",
    "ManagedShard",
    "MismatchError",
    "Move",
    "Node",
    "Nodes",
    "Normal",
    "NotFoundError",
    "Optimizer",
    "OutcomeUnknownError",
    "PlannedShard",
    "Pull",
    "Push",
    "Replica",
    "ReplicaStatus",
    "ReplicaVariable",
    "Replication",
    "ScalePlan",
    "ShardComparison",
    "ShardStatus",
    "StateLostError",
    "Status",
    "Step",
    "TimeoutError",
    "TruncatedNormal",
    "UnauthenticatedError",
    "UnavailableError",
    "Uniform",
    "UnsupportedError",
    "Variable",
    "WorkerStatus",
    "Write",
    "connect",
    "local_cluster",
    "string_keys",
]
