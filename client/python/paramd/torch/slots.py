"""Moves a PyTorch optimizer's state for one parameter to and from the slots of its variable."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

import paramd

from .keyed import in_calls, pull_rows, scan_keys
from .trainable import Trainable

# NAdam uses only 1 minus its product of momenta, so a smaller product makes no difference.
_NEGLIGIBLE = 1e-12


def has_slots(state: Mapping[str, Any]) -> bool:
    return any(value is not None for name, value in state.items() if name != "step")


def has_stepped(state: Mapping[str, Any]) -> bool:
    # Adagrad has state from the start, with a step of 0. SGD's has no step.
    return has_slots(state) and state.get("step", 1) != 0


def _slot_names(member: Trainable, variable: paramd.Variable) -> dict[str, str]:
    named = member.rule.slots
    return {name: name for name in variable.describe().slots} if named is None else named


def _mu_product(options: Mapping[str, Any], step: int) -> float:
    """NAdam's, after that many steps with these options of the servers."""
    product = 1.0
    for t in range(1, step + 1):
        product *= options["beta1"] * (1 - 0.96 ** (t * options["momentum_decay"]) / 2)
        if product < _NEGLIGIBLE:
            return 0.0
    return product


def _check_mu_product(member: Trainable, state: Mapping[str, Any]) -> None:
    """The servers work it out from the step count, which must give the one in the state."""
    given, step = torch.as_tensor(state["mu_product"]), int(state["step"])
    expected = _mu_product(member.rule.changeable, step)
    rounding = step * max(torch.finfo(given.dtype).eps, torch.finfo(torch.float32).eps)
    if not abs(float(given) - expected) <= rounding * expected + 1e-7:
        raise paramd.InvalidError(
            f"the mu_product of {member.name} is {float(given):g}, but {step} steps with the "
            f"present betas make {expected:g}, and paramd cannot take another: bring a later state"
        )


def check_state(member: Trainable, state: Mapping[str, Any]) -> None:
    named = member.rule.slots
    given = {name for name, value in state.items() if name != "step" and value is not None}
    if member.rule.has_mu_product and "mu_product" in given:
        _check_mu_product(member, state)
        given.remove("mu_product")
    elif member.rule.has_mu_product and given:
        raise paramd.InvalidError(
            f"the state of {member.name} has no mu_product, so is not NAdam's"
        )
    if named is not None and given and given != named.keys():
        raise paramd.InvalidError(
            f"the state of {member.name} has {sorted(given)}, but its optimizer on paramd has "
            f"{sorted(named)}: give it the class and the options that made the state"
        )
    for name in given:
        rows, expected = state[name].shape, member.shape
        if named is not None and any(e not in (None, r) for e, r in zip(expected, rows)):  # noqa: B905
            raise paramd.InvalidError(
                f"{member.name} has shape {expected} on paramd, but its {name} has {tuple(rows)}"
            )


def write_state(member: Trainable, state: Mapping[str, Any], lr: float | None) -> None:
    """A keyed table's state has a row for each of its keys, in their order."""
    variable = member.prepare(lr)
    if member.rule.slots == {}:  # so PyTorch has no state that could differ
        return
    if not has_slots(state):  # PyTorch would begin anew
        if variable.step:
            variable.set_optimizer(None)
            member.forget_servers()
            member.prepare(lr)
        return
    keys = scan_keys(variable) if None in member.shape else None
    for name, slot in _slot_names(member, variable).items():
        values: Tensor = state[name].to_dense().clone()
        if keys is None:
            variable.assign(values, slot=slot)
        elif len(keys) != len(values):
            raise paramd.InvalidError(
                f"{member.name} has {len(keys)} keys on paramd, but its {name} has {len(values)} "
                "rows: load the model's state of the same moment first"
            )
        else:
            for some_keys, their_values in in_calls(keys, values):
                variable.scatter_update(some_keys, their_values, slot=slot)
    variable.set_step(int(state.get("step", 1)))


def read_state(member: Trainable, kind: type) -> dict[str, Any]:
    """As an optimizer of that class has it."""
    variable = member.variable
    step = variable.step
    if not step and kind is not torch.optim.Adagrad:
        return {}
    if not step:
        variable = member.prepare(None)
    keys = scan_keys(variable) if None in member.shape else None
    state: dict[str, Any] = {}
    if kind is not torch.optim.SGD:
        state["step"] = step if kind is torch.optim.SparseAdam else torch.tensor(float(step))
    if member.rule.has_mu_product:
        state["mu_product"] = torch.tensor(variable.describe().carried, dtype=torch.float64)
    for name, slot in _slot_names(member, variable).items():
        if keys is None:
            values = torch.from_numpy(variable.slot(slot))
        else:
            values = pull_rows(variable, keys, slot)
        state[name] = values.to(member.parameter.dtype)
    return state
