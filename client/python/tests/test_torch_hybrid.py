"""Tables on paramd, and the rest under DistributedDataParallel. The ranks run this file."""

import sys

import pytest

import paramd
from test_torch_support import Net, assert_same_state, batch, loss_of, nn, torch
from torchrun import torchrun

DDP = nn.parallel.DistributedDataParallel


def optimizers(model):
    """The second has no counterpart on the servers."""
    return torch.optim.AdamW(model.bag.parameters(), 0.05), torch.optim.NAdam(
        model.mlp.parameters()
    )


def train(model, all_optimizers, share):
    scaler = torch.amp.GradScaler("cpu")
    for step in range(6):
        for part in range(2):  # accumulated
            ids, labels = batch(2 * step + part, size=8)
            scaler.scale(loss_of(model, ids[share], labels[share])).backward()
        for each in all_optimizers:
            scaler.unscale_(each)
        nn.utils.clip_grad_norm_(model.parameters(), 0.2)
        for each in all_optimizers:
            scaler.step(each)
            each.zero_grad()
        scaler.update()


def two_ranks_match_one_process(address, rank):
    expected = Net(nn)
    train(expected, optimizers(expected), slice(None))
    model = paramd.torch.convert(Net(nn))
    wrapped = DDP(model)
    with paramd.torch.Worker(wrapped, address, mode="hybrid", start="fresh") as worker:
        optimizer = paramd.torch.Optimizer(worker, *optimizers(model))
        train(wrapped, [optimizer], slice(rank, None, 2))
        assert_same_state(model.state_dict(), expected.state_dict())
        assert list(worker.client) == ["model/bag.weight"]


def a_rank_may_look_nothing_up(address, rank):
    class Sometimes(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.bias = (
                paramd.torch.Embedding(2, 1, init=0.0),
                nn.Parameter(torch.ones(1)),
            )

        def forward(self):
            return self.bias + (self.table(torch.tensor([1])) if rank else 0)

    model = Sometimes()
    with paramd.torch.Worker(model, address, mode="hybrid", start="fresh") as worker:
        wrapped = DDP(model)
        optimizer = paramd.torch.Optimizer(worker, torch.optim.SGD(model.parameters(), 1))
        wrapped().sum().backward()
        optimizer.step()
        assert model.table.weight.flatten().tolist() == [0, -0.5]


def other_ways_with_ddp_are_refused(address, rank):
    def step(model, wrapped, name, trained=None, **options):
        with paramd.torch.Worker(model, address, name=name, **options) as worker:
            sgd = torch.optim.SGD((trained or model).parameters())
            optimizer = paramd.torch.Optimizer(worker, sgd)
            wrapped = wrapped or DDP(model)
            loss_of(wrapped, *batch(rank)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()

    with pytest.raises(paramd.Error, match="once for each rank"):
        step(Net(paramd.torch), None, "twice")
    model = Net(paramd.torch)
    with pytest.raises(paramd.Error, match="make the Worker before DDP"):
        step(model, DDP(model), "late", mode="hybrid")
    model = Net(paramd.torch)
    with pytest.warns(paramd.torch.StateWarning, match="no DistributedDataParallel"):
        step(model, model, "unwrapped", mode="hybrid")
    model = Net(paramd.torch)
    with pytest.raises(paramd.Error, match="this rank's own"):
        step(model, None, "clipped", model.bag, upload_frozen=False)


def test_two_ranks(cluster):
    assert torchrun(__file__, cluster.address).count("all is well") == 2


def test_it_needs_a_process_group(ps):
    model = Net(paramd.torch)
    worker = paramd.torch.Worker(model, ps, mode="hybrid", rank=0, size=2)
    with pytest.raises(paramd.Error, match="init_process_group"):
        paramd.torch.Optimizer(worker, *optimizers(model))


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    for check in (
        two_ranks_match_one_process,
        a_rank_may_look_nothing_up,
        other_ways_with_ddp_are_refused,
    ):
        check(sys.argv[1], torch.distributed.get_rank())
    torch.distributed.destroy_process_group()
    print("all is well")
