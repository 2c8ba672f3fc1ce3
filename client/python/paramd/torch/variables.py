"""Finds and creates variables, where whatever the servers already hold wins."""

from typing import Any

import torch
from torch import Tensor, nn

import paramd
from paramd._arrays import VariableShape

from .embedding import Init


def is_complete(client: paramd.Client, name: str) -> bool:
    try:
        return client.describe(name).complete
    except paramd.NotFoundError:
        return False


def open_variable(client: paramd.Client, name: str, shape: VariableShape) -> paramd.Variable:
    """For a worker with no optimizer, which must not create what a trainer is about to."""
    try:
        variable = client[name]
    except paramd.NotFoundError as error:
        raise paramd.NotFoundError(
            f"{name} is not on the servers: an Optimizer creates it"
        ) from error
    if variable.shape != shape:
        raise paramd.InvalidError(f"{name} has shape {variable.shape} on the servers, not {shape}")
    return variable


def create_variable(
    client: paramd.Client,
    name: str,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    init: Init,
    optimizer: paramd.Optimizer | None = None,
    **options: Any,
) -> paramd.Variable:
    """Like `Client.create`, but one that exists may have started from any init and seed.

    With no `optimizer` it may have any rule, too: this worker will not push to it.
    """
    try:
        return client.create(name, shape, dtype, init=init, optimizer=optimizer, **options)
    except paramd.ConflictError:
        existing = client.describe(name)
        if existing.shape != shape:
            raise
    # Not a plain open, so that the servers compare all else, and repair a shard that lacks it.
    if existing.init is not None:
        init = existing.init
    elif not isinstance(init, Tensor):
        # Values are read only for a repair, and until written these take no memory.
        values = torch.empty(shape, dtype=dtype, device="cpu")
        init = values if existing.complete else _fill(values, init)
    options["seed"] = existing.seed
    optimizer = optimizer or existing.optimizer
    return client.create(name, shape, dtype, init=init, optimizer=optimizer, **options)


def _fill(values: Tensor, init: Init) -> Tensor:
    if isinstance(init, paramd.Uniform):
        return values.uniform_(init.low, init.high)
    if isinstance(init, paramd.Normal):
        return values.normal_(init.mean, init.stddev)
    if isinstance(init, paramd.TruncatedNormal):
        return nn.init.trunc_normal_(values).mul_(init.stddev).add_(init.mean)
    return values.fill_(init)
