"""What only keyed tables need: creating one, and its rows as a state."""

import contextlib
from typing import Any

import torch
from torch import Tensor

import paramd

from .source import Source
from .variables import FIXED_KEY_OPTIONS, create_variable

_PUSH_OPTIONS = (*FIXED_KEY_OPTIONS, "idle_steps")
_KEYS_PER_CALL = 1 << 18
_MOST_SCANS = 5


def create_keyed(
    client: paramd.Client,
    name: str,
    source: Source,
    optimizer: paramd.Optimizer | None,
    any_rule: bool,
) -> paramd.Variable:
    """As `create_variable`. Options that can change are no conflict: the module's replace them."""
    wanted = source.key_options
    is_trained = optimizer is not None
    if not is_trained and wanted.keys() & set(_PUSH_OPTIONS):  # these need some rule from the start
        optimizer = paramd.Optimizer("sgd")
    options: dict[str, Any] = {"seed": source.seed, "locking": source.locking, **wanted}
    shape = None, source.width
    variable = create_variable(
        client, name, shape, source.dtype, source.init, optimizer, any_rule=any_rule, **options
    )
    changeable = {option: wanted[option] for option in wanted.keys() - set(FIXED_KEY_OPTIONS)}
    if changeable and is_trained and not any_rule:
        variable.set(**changeable)
    return variable


def put_first_rows(variable: paramd.Variable, keys: Tensor, rows: Tensor) -> None:
    for some_keys, their_rows in in_calls(keys, rows):
        # A worker that has pushed has loaded them all, and its training must not be undone.
        if variable.step > 0:
            break
        variable.scatter_update(some_keys, their_rows)


def replace_rows(variable: paramd.Variable, keys: Tensor, rows: Tensor) -> None:
    present = scan_keys(variable)
    variable.delete(present[~torch.isin(present, keys)])
    for some_keys, their_rows in in_calls(keys, rows):
        variable.scatter_update(some_keys, their_rows)


def in_calls(keys: Tensor, rows: Tensor) -> "zip[tuple[Tensor, Tensor]]":
    return zip(torch.split(keys, _KEYS_PER_CALL), torch.split(rows, _KEYS_PER_CALL), strict=True)


def _scan_whole(variable: paramd.Variable) -> list[Tensor]:
    """A scan is aborted when rows change their shard, and then begins again."""
    for _ in range(_MOST_SCANS - 1):
        with contextlib.suppress(paramd.AbortedError):
            return [*map(torch.from_numpy, variable.scan())]
    return [*map(torch.from_numpy, variable.scan())]


def scan_keys(variable: paramd.Variable) -> Tensor:
    """Those that have rows, sorted."""
    scanned = [torch.empty(0, dtype=torch.int64), *_scan_whole(variable)]
    keys: Tensor = torch.unique(torch.cat(scanned))  # one that was made again may come twice
    return keys


def pull_rows(variable: paramd.Variable, keys: Tensor, slot: str | None = None) -> Tensor:
    parts = (
        variable.slot(slot, some) if slot else variable.pull(some, read_only=True)
        for some in torch.split(keys, _KEYS_PER_CALL)
    )
    return torch.cat([torch.from_numpy(part) for part in parts])
