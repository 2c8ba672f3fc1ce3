"""Turns a model's embeddings into tables, and gives a copy with PyTorch's modules again.

A module changes its class in place, so that hooks, subclasses and references to it keep working.
"""

import copy
import functools
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

import paramd

from .ddp import keep_from_ddp
from .embedding import Embedding, EmbeddingBag, TableModule, new_source
from .lazy_tensor import WHOLE_ELEMENTS
from .local_keyed import LocalKeyedTable
from .source import Init
from .weight import TableWeight, new_weight
from .worker import Worker

Model = TypeVar("Model", bound=nn.Module)

_PLAIN_CLASSES: dict[type, type] = {Embedding: nn.Embedding, EmbeddingBag: nn.EmbeddingBag}


def convert(
    model: Model, only: Iterable[str] | str | None = None, *, init: Init | None = None
) -> Model:
    """Makes tables of the model's nn.Embedding and nn.EmbeddingBag modules, in place.

    `only` names the modules. They start from their weights, or on the meta device from `init`.
    They stay in the model's state_dict(). Make the optimizer afterwards.
    """
    chosen = _choose(model, only)
    weights: dict[Tensor, TableWeight] = {}
    for path, module in chosen.items():
        _check_convertible(model, path, module)
    for module in chosen.values():
        old = module.weight
        if old not in weights:
            like = torch.empty(0, dtype=old.dtype, device="cpu" if old.is_meta else old.device)
            source = new_source(module, like, init if old.is_meta else old.detach())
            new = weights[old] = new_weight(source, old.requires_grad)
            vars(new).update(vars(old))
            for hooks in "_backward_hooks", "_post_accumulate_grad_hooks":
                if getattr(old, hooks):  # the same dict, so that their handles still remove them
                    setattr(new, hooks, getattr(old, hooks))
    for module in model.modules():
        for name, parameter in module._parameters.items():
            if parameter is not None and parameter in weights:
                module._parameters[name] = weights[parameter]  # type: ignore[assignment]
        if _is_plain_embedding(module) and isinstance(module.weight, TableWeight):
            plain_class: type = type(module)
            module.__class__ = _table_class(plain_class)
            module.in_state_dict = True  # type: ignore[assignment]
    keep_from_ddp(model)
    return model


def to_plain(model: Model, *, unknown: float | None = None) -> Model:
    """A deep copy with the present rows, which needs no servers. The model itself trains on.

    A keyed table becomes a LocalKeyedTable. `unknown` is its value for a key with no row, and is
    by default the table's `init` if that is a number.
    """
    memo: dict[int, Any] = {}
    for module in model.modules():
        memo |= {id(each): None for each in vars(module).values() if isinstance(each, Worker)}
        if not isinstance(module, TableModule):
            continue
        _plain_class(type(module))
        memo[id(module._anchor)] = None
        if id(module.weight) not in memo:
            state = module._source.read()
            rows = state["weight"].to(module.weight.device, module.weight.dtype, copy=True)
            weight = memo[id(module.weight)] = nn.Parameter(rows, module.weight.requires_grad)
            if "keys" in state:
                memo[id(module)] = _local_keyed(module, state["keys"], weight, unknown)
    plain = copy.deepcopy(model, memo)
    for module in plain.modules():
        if isinstance(module, TableModule):
            module.__class__ = _plain_class(type(module))
            for name in "in_state_dict", "_anchor":
                vars(module).pop(name, None)
        keep_from_ddp(module, former=True)
    return plain


def _is_plain_embedding(module: nn.Module) -> bool:
    return isinstance(module, nn.Embedding | nn.EmbeddingBag) and not isinstance(
        module, TableModule
    )


def _choose(model: nn.Module, only: Iterable[str] | str | None) -> dict[str, Any]:
    modules = dict(model.named_modules(remove_duplicate=False))
    plain = {path: module for path, module in modules.items() if _is_plain_embedding(module)}
    if only is None:
        if not any(isinstance(each, nn.Embedding | nn.EmbeddingBag) for each in modules.values()):
            raise paramd.InvalidError("the model has no nn.Embedding or nn.EmbeddingBag to convert")
        return plain
    paths = [only] if isinstance(only, str) else list(only)
    for path in paths:
        if path not in plain and not isinstance(modules.get(path), TableModule):
            raise paramd.InvalidError(
                f"the model has no embedding {path!r}; it has {', '.join(plain) or 'none'}"
            )
    return {path: plain[path] for path in paths if path in plain}


def _check_convertible(model: nn.Module, path: str, module: Any) -> None:
    weight = module._parameters.get("weight")
    owners = [
        each for each in model.modules() if any(p is weight for p in each._parameters.values())
    ]
    if weight is None:
        problem = "its weight is computed, as by a parametrization"
    elif any(getattr(each, "max_norm", None) is not None for each in owners):
        problem = "it has max_norm"
    elif weight.numel() > WHOLE_ELEMENTS and not all(map(_is_plain_embedding, owners)):
        problem = (
            f"another module needs all of its weight, which has over {WHOLE_ELEMENTS} elements"
        )
    else:
        return
    raise paramd.InvalidError(
        f"{path!r} cannot become a paramd table, since {problem}. Name the others with `only`"
    )


@functools.cache
def _table_class(plain: type) -> type:
    """A subclass comes first, so that its forward reaches the table's through super()."""
    table = Embedding if issubclass(plain, nn.Embedding) else EmbeddingBag
    if plain is _PLAIN_CLASSES[table]:
        return table
    mixed = type(plain.__name__, (plain, table), {})
    _PLAIN_CLASSES[mixed] = plain
    return mixed


def _plain_class(table: type) -> type:
    if table not in _PLAIN_CLASSES:
        raise paramd.InvalidError(
            f"{table.__name__} is a subclass of a paramd table, so it has no plain form. Derive it "
            "from PyTorch's module, and use paramd.torch.convert"
        )
    return _PLAIN_CLASSES[table]


def _local_keyed(
    module: TableModule, keys: Tensor, weight: nn.Parameter, unknown: float | None
) -> LocalKeyedTable:
    if unknown is None and isinstance(module.init, int | float):
        unknown = module.init
    bag = None
    if isinstance(module, EmbeddingBag):
        bag = {"mode": module.mode, "include_last_offset": module.include_last_offset}
    keys, order = keys.to(weight.device).sort()
    weight.data = weight.data[order]
    local = LocalKeyedTable(
        keys, weight, unknown, module.padding_idx, module.scale_grad_by_freq, bag
    )
    return local.train(module.training)
