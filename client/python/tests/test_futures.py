"""Batches in the background, and what happens to those that are dropped, cancelled or cut off."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import paramd
from support import SGD, run_python, stopped
from waiting import eventually


@pytest.fixture
def w(ps):
    return ps.create("w", (64, 2), optimizer=SGD, layout="spread")


def ones(variable):
    return np.ones(variable.shape, np.float32)


def test_futures_take_effect_in_order(ps, w):
    pushes = [w.push_async(ones(w)), ps.push_async({w: ([0], [[1, 1]])})]
    one, several = w.pull_async([0, 1]), ps.pull_async({w: [0]})
    batch = ps.run_async([paramd.Push(w, ones(w)), paramd.Pull(w, 1)])
    assert batch.result()[1].tolist() == [-2, -2]
    assert several.result()[w].tolist() == [[-2, -2]]
    assert one.result().tolist() == [[-2, -2], [-1, -1]] and one.result() is one.result()
    assert [push.result() for push in pushes] == [None, None]


def test_a_wait_that_times_out_leaves_it_running(cluster, w):
    with stopped(*cluster.pids):
        future = w.pull_async()
        with pytest.raises(TimeoutError):
            future.result(timeout=0.1)
        assert not future.done()
    eventually(future.done)
    assert (future.result() == 0).all()


def test_many_threads_wait_for_one_future(cluster, w):
    with ThreadPoolExecutor(6) as pool:
        with stopped(*cluster.pids):
            future = w.pull_async()
            waits = [pool.submit(future.result) for _ in range(6)]
            eventually(lambda: all(wait.running() for wait in waits))
        assert all(wait.result(20) is future.result() for wait in waits)


def test_a_cancelled_pull_leaves_its_buffer_alone(cluster, w):
    out = ones(w)
    with stopped(*cluster.pids), ThreadPoolExecutor(1) as pool:
        future = w.pull_async(out=out)
        wait = pool.submit(future.result)
        future.cancel()
        assert isinstance(wait.exception(20), paramd.CancelledError)
    assert (w.pull() == 0).all() and (out == 1).all()


def test_a_cancelled_push_is_done_with_its_gradient(cluster, ps):
    big = ps.create("big", (4096, 4096), optimizer=SGD)
    gradient = ones(big)
    with stopped(*cluster.pids):
        future = big.push_async(gradient)
        future.cancel()
        with pytest.raises(paramd.CancelledError):
            future.result()
        gradient[:] = 5
        del future, gradient
    assert np.isin(big.pull(), (0, -1)).all()


def test_a_dropped_future_keeps_its_buffer_until_done(cluster, w):
    gradient = ones(w)
    alive = weakref.ref(gradient)
    with stopped(*cluster.pids):
        w.push_async(gradient)
        del gradient
        assert alive() is not None
    assert (w.pull() == -1).all()
    assert w.step == 1 and alive() is None


def test_a_dropped_push_that_fails_warns(cluster, ps, w):
    with stopped(*cluster.pids):
        future = w.push_async(ones(w), timeout=0.1)
        eventually(future.done)
        del future
    with pytest.warns(RuntimeWarning, match="dropped"):
        ps.list()


def test_a_dropped_future_does_not_swallow_a_restart(cluster, w):
    cluster.restart(1)
    future = w.pull_async()
    eventually(future.done)
    del future
    with pytest.raises(paramd.StateLostError) as caught:
        w.pull()
    assert caught.value.shard == 1


def test_close_cancels_pulls(cluster, ps, w):
    with stopped(*cluster.pids):
        future = w.pull_async()
        ps.close()
    with pytest.raises(paramd.CancelledError):
        future.result()


def test_exit_waits_for_pushes(cluster, w):
    program = """
        import sys, numpy, paramd
        w = paramd.connect(sys.argv[1])["w"]
        for _ in range(300):
            w.push_async(numpy.ones(w.shape))
    """
    assert run_python(program, cluster.address).stderr == ""
    assert (w.pull() == -300).all()
