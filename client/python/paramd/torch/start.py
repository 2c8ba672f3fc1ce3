"""Chooses between the model's weights and the servers', as the Worker's `start` says."""

import contextlib
from collections.abc import Sequence

import paramd

from .context import Context
from .dense import DenseParameter, SharedBuffer
from .table import Table
from .warning import warn

Member = Table | DenseParameter | SharedBuffer

_NAMES_SHOWN = 3


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _stored(client: paramd.Client, job: str) -> dict[str, paramd.Description]:
    """Not those of the jobs within it, which are other Workers'."""
    return {each.name: each for each in client.list() if each.name.rpartition("/")[0] == job}


def drop_variables(client: paramd.Client, job: str) -> None:
    for name in _stored(client, job):
        with contextlib.suppress(paramd.NotFoundError):
            client.drop(name)


def check_loaded(tables: Sequence[Table]) -> None:
    if lacking := [table.name for table in tables if not table.source.has_values]:
        raise paramd.InvalidError(
            f"paramd's start='loaded' needs rows for every table, but none were loaded for "
            f"{_some(lacking)}. Load a state that has them, or use start='fresh'"
        )


def check_resuming(context: Context, job: str, members: Sequence[Member]) -> None:
    """Before the servers' values replace the model's."""
    stored = _stored(context.client, job)
    known = {name for member in members for name in member.names}
    found = [each for name, each in stored.items() if name in known]
    lacking = [member.name for member in members if not stored.keys() & set(member.names)]
    strays = sorted(name for name in stored.keys() - known if not name.endswith(":padding"))
    instead = f" They have {_some(strays)}, which the model lacks." if strays else ""
    if context.start == "resume" and lacking:
        raise paramd.NotFoundError(
            f"start='resume' cannot be met: paramd's servers lack {_some(lacking)}.{instead} "
            "Restore or import the job first, or use start='auto' to create what is missing"
        )
    if lacking and strays:
        warn(
            f"the servers lack {_some(lacking)}, which will start afresh.{instead} If a module was "
            "renamed, give it its old name, or copy its variable with export and import"
        )
    # Of several workers, another may just have created them.
    steps = max((each.step for each in found), default=0)
    if context.start is None and found and context.rank == 0 and (context.size == 1 or steps):
        warn(
            f"the servers already have the variables of {job!r}, at step {steps}, and their values "
            "replace the model's. Give the Worker start='resume' if that is meant, and otherwise "
            "start='fresh', start='loaded' or another name"
        )
