"""Chooses between the model's weights and the shards', as the Worker's `start` says."""

import weakref
from typing import Literal

import paramd

from .job import Job
from .training import COUNTER_SUFFIX
from .variables import START_AFRESH, Shared

Start = Literal["fresh", "loaded", "resume", "auto"]

_JOBS: weakref.WeakSet[Job] = weakref.WeakSet()


def begin(job: Job, start: Start) -> None:
    """Leaves every weight on the shards, and the model with the shards' values."""
    used = [table for table in job.tables if table.weight.table]
    if used and start != "resume":
        raise paramd.InvalidError(
            f"{used[0].name} has had a paramd Worker, and its rows stayed on the shards. Use "
            "start='resume', or build the model again"
        )
    if start in ("fresh", "loaded"):
        _start_afresh(job, start)
    else:
        job.recovery.insist(lambda: _go_on(job, start))
    job.recovery.recover()
    own = {id(each.weight) for each in job.weights}
    for other in list(_JOBS):
        if any(id(each.weight) in own for each in other.weights):
            other.recovery.end = "these weights have a later paramd Worker"
    for table in job.tables:
        table.weight.table, table.weight.loaded = table, None
    job.is_writer = start != "resume"
    _JOBS.add(job)


def _stored(job: Job) -> list[str]:
    """Not the variables of the jobs within it, which are other Workers'."""
    known = {each.name for each in job.weights}
    return [name for name in job.server if name in known or name.rpartition("/")[0] == job.name]


def _start_afresh(job: Job, start: Start) -> None:
    if start == "loaded" and (empty := [t.name for t in job.tables if not t.weight.loaded]):
        raise paramd.InvalidError(
            f"start='loaded' needs rows for every table, but none were loaded for {empty[0]}"
        )
    address = job.client.address
    for other in list(_JOBS):  # they would take the new variables for their own
        if (getattr(other.server, "address", None), other.name) == (address, job.name):
            if other.rank == job.rank:
                other.recovery.end = (
                    f"a later Worker has started the paramd job {job.name!r} afresh. To keep both "
                    "models, give them different names"
                )

    def replace() -> None:
        for name in _stored(job):
            job.client.drop(name)
        _create(job.weights)

    job.team.once("start", replace)


def _go_on(job: Job, start: Start) -> None:
    stored = {name for name in _stored(job) if not name.endswith(COUNTER_SUFFIX)}
    lacking = [each for each in job.weights if each.name not in stored]
    strays = sorted(stored - {each.name for each in job.weights})
    if lacking and (start == "resume" or strays):
        instead = f", and have {strays[0]}, which the model lacks" if strays else ""
        raise paramd.NotFoundError(
            f"paramd's shards lack {lacking[0].name}{instead}. Restore the job, or give the layers "
            f"the names that they were trained with. {START_AFRESH}"
        )
    if strays and (unbuilt := [e.name for e in job.model._flatten_layers() if not e.built]):
        raise paramd.InvalidError(f"{unbuilt[0]} is not built, so it cannot take {strays[0]}")
    if (lacking or strays) and (unsure := stored.intersection(job.named_by_position)):
        raise paramd.ConflictError(
            f"the job {job.name!r} has other weights than this model, so {min(unsure)} may be "
            f"another layer's. Give the layers names of their own. {START_AFRESH}"
        )
    if lacking and (loss := job.client.status().loss):
        raise paramd.NotFoundError(
            f"paramd's shards lack {lacking[0].name}, and shard {loss.shard} has lost state. "
            f"Restore a checkpoint, or run `paramctl accept-loss`. {START_AFRESH}"
        )
    if lacking:  # nothing is created until all workers have come, so they all see the same
        job.team.once("start", lambda: _create(lacking))


def _create(weights: list[Shared]) -> None:
    for each in weights:
        each.create()
