"""Chooses between the model's weights and the servers', as the Worker's `start` says."""

import contextlib
import weakref
from collections.abc import Sequence

import paramd

from .context import Context
from .dense import DenseParameter, SharedBuffer
from .table import Table
from .warning import warn

Member = Table | DenseParameter | SharedBuffer

_NAMES_SHOWN = 3
_WORKERS: weakref.WeakSet[Context] = weakref.WeakSet()


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _stored(context: Context, members: Sequence[Member]) -> dict[str, paramd.Description]:
    """Not those of the jobs within it, which are other Workers'."""
    known = {name for member in members for name in member.names}
    return {
        each.name: each
        for each in context.client.list()
        if each.name in known or each.name.rpartition("/")[0] == context.job
    }


def enrol(context: Context) -> None:
    _WORKERS.add(context)


def supersede(context: Context) -> None:
    """Earlier models of this process would take the new variables for their own."""
    for other in list(_WORKERS):
        is_same_job = (other.client.address, other.job) == (context.client.address, context.job)
        has_used = other is not context and (other.is_training or other.has_read)
        if is_same_job and has_used and other.rank == context.rank:
            other.is_superseded = True
            other.recovery.end = (
                f"a later Worker has started the paramd job {context.job!r} afresh, so this one's "
                "variables are gone. To keep both models, give them different names"
            )


def drop_variables(context: Context, members: Sequence[Member]) -> None:
    for name in _stored(context, members):
        with contextlib.suppress(paramd.NotFoundError):
            context.client.drop(name)


def check_loaded(tables: Sequence[Table]) -> None:
    if lacking := [table.name for table in tables if not table.source.has_values]:
        raise paramd.InvalidError(
            f"paramd's start='loaded' needs rows for every table, but none were loaded for "
            f"{_some(lacking)}. Load a state that has them, or use start='fresh'"
        )


def check_resuming(context: Context, members: Sequence[Member], local: Sequence[str]) -> None:
    """Before the servers' values replace the model's. `local` names those that stay here."""
    job, stored = context.job, _stored(context, members)
    known = {name for member in members for name in member.names}
    found = [each for name, each in stored.items() if name in known]
    lacking = [member.name for member in members if not stored.keys() & set(member.names)]
    strays = sorted(name for name in stored.keys() - known if not name.endswith(":padding"))
    instead = f" They have {_some(strays)}, which the model lacks." if strays else ""
    if context.start == "resume" and lacking:
        raise paramd.NotFoundError(
            f"start='resume' cannot be met: paramd's servers lack {_some(lacking)}.{instead} "
            "Restore or import the job first, with add_prefix or strip_prefix if the names differ. "
            "Or use start='auto', which gives what is missing the model's values"
        )
    if unused := [name for name in local if name in stored]:
        raise paramd.InvalidError(
            f"paramd's servers have {_some(unused)}, which hybrid mode would neither read nor "
            "train. Load those weights into the model and use start='loaded', or use mode='sync'"
        )
    if local and context.start == "resume":
        warn(
            f"start='resume' resumes only the tables in hybrid mode, and not {_some(local)}. Load "
            "those from your own file, and use start='auto' or Optimizer(checkpoints=True)"
        )
    if lacking and strays:
        warn(
            f"the servers lack {_some(lacking)}, which will start afresh.{instead} If a module was "
            "renamed, give it its old name, or rename its variable with `paramctl rename`"
        )
    # Of several workers, another may just have created them.
    steps = max((each.step for each in found), default=0)
    if context.start is None and found and context.rank == 0 and (context.size == 1 or steps):
        warn(
            f"the servers already have the variables of {job!r}, at step {steps}, and their values "
            "replace the model's. Give the Worker start='resume' if that is meant, and otherwise "
            "start='fresh', start='loaded' or another name"
        )
