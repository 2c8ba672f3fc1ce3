"""The job's checkpoints on the servers that an optimizer's state_dict() names."""

import re
import secrets
from functools import partial
from typing import Any

import paramd

from .worker import Worker

ENTRY = "paramd_checkpoint"  # of the state dict
_PREFIX = "optimizer-"


def save(worker: Worker, step: int, keep: int | None) -> dict[str, Any]:
    """Frameworks ask rank 0 for the state, or ask all ranks and write only that one's."""
    if worker.rank:
        return {"job": worker.name, "step": step, "name": ""}
    # With a name of its own, so that no later run replaces what an earlier file stands for.
    name = f"{_PREFIX}{step}-{secrets.token_hex(4)}"
    # Dense weights that were just loaded are in the model's own state, and outlast a restore.
    worker._save(name, job=worker.name, incremental=True)
    if keep and step:  # frameworks ask for the state before they resume from an older one
        _prune(worker, keep)
    return {"job": worker.name, "step": step, "name": name}


def _prune(worker: Worker, keep: int) -> None:
    """A step's checkpoints count as one, since a framework may ask twice and keep either file."""
    steps: list[str] = []
    for checkpoint in sorted(worker.client.checkpoints(job=worker.name), key=lambda c: -c.time):
        if not (match := re.fullmatch(_PREFIX + r"(\d+)-[0-9a-f]{8}", checkpoint.name)):
            continue
        if match[1] != "0" and match[1] not in steps[-1:]:
            steps.append(match[1])
        if match[1] == "0" or len(steps) > keep:
            worker.client.delete_checkpoint(checkpoint.name, job=worker.name)


def restore(worker: Worker, entry: dict[str, Any]) -> None:
    if entry["job"] != worker.name:
        raise paramd.InvalidError(
            f"this state names a checkpoint of the paramd job {entry['job']!r}, but the Worker's "
            f"name is {worker.name!r}"
        )
    if not entry["name"] and not worker.rank:
        raise paramd.InvalidError("only rank 0's state names paramd's checkpoint: load that one")
    try:
        restore = partial(worker.client.restore, entry["name"], job=worker.name)
        worker._resume("restore the job", restore)
    except paramd.NotFoundError as error:
        raise paramd.NotFoundError(
            f"this state needs paramd's checkpoint {entry['name']!r}, which has the job's tables "
            f"and slots. Put it back on the servers, or resume from another state. ({error})"
        ) from error
    if entry["step"]:  # and not just a framework's moving of a new state to a device
        worker._note_restore()
