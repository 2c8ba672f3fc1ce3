"""Ties a model to a cluster: names its variables, and holds the connection and the worker group."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

import paramd

from .dense import DenseParameter, SharedBuffer
from .embedding import TableModule
from .exchange import Exchange
from .recovery import Recovery
from .table import FetchedRows, Table
from .trainable import Trainable

Mode = Literal["async", "sync", "stale"]

# In async mode a group serves barriers alone, so it never holds a step back, and is patient.
_ASYNC_STALENESS = 2**32 - 1
_ASYNC_STEP_TIMEOUT_SECONDS = 3600
_ASYNC_REPORTS_PER_TIMEOUT = 20


class Worker:
    """One process's copy of a model. With no Optimizer it only reads, as for serving."""

    def __init__(
        self,
        model: nn.Module,
        server: str | paramd.Client = "127.0.0.1:7470",
        *,
        mode: Mode = "async",
        name: str = "model",
        rank: int | None = None,
        size: int | None = None,
        share_buffers: bool | Iterable[str] = False,
        buffer_decay: float | None = None,
        **group_options: Any,
    ) -> None:
        """Connects to `server`, which is any shard's address, or a client that stays the caller's.

        `name` is the group's, and the prefix of the variables. `rank` and `size` default to
        torchrun's. `group_options`, such as `staleness`, go to `Client.join`.
        """
        if mode not in ("async", "sync", "stale"):
            raise paramd.InvalidError(f"mode must be 'async', 'sync' or 'stale', not {mode!r}")
        if "staleness" in group_options and mode != "stale":
            raise paramd.InvalidError("staleness needs mode='stale'")
        if unknown := sorted(group_options.keys() - {"staleness", "lease", "step_timeout"}):
            raise TypeError(f"Worker has no option {unknown[0]!r}")
        self.rank = _from_environment("RANK", 0) if rank is None else rank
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
        self._is_training = False
        self._trainables: dict[Tensor, Trainable] = {}

        with ExitStack() as resources:
            if isinstance(server, paramd.Client):
                self.client = server
            else:
                self.client = resources.enter_context(paramd.connect(server))
            self._buffers = [
                SharedBuffer(self.client, f"{name}/{path}", model, path)
                for path in _buffer_paths(model, share_buffers)
            ]
            self._find_parameters()
            if mode != "async":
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
        for table, rows in self._start_fetch(ids).items():
            table.fetched = [rows]

    def prefetch(self, ids: Mapping[TableModule, Tensor], *, overlap: bool = False) -> None:
        """Names rows that will be looked up after the next step, which pulls them after its push.

        With `overlap` they are fetched in the background from now on, and so miss that step.
        A sync group ignores `overlap`, in order to stay exact.
        """
        if not self._is_training:
            raise paramd.InvalidError("prefetch needs an Optimizer's step; without one, use fetch")
        if overlap and self.mode != "sync":
            for table, rows in self._start_fetch(ids).items():
                table.fetched_early.append(rows)
        else:
            for table, distinct in self._distinct(ids).items():
                table.wanted.append(distinct)

    def pull(self) -> None:
        """Reads the dense parameters and the shared buffers again, and forgets fetched rows."""
        with self._recovery.reporting():
            self._refresh(Exchange(), self._copies())

    def assign(self) -> None:
        """Overwrites the servers' dense parameters and shared buffers with this worker's."""
        with self._recovery.reporting():
            exchange = Exchange()
            for copy in self._copies():
                copy.add_assign(exchange)
            self._refresh(exchange, self._copies())

    def barrier(self, timeout: float | None = None) -> None:
        """Waits for all the other workers, and then pulls. `timeout` is as for `Group.barrier`.

        It raises StateLostError only once they have met, so it is not to be repeated for that.
        """
        self._recovery.insist(self._join_for_barriers)
        if self._group:
            self._recovery.insist(partial(self._group.barrier, timeout))
        self.pull()

    def save(self, name: str, **options: Any) -> None:
        """Saves the whole cluster, as `Client.save` does. One worker is enough."""
        with self._recovery.reporting():
            self.client.save(name, **options)

    def restore(self, name: str | None = None, **options: Any) -> None:
        """Restores the cluster, as `Client.restore` does, and goes on from there.

        One worker is enough: each of the others gets StateLostError once, and follows.
        """
        self._recovery.insist(partial(self.client.restore, name, **options))
        self.recover()

    def recover(self) -> None:
        """Takes on the servers' state after a crash or a restore, and creates what they lack.

        The worker does this by itself, unless a direct call on its client made the restore or
        got the StateLostError.
        """
        self._recovery.recover()

    def state_dict(self) -> dict[str, Any]:
        """The model's state with its whole tables, which a model of PyTorch's modules can load.

        A keyed table has `keys` beside its `weight`, which has a row for each.
        """
        state = self.model.state_dict()
        for path, parameter in self.model.named_parameters(remove_duplicate=False):
            if isinstance(table := self._trainables.get(parameter), Table):
                with self._recovery.reporting():
                    for entry, values in table.pull_state().items():
                        state[path.removesuffix("weight") + entry] = values
        return state

    def close(self) -> None:
        """Leaves the group, so that the others go on at once, and disconnects."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        for table in self._tables():
            table.forget_rows()
        self._resources.__exit__(*exception)

    def _trainable(self, parameter: Tensor) -> Trainable:
        if parameter not in self._trainables:
            self._find_parameters()  # the model may have grown
        if parameter not in self._trainables:
            raise paramd.InvalidError(
                f"a parameter of shape {tuple(parameter.shape)} is not in the Worker's model"
            )
        return self._trainables[parameter]

    def _start_training(self) -> None:
        self._is_training = True
        self._recovery.insist(self._join_for_barriers)
        self._recovery.insist(self._establish)

    def _establish(self) -> None:
        """Takes on the servers' values. A worker that trains first creates what they lack."""
        copies = self._copies()
        if self._is_training:
            for each in self._members():
                each.create()
        else:
            copies = [copy for copy in copies if copy.is_on_servers]
        self._refresh(Exchange(), copies)

    def _forget_servers(self) -> None:
        for each in self._members():
            each.forget_servers()

    def _run_step(self, exchange: Exchange) -> None:
        for table in self._tables():
            if not table.has_optimizer:
                table.add_step_pull(exchange)
        for buffer in self._buffers:
            buffer.add_average(exchange, self._buffer_decay)
        exchange.run(self._step_channel())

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
            step_timeout = self._group_options.get("step_timeout") or _ASYNC_STEP_TIMEOUT_SECONDS
            self._group_options.update(staleness=_ASYNC_STALENESS, step_timeout=step_timeout)
            self._group = self._resources.enter_context(self._join("stale"))

    def _find_parameters(self) -> None:
        modules = list(self.model.modules())
        owners = Counter(each for module in modules for each in module.parameters(recurse=False))
        tables = {module.weight: module for module in modules if isinstance(module, TableModule)}
        # Moving a model to some devices replaces its parameters.
        self._trainables = {key: each for key, each in self._trainables.items() if key in owners}
        for path, parameter in self.model.named_parameters():
            name = f"{self.name}/{path}"
            if parameter in self._trainables:
                continue
            if nn.parameter.is_lazy(parameter):
                raise paramd.InvalidError(f"{name} has no shape yet: run the model once first")
            if parameter not in tables:
                self._trainables[parameter] = DenseParameter(self.client, name, parameter)
            elif owners[parameter] > 1:
                raise paramd.InvalidError(
                    f"{name} is on the servers, so no other module can share it"
                )
            else:
                module = tables[parameter]
                table = Table(self.client, name, module, self._recovery)
                module.table = self._trainables[parameter] = table

    def _tables(self) -> list[Table]:
        return [each for each in self._trainables.values() if isinstance(each, Table)]

    def _dense(self) -> list[DenseParameter]:
        """Leaves out what can be no variable, such as a frozen parameter of integers."""
        return [
            each
            for each in self._trainables.values()
            if isinstance(each, DenseParameter) and each.parameter.is_floating_point()
        ]

    def _copies(self) -> list[DenseParameter | SharedBuffer]:
        return [*self._dense(), *self._buffers]

    def _members(self) -> list[Table | DenseParameter | SharedBuffer]:
        return [*self._tables(), *self._copies()]

    def _refresh(self, exchange: Exchange, copies: list[DenseParameter | SharedBuffer]) -> None:
        for table in self._tables():
            table.forget_rows()
        for copy in copies:
            copy.add_pull(exchange)
        exchange.run(self.client)

    def _distinct(self, ids: Mapping[TableModule, Tensor]) -> dict[Table, Tensor]:
        distinct = {}
        for module, module_ids in ids.items():
            table = module.table if isinstance(module, TableModule) else None
            if not isinstance(table, Table) or self._trainables.get(module.weight) is not table:
                raise paramd.InvalidError(f"{module} is not a table of the Worker's model")
            distinct[table] = table.stored(table.distinct(module_ids)[0])
        return distinct

    def _start_fetch(self, ids: Mapping[TableModule, Tensor]) -> dict[Table, FetchedRows]:
        distinct = self._distinct(ids)
        with self._recovery.reporting():
            future = self.client.run_async(
                [
                    paramd.Pull(table.variable, each, read_only=table.read_only)
                    for table, each in distinct.items()
                ]
            )

        def values_of(index: int) -> Tensor:
            return torch.from_numpy(future.result()[index])

        return {
            table: FetchedRows(each, partial(values_of, index))
            for index, (table, each) in enumerate(distinct.items())
        }


def _from_environment(name: str, default: int) -> int:
    text = os.environ.get(name, str(default))
    if not text.isdecimal():
        raise paramd.InvalidError(f"the environment's {name} is {text!r}, not a whole number")
    return int(text)


def _buffer_paths(model: nn.Module, wanted: bool | Iterable[str]) -> list[str]:
    floating = [path for path, buffer in model.named_buffers() if buffer.is_floating_point()]
    if isinstance(wanted, bool):
        persistent = model.state_dict() if wanted else {}
        return [path for path in floating if path in persistent]
    paths = [wanted] if isinstance(wanted, str) else list(dict.fromkeys(wanted))
    for path in paths:
        if path not in floating:
            raise paramd.InvalidError(f"the model has no floating-point buffer {path!r}")
    return paths
