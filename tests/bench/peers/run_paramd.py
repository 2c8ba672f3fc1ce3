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
        counted = {table.step for table in tables}

    pushes = merged_pushes(workload, batches, gradients(workload), samples)
    expected = replay(workload, before, pushes, steps)
    error = np.abs(after - expected).max() / np.abs(expected - before).max()
    if counted != {steps} or not error < (1e-2 if manner == "16-bit" else 1e-3):
        sys.exit(f"{name}: {counted} of {steps} steps counted; off by {error:.1e} of the change")


if __name__ == "__main__":
    main(*sys.argv[1:])
