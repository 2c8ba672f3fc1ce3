"""run_kernel.py adam|rowwise_adagrad: times PyTorch's or FBGEMM's kernel alone, on one thread.

The shapes are those of `bench --kernel`.
"""

import sys

import torch

from workloads import BATCHES, take_turns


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


def rowwise_adagrad():
    """The backward pass of bags of one row, which is where FBGEMM has its update."""
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as training
    from fbgemm_gpu.split_embedding_configs import EmbOptimType

    rows, width, count = 1_000_000, 64, 4096
    table = training.SplitTableBatchedEmbeddingBagsCodegen(
        [(rows, width, training.EmbeddingLocation.HOST, training.ComputeDevice.CPU)],
        optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
    )
    ids = torch.randperm(rows).repeat(2)[: BATCHES * count].view(BATCHES, count)
    offsets, gradient = torch.arange(count + 1), torch.randn(count, width) * 0.01
    outputs = [table(batch, offsets) for batch in ids]
    weights = table.split_embedding_weights()[0]
    return lambda batch: outputs[batch].backward(gradient, retain_graph=True), weights


if __name__ == "__main__":
    torch.set_num_threads(1)
    step, weights = {"adam": fused_adam, "rowwise_adagrad": rowwise_adagrad}[sys.argv[1]]()
    before = weights.clone()
    take_turns(step)
    if torch.equal(before, weights):
        sys.exit("the kernel did not update the weights")
