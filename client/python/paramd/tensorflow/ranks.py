"""Finds this worker's rank, and how many workers there are."""

import json
import os

import paramd


def rank_and_size(rank: int | None, size: int | None, start: str) -> tuple[int, int]:
    if rank is None or size is None:
        found = _from_tf_config(start) or (_number("RANK", 0), _number("WORLD_SIZE", 1))
        rank, size = found[0] if rank is None else rank, found[1] if size is None else size
    if not 0 <= rank < size:
        raise paramd.InvalidError(f"rank {rank} is not among {size} workers")
    return rank, size


def _number(name: str, default: int) -> int:
    text = os.environ.get(name, str(default))
    if not text.isdecimal():
        raise paramd.InvalidError(f"the environment's {name} is {text!r}, not a whole number")
    return int(text)


def _from_tf_config(start: str) -> tuple[int, int] | None:
    """The chief comes first, and then the workers."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if not config.get("cluster"):
            return None
        chiefs, workers = (len(config["cluster"].get(kind, ())) for kind in ("chief", "worker"))
        kind, index = config["task"]["type"], int(config["task"].get("index", 0))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise paramd.InvalidError(f"cannot read the environment's TF_CONFIG: {error!r}") from None
    if kind in ("chief", "worker"):
        return index + (chiefs if kind == "worker" else 0), chiefs + workers
    if kind == "evaluator" and start == "resume":
        return 0, 1
    raise paramd.InvalidError(
        f"TF_CONFIG makes this task {kind!r}, but only a chief or a worker trains on paramd. An "
        "evaluator needs start='resume', and a ps task should run the paramd daemon"
    )
