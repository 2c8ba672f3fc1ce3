"""The servers' side of an embedding module: its variable, and the rows fetched ahead of lookups."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

import paramd

from . import pinned
from .context import Context
from .ddp import after_gradient
from .embedding import TableModule
from .exchange import Exchange
from .keyed import create_keyed, pull_rows, put_first_rows, replace_rows, scan_keys
from .lookup import Anchor
from .row_tensor import RowTensor, named_rows
from .trainable import Trainable
from .unique import unique
from .variables import (
    check_shape,
    create_variable,
    describe,
    is_complete,
    open_variable,
    stored_name,
)
from .warning import warn
from .weight import TableWeight

# A variable of this suffix exists from before a table is created until its padding row is zero.
_PADDING_MARK = ":padding"


@dataclass
class FetchedRows:
    ids: Tensor  # sorted and distinct
    values: Callable[[], Tensor]  # waits for them if they are on their way

    def select(self, ids: Tensor) -> Tensor | None:
        """The rows of these sorted ids, or None unless all of them are here."""
        if len(ids) >= len(self.ids):  # with no copy, so that pinned rows stay so
            return self.values() if torch.equal(self.ids, ids) else None
        positions = torch.searchsorted(self.ids, ids).clamp_(max=len(self.ids) - 1)
        return self.values()[positions] if torch.equal(self.ids[positions], ids) else None


class Table(Trainable):
    parameter: TableWeight

    def __init__(self, context: Context, names: Sequence[str], modules: list[TableModule]) -> None:
        """The modules share one weight."""
        weight = modules[0].weight
        assert isinstance(weight, TableWeight)
        self.source = source = weight.source
        super().__init__(context, names, weight, (source.count, source.width))
        self._modules = modules
        self._keyed = source.count is None
        # A row of zeros for it could be evicted, so the servers never hear of it.
        self._padding_key = modules[0].padding_idx if self._keyed else None
        self.is_bound = self._was_new = self._was_used = False
        self._load: tuple[Tensor | None, Tensor] | None = None  # if none has stepped since
        self.fetched: list[FetchedRows] = []  # for lookups until the next step
        self.fetched_early: list[FetchedRows] = []  # for lookups after it
        self.wanted: list[Tensor] = []  # ids for the next step to pull
        source.settle()
        earlier = source.table
        assert earlier is None or isinstance(earlier, Table)
        # That of the last Worker under which the model has had the servers' rows.
        self._earlier: Table | None = earlier and (
            earlier if earlier.is_bound else earlier._earlier
        )
        source.attach(self)
        self._set_anchor()
        if earlier is None or earlier.parameter is not weight:
            after_gradient(weight, _mark_gradient)

    @property
    def variable(self) -> paramd.Variable:
        if self._variable is None and self.context.is_training:
            self._bind()
        if self._variable is None:
            if self.context.starts_from_model:
                raise paramd.InvalidError(
                    f"{self.name} is not on paramd's servers yet: make the Optimizer first"
                )
            name = stored_name(self.client, self.names)
            self._variable = open_variable(self.client, name, self.shape)
            if self.source.was_loaded and not (self.is_bound or self.context.start):
                warn(
                    f"the servers' rows of {self.name} replace those that were loaded. Give the "
                    "Worker start='resume' if that is meant, and otherwise start='loaded'"
                )
            self.is_bound = True
        return self._variable

    @property
    def is_trained(self) -> bool:
        return self.context.is_training

    @property
    def is_on_servers(self) -> bool:
        return is_complete(self.client, stored_name(self.client, self.names))

    @property
    def read_only(self) -> bool:
        """Serving and evaluation must not fill a keyed table, or keep its rows from eviction."""
        return not (self.context.is_training and self._modules[0].training)

    @property
    def expects_restore(self) -> bool:
        return self.context.names_checkpoints or not self.is_bound

    def gives_values(self) -> bool:
        return self.is_bound or (not self.context.starts_from_model and self.is_on_servers)

    def create(self) -> None:
        """Where its rule would be for life, it waits for its first use, after any scheduler."""
        may_wait = not (self.context.can_switch_rules or self.is_bound or self.context.start)
        if self._variable is None and not may_wait:
            self._bind()

    def _bind(self) -> None:
        self.source.settle()
        is_new = not self.is_on_servers
        if self._earlier and is_new:
            self.take_earlier_rows()
        self._variable = self._create(self._definition(), any_rule=True)
        # With no stated start, any of several workers may be the first to get here.
        may_be_first = not self.is_bound and self.context.start in (None, "auto")
        if self.source.loaded and (is_new or may_be_first):
            put_first_rows(self._variable, *self.source.loaded)
        self._was_new |= is_new
        self.is_bound, self._earlier = True, None
        if self.context.start in ("resume", "auto") and not is_new:
            self.source.lacking = None

    def take_earlier_rows(self) -> None:
        """A model that gets a new Worker keeps its rows, as it keeps its dense weights."""
        earlier, self._earlier = self._earlier, None
        if earlier is None or self.source.is_local:
            return
        client = self.client if earlier.client.address == self.client.address else earlier.client
        try:
            if earlier.context.is_superseded:
                raise paramd.NotFoundError("its job has since been started afresh")
            if not (self._keyed or self.source.fits_window):
                raise paramd.ExhaustedError("it is too large")
            variable = open_variable(client, stored_name(client, earlier.names), self.shape)
            state = self._state_of(variable)
        except paramd.Error as error:
            problem = (
                f"{self.name} cannot take over its rows from the model's earlier Worker ({error}). "
                "Build the model again, or resume under the earlier name"
            )
            if self.context.start:
                raise paramd.InvalidError(f"paramd: {problem}") from error
            warn(problem)
        else:
            self.source.load(state.get("keys"), state["weight"])

    def forget_servers(self) -> None:
        super().forget_servers()
        self.forget_rows()

    def distinct(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The distinct ids, sorted and on the CPU, and where each of `ids` is among them."""
        if self._keyed and ids.dtype == torch.uint64:
            ids = ids.view(torch.int64)
        if ids.dtype not in (torch.int64, torch.int32):
            raise paramd.InvalidError(f"{self.name}: ids must be int64 or int32, not {ids.dtype}")
        distinct, positions = unique(ids)
        distinct = distinct.to("cpu", torch.int64)
        count = self.shape[0]
        for extreme in (*distinct[:1].tolist(), *distinct[-1:].tolist()):
            if count is not None and not 0 <= extreme < count:
                raise paramd.InvalidError(
                    f"{self.name}: id {extreme} is not among its {count} rows"
                )
        return distinct, positions

    def stored(self, ids: Tensor) -> Tensor:
        """Those of `ids` whose rows come from the servers."""
        return ids if self._padding_key is None else ids[ids != self._padding_key]

    def rows(self, ids: Tensor) -> Tensor:
        """The rows of sorted, distinct ids, on the module's device."""
        self._was_used = True
        self.source.warn_if_lacking()
        is_local = self.context.starts_from_model and not self.context.is_training
        if is_local and self.source.fits_window:
            return self.source.whole()[ids]
        self.source.settle()
        with self.context.recovery.reporting():
            if not self.context.is_training:
                self.context.before_reading()
            rows = self._find(self.stored(ids))
        if len(rows) < len(ids):
            padded = rows.new_zeros(len(ids), rows.shape[1])
            padded[ids != self._padding_key] = rows
            rows = padded
        device = self.source.device
        return rows.to(device, non_blocking=pinned.is_gpu(device)).to(self.source.dtype)

    def pull_state(self, slot: str | None = None) -> dict[str, Tensor]:
        """The module's entries in a state dict."""
        with self.context.recovery.reporting():
            if self.is_bound:
                return self._state_of(self.variable, slot)
            name = stored_name(self.client, self.names)
            return self._state_of(open_variable(self.client, name, self.shape), slot)

    def write(self, ids: Tensor, rows: Tensor) -> None:
        # Each would read the rows at another moment, and undo or repeat the others' changes.
        self._check_trained()
        if self.context.size > 1:
            raise paramd.InvalidError(
                f"{self.name} is on paramd's servers, and several workers share it, so its weight "
                "cannot be written here: use its module's variable.assign(), on one worker"
            )
        self._load = None
        with self.context.recovery.reporting():
            self.variable.scatter_update(ids, rows)

    def load(self, keys: Tensor | None, rows: Tensor) -> None:
        self._check_trained()
        self.source.loaded, self._load = None, (keys, rows)
        if self.context.start or self._was_used or self._modules[0].in_state_dict:
            # Together, or a worker that is late would read the others' load as its own rows.
            self.context.team.once(f"load {self.name}", self.load_again)
            return
        # In version 0.1 the first lookup made the table, so until then this set its first values.
        with self.context.recovery.reporting():
            if (self._was_new or self.context.size > 1) and not self.variable.step:
                self.load_again()
            else:
                warn(
                    f"the servers' rows of {self.name} replace those that were loaded. To start "
                    "from these, give the Worker start='fresh'"
                )
        self._load = None

    def load_again(self) -> None:
        if self._load:
            keys, rows = self._load
            if keys is None:
                self.variable.assign(rows)
            else:
                replace_rows(self.variable, keys, rows)

    def grow(self, count: int, new_rows: Tensor | None) -> None:
        if not isinstance(self.client, paramd.Client):
            raise paramd.InvalidError(
                f"{self.name} is read from a replica. For the rows that it has gained, build the "
                "model at that size, with a new Worker"
            )
        self._grow_variable(self.variable, count, new_rows)
        self.context.grown_from.add(len(self.parameter))
        self._load = None
        self.forget_rows()

    def note_size(self) -> None:
        self.shape = (self.source.count, self.source.width)
        self.context.was_resized = True
        for module in self._modules:
            module.num_embeddings = self.source.count

    def forget_loads(self) -> None:
        self._load = None

    def add_step_pull(self, exchange: Exchange) -> None:
        self.source.forget_reads()
        self._set_anchor()
        self._load = None
        self.fetched, self.fetched_early = self.fetched_early, []
        if self.wanted:
            ids = torch.unique(torch.cat(self.wanted))
            self.wanted = []

            def receive(values: Tensor) -> None:
                self.fetched.append(FetchedRows(ids, lambda: values))

            exchange.pull(self.variable, ids, receive, self.read_only, self.source.device)

    def forget_rows(self) -> None:
        self.fetched, self.fetched_early = [], []

    def _check_trained(self) -> None:
        """Before a write."""
        if not self.context.is_training:
            raise paramd.InvalidError(
                f"{self.name} is already on the servers, and this paramd Worker only reads it. To "
                "use other rows, load them before making the Worker, and give it start='loaded'"
            )
        self.forget_rows()

    def _state_of(self, variable: paramd.Variable, slot: str | None = None) -> dict[str, Tensor]:
        if self._keyed:
            keys = scan_keys(variable)
            return {"keys": keys, "weight": pull_rows(variable, keys, slot).to(self.source.dtype)}
        check_shape(variable, self.shape)
        rows = variable.slot(slot) if slot else variable.pull()
        return {"weight": torch.from_numpy(rows).to(self.source.dtype)}

    def _find(self, ids: Tensor) -> Tensor:
        for fetched in self.fetched:
            if (rows := fetched.select(ids)) is not None:
                return rows
        out = pinned.for_pull(self.variable, ids, self.source.device)
        pulled = self.variable.pull(ids, out=out, read_only=self.read_only)
        return torch.as_tensor(pulled, device="cpu")

    def _gradient(self) -> tuple[Tensor | None, Tensor]:
        grad = self.parameter.grad
        assert grad is not None
        self.source.settle()  # a write to the weight comes before the step
        if isinstance(grad, RowTensor):
            ids, rows = grad.named()
        elif self._keyed:
            raise paramd.InvalidError(
                f"{self.name} is keyed, so only lookups can give its gradient"
            )
        else:
            ids, rows = named_rows(grad.to_dense())
        average = self.context.gradient_average
        return average.share(ids, rows) if average else (ids, rows)

    def _create(
        self, optimizer: paramd.Optimizer | None, any_rule: bool = False
    ) -> paramd.Variable:
        source, client = self.source, self.client
        name = self._variable.name if self._variable else stored_name(client, self.names)
        if self._keyed:
            return create_keyed(client, name, source, optimizer, any_rule)
        mark = name + _PADDING_MARK
        pads = any_rule and source.zeroed_row is not None
        if pads and not isinstance(source.init, Tensor) and not is_complete(client, name):
            client.create(mark, ())
        variable = create_variable(
            *(client, name, self.shape, source.dtype, source.init, optimizer),
            any_rule=any_rule,
            seed=source.seed,
            locking=source.locking,
        )
        if pads and describe(client, mark):  # its creator may not get to it, or not in time
            variable.scatter_update([source.zeroed_row or 0], [[0.0] * source.width])
            with contextlib.suppress(paramd.NotFoundError):
                client.drop(mark)
        return variable

    def _set_anchor(self) -> None:
        if not hasattr(self, "_anchor") or self._modules[0]._anchor is not self._anchor.tensor:
            self._anchor: Anchor = Anchor(self.parameter)
            for module in self._modules:
                module._anchor = self._anchor.tensor


def start_fetch(context: Context, ids: Mapping[Table, Tensor]) -> dict[Table, FetchedRows]:
    """One round trip for the sorted, distinct ids of several tables."""
    for table in ids:
        table.source.settle()
    with context.recovery.reporting():
        future = context.client.run_async(
            [
                paramd.Pull(
                    table.variable,
                    own,
                    out=pinned.for_pull(table.variable, own, table.source.device),
                    read_only=table.read_only,
                )
                for table, own in ids.items()
            ]
        )

    def values_of(index: int) -> Tensor:
        return torch.as_tensor(future.result()[index], device="cpu")

    return {
        table: FetchedRows(own, partial(values_of, index))
        for index, (table, own) in enumerate(ids.items())
    }


def _mark_gradient(weight: TableWeight) -> None:
    table = weight.source.table
    assert isinstance(table, Table)
    if isinstance(weight.grad, RowTensor):
        weight.grad.rows.norm_problem = table.context.norm_problem
