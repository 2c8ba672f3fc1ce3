"""Finds and creates variables, where the values that the servers already hold win."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import paramd
from paramd._arrays import VariableShape
from paramd._definition import KEY_OPTIONS
from paramd._rows import growth_hint

from .source import Init, fill

FIXED_KEY_OPTIONS = ("admit_after", "admit_keys")
START_AFRESH = "To start afresh, give the Worker start='fresh', or another name"


def describe(client: paramd.Client, name: str) -> paramd.Description | None:
    try:
        return client.describe(name)
    except paramd.NotFoundError:
        return None


def is_complete(client: paramd.Client, name: str) -> bool:
    if not isinstance(client, paramd.Client):  # a replica has only whole variables
        return name in client  # type: ignore[unreachable,unused-ignore]
    found = describe(client, name)
    return found is not None and found.complete


def stored_name(client: paramd.Client, names: Sequence[str]) -> str:
    """The first of a parameter's names that the servers have, or else its usual one."""
    return next((name for name in names if name in client), names[0])


def open_variable(client: paramd.Client, name: str, shape: VariableShape) -> paramd.Variable:
    """For a worker with no optimizer, which must not create what a trainer is about to."""
    try:
        variable = client[name]
    except paramd.NotFoundError as error:
        if not isinstance(client, paramd.Client):
            hint = "If the job is hybrid, give the Worker mode='hybrid'"
            raise paramd.NotFoundError(f"{error}. {hint}") from None
        raise paramd.NotFoundError(
            f"{name} is not on the servers: an Optimizer creates it"
        ) from error
    return check_shape(variable, shape)


def check_shape(variable: paramd.Variable, shape: VariableShape) -> paramd.Variable:
    if variable.shape != shape:
        raise paramd.InvalidError(
            f"{variable.name} has shape {variable.shape} on the servers, not {shape}"
            + growth_hint(variable.name, variable.shape, shape)
        )
    return variable


def create_variable(
    client: paramd.Client,
    name: str,
    shape: VariableShape,
    dtype: torch.dtype,
    init: Init,
    optimizer: paramd.Optimizer | None = None,
    *,
    any_rule: bool = False,
    **options: Any,
) -> paramd.Variable:
    """Like `Client.create`, but one that exists may have started from any init and seed.

    It may have any rule too with `any_rule`, or with no `optimizer`. Otherwise it gets the
    optimizer, unless it has been trained with another.
    """
    try:
        variable = client.create(name, shape, dtype, init=init, optimizer=optimizer, **options)
        return check_shape(variable, shape)
    except paramd.ConflictError as conflict:
        existing = client.describe(name)
        if existing.shape != shape:
            hint = growth_hint(name, existing.shape, shape)
            raise paramd.ConflictError(f"{conflict}{hint}. {START_AFRESH}") from None
    options |= {"init": _init_of(existing, dtype, init), "seed": existing.seed}
    if None in shape:  # options that can change are no conflict, and those left out stay
        fixed = {name: options[name] for name in options.keys() & set(FIXED_KEY_OPTIONS)}
        others = {name: options[name] for name in options.keys() - set(KEY_OPTIONS)}
        options = others | existing.key_options | fixed

    # Not a plain open, so that the servers compare all else, and repair a shard that lacks it.
    def open_with(rule: paramd.Optimizer | None) -> paramd.Variable:
        return client.create(name, shape, dtype, optimizer=rule, **options)

    for is_last_try in False, True:  # another worker may switch the rule meanwhile
        try:
            if optimizer is not None:
                return open_with(optimizer)
        except paramd.ConflictError:
            pass
        try:
            variable = open_with(existing.optimizer)
            break
        except paramd.ConflictError as conflict:
            if is_last_try:
                raise paramd.ConflictError(f"{conflict}. {START_AFRESH}") from None
            existing = client.describe(name)
    if optimizer is None or any_rule:
        return variable
    if existing.optimizer and existing.step:
        raise paramd.ConflictError(
            f"{name} has taken {existing.step} steps on paramd's servers with "
            f"{_difference(existing.optimizer, optimizer)}. {START_AFRESH}. To keep its weights, "
            f"first run `paramctl set {name} --rule none`"
        )
    variable.set_optimizer(optimizer)
    return variable


def _difference(old: paramd.Optimizer, new: paramd.Optimizer) -> str:
    if old.rule != new.rule:
        return f"another optimizer than this one (the rule {old.rule})"
    changed = [name for name, value in new.options.items() if old.options.get(name) != value]
    return f"other options of {old.rule}" + (f" ({', '.join(changed)})" if changed else "")


def _init_of(existing: paramd.Description, dtype: torch.dtype, init: Init) -> Init:
    if existing.init is not None:
        return existing.init
    if isinstance(init, Tensor):
        return init
    # Values are read only for a repair, and until written these take no memory.
    values = torch.empty([axis or 0 for axis in existing.shape], dtype=dtype, device="cpu")
    return values if existing.complete else fill(values, init)
