"""paramd.torch.Optimizer against PyTorch's own optimizers."""

import copy
from functools import partial

import pytest

import paramd
from test_torch_support import (
    Net,
    Twins,
    adam,
    assert_same_state,
    batch,
    loss_of,
    nn,
    sgd,
    torch,
    train_step,
)

optim = torch.optim
schedulers = torch.optim.lr_scheduler


def describe(value):
    return value if isinstance(value, str) else ",".join(value) or "defaults"


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("SGD", {"lr": 0.1}),
        ("SGD", {"lr": 0.05, "momentum": 0.9}),
        ("SGD", {"lr": 0.05, "momentum": 0.9, "nesterov": True, "weight_decay": 0.01}),
        ("SGD", {"weight_decay": 0.1, "maximize": True}),
        ("Adam", {}),
        ("Adam", {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-4, "weight_decay": 0.01}),
        ("Adam", {"lr": 0.01, "amsgrad": True, "fused": True}),
        ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
        ("AdamW", {}),
        ("AdamW", {"lr": 0.01}),
        ("AdamW", {"lr": 0.01, "weight_decay": 0.1}),
        ("AdamW", {"lr": 0.01, "weight_decay": 0.1, "amsgrad": True}),
        ("Adagrad", {}),
        ("Adagrad", {"lr": 0.1, "lr_decay": 0.05, "initial_accumulator_value": 0.1, "eps": 1e-3}),
        ("Adagrad", {"weight_decay": 0.01}),
        ("RMSprop", {"lr": 0.001}),
        ("RMSprop", {"lr": 0.001, "alpha": 0.9, "eps": 1e-4, "momentum": 0.5, "centered": True}),
        ("RMSprop", {"lr": 0.001, "weight_decay": 0.01}),
        ("Adadelta", {"lr": 0.5, "rho": 0.8, "eps": 1e-5, "weight_decay": 0.01}),
        ("Adamax", {"betas": (0.8, 0.9), "eps": 1e-4, "weight_decay": 0.01}),
        ("NAdam", {"momentum_decay": 0.1, "weight_decay": 0.01}),
        ("RAdam", {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-4}),
        ("RAdam", {"lr": 0.01, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ],
    ids=describe,
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_follows_local_training_for_100_steps(ps, kind, options, dtype, tolerance):
    if kind == "AdamW" and "weight_decay" not in options and dtype == torch.float32:
        # The default decay barely changes an idle row, so its rounding errors do not cancel.
        tolerance = 2e-5
    if kind == "NAdam":  # PyTorch keeps its product of momenta in float32
        tolerance = max(tolerance, 1e-9)
    twins = Twins(
        ps,
        lambda model: getattr(optim, kind)(model.parameters(), **options),
        lambda library: Net(library).to(dtype),
    )
    twins.train(100)
    twins.assert_same(tolerance)


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("library", [paramd.torch, nn], ids=["remote table", "local table"])
def test_sparse_adam_beside_adam_follows_local_training(ps, library, set_to_none):
    def optimizers(model):
        return optim.SparseAdam(model.bag.parameters(), lr=0.01, eps=1e-4), adam(model.mlp)

    local, remote = Net(nn, sparse=True, padding_idx=3), Net(library, sparse=True, padding_idx=3)
    worker = paramd.torch.Worker(remote, ps)
    together = paramd.torch.Optimizer(worker, *optimizers(remote))
    for model, steppers in (local, optimizers(local)), (remote, [together]):
        for step in range(100):
            model.zero_grad(set_to_none)
            loss_of(model, *batch(step)).backward()
            for stepper in steppers:
                stepper.step()
    assert_same_state(worker.state_dict(), local.state_dict())
    assert "weight_decay" not in together.param_groups[0]


@pytest.mark.parametrize(
    "make",
    [optim.AdamW, optim.NAdam, optim.RMSprop, partial(optim.SGD, momentum=0.9, weight_decay=0.1)],
    ids=["AdamW", "NAdam", "RMSprop", "SGD"],
)
def test_lazy_leaves_other_rows_alone(ps, make):
    twins = Twins(ps, lambda model: make(model.parameters(), lr=0.01), lazy=True)
    label = torch.tensor([0])
    train_step(twins.remote, twins.optimizer, torch.tensor([[1, 2]]), label)
    before = twins.worker.state_dict()["bag.weight"]
    train_step(twins.remote, twins.optimizer, torch.tensor([[2, 3]]), label)
    moved = (twins.worker.state_dict()["bag.weight"] != before).any(1)
    assert moved.nonzero().flatten().tolist() == [2, 3]


def test_warns_when_each_step_costs_a_large_table(ps):
    table = paramd.torch.Embedding(40_000, 32)
    optimizer = paramd.torch.Optimizer(paramd.torch.Worker(table, ps), adam(table))
    table(torch.tensor([1])).sum().backward()
    with pytest.warns(UserWarning, match="all 40000 rows of model/weight.*lazy=True"):
        optimizer.step()


@pytest.mark.parametrize("make_optimizer", [sgd, adam])
@pytest.mark.parametrize(
    "make_schedule",
    [
        partial(schedulers.OneCycleLR, max_lr=0.05, total_steps=30),
        partial(schedulers.CyclicLR, base_lr=0.001, max_lr=0.05, step_size_up=5),
        partial(schedulers.CosineAnnealingLR, T_max=20),
    ],
    ids=["one cycle", "cyclic", "cosine"],
)
def test_follows_schedulers(ps, make_optimizer, make_schedule):
    twins = Twins(ps, make_optimizer)
    for model, optimizer in twins:
        schedule = make_schedule(optimizer)
        for step in range(29):
            train_step(model, optimizer, *batch(step))
            schedule.step()
    twins.assert_same()


def test_nadam_follows_changing_betas_and_gives_no_wrong_product_of_them(ps):
    twins = Twins(
        ps, lambda model: optim.NAdam(model.parameters()), lambda library: Net(library).double()
    )
    (_, local), _ = twins
    schedules = [schedulers.OneCycleLR(optimizer, 0.01, 100) for _, optimizer in twins]

    def train(steps):
        for _ in range(steps):
            twins.train(1)
            for schedule in schedules:
                schedule.step()

    train(5)
    product = local.state_dict()["state"][0]["mu_product"].item()
    assert twins.optimizer.local_state_dict()["state"][0]["mu_product"] == pytest.approx(product)
    with pytest.raises(paramd.InvalidError, match="bring a later state"):
        twins.optimizer.load_state_dict(local.state_dict())
    train(40)
    twins.optimizer.load_state_dict(local.state_dict())
    train(2)
    twins.assert_same(1e-8)


def test_follows_groups_and_one_added_later(ps):
    def grouped(model):
        groups = [
            {"params": model.bag.parameters(), "lr": 0.05, "weight_decay": 0},
            {"params": model.mlp[0].parameters(), "betas": (0.5, 0.9)},
        ]
        return optim.AdamW(groups, lr=torch.tensor(0.01))

    twins = Twins(ps, grouped)
    twins.train(10)
    for model, optimizer in twins:
        model.zero_grad()
        optimizer.add_param_group({"params": model.mlp[2].parameters(), "lr": 0.02})
        optimizer.param_groups[0]["weight_decay"] = 0.1
    twins.train(10)
    twins.assert_same()


def test_a_parameter_without_a_gradient_takes_no_step(ps):
    twins = Twins(ps, lambda model: optim.AdamW(model.parameters(), lr=0.01))
    for model, optimizer in twins:
        for step in range(12):
            model.bag.requires_grad_(step % 3 > 0)
            model.mlp[0].requires_grad_(step % 2 > 0)
            train_step(model, optimizer, *batch(step))
    twins.assert_same()
    assert (twins.remote.bag.variable.step, ps["model/mlp.0.bias"].step) == (8, 6)


def test_two_optimizers_take_turns(ps):
    local, remote = Net(nn), Net(paramd.torch)
    worker = paramd.torch.Worker(remote, ps)
    for model, wrap in (
        (local, lambda each: each),
        (remote, partial(paramd.torch.Optimizer, worker)),
    ):
        optimizers = wrap(sgd(model.mlp)), wrap(adam(model.bag))
        for step in range(10):
            train_step(model, optimizers[step % 2], *batch(step))
    assert_same_state(worker.state_dict(), local.state_dict())


def test_closure(ps):
    def closure(model, optimizer):
        optimizer.zero_grad()
        loss = loss_of(model, *batch(0))
        loss.backward()
        return loss

    twins = Twins(ps, adam)
    with torch.no_grad():
        losses = [optimizer.step(partial(closure, model, optimizer)) for model, optimizer in twins]
    torch.testing.assert_close(*losses)
    twins.assert_same()


def test_a_restarted_worker_resumes_from_its_state_dict(ps):
    def adagrad(model, lr=0.1):
        return optim.Adagrad(model.parameters(), lr=lr, lr_decay=0.1)

    twins = Twins(ps, adagrad)
    twins.train(5)
    saved = copy.deepcopy(twins.optimizer.state_dict())
    twins.remote = Net(paramd.torch, seed=1)
    twins.worker = paramd.torch.Worker(twins.remote, ps)
    twins.optimizer = paramd.torch.Optimizer(twins.worker, adagrad(twins.remote, lr=5))
    twins.optimizer.load_state_dict(saved)
    twins.train(5)
    twins.assert_same()
    other = adam(twins.local)
    other.step()
    with pytest.raises(paramd.Error, match=r"has \['exp_avg', 'exp_avg_sq'\], but"):
        twins.optimizer.load_state_dict(other.state_dict())


@pytest.mark.parametrize("norm_type", [2, float("inf")])
def test_stock_clipping_covers_the_merged_gradient_of_tables(ps, norm_type):
    twins = Twins(ps, sgd)
    for step in range(10):
        norms = []
        for model, optimizer in twins:
            optimizer.zero_grad()
            for _ in range(2):
                loss_of(model, *batch(step)).backward()
            for parameter in model.bag.parameters():
                parameter.grad *= 30  # so that the table decides the norm
            norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.1, norm_type))
            optimizer.step()
        torch.testing.assert_close(*norms)
        assert norms[0] > 0.1
    twins.assert_same()


@pytest.mark.parametrize("clip", [False, True])
def test_stock_grad_scaler_unscales_and_skips(ps, clip):
    twins = Twins(ps, sgd)
    for model, optimizer in twins:
        scaler = torch.amp.GradScaler("cpu", init_scale=1024)
        for step in range(8):
            optimizer.zero_grad()
            scaler.scale(loss_of(model, *batch(step))).backward()
            if step == 3:
                model.bag.weight.grad[0, 0] = float("inf")
            if clip:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 512
    twins.assert_same()
    assert twins.remote.bag.variable.step == 7


def test_a_gradient_that_is_not_finite_changes_nothing(ps):
    twins = Twins(ps, adam)
    (loss_of(twins.remote, *batch(0)) * float("nan")).backward()
    with pytest.raises(paramd.Error, match="is NaN"):
        twins.optimizer.step()
    twins.train(3)
    twins.assert_same()


def stepped_sgd(model):
    optimizer = optim.SGD(model.parameters(), momentum=0.9)
    train_step(model, optimizer, *batch(0))
    return optimizer


def adam_of_the_future(model):
    optimizer = adam(model)
    optimizer.defaults["cautious"] = True
    return optimizer


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda model: optim.SGD(model.parameters(), momentum=0.9, dampening=0.1), "dampening"),
        (lambda model: optim.Adam(model.parameters(), differentiable=True), "differentiable"),
        (lambda model: optim.Rprop(model.parameters()), "Rprop cannot run"),
        (lambda model: adam(nn.Linear(2, 3)), "not in the Worker's model"),
        (adam_of_the_future, "cautious"),
        (stepped_sgd, "has taken steps"),
    ],
)
def test_refuses_what_it_cannot_map(ps, make, cause):
    model = Net(nn)
    with pytest.raises(paramd.Error, match=cause):
        paramd.torch.Optimizer(paramd.torch.Worker(model, ps), make(model))
    assert "model/bag.weight" not in ps


@pytest.mark.parametrize("option", ["momentum", "weight_decay"])
def test_refuses_to_turn_on_what_is_fixed(ps, option):
    twins = Twins(ps, sgd)
    twins.train(1)
    twins.optimizer.param_groups[0][option] = 0.5
    with pytest.raises(paramd.Error, match=f"whether {option} is 0 cannot change"):
        twins.optimizer.step()


def test_a_refused_group_is_not_added(ps):
    twins = Twins(ps, lambda model: sgd(model.mlp))
    twins.train(1)
    with pytest.raises(paramd.Error, match="dampening"):
        table = {"params": twins.remote.bag.parameters()}
        twins.optimizer.add_param_group({**table, "momentum": 0.5, "dampening": 0.5})
    with pytest.raises(paramd.Error, match="already has an Optimizer"):
        paramd.torch.Optimizer(twins.worker, sgd(twins.remote.mlp))
    twins.train(2)
    twins.assert_same()
