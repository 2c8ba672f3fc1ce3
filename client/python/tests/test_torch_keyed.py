"""Keyed tables, against PyTorch's modules with a row for each of their keys."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import paramd
from support import EDGE_KEYS, all_keys
from test_torch_support import nn, sgd, torch

KEYS = torch.tensor(sorted({*EDGE_KEYS, *(number << 40 for number in range(-9, 9))}))
ROWS = torch.randn(len(KEYS), 4, generator=torch.Generator().manual_seed(0))


def positions(seed):
    return torch.randint(len(KEYS), (3, 4), generator=torch.Generator().manual_seed(seed))


def attached(client, table, make_optimizer=sgd, **options):
    worker = paramd.torch.Worker(table, client, **options)
    return worker, paramd.torch.Optimizer(worker, make_optimizer(table), lazy=True)


def step(table, optimizer, ids):
    optimizer.zero_grad()
    table(ids).sin().sum().backward()
    nn.utils.clip_grad_norm_(table.parameters(), 0.5)
    optimizer.step()


@pytest.mark.parametrize("padding", [None, -1, -(2**63), 2**63 - 1])
@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
@pytest.mark.parametrize("mode", ["async", "sync"])
def test_training_is_pytorchs(ps, kind, padding, mode):
    def adagrad(model):
        return torch.optim.Adagrad(model.parameters(), lr=0.1, initial_accumulator_value=0.1)

    rows = ROWS * (KEYS != padding)[:, None] if padding else ROWS.clone()
    index = padding and KEYS.tolist().index(padding)
    local = getattr(nn, kind).from_pretrained(rows.clone(), freeze=False, padding_idx=index)
    remote = getattr(paramd.torch, kind)(None, 4, padding_idx=padding)
    remote.load_state_dict({"keys": KEYS, "weight": rows})
    (worker, optimizer), local_optimizer = attached(ps, remote, adagrad, mode=mode), adagrad(local)
    for seed in range(20):
        worker.prefetch({remote: KEYS[positions(seed + 1)]})
        step(local, local_optimizer, positions(seed))
        step(remote, optimizer, KEYS[positions(seed)])
    state = worker.state_dict()
    assert torch.equal(state["keys"], KEYS)
    torch.testing.assert_close(state["weight"], local.weight.detach())


def test_the_padding_key_gives_zeros_and_has_no_row(ps):
    table = paramd.torch.Embedding(None, 4, padding_idx=2**64 - 1)
    worker, optimizer = attached(ps, table)
    ids = torch.tensor([2**64 - 1, 2**63], dtype=torch.uint64)
    worker.fetch({table: ids})
    assert table(ids).any(1).tolist() == [False, True]
    step(table, optimizer, ids)
    step(table, optimizer, ids[:1])
    assert all_keys(table.variable) == [-(2**63)]


def test_evaluating_and_serving_make_no_rows(ps):
    table, served = paramd.torch.Embedding(None, 4), paramd.torch.Embedding(None, 4)
    worker, optimizer = attached(ps, table.eval())
    server = paramd.torch.Worker(served, ps)
    initial = table(KEYS)
    assert torch.equal(served(KEYS), initial)
    for each, module in (worker, table), (server, served):
        each.fetch({module: KEYS})
        module(KEYS)
    worker.prefetch({table: KEYS})
    optimizer.step()
    assert {name: len(values) for name, values in worker.state_dict().items()} == {
        "keys": 0,
        "weight": 0,
    }
    worker.pull()
    assert torch.equal(table.train()(KEYS), initial) and all_keys(table.variable) == KEYS.tolist()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Adam", {}),
        ("AdamW", {"amsgrad": True}),
        ("Adadelta", {}),
        ("RMSprop", {}),
        ("SGD", {"momentum": 0.9}),
        ("SGD", {"weight_decay": 0.1}),
    ],
)
def test_optimizers_that_move_every_row_need_lazy(ps, kind, options):
    def make(model):
        return getattr(torch.optim, kind)(model.parameters(), lr=0.01, **options)

    with pytest.raises(paramd.InvalidError, match="lazy=True"):
        table = paramd.torch.Embedding(None, 4)
        paramd.torch.Optimizer(paramd.torch.Worker(table, ps), make(table))
    keyed, fixed = paramd.torch.Embedding(None, 4), paramd.torch.Embedding(*ROWS.shape)
    for name, table, keys in ("keyed", keyed, KEYS), ("fixed", fixed, torch.arange(len(KEYS))):
        table.load_state_dict({"weight": ROWS} | ({"keys": KEYS} if table is keyed else {}))
        _, optimizer = attached(ps, table, make, name=name)
        for seed in range(5):
            step(table, optimizer, keys[positions(seed)])
    torch.testing.assert_close(keyed(KEYS), fixed(torch.arange(len(KEYS))))


def test_options_reach_the_servers_and_a_resumed_run_may_change_some(ps):
    def resume(**options):
        table = paramd.torch.EmbeddingBag(None, 4, **options)
        step(table, attached(ps, table)[1], KEYS[None])
        return table.variable.describe()

    assert resume(admit_after=2, max_rows=500).rows == 0
    found = resume(admit_after=2, max_rows=900, when_full="evict", seed=1)
    assert found.rows == len(KEYS)
    assert {"max_rows": 900, "when_full": "evict"}.items() <= found.options.items()
    with pytest.raises(paramd.ConflictError):
        resume(admit_after=3)


def test_a_frozen_table_may_have_options_that_count_pushes(ps):
    model = nn.Sequential(paramd.torch.Embedding(None, 4, admit_after=2), nn.Linear(4, 1))
    attached(ps, model, lambda model: sgd(model[1]))
    assert model(KEYS).shape == (len(KEYS), 1)


def test_a_state_starts_a_table_unless_that_was_trained(ps):
    def start(name, state):
        model = nn.Sequential(paramd.torch.Embedding(None, 4))
        model.load_state_dict(state)
        worker, optimizer = attached(ps, model, name=name)
        return worker.state_dict(), lambda: step(model, optimizer, KEYS) or worker.state_dict()

    state, train = start("a", nn.Sequential(nn.Embedding.from_pretrained(ROWS)).state_dict())
    assert state["0.keys"].tolist() == list(range(len(ROWS)))
    trained = train()
    torch.testing.assert_close(start("b", trained)[0], trained, rtol=0, atol=0)
    torch.testing.assert_close(start("a", state)[0], trained, rtol=0, atol=0)


def test_two_sync_workers_apply_their_mean(cluster, ps):
    def work(rank):
        table = paramd.torch.Embedding(None, 1, init=0.0)
        with paramd.torch.Worker(table, cluster.address, mode="sync", rank=rank, size=2) as worker:
            optimizer = paramd.torch.Optimizer(worker, torch.optim.SGD(table.parameters(), lr=1))
            for _ in range(4):
                optimizer.zero_grad()
                table(torch.tensor([-rank, -(2**63)])).sum().backward()
                optimizer.step()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))
    assert ps["model/weight"].pull([0, -1, -(2**63)]).flatten().tolist() == [-2, -2, -4]


def test_training_goes_on_after_a_crash(cluster, ps):
    table = paramd.torch.Embedding(None, 4, max_rows=500)
    _, optimizer = attached(ps, table)
    step(table, optimizer, KEYS)
    cluster.restart(1)
    with pytest.raises(paramd.StateLostError):
        step(table, optimizer, KEYS)
    step(table, optimizer, KEYS)
    assert all_keys(table.variable) == KEYS.tolist()


def test_bad_tables_are_refused():
    for call in (
        lambda: paramd.torch.Embedding(9, 4, max_rows=5),
        lambda: paramd.torch.Embedding(None, 4, padding_idx=2**64),
        lambda: paramd.torch.Embedding(None, 4, init=ROWS),
        lambda: paramd.torch.Embedding(None, 4).load_state_dict({"keys": KEYS[1:], "weight": ROWS}),
        lambda: paramd.torch.Embedding(*ROWS.shape).load_state_dict({"keys": KEYS, "weight": ROWS}),
    ):
        with pytest.raises(paramd.InvalidError):
            call()
    with pytest.raises(TypeError, match="max_row"):
        paramd.torch.EmbeddingBag(None, 4, max_row=5)
