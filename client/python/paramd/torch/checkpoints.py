"""The job's checkpoints on the servers that an optimizer's state_dict() names."""

import secrets

import paramd

from .worker import Worker

ENTRY = "paramd_checkpoint"  # of the state dict
_PREFIX = "optimizer-"


def save(worker: Worker, step: int, keep: int | None) -> dict[str, str]:
    """Frameworks ask rank 0 for the state, or ask all ranks and write only that one's."""
    if worker.rank:
        return {"job": worker.name, "name": ""}
    # With a name of its own, so that no later run replaces what an earlier file stands for.
    name = f"{_PREFIX}{step}-{secrets.token_hex(4)}"
    worker.save_job(name, incremental=True)
    if keep:
        own = [c for c in worker.client.checkpoints(job=worker.name) if c.name.startswith(_PREFIX)]
        for checkpoint in sorted(own, key=lambda each: each.time)[:-keep]:
            worker.client.delete_checkpoint(checkpoint.name, job=worker.name)
    return {"job": worker.name, "name": name}


def restore(worker: Worker, entry: dict[str, str]) -> None:
    if entry["job"] != worker.name:
        raise paramd.InvalidError(
            f"this state names a checkpoint of the paramd job {entry['job']!r}, but the Worker's "
            f"name is {worker.name!r}"
        )
    if not entry["name"] and not worker.rank:
        raise paramd.InvalidError("only rank 0's state names paramd's checkpoint: load that one")
    try:
        worker.restore_job(entry["name"])
    except paramd.NotFoundError as error:
        raise paramd.NotFoundError(
            f"this state needs paramd's checkpoint {entry['name']!r}, which has the job's tables "
            f"and slots. Put it back on the servers, or resume from another state. ({error})"
        ) from error
