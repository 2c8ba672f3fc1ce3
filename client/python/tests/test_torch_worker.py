"""paramd.torch.Worker: round trips, buffers, serving, and several workers, each in a thread."""

import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import paramd
from support import Cluster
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
from waiting import doubling


class TwoTables(Net):
    def __init__(self, library):
        super().__init__(library)
        self.other = Net(library, seed=1).bag

    def forward(self, ids):
        return self.mlp(self.bag(ids[:, :3]) + self.other(ids[:, 3:]))

    def ids_of(self, ids):
        return {self.bag: ids[:, :3], self.other: ids[:, 3:]}


@pytest.fixture
def round_trips(monkeypatch):
    """The names of the calls that have gone to the servers."""
    calls = []

    def count(owner, name):
        original = getattr(owner, name)

        def counted(*args, **kwargs):
            calls.append(name)
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, counted)

    for name in "run", "run_async", "describe":
        count(paramd.Client, name)
    count(paramd.Group, "run")
    for name in "pull", "set":
        count(paramd.Variable, name)
    return calls


def run_workers(cluster, models, work, **options):
    """Calls work(worker) for each model at once, and returns the results."""

    def run(rank):
        with paramd.torch.Worker(
            models[rank], cluster.address, rank=rank, size=len(models), **options
        ) as worker:
            return work(worker)

    with ThreadPoolExecutor(len(models)) as threads:
        return list(threads.map(run, range(len(models))))


def test_fetch_takes_one_round_trip_for_all_tables(ps, round_trips):
    twins = Twins(ps, adam, TwoTables)
    twins.train(1)
    round_trips.clear()
    twins.worker.fetch(twins.remote.ids_of(batch(0)[0]))
    twins.train(2)  # the second batch was not fetched
    assert round_trips == ["run_async", "run", "pull", "pull", "run"]
    twins.assert_same()


@pytest.mark.parametrize(("mode", "overlap"), [("async", False), ("sync", True)])
def test_prefetched_rows_are_exact_and_share_the_steps_round_trip(ps, round_trips, mode, overlap):
    twins = Twins(ps, adam, TwoTables, mode=mode)
    for step in range(20):
        twins.worker.prefetch(twins.remote.ids_of(batch(step + 1)[0]), overlap=overlap)
        for model, optimizer in twins:
            train_step(model, optimizer, *batch(step))
        if step == 0:
            round_trips.clear()
    assert round_trips == ["run"] * 19
    twins.assert_same()


def test_overlapped_rows_miss_exactly_one_step(ps):
    table, ids = paramd.torch.Embedding(4, 1, init=0.0), torch.tensor([2])
    worker = paramd.torch.Worker(table, ps)
    optimizer = paramd.torch.Optimizer(worker, torch.optim.SGD(table.parameters(), lr=1))
    seen = []
    for _ in range(4):
        worker.prefetch({table: ids}, overlap=True)
        optimizer.zero_grad()
        row = table(ids)
        seen.append(row.item())
        row.backward()
        optimizer.step()
    assert seen == [0, 0, -1, -2]
    assert table(torch.tensor([1, 2])).flatten().tolist() == [0, -4]


def test_later_workers_start_from_the_first_ones_values(ps):
    first, second = Net(paramd.torch, seed=1), Net(paramd.torch, seed=2)
    for model in first, second:
        model.mlp[0].requires_grad_(False)
        worker = paramd.torch.Worker(model, ps)
        paramd.torch.Optimizer(worker, sgd(model.bag), adam(model.mlp[2]))
        assert_same_state(worker.state_dict(), Net(nn, seed=1).state_dict(), 0)


def test_a_worker_without_an_optimizer_serves(ps):
    server = paramd.torch.Worker(Net(paramd.torch, seed=1), ps)
    with pytest.raises(paramd.Error, match="not on the servers: an Optimizer creates it"):
        server.pull()
    twins = Twins(ps, lambda model: adam(nn.ModuleList([model.bag, model.mlp[2]])))
    for _ in range(2):
        twins.train(3)
        server.pull()
        assert_same_state(server.state_dict(), twins.local.state_dict())
    with pytest.raises(paramd.Error, match=r"has shape \(200, 8\) on the servers"):
        paramd.torch.Worker(nn.ModuleDict({"bag": paramd.torch.Embedding(9, 8)}), ps).state_dict()


def test_a_local_change_is_never_lost_silently(ps):
    twins = Twins(ps, sgd)
    for model, _ in twins:
        nn.init.ones_(model.mlp[0].bias)
    with pytest.raises(paramd.Error, match=r"mlp.0.bias was changed on this worker"):
        twins.optimizer.step()
    twins.worker.assign()
    twins.train(2)
    twins.assert_same()


def test_one_workers_shared_statistics_are_its_own(ps):
    def normalized(library):
        return nn.Sequential(Net(library), nn.BatchNorm1d(4))

    twins = Twins(ps, sgd, normalized, share_buffers=True)
    twins.train(10)
    twins.assert_same()
    shared = torch.from_numpy(ps["model/1.running_var"].pull())
    torch.testing.assert_close(shared, twins.local[1].running_var)

    twins.remote[1].running_var.fill_(float("inf"))
    twins.optimizer.step()
    assert torch.equal(twins.remote[1].running_var, shared)


def test_workers_average_their_statistics(cluster):
    def work(worker):
        optimizer = paramd.torch.Optimizer(worker, sgd(worker.model))
        for _ in range(100):
            worker.model(torch.tensor([[-1.0], [1.0]]) + 10 * worker.rank)
            optimizer.step()
        worker.barrier()
        return worker.model.running_mean.item()

    models = [nn.BatchNorm1d(1) for _ in range(2)]
    first, second = run_workers(cluster, models, work, mode="sync", share_buffers=True)
    assert first == second == pytest.approx(5, abs=2.5)


@pytest.mark.parametrize(
    ("make_optimizer", "lazy"),
    [(adam, False), (adam, True), (sgd, False)],
    ids=["adam", "lazy adam", "sgd"],
)
def test_three_sync_workers_equal_one_with_the_batches_joined(cluster, make_optimizer, lazy):
    def work(worker):
        model = worker.model
        optimizer = paramd.torch.Optimizer(worker, make_optimizer(model), lazy=lazy)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=101)
        shares = [
            [each.chunk(worker.size)[worker.rank] for each in batch(step, 18)]
            for step in range(101)
        ]
        for step in range(100):
            if step % 2:
                worker.prefetch({model.bag: shares[step + 1][0]}, overlap=worker.mode == "sync")
            train_step(model, optimizer, *shares[step])
            schedule.step()
        return worker.state_dict()

    [alone] = run_workers(cluster, [Net(paramd.torch)], work, name="alone")
    together = run_workers(cluster, [Net(paramd.torch) for _ in range(3)], work, mode="sync")
    assert_same_state(together[0], alone)
    for other in together[1:]:
        assert_same_state(other, together[0], 0)


def scalars(count):
    return [nn.ParameterList([torch.zeros(())]) for _ in range(count)]


def unit_sgd(worker):
    return paramd.torch.Optimizer(worker, torch.optim.SGD(worker.model.parameters(), lr=1))


def test_a_sync_worker_that_overflows_counts_as_zero_and_stays_in_step(cluster):
    def work(worker):
        optimizer, scaler = unit_sgd(worker), torch.amp.GradScaler("cpu")
        weight, history = worker.model[0], []
        for slope in [(2, 4), (2, float("inf")), (float("inf"),) * 2, (2, 4)]:
            optimizer.zero_grad()
            scaler.scale(weight * slope[worker.rank]).backward()
            scaler.step(optimizer)
            scaler.update()
            history.append(weight.item())
        return history

    assert run_workers(cluster, scalars(2), work, mode="sync") == [[-3, -4, -4, -7]] * 2


def test_sync_workers_go_on_when_one_runs_out_of_data(cluster):
    def work(worker):
        optimizer = unit_sgd(worker)
        worker.model[0].backward()
        for _ in range(2 + 3 * worker.rank):
            optimizer.step()
        worker.barrier()
        return worker.model[0].item(), worker.last_step.workers

    assert run_workers(cluster, scalars(2), work, mode="sync") == [(-5, 2), (-5, 1)]


def test_an_async_barrier_waits_for_a_worker_that_trains_past_the_step_timeout(cluster):
    def work(worker, seconds):
        optimizer = unit_sgd(worker)
        worker.model[0].backward()
        for _ in range(1 + 99 * worker.rank):
            time.sleep(seconds / 100)
            optimizer.step()
        worker.barrier()
        return worker.model[0].item(), worker.last_step

    for timeout in doubling(0.5):
        training = functools.partial(work, seconds=3 * timeout)
        results = run_workers(
            cluster, scalars(2), training, name=f"{timeout}", step_timeout=timeout
        )
        assert results[1] == (-101, None)
        if results[0] == results[1]:  # else the trainer was so slow that it was dropped
            break


def test_a_barrier_times_out(ps):
    with (
        paramd.torch.Worker(scalars(1)[0], ps, rank=0, size=2) as worker,
        pytest.raises(paramd.TimeoutError),
    ):
        worker.barrier(timeout=0.1)


@pytest.mark.parametrize("mode", ["async", "sync"])
def test_one_worker_restores_while_another_is_at_the_barrier(tmp_path, mode):
    def work(worker):
        optimizer = unit_sgd(worker)
        worker.model[0].backward()
        worker.barrier(30)
        if worker.rank == 0:
            worker.save("start")
            optimizer.step()
            worker.restore("start")
            worker.barrier(30)
        else:
            with pytest.raises(paramd.StateLostError):
                worker.barrier(30)
        restored = worker.model[0].item()
        worker.barrier(30)
        optimizer.step()
        worker.barrier(30)
        return restored, worker.model[0].item()

    with Cluster(2, "--threads=2", "--data-dir", tmp_path) as cluster:
        results = run_workers(cluster, scalars(2), work, mode=mode)
    assert results == [(0, -1 if mode == "sync" else -2)] * 2


def test_a_stale_worker_waits_for_the_slowest(cluster):
    fast_steps, at_limit = [], threading.Event()

    def work(worker):
        optimizer = unit_sgd(worker)
        lead = None
        if worker.rank == 1:
            assert at_limit.wait(30)
            time.sleep(0.3)  # in which the other would finish, if nothing held it
            lead = len(fast_steps)
        for step in range(6):
            optimizer.step()
            if worker.rank == 0:
                fast_steps.append(step)
                if step == 1:
                    at_limit.set()
        return lead

    assert run_workers(cluster, scalars(2), work, mode="stale", staleness=2)[1] == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mode": "eager"}, "eager"),
        ({"staleness": 2}, "staleness needs"),
        ({"rank": 2, "size": 2}, "rank 2"),
        ({"share_buffers": ["missing"]}, "no floating-point buffer 'missing'"),
        ({"buffer_decay": 2}, "buffer_decay"),
    ],
)
def test_bad_options_are_named(ps, options, cause):
    with pytest.raises(paramd.Error, match=cause):
        paramd.torch.Worker(nn.Linear(1, 1), ps, **options)
