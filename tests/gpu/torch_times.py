#!/usr/bin/env python3
"""Times PyTorch's fused Adam and SparseAdam for kernel_bench, which chooses the sizes.

Prints the two median step times in seconds, and PyTorch's version. PyTorch gets its best case:
gradients are on the device and coalesced, and no step waits for the one before.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable

EXIT_SKIPPED = 77
GRADIENT_STDDEV = 0.01

try:
    import torch
except ImportError as missing:
    print(missing)
    sys.exit(EXIT_SKIPPED)

Step = Callable[[int], None]


def seconds_on_cpu(step: Step, steps: int) -> list[float]:
    marks = [time.perf_counter()]
    for number in range(steps):
        step(number)
        marks.append(time.perf_counter())
    return [end - start for start, end in zip(marks, marks[1:], strict=False)]


def seconds_on_gpu(step: Step, steps: int) -> list[float]:
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(steps + 1)]
    marks[0].record()
    for number in range(steps):
        step(number)
        marks[number + 1].record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in zip(marks, marks[1:], strict=False)]


def median_seconds(
    optimizer: torch.optim.Optimizer, gradients: list[torch.Tensor], plan: argparse.Namespace
) -> float:
    weights = optimizer.param_groups[0]["params"][0]

    def step(number: int) -> None:
        weights.grad = gradients[number % len(gradients)]
        optimizer.step()

    measure = seconds_on_gpu if weights.is_cuda else seconds_on_cpu
    seconds = measure(step, plan.warm_up_steps + plan.timed_steps)
    if not 0 < weights.detach().norm().item() < float("inf"):
        sys.exit(f"{type(optimizer).__name__} did not update the weights")
    return statistics.median(seconds[plan.warm_up_steps :])


def time_fused_adam(plan: argparse.Namespace) -> float:
    weights = torch.zeros(plan.dense_elements, device=plan.device, requires_grad=True)
    gradient = GRADIENT_STDDEV * torch.randn_like(weights)
    return median_seconds(torch.optim.Adam([weights], fused=True), [gradient], plan)


def time_sparse_adam(plan: argparse.Namespace) -> float:
    weights = torch.zeros(plan.rows, plan.width, device=plan.device, requires_grad=True)
    values = GRADIENT_STDDEV * torch.randn(plan.pushed_rows, plan.width, device=plan.device)
    ids = torch.randperm(plan.rows, device=plan.device)[: plan.batches * plan.pushed_rows]
    # The batches share their values, as kernel_bench's do, so that both find them in the cache.
    gradients = [
        torch.sparse_coo_tensor(
            batch.sort().values[None],
            values,
            weights.shape,
            is_coalesced=True,
            check_invariants=True,
        )
        for batch in ids.split(plan.pushed_rows)
    ]
    return median_seconds(torch.optim.SparseAdam([weights]), gradients, plan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", type=torch.device)
    for name in (
        "warm_up_steps",
        "timed_steps",
        "dense_elements",
        "rows",
        "width",
        "pushed_rows",
        "batches",
    ):
        parser.add_argument(name, type=int)
    plan = parser.parse_args()
    if plan.device.type == "cuda":
        if not torch.cuda.is_available():
            print(f"PyTorch {torch.__version__} cannot use CUDA here")
            sys.exit(EXIT_SKIPPED)
        torch.cuda.set_device(plan.device)
    torch.manual_seed(1)
    print(time_fused_adam(plan), time_sparse_adam(plan), torch.__version__)


if __name__ == "__main__":
    main()
