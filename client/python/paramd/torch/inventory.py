"""A model's parameters and buffers, and which of them are on the servers."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

import paramd

from . import ddp
from .context import Context
from .dense import DenseParameter, SharedBuffer
from .embedding import TableModule
from .naming import buffer_paths, modules_of, names_of, unwrap
from .table import Table
from .trainable import Trainable
from .warning import warn
from .weight import TableWeight


class Inventory:
    def __init__(
        self,
        context: Context,
        model: nn.Module,
        upload_frozen: bool,
        share_buffers: bool | Iterable[str],
    ) -> None:
        self._context, self._job, self._model = context, context.job, model
        self._upload_frozen = upload_frozen
        self._trainables: dict[Tensor, Trainable] = {}
        self.buffers = [
            SharedBuffer(context.client, names_of(context.job, model, path), model, path)
            for path in buffer_paths(model, share_buffers)
        ]
        self._find_parameters()

    def trainable(self, parameter: Tensor) -> Trainable | None:
        """For an optimizer's parameter. None if it is trained on the worker."""
        if parameter not in self._trainables:
            self._find_parameters()  # the model may have grown
        if parameter not in self._trainables:
            raise paramd.InvalidError(
                f"a parameter of shape {tuple(parameter.shape)} is not in the Worker's model. If "
                "the model was converted or moved, make the optimizer after that"
            )
        member = self._trainables[parameter]
        return member if self._context.mode != "hybrid" or isinstance(member, Table) else None

    def follow_resizing(self) -> None:
        """After resize_token_embeddings, which also resizes or replaces dense parameters."""
        context = self._context
        if not context.was_resized:
            return
        trained = [each for each in self._trainables.values() if each.has_optimizer]
        self._find_parameters()
        for each in self._trainables.values():
            if isinstance(each, DenseParameter) and context.mode != "hybrid":
                each.follow_tables()
        context.was_resized = False
        context.grown_from.clear()
        if replaced := [each.name for each in trained if each.parameter not in self._trainables]:
            raise paramd.InvalidError(
                f"the resize has replaced {replaced[0]}, so the Optimizer would no longer train "
                "it. Make a new Worker with start='fresh', which keeps the model's weights, and a "
                "new Optimizer"
            )

    def tables(self) -> list[Table]:
        return [each for each in self._trainables.values() if isinstance(each, Table)]

    def weights(self) -> list[TableWeight]:
        return [table.parameter for table in self.tables()]

    def dense(self) -> list[DenseParameter]:
        """Those for the servers. A frozen parameter of integers can be no variable."""
        if self._context.mode == "hybrid":
            return []
        every = [each for each in self._trainables.values() if isinstance(each, DenseParameter)]
        floats = [
            each for each in every if each.has_optimizer or each.parameter.is_floating_point()
        ]
        if self._upload_frozen:
            return floats
        if any(each.has_optimizer for each in self._trainables.values()):
            return [each for each in floats if each.has_optimizer]
        # A worker that only reads cannot tell what is frozen, and asks the servers.
        return [each for each in floats if each.was_pulled or each.is_on_servers]

    def copies(self) -> list[DenseParameter | SharedBuffer]:
        return [*self.dense(), *self.buffers]

    def members(self) -> list[Table | DenseParameter | SharedBuffer]:
        return [*self.tables(), *self.copies()]

    def distinct(self, ids: Mapping[TableModule, Tensor]) -> dict[Table, Tensor]:
        distinct: dict[Table, Tensor] = {}
        for module, module_ids in ids.items():
            table = module.table if isinstance(module, TableModule) else None
            if not isinstance(table, Table) or self._trainables.get(module.weight) is not table:
                raise paramd.InvalidError(f"{module} is not a table of the Worker's model")
            distinct[table] = table.stored(table.distinct(module_ids)[0])
        return distinct

    def state_dict(self, average: bool) -> dict[str, Any]:
        with ExitStack() as quiet:
            for module in self._model.modules():
                if isinstance(module, TableModule):
                    quiet.enter_context(module._left_out_quietly())
            state = self._model.state_dict()
        averaged = self._averaged() if average else []
        for path, parameter in self._model.named_parameters(remove_duplicate=False):
            member = self._trainables.get(parameter)
            if isinstance(member, Table):
                member.source.settle()
                own = member.pull_state("average") if member in averaged else member.source.read()
                if "keys" in own:
                    state[path.removesuffix("weight") + "keys"] = own["keys"]
                state[path] = own["weight"] if member.is_bound else own["weight"].clone()
            elif member and member in averaged:
                state[path] = torch.from_numpy(member.variable.slot("average")).to(parameter.dtype)
        return state

    def local_names(self) -> list[str]:
        """Of the dense parameters that hybrid mode trains on the worker."""
        dense = [each for each in self._trainables.values() if isinstance(each, DenseParameter)]
        is_hybrid = self._context.mode == "hybrid"
        return [each.name for each in dense if is_hybrid and each.parameter.requires_grad]

    def has_local_gradients(self) -> bool:
        served: list[Trainable] = [*self.tables(), *self.dense()]
        trained = {each.parameter for each in served}
        return any(p.requires_grad and p not in trained for p in self._model.parameters())

    def check_ddp(self) -> None:
        averaged = ddp.averaged_by_ddp() if self._context.size > 1 else set()
        for each in self._trainables.values():
            is_harmless = self._context.mode == "sync" and not isinstance(each, Table)
            if each.has_optimizer and each.parameter in averaged and not is_harmless:
                raise paramd.InvalidError(
                    f"DistributedDataParallel averages the gradient of {each.name}, and paramd "
                    "would apply it once for each rank. Use mode='hybrid', and make the Worker "
                    "before DDP, on the module that DDP wraps"
                )
        local = [self._trainables.get(p) for p in self._model.parameters() if p.grad is not None]
        alone = [
            m.name for m in local if isinstance(m, DenseParameter) and m.parameter not in averaged
        ]
        if alone and self._context.gradient_average:
            warn(
                f"in hybrid mode {alone[0]} stays on each rank, and no DistributedDataParallel "
                "averages its gradient: wrap the model in one, or use mode='sync'"
            )

    def notice_local_training(self) -> None:
        for each in self.dense():
            if not (each.has_optimizer or each.is_trained_locally) and each.may_have_changed:
                each.is_trained_locally = each.has_changed
                if each.is_trained_locally:
                    warn(
                        f"{each.name} is changed on this worker alone, and the servers get it only "
                        "with this worker's save. For a local optimizer, use mode='hybrid' or "
                        "upload_frozen=False"
                    )

    def _averaged(self) -> list[Trainable]:
        members: list[Trainable] = [*self.tables(), *self.dense()]
        averaged = [each for each in members if "average" in each.variable.describe().slots]
        if not averaged:
            raise paramd.InvalidError(
                "no parameter keeps an average on paramd: give the optimizer's group `average`"
            )
        return averaged

    def _find_parameters(self) -> None:
        model = self._model
        named = dict(model.named_parameters())
        # Moving a model to some devices replaces its parameters.
        present = set(named.values())
        self._trainables = {key: each for key, each in self._trainables.items() if key in present}
        for path, parameter in named.items():
            if parameter in self._trainables:
                continue
            names = names_of(self._job, model, path)
            if nn.parameter.is_lazy(parameter):
                raise paramd.InvalidError(f"{names[0]} has no shape yet: run the model once first")
            if isinstance(parameter, TableWeight):
                modules = modules_of(model, names[0], parameter)
                self._trainables[parameter] = Table(self._context, names, modules)
            else:
                self._trainables[parameter] = DenseParameter(self._context, names, parameter)
        for module in model, unwrap(model):
            ddp.keep_from_ddp(module)
