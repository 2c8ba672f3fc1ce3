"""Ties a model to a cluster: names its variables, and holds the connection and the worker group."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal, Self, cast, get_args

from torch import Tensor, distributed, nn

import paramd
from paramd._recovery import Recovery
from paramd._team import Team

from . import ddp
from .context import Context, Mode, Start
from .dense import DenseParameter, SharedBuffer
from .embedding import TableModule
from .exchange import Exchange
from .inventory import Inventory
from .replica import ReplicaClient
from .start import check_loaded, check_resuming, drop_variables, enrol, supersede
from .table import start_fetch
from .warning import warn

# In async mode a group serves barriers alone, so it never holds a step back, and is patient.
_ASYNC_STALENESS = 2**32 - 1
_PATIENT_STEP_TIMEOUT_SECONDS = 3600
_ASYNC_REPORTS_PER_TIMEOUT = 20

_CLOSED = (
    "this model's paramd Worker is closed. Use the model, or copy it with paramd.torch.to_plain, "
    "before that, or give it a new Worker with start='resume'"
)


class Worker:
    """One process's copy of a model. With no Optimizer it only reads, as for serving."""

    def __init__(
        self,
        model: nn.Module,
        server: str | paramd.Client | paramd.Replica = "127.0.0.1:7470",
        *,
        mode: Mode = "async",
        name: str = "model",
        start: Start | None = None,
        rank: int | None = None,
        size: int | None = None,
        upload_frozen: bool = True,
        share_buffers: bool | Iterable[str] = False,
        buffer_decay: float | None = None,
        **group_options: Any,
    ) -> None:
        """Connects to `server`: a shard's address, or a client or replica that stays the caller's.

        `name` is the job's. `start` chooses between the model's weights and the servers'. `rank`
        and `size` default to torchrun's. `group_options`, such as `staleness`, go to `Client.join`.
        """
        _check_options(mode, start, group_options)
        in_process_group = mode == "hybrid" and ddp.has_process_group()
        if rank is None:
            rank = distributed.get_rank() if in_process_group else _from_environment("RANK", 0)
        if size is None:
            size = distributed.get_world_size() if in_process_group else None
        self.rank = rank
        self.size = _from_environment("WORLD_SIZE", 1) if size is None else size
        if not 0 <= self.rank < self.size:
            raise paramd.InvalidError(f"rank {self.rank} is not among {self.size} workers")
        # Then one worker keeps its own statistics, and several get about their mean.
        self._buffer_decay = 1 - 1 / self.size if buffer_decay is None else buffer_decay
        if not 0 <= self._buffer_decay <= 1:
            raise paramd.InvalidError(f"buffer_decay must be from 0 to 1, not {buffer_decay}")
        self.model = model
        self.mode = mode
        self.name = name
        self._group_options = group_options
        self._group: paramd.Group | None = None
        self._report_due = 0.0
        self._recovery = Recovery(self._forget_servers, self._establish)
        self._has_stepped = self._takes_all = False
        is_replica = isinstance(server, paramd.Replica)

        with ExitStack() as resources:
            self.client = _client_of(server, resources)
            self._team = Team(self.client, name, self.rank, self.size, self._recovery)
            resources.callback(self._team.close)
            self._context = Context(
                *(self.client, self._recovery, self._team, name, mode, start, self.rank, self.size),
                self._before_reading,
            )
            self._inventory = Inventory(self._context, model, upload_frozen, share_buffers)
            if isinstance(server, str):
                resources.callback(setattr, self._recovery, "end", _CLOSED)
            if not is_replica:
                enrol(self._context)
            if start == "resume" and not is_replica:
                self.recover()
            if is_replica:
                self.pull()
            elif mode == "sync" or mode == "stale":
                self._group = resources.enter_context(self._join(mode))
            self._resources = resources.pop_all()

    @property
    def last_step(self) -> paramd.Step | None:
        """What the group said of the latest step, or None in async mode."""
        return self._group.last_step if self._group and self.mode != "async" else None

    def fetch(self, ids: Mapping[TableModule, Tensor]) -> None:
        """Starts one round trip for these rows of several tables, which lookups then wait for.

        They serve until the next step, or until the next fetch that names their table.
        """
        for table, rows in start_fetch(self._context, self._inventory.distinct(ids)).items():
            table.fetched = [rows]

    def prefetch(self, ids: Mapping[TableModule, Tensor], *, overlap: bool = False) -> None:
        """Names rows that will be looked up after the next step, which pulls them after its push.

        With `overlap` they are fetched in the background from now on, and so miss that step.
        A sync group ignores `overlap`, in order to stay exact.
        """
        if not self._context.is_training:
            raise paramd.InvalidError("prefetch needs an Optimizer's step; without one, use fetch")
        if overlap and self.mode not in ("sync", "hybrid"):
            for table, rows in start_fetch(self._context, self._inventory.distinct(ids)).items():
                table.fetched_early.append(rows)
        else:
            for table, distinct in self._inventory.distinct(ids).items():
                table.wanted.append(distinct)

    def pull(self) -> None:
        """Reads the dense parameters and the shared buffers again, and forgets fetched rows."""
        self._inventory.follow_resizing()
        if trained := [each.name for each in self._inventory.dense() if each.is_trained_locally]:
            warn(f"pull() discards what this worker has made of {trained[0]}; assign() keeps it")
        with self._recovery.reporting():
            self._refresh(Exchange(), self._inventory.copies())

    def assign(self) -> None:
        """Overwrites the servers' dense parameters and shared buffers with this worker's."""
        self._inventory.follow_resizing()
        with self._recovery.reporting():
            exchange = Exchange()
            for copy in self._inventory.copies():
                copy.add_assign(exchange)
            self._refresh(exchange, self._inventory.copies())

    def barrier(self, timeout: float | None = None) -> None:
        """Waits for all the other workers, and then pulls what has not been changed here.

        `timeout` is as for `Group.barrier`.
        It raises StateLostError only once they have met, so it is not to be repeated for that.
        """
        self._inventory.follow_resizing()
        self._recovery.insist(self._join_for_barriers)
        if self._group:
            self._recovery.insist(partial(self._group.barrier, timeout))
        with self._recovery.reporting():
            self._refresh(
                Exchange(), [each for each in self._inventory.copies() if not _has_changed(each)]
            )

    def save(self, name: str, **options: Any) -> None:
        """Saves the whole cluster, as `Client.save` does. One worker is enough."""
        self._inventory.follow_resizing()
        if pending := [
            e.name for e in self._inventory.dense() if e.has_optimizer and e.has_changed
        ]:
            raise paramd.InvalidError(
                f"{pending[0]} was changed on this worker, and paramd's checkpoint would lack "
                "that: call Worker.assign() to keep the change, or Worker.pull() to drop it"
            )
        self._save(name, **options)

    def save_job(self, name: str, **options: Any) -> None:
        """The same for this job alone."""
        self.save(name, job=self.name, **options)

    def restore(self, name: str | None = None, **options: Any) -> None:
        """Restores the cluster, as `Client.restore` does, and goes on from there.

        One worker is enough: each of the others gets StateLostError once, and follows.
        """
        self._check_started("restore")
        self._recovery.insist(partial(self.client.restore, name, **options))
        self._take_all()
        self._note_restore()

    def restore_job(self, name: str | None = None, **options: Any) -> None:
        """Restores this job alone. All its workers call this together, and none gets an error."""
        self._check_started("restore")
        restore = partial(self.client.restore, name, job=self.name, **options)
        self._team.once("restore the job", restore)
        self._take_all()
        self._note_restore()

    def recover(self) -> None:
        """Takes on the servers' state after a crash or a restore, and creates what they lack.

        The worker does this by itself, unless a direct call on its client made the restore or
        got the StateLostError.
        """
        self._recovery.recover()

    def state_dict(self, *, average: bool = False) -> dict[str, Any]:
        """The model's state with its whole tables, which a model of PyTorch's modules can load.

        A keyed table has `keys` beside its `weight`, which has a row for each. With `average`, a
        parameter that keeps one on the servers has that.
        """
        return self._inventory.state_dict(average)

    def close(self) -> None:
        """Leaves the group, so that the others go on at once, and disconnects."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        try:
            for table in self._inventory.tables():
                table.forget_rows()
                if not exception[0]:
                    table.source.settle()
        finally:
            self._resources.__exit__(*exception)

    def _save(self, name: str, **options: Any) -> None:
        self._check_started("save")
        self._inventory.follow_resizing()
        with self._recovery.reporting():
            members = [] if self._context.is_training else self._inventory.members()
            if lacking := [each.name for each in members if not each.is_on_servers]:
                warn(f"the checkpoint lacks {lacking[0]}, which only an Optimizer creates")
            for table in self._inventory.tables():
                table.source.settle()
            for each in self._inventory.dense():
                if not each.has_optimizer and each.has_changed:
                    each.variable.assign(each.parameter)
            self.client.save(name, **options)

    def _note_restore(self) -> None:
        """It has given the tables the rows that a model's state may have lacked."""
        for table in self._inventory.tables():
            table.source.lacking = None

    def _check_started(self, verb: str) -> None:
        if self._context.starts_from_model and not self._context.is_training:
            raise paramd.InvalidError(
                f"the model is not on paramd's servers yet: make the Optimizer before you {verb}"
            )

    def _resume(self, purpose: str, action: Callable[[], object]) -> None:
        """Rank 0 changes the servers' state, and the weights that were just loaded outlast that."""
        loaded = [
            (each, each.parameter.detach().clone())
            for each in self._inventory.dense()
            if each.has_changed
        ]

        def change() -> None:
            action()
            self._forget_servers()
            for each, values in loaded:
                each.create()
                each.variable.assign(values)
            for table in self._inventory.tables():
                table.load_again()

        self._team.once(purpose, change)
        self._take_all()

    def _take_all(self) -> None:
        for table in self._inventory.tables():
            table.forget_loads()
        self._takes_all = True
        try:
            self.recover()
        finally:
            self._takes_all = False
        for table in self._inventory.tables():
            table.source.forget_reads()

    def _start_training(self) -> None:
        context = self._context
        if not isinstance(self.client, paramd.Client):
            raise paramd.InvalidError("a paramd Worker on a replica cannot train: give it a client")
        self._inventory.follow_resizing()
        if self.mode == "hybrid" and self.size > 1 and not context.gradient_average:
            average = ddp.GradientAverage(self.rank, self.size, self._inventory.weights)
            average.watch(self.model, self._resources)
            context.gradient_average = average
        self._recovery.insist(self._join_for_barriers)
        if not context.is_training:
            self._begin()
        self._recovery.insist(partial(self._establish, keeps_changes=True))
        is_local = self._inventory.has_local_gradients()
        context.norm_problem = None
        if is_local and self.size > 1 and self.mode != "hybrid" and ddp.has_process_group():
            context.norm_problem = (
                "a paramd table's gradient is this rank's own, so clipping or GradScaler would "
                "treat the ranks' dense weights differently: use mode='hybrid'"
            )

    def _begin(self) -> None:
        def start_afresh() -> None:
            drop_variables(self._context, self._inventory.members())
            self._forget_servers()
            for each in self._inventory.members():
                each.create()

        context = self._context
        self._recovery.insist(self._check_versions)
        if context.starts_from_model:
            for table in self._inventory.tables():
                table.take_earlier_rows()
            if context.start == "loaded":
                check_loaded(self._inventory.tables())
            supersede(context)
            self._team.once("start", start_afresh)
        else:
            self._recovery.insist(
                partial(
                    check_resuming,
                    context,
                    self._inventory.members(),
                    self._inventory.local_names(),
                )
            )
        context.is_training = True
        self._forget_servers()

    def _check_versions(self) -> None:
        versions = [shard.version for shard in self.client.status().shards]
        self._context.can_switch_rules = not any(each.startswith("0.1.") for each in versions)

    def _before_reading(self) -> None:
        """At a lookup with no Optimizer, since the dense weights should match the tables."""
        if self._context.has_read:
            return
        self._context.has_read = True
        stale = [
            each for each in self._inventory.dense() if not each.was_pulled and each.is_on_servers
        ]
        if stale:
            warn(
                f"the tables are the servers', but {stale[0].name} is still this process's own: "
                "call Worker.pull() first"
            )

    def _establish(self, keeps_changes: bool = False) -> None:
        """Takes on the servers' values. A worker that trains first creates what they lack."""
        copies = self._inventory.copies()
        if self._context.is_training:
            for each in self._inventory.members():
                each.create()
        else:
            copies = [copy for copy in copies if copy.is_on_servers]
        if keeps_changes:
            copies = [copy for copy in copies if not _has_changed(copy)]
        elif not self._takes_all:
            copies = [copy for copy in copies if not getattr(copy, "is_trained_locally", False)]
        self._refresh(Exchange(), copies)

    def _forget_servers(self) -> None:
        for each in self._inventory.members():
            each.forget_servers()

    def _run_step(self, exchange: Exchange) -> None:
        if not self._has_stepped:
            self._inventory.check_ddp()
        self._inventory.notice_local_training()
        for table in self._inventory.tables():
            if not table.has_optimizer:
                table.add_step_pull(exchange)
        for buffer in self._inventory.buffers:
            buffer.add_average(exchange, self._buffer_decay)
        exchange.run(self._step_channel())
        self._has_stepped = True
        for table in self._inventory.tables():
            table.source.follow()
        if self.mode == "hybrid" and (step := self.last_step) and step.workers != self.size:
            raise paramd.AbortedError(
                f"paramd's step had {step.workers} of the {self.size} workers, so the tables "
                "missed part of it: resume from a checkpoint"
            )

    def _step_channel(self) -> paramd.Client | paramd.Group:
        """Async steps bypass the group, but for enough to show a barrier this worker is busy."""
        if self._group and self.mode == "async":
            if (now := time.monotonic()) < self._report_due:
                return self.client
            self._report_due = (
                now + self._group_options["step_timeout"] / _ASYNC_REPORTS_PER_TIMEOUT
            )
        return self._group or self.client

    def _join(self, mode: Literal["sync", "stale"]) -> paramd.Group:
        return self.client.join(
            self.name, rank=self.rank, size=self.size, mode=mode, **self._group_options
        )

    def _join_for_barriers(self) -> None:
        if self._group is None and self.size > 1:
            step_timeout = self._group_options.get("step_timeout") or _PATIENT_STEP_TIMEOUT_SECONDS
            self._group_options.update(step_timeout=step_timeout)
            if self.mode == "async":
                self._group_options.update(staleness=_ASYNC_STALENESS)
            group = self._join("stale" if self.mode == "async" else "sync")
            self._group = self._resources.enter_context(group)

    def _refresh(self, exchange: Exchange, copies: list[DenseParameter | SharedBuffer]) -> None:
        for table in self._inventory.tables():
            table.forget_rows()
        for copy in copies:
            copy.add_pull(exchange)
        exchange.run(self.client)
        for table in self._inventory.tables():
            table.source.follow()


def _from_environment(name: str, default: int) -> int:
    text = os.environ.get(name, str(default))
    if not text.isdecimal():
        raise paramd.InvalidError(f"the environment's {name} is {text!r}, not a whole number")
    return int(text)


def _check_options(mode: str, start: str | None, group_options: Mapping[str, Any]) -> None:
    if mode not in get_args(Mode):
        raise paramd.InvalidError(
            f"mode must be 'async', 'sync', 'stale' or 'hybrid', not {mode!r}"
        )
    if start is not None and start not in get_args(Start):
        raise paramd.InvalidError(
            f"start must be 'fresh', 'loaded', 'resume' or 'auto', not {start!r}"
        )
    if "staleness" in group_options and mode != "stale":
        raise paramd.InvalidError("staleness needs mode='stale'")
    if unknown := sorted(group_options.keys() - {"staleness", "lease", "step_timeout"}):
        raise TypeError(f"Worker has no option {unknown[0]!r}")


def _client_of(server: object, resources: ExitStack) -> paramd.Client:
    if isinstance(server, paramd.Client):
        return server
    if isinstance(server, paramd.Replica):
        return cast("paramd.Client", ReplicaClient(server))
    if isinstance(server, str):
        return resources.enter_context(paramd.connect(server))
    raise paramd.InvalidError(
        f"a Worker takes an address, a paramd.Client or a Replica: {server!r}"
    )


def _has_changed(copy: DenseParameter | SharedBuffer) -> bool:
    return isinstance(copy, DenseParameter) and copy.has_changed
