"""Trains a small model on made-up data under train.sbatch, and resumes where it last saved.

The table is on paramd, and the rest under DistributedDataParallel.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn

import paramd.torch

JOB, ROWS, WIDTH, BATCH = "example", 10_000, 16, 256


def batch_of(step: int) -> tuple[Tensor, Tensor]:
    """It depends on the step alone, so that a run on any number of workers can go on from there."""
    ids = torch.randint(ROWS, (BATCH,), generator=torch.Generator().manual_seed(step))
    return ids, ids.sin()


def write(state: dict[str, Any], path: Path) -> None:
    """Replaces the file in one move, which has reached the disk on return."""
    new = path.with_suffix(".new")
    with new.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    new.replace(path)
    directory = os.open(path.parent, os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)


def save(
    worker: paramd.torch.Worker, optimizer: torch.optim.Optimizer, step: int, path: Path
) -> None:
    """The file names the shards' checkpoint, so a kill at any point leaves a matching pair."""
    state = optimizer.state_dict()  # which saves the table and its slots
    write({"model": worker.model.state_dict(), "optimizer": state, "step": step}, path)
    # The optimizer's own `keep` would delete checkpoints before the new file is safe.
    for checkpoint in worker.client.checkpoints(job=JOB):
        if checkpoint.name != state["paramd_checkpoint"]["name"]:
            worker.client.delete_checkpoint(checkpoint.name, job=JOB)
    print(f"saved step {step}", flush=True)


def resume(worker: paramd.torch.Worker, optimizer: torch.optim.Optimizer, path: Path) -> int:
    """Gives the number of steps that are done. Rank 0 reads, lest a node's cache be stale."""
    states = [torch.load(path) if worker.rank == 0 and path.exists() else None]
    distributed.broadcast_object_list(states)
    if (state := states[0]) is None:
        return 0
    worker.model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    if worker.rank == 0:
        print(f"resumed from step {state['step']}", flush=True)
    return int(state["step"])


def must_stop() -> bool:
    """Rank 0 decides, so that all workers stop after the same step."""
    answer = torch.tensor(distributed.get_rank() == 0 and Path(os.environ["STOP_FILE"]).exists())
    distributed.broadcast(answer, 0)
    return bool(answer)


def train(steps: int, save_every: int) -> None:
    folder = Path(os.environ["STATE_DIR"])
    torch.manual_seed(0)
    table = paramd.torch.Embedding(ROWS, WIDTH, init=paramd.Normal(0, 0.1), in_state_dict=False)
    model = nn.Sequential(table, nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1))
    server = os.environ["PARAMD_SERVER"]
    with paramd.torch.Worker(model, server, mode="hybrid", name=JOB, start="fresh") as worker:
        parallel = nn.parallel.DistributedDataParallel(model)
        adam = torch.optim.Adam(model.parameters(), lr=0.01)
        optimizer = paramd.torch.Optimizer(worker, adam, lazy=True, checkpoints=True)
        done = resume(worker, optimizer, folder / "state.pt")
        for step in range(done + 1, steps + 1):
            ids, targets = (each[worker.rank :: worker.size] for each in batch_of(step))
            optimizer.zero_grad()
            # The workers' mean is then the batch's mean, even if their shares are unequal.
            loss = (parallel(ids).squeeze(1) - targets).square().sum() * worker.size / BATCH
            loss.backward()
            optimizer.step()

            is_stopping = step < steps and must_stop()
            if is_stopping or step == steps or step % save_every == 0:
                if worker.rank == 0:
                    save(worker, optimizer, step, folder / "state.pt")
                distributed.barrier()  # no worker touches the table during the save
            if is_stopping:
                Path(os.environ["REQUEUE_FILE"]).touch()
                return
        if worker.rank == 0:
            write(worker.state_dict(), folder / "model.pt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--save-every", type=int, default=1000, metavar="STEPS")
    arguments = parser.parse_args()
    distributed.init_process_group("gloo")
    train(arguments.steps, arguments.save_every)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
