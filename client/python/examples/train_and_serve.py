"""Learns what users like, while another process serves the predictions from a replica.

    python train_and_serve.py [ADDRESS]

Without an address it starts a cluster of its own. The ratings are made up. Users and items have
64-bit hashes for ids, and new users keep arriving.
"""

import contextlib
import multiprocessing
import sys
import time

import numpy as np

import paramd

USERS, ITEMS, WIDTH, STEPS, BATCH = 2000, 200, 8, 600, 512


class World:
    """The same in both processes: each rating is the product of two hidden vectors."""

    def __init__(self):
        random = np.random.default_rng(0)
        self.user_ids = random.integers(2**64, size=USERS, dtype=np.uint64)
        self.item_ids = random.integers(2**64, size=ITEMS, dtype=np.uint64)
        self.tastes = random.normal(size=(USERS, 4)) / 2
        self.traits = random.normal(size=(ITEMS, 4))

    def ratings(self, random, count, arrived=USERS):
        users, items = random.integers(arrived, size=count), random.integers(ITEMS, size=count)
        ratings = (self.tastes[users] * self.traits[items]).sum(1)
        return self.user_ids[users], self.item_ids[items], ratings


def serve(address, serving, trained):
    user_ids, item_ids, ratings = World().ratings(np.random.default_rng(1), 5000)
    with paramd.connect(address) as ps, ps.replica(["users", "items"], interval=0.05) as replica:

        def report(label):
            users, known = replica["users"].lookup(user_ids, found=True)
            predictions = (users * replica["items"].lookup(item_ids)).sum(1)
            error = np.sqrt(np.mean((predictions - ratings) ** 2))
            print(f"{label}: age {replica.age:.3f} s, users {known.mean():4.0%}, error {error:.3f}")

        report("untrained")
        serving.set()
        while not trained.wait(0.25):
            report(" training")
        replica.sync()
        report("  trained")


def train(ps, users, items):
    world, random = World(), np.random.default_rng(2)
    for step in range(1, STEPS + 1):
        arrived = min(USERS, 2 * USERS * step // STEPS)
        user_ids, item_ids, ratings = world.ratings(random, BATCH, arrived)
        rows = ps.pull({users: user_ids, items: item_ids})
        errors = ((rows[users] * rows[items]).sum(1) - ratings)[:, None]
        ps.push({users: (user_ids, errors * rows[items]), items: (item_ids, errors * rows[users])})
        time.sleep(0.002)  # as if waiting for more ratings


def main(address=None):
    with contextlib.ExitStack() as stack:
        address = address or stack.enter_context(paramd.local_cluster()).address
        ps = stack.enter_context(paramd.connect(address))
        table = {"init": paramd.Normal(0, 0.1), "optimizer": paramd.Optimizer("adagrad", lr=0.3)}
        users = ps.create("users", (None, WIDTH), admit_after=2, **table)
        items = ps.create("items", (None, WIDTH), **table)

        processes = multiprocessing.get_context("spawn")  # a forked child could not connect
        serving, trained = processes.Event(), processes.Event()
        server = processes.Process(target=serve, args=(address, serving, trained), daemon=True)
        server.start()
        if not serving.wait(60):
            sys.exit("the serving process did not start")
        train(ps, users, items)
        trained.set()
        server.join()
        sys.exit(server.exitcode)


if __name__ == "__main__":
    main(*sys.argv[1:])
