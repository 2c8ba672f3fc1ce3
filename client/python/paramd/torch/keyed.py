"""What only keyed tables need: creating one, and its rows as a state."""

from typing import Any

import torch
from torch import Tensor

import paramd

from .embedding import TableModule

_FIXED_OPTIONS = ("admit_after", "admit_keys")
_PUSH_OPTIONS = (*_FIXED_OPTIONS, "idle_steps")
_KEYS_PER_CALL = 1 << 18


def create_keyed(
    client: paramd.Client, name: str, module: TableModule, optimizer: paramd.Optimizer | None
) -> paramd.Variable:
    """As `create_variable`. Options that can change are no conflict: the module's replace them."""
    wanted = module.key_options
    if optimizer is None:
        wanted = {option: wanted[option] for option in wanted.keys() - _PUSH_OPTIONS}
    shape, dtype = (None, module.embedding_dim), module.weight.dtype
    options: dict[str, Any] = {"init": module.init, "seed": module.seed, **wanted}
    options.update(optimizer=optimizer, locking=module.locking)
    try:
        variable = client.create(name, shape, dtype, **options)
    except paramd.ConflictError:
        existing = client.describe(name)
        if existing.shape != shape:
            raise
        options = {"init": existing.init, "seed": existing.seed, **existing.key_options}
        options.update({option: wanted[option] for option in wanted.keys() & _FIXED_OPTIONS})
        options.update(optimizer=optimizer or existing.optimizer, locking=module.locking)
        variable = client.create(name, shape, dtype, **options)
    changeable = {option: wanted[option] for option in wanted.keys() - _FIXED_OPTIONS}
    if changeable and optimizer:
        variable.set(**changeable)
    if module.loaded:
        keys, rows = (torch.split(each, _KEYS_PER_CALL) for each in module.loaded)
        for some_keys, their_rows in zip(keys, rows, strict=True):
            # A worker that has pushed has loaded them all, and its training must not be undone.
            if variable.step > 0:
                break
            variable.scatter_update(some_keys, their_rows)
    return variable


def pull_keyed(variable: paramd.Variable) -> tuple[Tensor, Tensor]:
    """The keys that have rows, sorted, and those rows."""
    scanned = [torch.empty(0, dtype=torch.int64), *map(torch.from_numpy, variable.scan())]
    keys = torch.unique(torch.cat(scanned))  # one that was evicted and made again may come twice
    rows = [variable.pull(some, read_only=True) for some in torch.split(keys, _KEYS_PER_CALL)]
    return keys, torch.cat([torch.from_numpy(some) for some in rows])
