"""Runs the example's training script, and holds it at the moment that a test has chosen.

The test makes the file hold-step-N or hold-write-N in the job's directory. Rank 0 makes `held` on
coming to that step, or to writing that step's state, and goes on when the test's file is gone.
"""

import os
import time
from pathlib import Path

import example

batch_of, write = example.batch_of, example.write


def hold(moment: str) -> None:
    if (order := Path(f"hold-{moment}")).exists():
        Path("held").touch()
        while order.exists():
            time.sleep(0.1)


def held_batch_of(step):
    if os.environ["RANK"] == "0":
        hold(f"step-{step}")
        with open("steps", "a") as steps:
            print(step, file=steps)
    return batch_of(step)


def held_write(state, path):
    hold(f"write-{state.get('step')}")
    write(state, path)


example.batch_of, example.write = held_batch_of, held_write
example.main()
