"""The servers' side of an embedding module: its variable, and the rows fetched ahead of lookups."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

import paramd

from .embedding import TableModule
from .exchange import Exchange
from .keyed import create_keyed, pull_keyed
from .recovery import Recovery
from .stand_in import RowGradient, was_written
from .trainable import Trainable
from .variables import create_variable, is_complete, open_variable


@dataclass
class FetchedRows:
    ids: Tensor  # sorted and distinct
    values: Callable[[], Tensor]  # waits for them if they are on their way

    def select(self, ids: Tensor) -> Tensor | None:
        """The rows of these sorted ids, or None unless all of them are here."""
        if len(ids) > len(self.ids):
            return None
        positions = torch.searchsorted(self.ids, ids).clamp_(max=len(self.ids) - 1)
        return self.values()[positions] if torch.equal(self.ids[positions], ids) else None


class Table(Trainable):
    def __init__(
        self, client: paramd.Client, name: str, module: TableModule, recovery: Recovery
    ) -> None:
        shape = (module.num_embeddings, module.embedding_dim)
        super().__init__(client, name, module.weight, shape)
        self._module = module
        self._keyed = module.num_embeddings is None
        # A row of zeros for it could be evicted, so the servers never hear of it.
        self._padding_key = module.padding_idx if self._keyed else None
        self._gradient_rows = RowGradient(module.weight, module.padding_idx)
        self._recovery = recovery
        self.is_bound = False
        self.may_create = False
        self.fetched: list[FetchedRows] = []  # for lookups until the next step
        self.fetched_early: list[FetchedRows] = []  # for lookups after it
        self.wanted: list[Tensor] = []  # ids for the next step to pull
        self._check_stand_in()
        self._watch_stand_in()

    @property
    def variable(self) -> paramd.Variable:
        """Created as late as possible, since a scheduler may yet change which rule it needs."""
        if self._variable is None:
            self._check_stand_in()
            if self.may_create:
                self._variable = self._create()
            else:
                self._variable = open_variable(self.client, self.name, self.shape)
            self.is_bound = True
        return self._variable

    @property
    def read_only(self) -> bool:
        """Serving and evaluation must not fill a keyed table, or keep its rows from eviction."""
        return not (self.may_create and self._module.training)

    def create(self) -> None:
        """Allows its first lookup to create it, or does so now if that is past."""
        self.may_create = True
        if self.is_bound and self._variable is None:
            self._variable = self._create()

    def forget_servers(self) -> None:
        super().forget_servers()
        self.forget_rows()

    def check_free(self) -> None:
        super().check_free()
        if self.is_bound:
            raise paramd.InvalidError(
                f"{self.name} was looked up before it had an optimizer. To train a table later, "
                "give it to the optimizer from the start, with requires_grad off until then"
            )

    def distinct(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The distinct ids, sorted and on the CPU, and where each of `ids` is among them."""
        if self._keyed and ids.dtype == torch.uint64:
            ids = ids.view(torch.int64)
        if ids.dtype not in (torch.int64, torch.int32):
            raise paramd.InvalidError(f"{self.name}: ids must be int64 or int32, not {ids.dtype}")
        distinct, positions = torch.unique(ids, return_inverse=True)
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
        """The rows of sorted, distinct ids, on the module's device and known to autograd."""
        with self._recovery.reporting():
            rows = self._find(self.stored(ids))
        if len(rows) < len(ids):
            padded = rows.new_zeros(len(ids), rows.shape[1])
            padded[ids != self._padding_key] = rows
            rows = padded
        rows = rows.to(self.parameter.device, self.parameter.dtype)
        return self._gradient_rows.track(ids, rows)

    def pull_state(self) -> dict[str, Tensor]:
        """The module's entries in a state dict."""
        if not self._keyed:
            return {"weight": torch.from_numpy(self.variable.pull()).to(self.parameter.dtype)}
        keys, rows = pull_keyed(self.variable)
        return {"keys": keys, "weight": rows.to(self.parameter.dtype)}

    def add_step_pull(self, exchange: Exchange) -> None:
        self.fetched, self.fetched_early = self.fetched_early, []
        if self.wanted:
            ids = torch.unique(torch.cat(self.wanted))
            self.wanted = []

            def receive(values: Tensor) -> None:
                self.fetched.append(FetchedRows(ids, lambda: values))

            exchange.pull(self.variable, ids, receive, self.read_only)

    def forget_rows(self) -> None:
        self.fetched, self.fetched_early = [], []

    def _find(self, ids: Tensor) -> Tensor:
        for fetched in self.fetched:
            if (rows := fetched.select(ids)) is not None:
                return rows
        return torch.from_numpy(self.variable.pull(ids, read_only=self.read_only))

    def _gradient(self) -> tuple[Tensor, Tensor]:
        gradient = self._gradient_rows.current()
        assert gradient is not None
        return gradient

    def _create(self) -> paramd.Variable:
        module = self._module
        if module.num_embeddings is None:
            return create_keyed(self.client, self.name, module, self._definition())
        was_complete = is_complete(self.client, self.name)
        variable = create_variable(
            self.client,
            self.name,
            (module.num_embeddings, module.embedding_dim),
            self.parameter.dtype,
            module.init,
            self._definition(),
            seed=module.seed,
            locking=module.locking,
        )
        if module.padding_idx is not None and self._needs_padding(variable, was_complete):
            variable.scatter_update([module.padding_idx], [[0.0] * module.embedding_dim])
        return variable

    def _needs_padding(self, variable: paramd.Variable, was_complete: bool) -> bool:
        """Values that were given, or imported over zeros, keep their padding row."""
        found = variable.describe()
        if found.init is None:
            return not was_complete and not isinstance(self._module.init, Tensor)
        # Its creator may not have got to it yet, unless somebody has pushed.
        return found.init != 0 and (not was_complete or found.step == 0)

    def _watch_stand_in(self) -> None:
        weight = self.parameter
        if weight.is_inference():
            return
        # A frozen tensor takes no hook, but keeps one for when it is unfrozen.
        requires_grad = weight.requires_grad
        weight.requires_grad_().register_hook(self._refuse_direct_gradient)  # type: ignore[no-untyped-call]
        weight.requires_grad_(requires_grad)

    def _check_stand_in(self) -> None:
        if was_written(self._module.weight):
            raise paramd.InvalidError(
                f"{self.name} only stands for rows on the servers, so writing to it has no effect: "
                "use the module's init argument, or from_pretrained"
            )

    def _refuse_direct_gradient(self, grad: Tensor | None) -> None:
        if grad is not None:
            raise paramd.InvalidError(
                f"{self.name} only stands for rows on the servers: the loss may use them through "
                "the module's lookups alone"
            )
