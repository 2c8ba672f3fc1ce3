"""worker.py ADDRESS RANK SIZE: trains until its input is closed, and prints what it was told of.

Each push adds 1 to this worker's column of `dense`, `sparse` and `keyed`, so the weights count the
pushes. Each synchronous step adds 1 to all of `shared`. Any error ends it. It runs on the package
of any release.
"""

import json
import select
import sys

import numpy as np

import paramd

PUSHES_IN_FLIGHT = 4
ROWS = 20000
IDS = np.arange(0, ROWS, 37)


def main(address: str, rank: int, size: int) -> None:
    with (
        paramd.connect(address, timeout=120) as ps,
        ps.join("train", rank, size, lease=600, step_timeout=600) as group,
    ):
        dense, sparse, keyed, shared = (ps[name] for name in ("dense", "sparse", "keyed", "shared"))
        column = np.zeros((ROWS, size), np.float32)
        column[:, rank] = -1
        rows = IDS, column[: len(IDS)]
        pushes = steps = 0
        while not select.select([sys.stdin], [], [], 0)[0]:
            futures = [
                ps.push_async({dense: column, sparse: rows, keyed: rows})
                for _ in range(PUSHES_IN_FLIGHT)
            ]
            step = group.push({shared: np.full_like(column, -1)})
            for future in futures:
                future.result()
            pushes += len(futures)
            steps += 1
            assert (step.number, step.counted) == (steps, True), f"{step} was its step {steps}"
    print(json.dumps({"pushes": pushes, "steps": steps}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
