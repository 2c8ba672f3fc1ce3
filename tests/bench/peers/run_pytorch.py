"""run_pytorch.py WORKLOAD tcp|shm: times a parameter server on PyTorch's RPC.

It has one call for all variables, and fused optimizers where there are any.
"""

import multiprocessing
import os
import sys
import warnings

import torch
from torch.distributed import rpc

from workloads import MOMENTUM, WORKLOADS, free_port, gradients, id_batches, take_turns

warnings.filterwarnings("ignore")
held = {}


def create(name):
    workload = WORKLOADS[name]
    held["all"] = torch.randn(workload.variables, workload.rows, workload.width) * 0.01
    tables = held["tables"] = list(held["all"])
    optimizer, options = {
        "sgd": (torch.optim.SGD, {}),
        "adagrad": (torch.optim.Adagrad, {}),
        "lazy_adam": (torch.optim.SparseAdam, {}),
        "momentum": (torch.optim.SGD, {"momentum": MOMENTUM, "fused": True}),
        "adam": (torch.optim.Adam, {"fused": True}),
    }[workload.rule]
    held["optimizer"] = optimizer(tables, workload.lr, **options)


def pull(ids):
    if ids is None:
        return held["all"]
    return torch.stack([t.index_select(0, i) for t, i in zip(held["tables"], ids, strict=True)])


def push(ids, values):
    for k, (table, g) in enumerate(zip(held["tables"], values, strict=True)):
        table.grad = g if ids is None else torch.sparse_coo_tensor(ids[k][None], g, table.shape)
    held["optimizer"].step()


def join(rank, port, transport):
    tcp_only = {"_transports": ["uv"], "_channels": ["basic"]} if transport == "tcp" else {}
    options = rpc.TensorPipeRpcBackendOptions(init_method=f"tcp://127.0.0.1:{port}", **tcp_only)
    rpc.init_rpc(("ps", "worker")[rank], rank=rank, world_size=2, rpc_backend_options=options)


def serve(port, transport):
    join(0, port, transport)
    rpc.shutdown()


def main(name, transport):
    os.environ.update(TP_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    port = free_port()
    spawning = multiprocessing.get_context("spawn")
    spawning.Process(target=serve, args=(port, transport), daemon=True).start()
    join(1, port, transport)
    workload = WORKLOADS[name]
    rpc.rpc_sync("ps", create, (name,))
    batches = [torch.tensor(ids) if workload.ids else None for ids in id_batches(workload)]
    values = torch.from_numpy(gradients(workload))

    def step(batch):
        rpc.rpc_sync("ps", pull, (batches[batch],))
        rpc.rpc_sync("ps", push, (batches[batch], values))

    take_turns(step)
    rpc.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
