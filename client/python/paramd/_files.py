"""Export and import of safetensors files."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from paramd._definition import Optimizer, encode_options
from paramd._errors import InvalidError

if TYPE_CHECKING:
    from paramd._native import TensorReport

FilePath = str | os.PathLike[str]
TensorOutcome = Literal["written", "assigned", "created", "skipped"]


@dataclass(frozen=True)
class FileTensor:
    """What `export` or `import_` did with one tensor."""

    name: str  # in the file
    variable: str | None  # None if it was skipped
    shape: tuple[int, ...]
    outcome: TensorOutcome
    reason: str | None  # why it was skipped


def transfer(
    call: Callable[..., list["TensorReport"]],
    usual_outcome: TensorOutcome,
    path: FilePath,
    names: tuple[str, ...] | None,
    renaming: tuple[str | None, str, str],
    *,
    average: bool = False,
    skip: tuple[str, ...] = (),
    optimizer: Optimizer | None = None,
) -> list[FileTensor]:
    if names == ():  # which the library would take for all
        raise InvalidError(f"there is nothing to {call.__name__.strip('_')}; give None for all")
    if not isinstance(optimizer, Optimizer | None):
        raise InvalidError(f"optimizer must be a paramd.Optimizer, not {optimizer!r}")
    rule = (optimizer.rule, encode_options(optimizer.options)) if optimizer else (None, ())
    reports = call(os.fsencode(path), names or (), *renaming, average, skip, *rule)
    tensors = []
    for name, variable, shape, skipped, created, not_finite in reports:
        if not_finite:
            message = f"paramd export: {not_finite} of the values of {variable!r} are not finite"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        outcome: TensorOutcome = "skipped" if skipped else "created" if created else usual_outcome
        tensors.append(FileTensor(name, variable, tuple(shape), outcome, skipped))
    return tensors
