"""Trains a small network with batch normalization on Fashion-MNIST, in synchronous steps.

    paramd &
    torchrun --nproc-per-node 2 fashion_mnist.py [ADDRESS]

The data is by Zalando Research, from Debian's dataset-fashion-mnist.
"""

import gzip
import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import paramd.torch

DATA = Path("/usr/share/datasets/fashion-mnist")
EPOCHS = 2


def read_bytes(name, header_size):
    content = bytearray(gzip.decompress((DATA / name).read_bytes()))
    return torch.frombuffer(content, dtype=torch.uint8, offset=header_size)


def read_images(part):
    images = read_bytes(f"{part}-images-idx3-ubyte.gz", 16).view(-1, 28 * 28)
    return TensorDataset(images, read_bytes(f"{part}-labels-idx1-ubyte.gz", 8).long())


def train(model, worker):
    dataset = read_images("train")
    sampler = DistributedSampler(dataset, num_replicas=worker.size, rank=worker.rank)
    batches = DataLoader(dataset, batch_size=128, sampler=sampler)
    optimizer = paramd.torch.Optimizer(worker, torch.optim.AdamW(model.parameters(), lr=3e-3))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * len(batches))
    for epoch in range(1, EPOCHS + 1):
        sampler.set_epoch(epoch)
        for images, labels in batches:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images / 255), labels)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            optimizer.step()
            schedule.step()
        print(f"worker {worker.rank}: epoch {epoch}, last loss {loss.item():.3f}")


@torch.no_grad()
def accuracy(model):
    images, labels = read_images("t10k").tensors
    return (model.eval()(images / 255).argmax(1) == labels).float().mean()


def main(address="127.0.0.1:7470"):
    model = nn.Sequential(
        nn.Linear(28 * 28, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 10)
    )
    with paramd.torch.Worker(
        model, address, mode="sync", name="fashion", share_buffers=True
    ) as worker:
        train(model, worker)
        worker.barrier()
        if worker.rank == 0:
            print(f"accuracy {accuracy(model):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
