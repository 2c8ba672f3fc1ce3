"""What the tests of paramd.torch share: a model that can be local or remote, and its batches.

Importing this imports paramd.torch, or skips the importer where torch is absent.
"""

import pytest

import paramd

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import paramd.torch  # noqa: E402

ROWS, WIDTH, CLASSES = 200, 8, 4

# More threads only wait for each other on models as small as these.
torch.set_num_threads(1)


class Net(nn.Module):
    def __init__(self, library, seed=0, **bag_options):
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            rows = torch.randn(ROWS, WIDTH)
            self.mlp = nn.Sequential(nn.Linear(WIDTH, 16), nn.Tanh(), nn.Linear(16, CLASSES))
        self.bag = library.EmbeddingBag.from_pretrained(rows, freeze=False, **bag_options)

    def forward(self, ids):
        return self.mlp(self.bag(ids))


def batch(seed, size=6):
    """Ids with repeats that leave most rows out, and labels."""
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(ROWS, (size, 5), generator=generator)
    ids[:, 4] = ids[0, 0]
    return ids, torch.randint(CLASSES, (size,), generator=generator)


def loss_of(model, ids, labels):
    return nn.functional.cross_entropy(model(ids), labels)


def train_step(model, optimizer, ids, labels):
    optimizer.zero_grad()
    loss_of(model, ids, labels).backward()
    optimizer.step()


def assert_same_state(actual, expected, tolerance=1e-5):
    torch.testing.assert_close(dict(actual), dict(expected), rtol=0, atol=tolerance)


class Twins:
    """One model twice: trained by PyTorch alone, and on the servers."""

    def __init__(self, client, make_optimizer, make_model=Net, lazy=False, **worker_options):
        self.local, self.remote = make_model(nn), make_model(paramd.torch)
        self.worker = paramd.torch.Worker(self.remote, client, **worker_options)
        self.local_optimizer = make_optimizer(self.local)
        self.optimizer = paramd.torch.Optimizer(self.worker, make_optimizer(self.remote), lazy=lazy)

    def __iter__(self):
        return iter([(self.local, self.local_optimizer), (self.remote, self.optimizer)])

    def train(self, steps):
        for model, optimizer in self:
            for step in range(steps):
                train_step(model, optimizer, *batch(step))

    def assert_same(self, tolerance=1e-5):
        assert_same_state(self.worker.state_dict(), self.local.state_dict(), tolerance)


def adam(model):
    return torch.optim.Adam(model.parameters(), lr=0.01)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1)
