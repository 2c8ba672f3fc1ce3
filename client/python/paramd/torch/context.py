"""What a Worker's parameters need to know of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import paramd
from paramd._recovery import Recovery
from paramd._team import Team

from .ddp import GradientAverage

Mode = Literal["async", "sync", "stale", "hybrid"]
Start = Literal["fresh", "loaded", "resume", "auto"]


@dataclass(eq=False)
class Context:
    client: paramd.Client
    recovery: Recovery
    team: Team
    job: str
    mode: Mode
    start: Start | None
    rank: int
    size: int
    before_reading: Callable[[], None]  # a lookup of a worker that does not train
    is_training: bool = False
    can_switch_rules: bool = True  # which shards of version 0.1 cannot
    has_read: bool = False  # it has looked rows up with no Optimizer
    is_superseded: bool = False
    names_checkpoints: bool = False  # an Optimizer's state does
    gradient_average: GradientAverage | None = None
    norm_problem: str | None = None  # why the norm of a table's gradient must not be used
    was_resized: bool = False  # a table was, and the dense parameters may have followed it
    grown_from: set[int] = field(default_factory=set)  # the sizes that those had on the servers

    @property
    def starts_from_model(self) -> bool:
        return self.start in ("fresh", "loaded")

    @property
    def is_in_step(self) -> bool:
        """Whether the servers take no step without this worker."""
        return self.size == 1 or self.mode in ("sync", "hybrid")
