"""Where a job's weights and its optimizer's state come from, and where they can go."""

import copy
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import paramd
from test_torch_support import (
    Net,
    Twins,
    adam,
    assert_same_state,
    batch,
    nn,
    sgd,
    torch,
    train_step,
)

StateWarning = paramd.torch.StateWarning


@pytest.fixture
def ps(start_hosts):
    with start_hosts(2).connect() as client:
        yield client


def start(model, ps, make_optimizer=adam, worker_options=None, **options):
    worker = paramd.torch.Worker(model, ps, **(worker_options or {}))
    return worker, paramd.torch.Optimizer(worker, make_optimizer(model), **options)


def train(model, optimizer, steps):
    for step in steps:
        train_step(model, optimizer, *batch(step))


def test_the_servers_values_win_with_a_warning_unless_the_start_is_stated(ps):
    first = Twins(ps, adam)
    first.train(3)
    with pytest.warns(StateWarning, match="at step 3, and their values replace the model's"):
        Twins(ps, adam)
    with warnings.catch_warnings(action="error"):
        for stated in "resume", "auto":
            assert_same_state(
                Twins(ps, adam, start=stated).worker.state_dict(), first.local.state_dict()
            )
        for stated, optimizer in ("fresh", sgd), ("loaded", adam), ("loaded", adam):
            twins = Twins(ps, optimizer, start=stated, mode="sync")
            twins.train(2)
            twins.assert_same()


def test_a_start_that_cannot_be_met_is_refused_and_drops_nothing(ps):
    with pytest.raises(paramd.NotFoundError, match="servers lack model/bag.weight"):
        Twins(ps, adam, start="resume")
    Twins(ps, adam).train(1)
    table = paramd.torch.Embedding(5, 2)
    with pytest.raises(paramd.Error, match="none were loaded for model/weight"):
        start(table, ps, worker_options={"start": "loaded"})
    assert ps["model/bag.weight"].step == 1
    with pytest.raises(paramd.ConflictError, match="another optimizer.*start='fresh'"):
        Twins(ps, sgd, start="resume")


def test_a_renamed_table_is_pointed_out(ps):
    start(nn.ModuleDict({"old": paramd.torch.Embedding(5, 2)}), ps)
    with pytest.warns(StateWarning, match="lack model/new.weight.*have model/old.weight"):
        start(
            nn.ModuleDict({"new": paramd.torch.Embedding(5, 2)}),
            ps,
            worker_options={"start": "auto"},
        )


@pytest.mark.parametrize("name", ["model", "other"])
def test_a_cell_that_is_run_again_on_the_same_model_keeps_its_weights(ps, name):
    twins = Twins(ps, adam)
    twins.train(3)
    worker, optimizer = start(twins.remote, ps, sgd, {"start": "fresh", "name": name})
    train(twins.remote, optimizer, range(2))
    train(twins.local, sgd(twins.local), range(2))
    assert_same_state(worker.state_dict(), twins.local.state_dict())


def test_a_model_whose_job_was_started_afresh_does_not_take_the_new_variables(ps):
    def make(value):
        model = nn.ModuleDict({"user/id": paramd.torch.Embedding(2, 1, init=value)})
        start(model, ps, sgd, {"start": "fresh"})
        return model["user/id"]

    first, second = make(1), make(2)
    assert second(torch.tensor([0])).item() == 2
    with pytest.raises(paramd.Error, match="different names"):
        first(torch.tensor([0]))


def test_a_load_before_the_first_lookup_gives_only_first_values_as_in_version_0_1(ps):
    def begin():
        table = paramd.torch.Embedding(2, 1)
        _, optimizer = start(table, ps, sgd)
        table.load_state_dict({"weight": torch.ones(2, 1)})
        return table, optimizer

    table, optimizer = begin()
    table(torch.tensor([0])).sum().backward()
    optimizer.step()
    with pytest.warns(StateWarning) as warned:
        table, _ = begin()
    assert "replace those that were loaded" in str(warned[-1].message)
    assert table.weight.flatten().tolist() == pytest.approx([0.9, 1])
    with pytest.raises(paramd.Error, match="init no longer counts"):
        table.init = 3.0


def test_hybrid_mode_does_not_pretend_to_resume_dense_weights(ps):
    Twins(ps, adam, mode="hybrid").train(1)
    with pytest.warns(StateWarning, match="resumes only the tables"):
        Twins(ps, adam, mode="hybrid", start="resume")
    Twins(ps, adam, start="fresh")
    with pytest.raises(paramd.Error, match="would neither read nor train"):
        Twins(ps, adam, mode="hybrid", start="resume")


@pytest.mark.parametrize("mode", ["async", "hybrid"])
@pytest.mark.parametrize("kind", ["state_dict", "local_state_dict"])
def test_weights_that_were_loaded_outlast_the_optimizers_state(ps, mode, kind):
    model, best = paramd.torch.convert(Net(nn)), Net(nn, seed=3).state_dict()
    worker, optimizer = start(model, ps, adam, {"mode": mode}, checkpoints=True, keep=1)
    train(model, optimizer, range(2))
    state = getattr(optimizer, kind)()
    optimizer.state_dict()  # of the same step, so it does not push the first out
    model.load_state_dict(best)
    optimizer.load_state_dict(state)
    worker.pull()
    assert_same_state(model.state_dict(), best, 0)


def test_a_keyed_tables_first_rows_are_written_once(ps):
    table = paramd.torch.Embedding(None, 1)
    table.load_state_dict({"weight": torch.ones(1, 1)})
    worker, _ = start(table, ps, sgd, {"start": "loaded"})
    table.variable.scatter_update([0], [[7.0]])
    worker.save_job("x")
    worker.restore_job("x")
    assert table(torch.tensor([0])).item() == 7


def test_the_names_of_version_0_1_still_resume(ps):
    old = Net(nn, seed=5)
    for name, values in old.state_dict().items():
        stored = f"model/{name}:frozen" if "mlp.0" in name else f"model/_orig_mod.{name}"
        ps.create(stored, init=values)
    twins = Twins(ps, sgd, start="resume")
    twins.local.load_state_dict(old.state_dict())
    twins.train(2)
    twins.assert_same()
    assert not [name for name in ps if "frozen" in name] and len(ps.list()) == 5


def test_frozen_weights_need_not_be_uploaded(ps):
    def make(library):
        model = Net(library)
        model.mlp[0].requires_grad_(False)
        return model

    def optimizer(model):
        return torch.optim.Adam([each for each in model.parameters() if each.requires_grad])

    twins = Twins(ps, optimizer, make, upload_frozen=False)
    twins.train(2)
    twins.assert_same()
    reader = paramd.torch.Worker(make(paramd.torch), ps, upload_frozen=False)
    reader.pull()
    assert_same_state(reader.state_dict(), twins.local.state_dict())
    assert not [name for name in ps if "mlp.0" in name]


def test_several_workers_start_afresh_and_restore_their_job_with_no_error(start_hosts):
    hosts = start_hosts(2)

    def work(rank):
        with hosts.connect() as ps:
            model = Net(paramd.torch, seed=rank)
            options = {"mode": "sync", "start": "fresh", "rank": rank, "size": 2}
            worker, optimizer = start(model, ps, adam, options)
            train(model, optimizer, [rank])
            if rank == 0:
                worker.save_job("one")
            states = []
            for _ in range(2):
                train(model, optimizer, [2 + rank])
                states.append(worker.state_dict()["mlp.0.bias"].clone())
                worker.restore_job("one")
            time.sleep(0.1 * rank)  # a late worker must not keep the other's load as its own rows
            kept = model.bag.weight.clone()
            for rows in torch.zeros_like(kept), kept:
                model.bag.load_state_dict({"weight": rows})
            assert model.bag.weight.any()
            with pytest.raises(paramd.NotFoundError if rank == 0 else paramd.AbortedError):
                worker.restore_job("absent")
            worker.close()
            return states

    with hosts.connect() as ps, ThreadPoolExecutor() as threads:
        Twins(ps, sgd).train(5)
        other = ps.create("other/w", init=[1.0])
        states = [state for each in threads.map(work, range(2)) for state in each]
        assert all(torch.equal(state, states[0]) for state in states) and other.pull() == 1


OPTIMIZERS = {
    "sgd": lambda model: torch.optim.SGD(model.parameters(), 0.1),
    "momentum": lambda model: torch.optim.SGD(model.parameters(), 0.1, momentum=0.9),
    "adamw": lambda model: torch.optim.AdamW(model.parameters(), 0.01),
    "amsgrad": lambda model: torch.optim.Adam(model.parameters(), 0.01, amsgrad=True),
    "adagrad": lambda model: torch.optim.Adagrad(model.parameters(), 0.1, lr_decay=0.1),
    "rmsprop": lambda model: torch.optim.RMSprop(model.parameters(), momentum=0.5, centered=True),
    "adadelta": lambda model: torch.optim.Adadelta(model.parameters()),
    "adamax": lambda model: torch.optim.Adamax(model.parameters()),
    "nadam": lambda model: torch.optim.NAdam(model.parameters()),
    "radam": lambda model: torch.optim.RAdam(model.parameters(), 0.01),
}


@pytest.mark.parametrize("mode", ["async", "hybrid"])
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_running_job_moves_to_the_servers_and_back(ps, kind, mode):
    make_optimizer = OPTIMIZERS[kind]
    expected, model = Net(nn).double(), Net(nn).double()
    train(expected, make_optimizer(expected), range(12))

    local = make_optimizer(model)
    train(model, local, range(3))
    state = copy.deepcopy(local.state_dict())
    paramd.torch.convert(model)
    if mode == "async":
        _, optimizer = start(model, ps, make_optimizer, {"start": "loaded"})
        optimizer.load_state_dict(state)
    else:
        local = make_optimizer(model)
        local.load_state_dict(state)
        _, optimizer = start(model, ps, lambda _: local, {"start": "loaded", "mode": mode})
    train(model, optimizer, range(3, 8))

    plain = paramd.torch.to_plain(model)
    local = make_optimizer(plain)
    local.load_state_dict(optimizer.local_state_dict())
    train(plain, local, range(8, 12))
    assert type(plain.bag) is nn.EmbeddingBag
    assert_same_state(plain.state_dict(), expected.state_dict(), 1e-9)


@pytest.mark.parametrize("mode", ["sync", "hybrid"])
def test_an_optimizers_state_names_a_checkpoint_of_its_job(ps, mode):
    def begin(**options):
        model = Net(paramd.torch)
        return model, *start(model, ps, adam, {"mode": mode, "start": "fresh"}, **options)

    expected = Net(nn)
    train(expected, adam(expected), range(6))
    model, _, optimizer = begin(checkpoints=True, keep=2)
    saved = []
    for step in range(4):
        train(model, optimizer, [step])
        saved.append(copy.deepcopy((model.mlp.state_dict(), optimizer.state_dict())))
    assert len(ps.checkpoints(job="model")) == 2

    model, worker, optimizer = begin(checkpoints=True)
    with pytest.raises(paramd.NotFoundError, match="needs paramd's checkpoint 'optimizer-1-"):
        optimizer.load_state_dict(saved[0][1])
    model.mlp.load_state_dict(saved[2][0])
    optimizer.load_state_dict(saved[2][1])
    train(model, optimizer, range(3, 6))
    assert_same_state(worker.state_dict(), expected.state_dict())
    del saved[2][1]["paramd_checkpoint"]
    with pytest.raises(paramd.Error, match="names no checkpoint"):
        optimizer.load_state_dict(saved[2][1])


def test_a_state_of_another_moment_than_the_slots_warns(ps):
    twins = Twins(ps, adam)
    twins.train(2)
    state = copy.deepcopy(twins.optimizer.state_dict())
    twins.train(1)
    with pytest.warns(StateWarning, match="of step 2, but the servers' slots are of step 3"):
        twins.optimizer.load_state_dict(state)


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        ("rowwise_adagrad", {"lr": 0.1}),
        ("ftrl", {"lr": 0.5, "l1": 0.01}),
        ("variational_sgd", {"examples": 10}),
        ("lazy_adam", {"lr": 0.1, "schedule": "cosine", "schedule_steps": 5, "average": 0.5}),
        ("sgd", {"lr": 0.1, "projection": "nonnegative", "penalty": "l1", "penalty_scale": 0.1}),
    ],
)
def test_any_rule_of_the_servers_can_be_used(ps, rule, options):
    rows = torch.rand(6, 3)
    direct = ps.create("direct", init=rows, optimizer=paramd.Optimizer(rule, **options))
    table = paramd.torch.Embedding.from_pretrained(rows, freeze=False)
    _, optimizer = start(
        table, ps, lambda m: paramd.torch.ServerRule(m.parameters(), rule, **options)
    )
    for ids in [0, 1], [1, 4], [4, 5]:
        grad = torch.randn(2, 3)
        direct.push(grad, ids)
        optimizer.zero_grad()
        table(torch.tensor(ids)).backward(grad)
        optimizer.step()
    assert table.weight.tolist() == direct.pull().tolist()


def test_a_group_may_keep_an_average(ps):
    def averaged(model):
        return torch.optim.SGD([{"params": model.parameters(), "average": 1}], 0.1)

    twins = Twins(ps, averaged)
    mean = torch.optim.swa_utils.AveragedModel(twins.local)
    for _ in range(4):
        twins.train(1)  # on the same rows each time
        mean.update_parameters(twins.local)
    assert_same_state(twins.worker.state_dict(average=True), mean.module.state_dict())


def test_a_worker_on_a_replica_serves_with_no_servers(start_hosts):
    def make():
        return nn.Sequential(paramd.torch.Embedding(None, 3, padding_idx=-1), nn.Linear(3, 1))

    hosts, model, served = start_hosts(2), make(), make()
    ids = torch.tensor([5, -1, 1 << 40])
    with hosts.connect() as ps:
        _, optimizer = start(model, ps, sgd)
        model(ids[:2]).sum().backward()
        optimizer.step()
        expected = model.eval()(ids)
        with pytest.warns(StateWarning, match="call Worker.pull"):
            paramd.torch.Worker(served, ps).model(ids)
        with ps.replica(list(ps)) as replica:
            hosts.stop()
            worker = paramd.torch.Worker(served, replica)
            assert torch.equal(served(ids), expected)
            with pytest.raises(paramd.Error, match="replica cannot train"):
                paramd.torch.Optimizer(worker, sgd(served))
