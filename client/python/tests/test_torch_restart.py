"""paramd.torch when a worker restarts, a shard crashes, or the cluster is restored."""

import copy

import pytest

import paramd
from support import Cluster
from test_torch_support import (
    ROWS,
    WIDTH,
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


@pytest.fixture
def cluster(tmp_path):
    with Cluster(2, "--threads=2", "--data-dir", tmp_path) as daemons:
        yield daemons


def drawn(seed=0, **options):
    """A model whose table the servers fill."""
    model = Net(paramd.torch, seed)
    model.bag = paramd.torch.EmbeddingBag(ROWS, WIDTH, seed=seed, **options)
    return model


def loaded(seed):
    model = drawn()
    model.load_state_dict(Net(nn, seed).state_dict())
    return model


def start(client, model, make_optimizer=adam, steps=0):
    worker = paramd.torch.Worker(model, client)
    optimizer = paramd.torch.Optimizer(worker, make_optimizer(model))
    for step in range(steps):
        train_step(model, optimizer, *batch(step))
    return worker, optimizer


def snapshot(worker):
    return copy.deepcopy(worker.state_dict())


@pytest.mark.parametrize(("first", "second"), [(drawn, loaded), (loaded, drawn), (drawn, drawn)])
def test_a_restart_may_have_another_init(ps, first, second):
    trained = snapshot(start(ps, first(1), steps=2)[0])
    worker, optimizer = start(ps, second(2))
    assert_same_state(worker.state_dict(), trained, 0)
    train_step(worker.model, optimizer, *batch(0))


def test_other_differences_are_still_conflicts(ps):
    start(ps, loaded(1), steps=1)
    with pytest.raises(paramd.ConflictError, match="definition: its locking is mutex"):
        start(ps, drawn(locking="hogwild"), steps=1)
    with pytest.raises(paramd.ConflictError, match="the rule adam"):
        start(ps, drawn(), sgd)


def test_a_group_that_conflicts_is_not_half_added(ps):
    start(ps, drawn(), lambda model: adam(model.mlp), steps=1)
    worker, optimizer = start(ps, drawn(), lambda model: sgd(model.bag))
    with pytest.raises(paramd.ConflictError):
        optimizer.add_param_group({"params": worker.model.mlp.parameters()})
    worker.recover()
    train_step(worker.model, optimizer, *batch(0))


def test_a_model_starts_on_imported_variables(ps):
    state = Net(nn, seed=5).state_dict()
    rule = paramd.Optimizer("adam", convention="pytorch")
    for path, values in state.items():
        ps.create(f"model/{path}", values.shape, optimizer=rule).assign(values)
    assert_same_state(start(ps, drawn(padding_idx=3))[0].state_dict(), state, 0)


@pytest.mark.parametrize("still_trained", ["bag", "mlp"])
def test_a_layer_frozen_in_a_later_run_keeps_its_training(ps, still_trained):
    trained = snapshot(start(ps, drawn(1), steps=2)[0])
    worker, _ = start(ps, drawn(2), lambda model: adam(model.get_submodule(still_trained)))
    assert_same_state(worker.state_dict(), trained, 0)
    assert not any(name.endswith(":frozen") for name in ps)


def test_a_layer_unfrozen_later_starts_from_its_frozen_values(ps):
    def table_only(model):
        return adam(model.bag)

    early, _ = start(ps, drawn(1), table_only, steps=2)
    unfrozen, optimizer = start(ps, drawn(2))
    assert_same_state(unfrozen.state_dict(), early.state_dict(), 0)

    train_step(unfrozen.model, optimizer, *batch(0))
    early.pull()
    for worker in early, start(ps, drawn(3), table_only)[0]:
        assert_same_state(worker.state_dict(), unfrozen.state_dict(), 0)


@pytest.mark.parametrize("mode", ["async", "sync"])
@pytest.mark.parametrize("shards", [[0], [1], [0, 1]], ids=str)
@pytest.mark.parametrize("prefetch", [None, "exact", "overlap"])
def test_a_crash_is_raised_once(cluster, ps, mode, shards, prefetch):
    model = nn.Sequential(drawn(padding_idx=0), nn.BatchNorm1d(4))
    worker = paramd.torch.Worker(model, ps, mode=mode, share_buffers=True)
    optimizer = paramd.torch.Optimizer(
        worker, torch.optim.Adam([*model[0].bag.parameters(), model[1].bias], betas=(0.5, 0.9))
    )

    def step():
        if prefetch:
            worker.prefetch({model[0].bag: batch(0)[0]}, overlap=prefetch == "overlap")
        train_step(model, optimizer, *batch(0))

    step()
    dense = copy.deepcopy(model[0].mlp.state_dict())
    for shard in shards:
        cluster.restart(shard)
    with pytest.raises(paramd.StateLostError):
        step()
    for _ in range(3):
        step()
    assert_same_state(model[0].mlp.state_dict(), dense, 0)
    assert all(variable.complete for variable in ps.list())
    assert ps.describe("model/1.bias").options["beta1"] == 0.5
    assert not model[0].bag.variable.pull([0]).any()


@pytest.mark.parametrize("shard", [0, 1])
def test_a_table_that_began_from_values_is_repaired_without_them(cluster, ps, shard):
    def table(init):
        return paramd.torch.Embedding(1 << 14, 64, init=init, padding_idx=0)

    start(ps, table(torch.ones(1 << 14, 64)))[0].state_dict()
    worker, _ = start(ps, table(paramd.Uniform(2, 3)))
    worker.state_dict()
    cluster.restart(shard)
    with pytest.raises(paramd.StateLostError):
        worker.state_dict()
    rows = worker.state_dict()["weight"]
    assert rows[1:].min() == 1 and 2 < rows.max() <= 3 and not rows[0].any()


@pytest.mark.parametrize("mode", ["async", "sync"])
@pytest.mark.parametrize("restorer", ["worker", "its client", "another client"])
def test_training_goes_on_exactly_from_a_restore(cluster, ps, mode, restorer):
    twins = Twins(ps, adam, mode=mode)
    worker = twins.worker
    twins.train(2)
    worker.save("early")
    for _, optimizer in twins:
        optimizer.param_groups[0]["betas"] = (0.5, 0.9)
    for step in 5, 6:
        worker.prefetch({twins.remote.bag: batch(0)[0]})
        train_step(twins.remote, twins.optimizer, *batch(step))

    if restorer == "worker":
        worker.restore("early")
    elif restorer == "its client":
        ps.restore("early")
        worker.recover()
    else:
        with cluster.connect() as other:
            other.restore("early")
        with pytest.raises(paramd.StateLostError, match="early"):
            train_step(twins.remote, twins.optimizer, *batch(0))
    twins.train(3)
    twins.assert_same()


def test_a_worker_without_an_optimizer_follows_a_restore(cluster, ps):
    trainer, optimizer = start(ps, drawn(1), steps=1)
    trainer.save("early")
    saved = snapshot(trainer)
    train_step(trainer.model, optimizer, *batch(1))
    with paramd.torch.Worker(drawn(2), cluster.address) as server:
        server.pull()
        trainer.restore()
        with pytest.raises(paramd.StateLostError):
            server.model(batch(0)[0])
        assert_same_state(server.state_dict(), saved, 0)


def test_a_failed_repair_is_tried_again(cluster, ps, monkeypatch):
    def unavailable(*args, **kwargs):
        raise paramd.UnavailableError("a restore is under way")

    worker, optimizer = start(ps, drawn(), steps=1)
    cluster.restart(1)
    with monkeypatch.context() as patch, pytest.raises(paramd.UnavailableError):
        patch.setattr(ps, "create", unavailable)
        worker.pull()
    with pytest.raises(paramd.StateLostError):
        train_step(worker.model, optimizer, *batch(0))
    train_step(worker.model, optimizer, *batch(0))


def test_a_lost_step_does_not_disturb_the_next_ones_scale(cluster, ps):
    twins, scaler = Twins(ps, sgd), torch.amp.GradScaler("cpu")
    twins.train(1)
    twins.worker.save("early")

    def backward():
        twins.optimizer.zero_grad()
        scaler.scale(loss_of(twins.remote, *batch(0))).backward()

    backward()
    with cluster.connect() as other:
        other.restore()
    with pytest.raises(paramd.StateLostError):
        scaler.step(twins.optimizer)
    backward()
    scaler.step(twins.optimizer)
    train_step(twins.local, twins.local_optimizer, *batch(0))
    twins.assert_same()
