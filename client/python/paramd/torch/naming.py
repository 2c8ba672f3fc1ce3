"""Finds a model's tables and buffers, and names their variables."""

from collections.abc import Iterable

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import paramd

from .embedding import TableModule
from .weight import TableWeight

_COMPILED = "_orig_mod"


def unwrap(model: nn.Module) -> nn.Module:
    """The module inside torch.compile's and DDP's wrappers."""
    while (name := _wrapped_name(model)) is not None:
        model = model.get_submodule(name)
    return model


def _wrapped_name(module: nn.Module) -> str | None:
    if isinstance(module, DistributedDataParallel):
        return "module"
    return _COMPILED if _COMPILED in module._modules else None


def names_of(job: str, model: nn.Module, path: str) -> list[str]:
    """A parameter's name without the wrappers, and then those that version 0.1 could give it."""
    *steps, last = path.split(".")
    kept = []
    for step in steps:
        if step != _wrapped_name(model):
            kept.append(step)
        model = model.get_submodule(step)
    plain = ".".join([*kept, last])
    return [f"{job}/{each}" for each in dict.fromkeys([plain, path, f"{_COMPILED}.{plain}"])]


def modules_of(model: nn.Module, name: str, weight: TableWeight) -> list[TableModule]:
    """The tables that have this weight."""
    modules = [m for m in model.modules() if isinstance(m, TableModule) and m.weight is weight]
    if not modules:
        raise paramd.InvalidError(
            f"{name} is the weight of a paramd table that is not in the model. To tie them, give "
            "the Worker a model with both, and assign the table's weight itself"
        )
    init = weight.source.init
    if isinstance(init, Tensor) and init.data_ptr():
        for path, other in model.named_parameters():
            is_plain = not isinstance(other, TableWeight) and not nn.parameter.is_lazy(other)
            if is_plain and other.data_ptr() == init.data_ptr():
                raise paramd.InvalidError(
                    f"{name} was made from {path}, and paramd would train the two apart. To keep "
                    "them tied, use paramd.torch.convert. To part them, make it from a clone"
                )
    return modules


def buffer_paths(model: nn.Module, wanted: bool | Iterable[str]) -> list[str]:
    floating = [path for path, buffer in model.named_buffers() if buffer.is_floating_point()]
    if isinstance(wanted, bool):
        return [path for path in floating if wanted and _is_persistent(model, path)]
    paths = [wanted] if isinstance(wanted, str) else list(dict.fromkeys(wanted))
    for path in paths:
        if path not in floating:
            raise paramd.InvalidError(f"the model has no floating-point buffer {path!r}")
    return paths


def _is_persistent(model: nn.Module, path: str) -> bool:
    owner, _, name = path.rpartition(".")
    return name not in model.get_submodule(owner)._non_persistent_buffers_set
