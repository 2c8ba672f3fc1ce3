"""Times PyTorch's fused Adam alone, on one thread.

The shapes are those of `bench --kernel adam`.
"""

import sys

import torch

from workloads import take_turns


def fused_adam():
    weights, m, v = (torch.zeros(4096, 1024) for _ in range(3))
    gradient, t = torch.randn(4096, 1024) * 0.01, torch.zeros(())
    options = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.0, "eps": 1e-8}

    def step(_):
        t.add_(1)
        torch._fused_adam_(
            [weights], [gradient], [m], [v], [], [t], amsgrad=False, maximize=False, **options
        )

    return step, weights


if __name__ == "__main__":
    torch.set_num_threads(1)
    step, weights = fused_adam()
    before = weights.clone()
    take_turns(step)
    if torch.equal(before, weights):
        sys.exit("the kernel did not update the weights")
