"""A GPU worker's way through pinned buffers, with the CPU posing as the GPU."""

import copy

import pytest

import paramd

torch = pytest.importorskip("torch")

import paramd.torch  # noqa: E402
from paramd.torch import pinned  # noqa: E402


@pytest.fixture
def buffers(monkeypatch):
    """The shapes of the pinned buffers. A download arrives only when it is waited for."""
    shapes, downloads = [], []

    def empty(shape, dtype):
        shapes.append(shape)
        return torch.full(shape, torch.nan, dtype=dtype)

    def start_download(tensor):
        downloads.append((empty(tuple(tensor.shape), tensor.dtype), tensor.detach()))
        return downloads[-1][0]

    def wait_for(device):
        while downloads:
            torch.Tensor.copy_(*downloads.pop())

    for name, value in {
        "is_gpu": lambda device: True,
        "empty": empty,
        "start_download": start_download,
        "wait_for": wait_for,
    }.items():
        monkeypatch.setattr(pinned, name, value)
    return shapes


@pytest.mark.parametrize("ahead", [None, "prefetch", "overlap"])
def test_rows_and_gradients_go_through_them(ps, buffers, ahead):
    rows, linear = torch.randn(10, 4), torch.nn.Linear(4, 1)
    local, served = (
        torch.nn.Sequential(kind.from_pretrained(rows.clone(), freeze=False), copy.deepcopy(linear))
        for kind in (torch.nn.Embedding, paramd.torch.Embedding)
    )
    batches = torch.arange(9).view(3, 3)  # distinct, so that an overlap misses nothing
    with paramd.torch.Worker(served, ps, start="fresh") as worker:
        for model in local, served:
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            if model is served:
                optimizer = paramd.torch.Optimizer(worker, optimizer)
                buffers.clear()
            for step, ids in enumerate(batches):
                optimizer.zero_grad()
                model(ids).square().sum().backward()
                if ahead and model is served and step < 2:
                    worker.prefetch({served[0]: batches[step + 1]}, overlap=ahead == "overlap")
                optimizer.step()
        assert buffers.count((3, 4)) == buffers.count((1, 4)) == 6  # each way, in each step
        torch.testing.assert_close(dict(worker.state_dict()), dict(local.state_dict()))
