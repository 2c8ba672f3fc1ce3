"""What a worker knows of its job on the shards, and how it keeps its copies in step with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

import paramd
from paramd._arrays import Array
from paramd._recovery import Recovery
from paramd._team import Team

from .naming import weights_of
from .table_weight import TableWeight
from .variables import Dense, Shared, Table

if TYPE_CHECKING:
    from .training import Training


class Job:
    def __init__(
        self, model: Any, server: paramd.Client | paramd.Replica, name: str, rank: int, size: int
    ) -> None:
        self.model, self.server, self.name, self.rank, self.size = model, server, name, rank, size
        self.recovery = Recovery(lambda: None, self._establish)
        self.group: paramd.Group | None = None
        self.is_writer = False  # as opposed to a worker that only evaluates or serves
        self.trainings: list[Training] = []
        self.tables: list[Table] = []
        self.dense: list[Dense] = []
        self.named_by_position: list[str] = []
        for path, weight, is_statistic, is_by_position in weights_of(model):
            full = f"{name}/{path}"
            if isinstance(weight, TableWeight):
                self.tables.append(Table(self, full, weight))
            else:
                self.dense.append(Dense(self, full, weight, is_statistic))
            if is_by_position:
                self.named_by_position.append(full)
        if isinstance(server, paramd.Client):
            self.team = Team(server, name, rank, size, self.recovery)

    @property
    def client(self) -> paramd.Client:
        if not isinstance(self.server, paramd.Client):
            raise paramd.InvalidError("a paramd Worker on a replica only reads: give it a client")
        return self.server

    @property
    def weights(self) -> list[Shared]:
        return [*self.tables, *self.dense]

    @property
    def copies(self) -> list[Dense]:
        return self.dense + [training.counter for training in self.trainings]

    def check_may_load(self, what: str) -> None:
        if self.size > 1 or not self.is_writer:
            raise paramd.InvalidError(
                f"loading {what} would overwrite it for other workers too. Load weights before "
                "you make the Worker, and give that start='loaded'. Or use Worker.restore_job"
            )

    def pull(self) -> None:
        for each in self.copies:
            each.pull()
        with tf.init_scope():
            for layer in self.model._flatten_layers():
                if isinstance(layer, keras.layers.Normalization) and layer.weights:
                    layer.finalize_state()  # it computes with copies of its weights

    def send_changes(self, copies: Sequence[Dense], values: Sequence[Array]) -> None:
        """Keeps what a layer or its user has written to a copy, which a pull would undo."""
        changed = {
            each: np.array(now)
            for each, now in zip(copies, values, strict=True)
            if not np.array_equal(now, each.pulled)
        }
        if not changed:
            return
        if self.size == 1:
            writes = [paramd.Write(each.variable, now) for each, now in changed.items()]
        elif private := [each.name for each in changed if not each.is_statistic]:
            raise paramd.InvalidError(
                f"{private[0]} was changed on this worker alone. Call Worker.assign() to give all "
                "workers the change, or Worker.pull() to discard it"
            )
        else:  # the statistics tend to the mean of the workers'
            writes = [
                paramd.Write(each.variable, now, kind="moving_average", decay=1 - 1 / self.size)
                for each, now in changed.items()
            ]
        self.client.run(writes)
        for each, now in changed.items():
            each.pulled = now

    def flush(self) -> None:
        if self.is_writer:
            self.send_changes(self.copies, [each.copy() for each in self.copies])

    def _establish(self) -> None:
        """Takes on the shards' state: at the start, and after a crash or a restore."""
        for each in self.weights:
            each.open()
        for training in self.trainings:
            training.establish()
        self.pull()
