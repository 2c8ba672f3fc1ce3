"""Ties a Keras model to a cluster, and holds the connection and the worker group."""

from contextlib import ExitStack
from functools import partial
from typing import Any, Literal, Self, get_args

import keras

import paramd

from .graph import check_no_strategy
from .job import Job
from .ranks import rank_and_size
from .start import Start, begin

Mode = Literal["async", "sync", "stale"]

# In async mode the group serves barriers alone, so it never holds a step back, and is patient.
_ASYNC_GROUP = {"staleness": 2**32 - 1, "step_timeout": 3600}

_CLOSED = "this model's paramd Worker is closed: give it a new Worker with start='resume'"


class Worker:
    """One process's copy of a model. With no Optimizer it only reads, as for serving."""

    def __init__(
        self,
        model: Any,
        server: str | paramd.Client | paramd.Replica = "127.0.0.1:7470",
        *,
        start: Start,
        mode: Mode = "async",
        name: str = "model",
        rank: int | None = None,
        size: int | None = None,
        **group_options: Any,
    ) -> None:
        """Connects to `server`: a shard's address, or a client or replica that stays the caller's.

        `name` is the job's. `start` chooses between the model's weights and the shards'. `rank`
        and `size` default to TF_CONFIG's. `group_options` go to `Client.join`.
        """
        _check_model(model)
        _check_options(server, mode, start, group_options)
        is_replica = isinstance(server, paramd.Replica)
        self.rank, self.size = (0, 1) if is_replica else rank_and_size(rank, size, start)
        self.model, self.mode, self.name = model, mode, name
        with ExitStack() as resources:
            if isinstance(server, str):
                server = resources.enter_context(paramd.connect(server))
            self._job = job = Job(model, server, name, self.rank, self.size)
            resources.callback(setattr, job.recovery, "end", _CLOSED)
            if self.size > 1:
                resources.callback(job.team.close)
                options = _ASYNC_GROUP | group_options if mode == "async" else group_options
                kind: Literal["sync", "stale"] = "sync" if mode == "sync" else "stale"
                group = job.client.join(name, self.rank, self.size, kind, **options)
                job.group = resources.enter_context(group)
            begin(job, start)
            for each in job.dense:
                each.guard()
                resources.callback(each.unguard)
            model.supports_jit = False  # Keras would choose XLA on a GPU
            self._resources = resources.pop_all()

    @property
    def client(self) -> paramd.Client:
        return self._job.client

    def pull(self) -> None:
        """Overwrites this worker's dense weights with the shards'."""
        with self._job.recovery.reporting():
            self._job.pull()

    def assign(self) -> None:
        """Overwrites the shards' dense weights with this worker's."""
        with self._job.recovery.reporting():
            self.client.run([paramd.Write(each.variable, each.copy()) for each in self._job.dense])
            self._job.pull()

    def barrier(self, timeout: float | None = None) -> None:
        """Waits for all the other workers, and then pulls."""
        job = self._job
        job.recovery.insist(job.flush)
        if job.group:
            job.recovery.insist(partial(job.group.barrier, timeout))
        self.pull()

    def save_job(self, name: str, **options: Any) -> None:
        """Saves the weights and the optimizer's state, as `Client.save` does, from one worker."""
        with self._job.recovery.reporting():
            self._job.flush()
            self.client.save(name, job=self.name, **options)

    def restore_job(self, name: str | None = None, **options: Any) -> None:
        """Goes back to a checkpoint, by default the newest. All workers call this together."""
        restore = partial(self.client.restore, name, job=self.name, **options)
        self._job.team.once("restore the job", restore)
        self._job.recovery.recover()

    def close(self) -> None:
        """Leaves the group, so that the others go on at once, and disconnects."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        try:
            if not exception[0] and not self._job.recovery.end:
                self._job.flush()
        finally:
            self._resources.__exit__(*exception)


def _check_model(model: Any) -> None:
    if not isinstance(model, keras.layers.Layer):
        raise paramd.InvalidError(f"a Worker takes a model or layer of Keras 3, not {model!r}")
    check_no_strategy(model)
    if not model.built:
        raise paramd.InvalidError(
            f"{model.name} has no weights yet: build it first, as by calling it on a keras.Input"
        )


def _check_options(server: object, mode: str, start: str, group_options: dict[str, Any]) -> None:
    if not isinstance(server, str | paramd.Client | paramd.Replica):
        raise paramd.InvalidError(f"a Worker takes an address, a Client or a Replica: {server!r}")
    for option, given, choices in ("mode", mode, get_args(Mode)), ("start", start, get_args(Start)):
        if given not in choices:
            raise paramd.InvalidError(f"{option} must be one of {choices}, not {given!r}")
    if isinstance(server, paramd.Replica) and start != "resume":
        raise paramd.InvalidError("a Worker on a replica needs start='resume'")
    if "staleness" in group_options and mode != "stale":
        raise paramd.InvalidError("staleness needs mode='stale'")
    if unknown := sorted(group_options.keys() - {"staleness", "lease", "step_timeout"}):
        raise TypeError(f"Worker has no option {unknown[0]!r}")
