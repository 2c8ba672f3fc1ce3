"""The PyTorch optimizers that an Optimizer has taken over."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import paramd

_GUARDED: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
_STEPPING: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()


def guard(optimizer: torch.optim.Optimizer) -> None:
    """Its own calls would seem to work, and leave the servers' slots behind."""
    if optimizer not in _GUARDED:
        _GUARDED.add(optimizer)
        optimizer.register_step_pre_hook(partial(_refuse, "step"))
        optimizer.register_load_state_dict_pre_hook(partial(_refuse, "load_state_dict"))


def _refuse(call: str, optimizer: torch.optim.Optimizer, *_: Any) -> None:
    if optimizer not in _STEPPING:
        raise paramd.InvalidError(
            f"a paramd.torch.Optimizer has taken this {type(optimizer).__name__} over: call "
            f"{call}() on that one"
        )


def step(optimizer: torch.optim.Optimizer, is_local: Callable[[Tensor], bool]) -> None:
    """For the parameters that stay on the worker."""
    groups = optimizer.param_groups
    all_parameters = [group["params"] for group in groups]
    _STEPPING.add(optimizer)
    try:
        for group in groups:
            group["params"] = [each for each in group["params"] if is_local(each)]
        optimizer.step()
    finally:
        _STEPPING.discard(optimizer)
        for group, parameters in zip(groups, all_parameters, strict=True):
            group["params"] = parameters
