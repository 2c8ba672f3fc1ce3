"""A table that gets more rows, as under resize_token_embeddings, trains as in PyTorch."""

import copy

import pytest

import paramd
from moving import in_thread
from support import Cluster
from test_torch_support import nn, torch


@pytest.fixture
def cluster(tmp_path):
    with Cluster(2, "--threads=2", f"--data-dir={tmp_path}") as daemons:
        yield daemons


class Tied(nn.Module):
    def __init__(self, rows=10):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Embedding(rows, 4)
        self.head = nn.Linear(4, rows, bias=False)
        self.head.weight = self.table.weight

    def forward(self, ids):
        return nn.functional.cross_entropy(self.head(self.table(ids)), ids.flip(0))


def resize(model, rows):
    """As transformers does."""
    values = torch.linspace(-1, 1, rows * 4).reshape(rows, 4)
    kept = min(rows, len(model.table.weight))
    values[:kept] = model.table.weight.data[:kept]
    model.table.weight.data = values


def train(model, optimizer):
    """It returns the last loss, which keeps its graph."""
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(torch.arange(len(model.table.weight) - 5, len(model.table.weight)))
        loss.backward()
        optimizer.step()
    return loss


def sgd(model, worker=None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    return paramd.torch.Optimizer(worker, optimizer) if worker else optimizer


def assert_same(model, local):
    torch.testing.assert_close(model.state_dict(), local.state_dict())


@pytest.mark.parametrize("moment", ["converted", "with a worker", "in training", "resumed"])
def test_it_trains_as_pytorch_does_whenever_it_grows(ps, moment):
    local = Tied()
    model = paramd.torch.convert(copy.deepcopy(local))
    if moment == "converted":
        resize(model, 15)
    worker = paramd.torch.Worker(model, ps, start="fresh")
    if moment in ("in training", "resumed"):
        optimizer = sgd(model, worker)
        loss = train(model, optimizer)
        assert loss.item() == pytest.approx(train(local, sgd(local)).item())
    if moment == "resumed":
        worker.close()
        model = paramd.torch.convert(Tied())
        worker = paramd.torch.Worker(model, ps, start="resume")
    if moment != "converted":
        resize(model, 15)
    local.zero_grad()
    resize(local, 15)
    train(model, optimizer if moment == "in training" else sgd(model, worker))
    train(local, sgd(local))
    assert_same(model, local)
    assert model.table.variable.shape == (15, 4)


def test_the_optimizer_keeps_its_state_and_new_rows_are_drawn_on_the_servers(ps):
    table = paramd.torch.Embedding(10, 4, init=0.5)
    worker = paramd.torch.Worker(table, ps, start="fresh")
    optimizer = paramd.torch.Optimizer(worker, torch.optim.Adam(table.parameters(), lr=0.1))
    table(torch.tensor([3])).sum().backward()
    optimizer.step()
    table.grow(12)  # with that gradient still there
    table(torch.tensor([11])).sum().backward()
    optimizer.step()
    weights = table.variable.pull()[:, 0]
    assert weights[3] == pytest.approx(0.3) and weights[10] == 0.5 and weights[11] < 0.5
    with pytest.raises(paramd.InvalidError, match="can grow but not shrink"):
        table.weight.data = torch.zeros(5, 4)


def test_what_another_worker_has_pushed_meanwhile_stays(ps):
    table = paramd.torch.Embedding(10, 4, init=0.5)
    sgd(table, paramd.torch.Worker(table, ps, start="fresh"))
    values = torch.cat([table.weight.detach(), torch.zeros(2, 4)])
    values[1] = 2
    table.variable.push(torch.ones(1, 4), ids=[7], lr=1)
    table.weight.data = values
    assert table.variable.pull([0, 1, 7, 11])[:, 0].tolist() == [0.5, 2, -0.5, 0]


def test_new_rows_are_drawn_also_if_the_old_ones_were_read(ps):
    table = paramd.torch.Embedding(10, 4)
    assert table.weight.all()
    sgd(table, paramd.torch.Worker(table, ps, start="fresh"))
    table.grow(12)
    assert table.variable.pull().all()


@pytest.mark.parametrize("change", ["load", "restore", "write"])
def test_rows_that_were_read_before_this_worker_changed_them_come_back(ps, change):
    table = paramd.torch.Embedding(10, 4, init=0.5)
    worker = paramd.torch.Worker(table, ps, start="fresh")
    optimizer = sgd(table, worker)
    worker.save("c")
    table(torch.tensor([3])).sum().backward()
    optimizer.step()
    values = torch.cat([table.weight.detach(), torch.zeros(2, 4)])
    if change == "load":
        table.load_state_dict({"weight": torch.ones(10, 4)})
    elif change == "restore":
        worker.restore("c")
    else:
        table.weight.data[3].fill_(7)  # through a view, so it is not yet written back
    table.weight.data = values.clone()
    assert table.variable.pull().tolist() == values.tolist()


@pytest.mark.parametrize("how", ["written", "loaded"])
def test_new_rows_are_not_drawn_from_an_init_that_was_replaced(ps, how):
    table = paramd.torch.Embedding(10, 4)
    assert table.weight.all()
    if how == "written":
        table.weight.data.mul_(0)
    else:
        table.load_state_dict({"weight": torch.zeros(10, 4)})
    sgd(table, paramd.torch.Worker(table, ps, start="fresh"))
    table.grow(12)
    assert not table.variable.pull().any()


def test_a_refused_growth_changes_nothing(ps):
    model = paramd.torch.convert(Tied())
    optimizer = sgd(model, paramd.torch.Worker(model, ps, name="j", start="fresh"))
    ps.set_quota("j", 1000)
    with pytest.raises(paramd.ExhaustedError, match="quota"):
        model.table.grow(10_000)
    train(model, optimizer)
    assert model.table.variable.shape == (10, 4)


def test_a_restore_that_a_growth_meets_is_reported_once(ps, cluster):
    model = paramd.torch.convert(Tied())
    optimizer = sgd(model, paramd.torch.Worker(model, ps, start="fresh"))
    ps.save("c")
    train(model, optimizer)
    cluster.shards[0].paramctl("restore", "c")
    with pytest.raises(paramd.StateLostError):
        model.table.grow(15)
        train(model, optimizer)
    train(model, optimizer)
    assert model.table.variable.shape == (15, 4)


@pytest.mark.parametrize("then", ["step", "save"])
def test_an_output_bias_grows_with_the_table(ps, then):
    local = Tied()
    local.head.bias = nn.Parameter(torch.zeros(10))
    model = paramd.torch.convert(copy.deepcopy(local))
    worker = paramd.torch.Worker(model, ps, start="fresh")
    for each, optimizer in (model, sgd(model, worker)), (local, sgd(local)):
        train(each, optimizer)
        optimizer.zero_grad()
        resize(each, 15)
        each.head.bias.data = nn.functional.pad(each.head.bias.data, (0, 5), value=0.25)
        if then == "save" and each is model:
            worker.save("c")
            worker.restore("c")
        train(each, optimizer)
    assert_same(model, local)


def test_a_layer_that_the_resize_replaces_is_an_error(ps):
    model = Tied()
    model.head = nn.Linear(4, 10)
    optimizer = sgd(model, paramd.torch.Worker(paramd.torch.convert(model), ps, start="fresh"))
    resize(model, 15)
    model.head = nn.Linear(4, 15)
    with pytest.raises(paramd.InvalidError, match="the resize has replaced"):
        train(model, optimizer)
    with pytest.raises(paramd.InvalidError):
        train(model, optimizer)


def test_workers_grow_it_together(cluster):
    def work(rank):
        model = paramd.torch.convert(models[rank])
        options = {"mode": "sync", "start": "fresh", "rank": rank, "size": 2}
        with paramd.torch.Worker(model, cluster.address, **options) as worker:
            optimizer = sgd(model, worker)
            train(model, optimizer)
            resize(model, 15)
            train(model, optimizer)
            assert_same(model, local)

    local, models = Tied(), [Tied(), Tied()]
    train(local, sgd(local))
    local.zero_grad()
    resize(local, 15)
    train(local, sgd(local))
    for future in [in_thread(work, rank) for rank in range(2)]:
        future.result()


def test_a_model_of_the_old_size_carries_on_but_does_not_resume(ps, cluster):
    local = Tied()
    model = paramd.torch.convert(copy.deepcopy(local))
    optimizer = sgd(model, paramd.torch.Worker(model, ps, start="fresh"))
    train(model, optimizer)
    cluster.shards[0].paramctl("grow", model.table.variable.name, 20)
    train(model, optimizer)
    for _ in range(2):
        train(local, sgd(local))
    assert_same(model, local)
    with pytest.raises(paramd.InvalidError, match="resize the model before"):
        later = paramd.torch.convert(Tied())
        sgd(later, paramd.torch.Worker(later, cluster.address, start="resume"))
