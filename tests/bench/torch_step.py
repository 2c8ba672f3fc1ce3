"""A whole training step with 26 tables: paramd.torch, beside one process with PyTorch alone.

Both models start from the same weights and take the same batches, and must end with the same loss.
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

import paramd
import paramd.torch

TABLES, ROWS, WIDTH, BATCH = 26, 100_000, 16, 2048
BATCHES, ROUNDS, TURN_STEPS = 64, 9, 7
THREADS = {1, torch.get_num_threads()}  # each trainer is timed at its best


class Model(nn.Module):
    def __init__(self, bag: Callable[[Tensor], nn.Module]) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.top = nn.Sequential(nn.Linear(TABLES * WIDTH, 64), nn.ReLU(), nn.Linear(64, 1))
        self.bags = nn.ModuleList(bag(torch.randn(ROWS, WIDTH) / 100) for _ in range(TABLES))

    def forward(self, ids: Tensor) -> Tensor:
        return self.top(torch.cat([bag(each) for bag, each in zip(self.bags, ids, strict=True)], 1))


class Trainer:
    def __init__(
        self, batches: Tensor, client: paramd.Client | None = None, name: str = ""
    ) -> None:
        self.batches, self.steps = batches, 0
        self.times: dict[int, list[float]] = {threads: [] for threads in THREADS}
        self.prefetches = name == "prefetch"
        options = {"freeze": False, "mode": "sum", "sparse": True}
        kind = paramd.torch.EmbeddingBag if client else nn.EmbeddingBag
        self.model = Model(lambda rows: kind.from_pretrained(rows, **options))
        self.optimizer = torch.optim.Adagrad(self.model.parameters(), 0.01, eps=1e-6)
        if client:
            self.worker = paramd.torch.Worker(self.model, client, name=name, start="fresh")
            self.optimizer = paramd.torch.Optimizer(self.worker, self.optimizer)

    def step(self) -> None:
        ids = self.batches[self.steps % BATCHES]
        self.steps += 1
        self.optimizer.zero_grad()
        self.loss = (self.model(ids) - ids[0] % 2).square().mean()
        self.loss.backward()
        if self.prefetches:
            coming = self.batches[self.steps % BATCHES]
            self.worker.prefetch(dict(zip(self.model.bags, coming, strict=True)))
        self.optimizer.step()

    def take_turn(self) -> None:
        for threads, medians in self.times.items():
            torch.set_num_threads(threads)
            times = []
            for _ in range(TURN_STEPS):
                start = time.perf_counter()
                self.step()
                times.append(time.perf_counter() - start)
            medians.append(statistics.median(times))

    def best_median(self) -> float:
        return min(map(statistics.median, self.times.values()))


def main() -> None:
    torch.manual_seed(1)
    zipf = torch.arange(1, ROWS + 1) ** -1.05
    ranks = torch.multinomial(zipf, BATCHES * TABLES * BATCH, replacement=True)
    batches = torch.randperm(ROWS)[ranks].view(BATCHES, TABLES, BATCH, 1)
    with (
        paramd.local_cluster(1) as cluster,
        cluster.connect(transport="shm") as shm,
        cluster.connect(transport="tcp") as tcp,
    ):
        local = Trainer(batches)
        others = {
            "paramd, shared memory": Trainer(batches, shm, "shm"),
            "the same with prefetch": Trainer(batches, shm, "prefetch"),
            "paramd, TCP": Trainer(batches, tcp, "tcp"),
        }
        for _ in range(ROUNDS):
            for trainer in local, *others.values():
                trainer.take_turn()
    baseline = local.best_median()
    print(f"{'PyTorch alone':<26}{baseline * 1e3:8.2f} ms")
    for name, trainer in others.items():
        if not torch.isclose(trainer.loss, local.loss, rtol=0.02):
            sys.exit(f"{name}: the loss is {trainer.loss}, and PyTorch's {local.loss}")
        median = trainer.best_median()
        verdict = "met" if median <= baseline else "MISSED"
        print(f"{name:<26}{median * 1e3:8.2f} ms{median / baseline:7.2f}x   target 1x: {verdict}")


if __name__ == "__main__":
    main()
