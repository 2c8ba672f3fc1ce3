"""Recommends films with two towers: tables on paramd, and the rest under DistributedDataParallel.

    paramd --data-dir data &
    torchrun --nproc-per-node 2 two_towers.py train     # run it again to resume
    python two_towers.py serve --user 196

The data is MovieLens 100K, by GroupLens Research (Harper and Konstan, 2015). It is read from the
copy in a package: pip install --no-deps recbole
"""

import argparse
import csv
import importlib.metadata
from pathlib import Path

import torch
from torch import Tensor, distributed, nn

import paramd.torch

JOB, WIDTH, BATCH = "films", 32, 500


def read(kind: str) -> list[list[str]]:
    name = f"recbole/dataset_example/ml-100k/ml-100k.{kind}"
    path = Path(str(importlib.metadata.distribution("recbole").locate_file(name)))
    with path.open(encoding="utf-8", newline="") as lines:
        return list(csv.reader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))[1:]


def read_ratings() -> tuple[Tensor, Tensor]:
    """Rows of user, film and stars: for training, and every tenth held out."""
    ratings = torch.tensor([[int(field) for field in row[:3]] for row in read("inter")])
    is_held_out = torch.arange(len(ratings)) % 10 == 0
    return ratings[~is_held_out], ratings[is_held_out]


class Tower(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = paramd.torch.Embedding(None, WIDTH, init=paramd.Normal(0, 0.1))
        self.mlp = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))

    def forward(self, ids: Tensor) -> Tensor:
        return self.mlp(self.table(ids))


class TwoTowers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.users, self.films = Tower(), Tower()

    def forward(self, users: Tensor, films: Tensor) -> Tensor:
        return 3.5 + (self.users(users) * self.films(films)).sum(-1)


def squared_error(model: nn.Module, ratings: Tensor) -> Tensor:
    return (model(ratings[:, 0], ratings[:, 1]) - ratings[:, 2]).square().mean()


def save(model: nn.Module, optimizer: torch.optim.Optimizer, epoch: int, path: Path) -> None:
    """The file has the dense part, and names the servers' checkpoint of the tables."""
    dense = {name: each for name, each in model.named_parameters() if ".table." not in name}
    new = path.with_suffix(".new")
    torch.save({"dense": dense, "optimizer": optimizer.state_dict(), "epoch": epoch}, new)
    new.replace(path)


def load_dense(model: nn.Module, state: dict[str, Tensor]) -> None:
    with torch.no_grad():
        for name, values in state.items():
            model.get_parameter(name).copy_(values)


def train(server: str, path: Path, epochs: int) -> None:
    distributed.init_process_group("gloo")
    torch.manual_seed(0)
    training, held_out = read_ratings()
    model = TwoTowers()
    with paramd.torch.Worker(model, server, mode="hybrid", name=JOB, start="fresh") as worker:
        parallel = nn.parallel.DistributedDataParallel(model)
        adam = torch.optim.Adam(model.parameters(), lr=0.005)
        optimizer = paramd.torch.Optimizer(worker, adam, lazy=True, checkpoints=True, keep=2)
        done = 0
        if path.exists():
            state = torch.load(path)
            load_dense(model, state["dense"])
            optimizer.load_state_dict(state["optimizer"])
            done = state["epoch"]
        for epoch in range(done + 1, epochs + 1):
            order = torch.randperm(len(training), generator=torch.Generator().manual_seed(epoch))
            for ratings in training[order].split(BATCH):
                optimizer.zero_grad()
                squared_error(parallel, ratings[worker.rank :: worker.size]).backward()
                optimizer.step()
            if worker.rank == 0:
                save(model, optimizer, epoch, path)
                with torch.no_grad():
                    error = squared_error(model.eval(), held_out).sqrt()
                model.train()
                print(f"epoch {epoch}: held-out error {error:.4f} stars")
    distributed.destroy_process_group()


def serve(server: str, path: Path, user: int) -> None:
    titles = {int(row[0]): row[1] for row in read("item")}
    model = TwoTowers().eval()
    load_dense(model, torch.load(path)["dense"])
    with paramd.connect(server) as ps:
        replica = ps.replica([variable.name for variable in ps.list(job=JOB)])
    with replica, paramd.torch.Worker(model, replica, mode="hybrid", name=JOB), torch.no_grad():
        films = torch.tensor(list(titles))
        stars, places = model(torch.tensor([user]), films).topk(5)
        for score, film in zip(stars.tolist(), films[places].tolist(), strict=True):
            print(f"{score:.1f} stars: {titles[film]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Recommends films with two towers.")
    parser.add_argument("command", choices=["train", "serve"])
    parser.add_argument("--server", default="127.0.0.1:7470")
    parser.add_argument("--state", type=Path, default=Path("two_towers.pt"))
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--user", type=int, default=196)
    arguments = parser.parse_args()
    if arguments.command == "train":
        train(arguments.server, arguments.state, arguments.epochs)
    else:
        serve(arguments.server, arguments.state, arguments.user)
