"""run_paramd.py WORKLOAD MANNER: times paramd, and then checks its weights against a reference."""

import sys

import numpy as np

import paramd
from reference import merged_pushes, replay, sample_rows
from workloads import BATCHES, MOMENTUM, WORKLOADS, gradients, id_batches, take_turns


def make_step(client, tables, workload, manner):
    """Only `plain` is timed as the peers are. Each step's dicts are made in the step."""
    batches, values = id_batches(workload), list(gradients(workload))
    wire = "bfloat16" if manner == "16-bit" else None

    def wanted(batch):
        if workload.ids:
            return dict(zip(tables, batches[batch % BATCHES], strict=True))
        return dict.fromkeys(tables)

    def pushed(rows):
        given = zip(rows.values(), values, strict=True) if workload.ids else values
        return dict(zip(tables, given, strict=True))

    def plain(batch):
        rows = wanted(batch)
        client.pull(rows, wire=wire)
        client.push(pushed(rows), wire=wire)

    def one_call(batch):
        client.push_pull(pushed(wanted(batch)), wanted(batch + 1))

    def prefetch(batch):
        coming = client.pull_async(wanted(batch + 1))
        client.push(pushed(wanted(batch)))
        coming.result()

    return {"one-call": one_call, "prefetch": prefetch}.get(manner, plain)


def check_pull(client, tables, batch, manner):
    """One such as those that were timed, against pulls of distinct ids."""
    wanted = {table: ids if len(ids) else None for table, ids in zip(tables, batch, strict=True)}
    if manner == "one-call":
        gradient = np.ones((len(batch[0]) or tables[0].shape[0], tables[0].shape[1]), np.float32)
        pulled = client.push_pull({table: (ids, gradient) for table, ids in wanted.items()}, wanted)
    elif manner == "prefetch":
        pulled = client.pull_async(wanted).result()
    else:
        pulled = client.pull(wanted, wire="bfloat16" if manner == "16-bit" else None)
    for table, ids in wanted.items():
        distinct, places = np.unique(
            range(table.shape[0]) if ids is None else ids, return_inverse=True
        )
        tolerance = 2**-8 if manner == "16-bit" else 0
        np.testing.assert_allclose(pulled[table], table.pull(distinct)[places], rtol=tolerance)


def main(name, manner):
    workload = WORKLOADS[name]
    options = {"momentum": MOMENTUM} if workload.rule == "momentum" else {}
    optimizer = paramd.Optimizer(workload.rule, lr=workload.lr, **options)
    batches = id_batches(workload)
    samples = [sample_rows(workload, batches, v) for v in range(workload.variables)]
    with paramd.local_cluster(1) as cluster, cluster.connect() as client:
        shape, init = (workload.rows, workload.width), paramd.Normal(0, 0.01)
        tables = [
            client.create(f"table{v}", shape, init=init, optimizer=optimizer)
            for v in range(workload.variables)
        ]

        def sampled_weights():
            return np.concatenate([*client.pull(dict(zip(tables, samples, strict=True))).values()])

        before = sampled_weights()
        steps = take_turns(make_step(client, tables, workload, manner))
        after = sampled_weights()
        # Adam's steps hardly depend on the size of the gradients, but this does.
        squares = tables[0].slot("v", samples[0]) if "adam" in workload.rule else None
        counted = {table.step for table in tables}
        check_pull(client, tables, batches[0], manner)

    pushes = merged_pushes(workload, batches, gradients(workload), samples)
    expected, expected_squares = replay(workload, before, pushes, steps)
    tolerance = 2e-2 if manner == "16-bit" else 2e-3
    change = np.abs(expected - before).max(axis=1, keepdims=True)
    assert counted == {steps}, f"{name}: {counted} of {steps} steps were counted"
    assert (np.abs(after - expected) <= tolerance * change).all(), f"{name}: wrong weights"
    if squares is not None:
        largest = expected_squares.max(axis=1, keepdims=True)
        assert (np.abs(squares - expected_squares) <= tolerance * largest).all(), f"{name}: wrong v"


if __name__ == "__main__":
    main(*sys.argv[1:])
