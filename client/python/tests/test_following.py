"""Replicas and followers."""

import re
import subprocess
import sys
import threading
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest

import paramd
from support import EDGE_KEYS, ENDED_BY_CLOSING, SGD, create_keyed, in_time, run_python, stopped
from waiting import PATIENCE, doubling, eventually

KEYS = np.append(np.arange(1, 200) << 33, EDGE_KEYS)
NEVER = 3600  # an interval


def train(table, seed):
    random = np.random.default_rng(seed)
    for _ in range(10):
        table.push(random.normal(size=(30, 4)), random.choice(KEYS, 30))
        table.delete(random.choice(KEYS, 10))


def apply_round(follower, store):
    """Returns the round's changes too."""
    received = list(follower.round())
    for changes in received:
        if changes.starts_over:
            store.clear()
        for key in changes.deleted.tolist():
            store.pop(key, None)
        store.update(zip(changes.ids.tolist(), changes.values.tolist(), strict=True))
    return received


def contents(table, **options):
    return {key: table.pull(key, **options).tolist() for keys in table.scan() for key in keys}


@pytest.mark.parametrize("wire", [None, "float16", "bfloat16"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_copies_equal_the_servers(ps, dtype, wire):
    table, store = create_keyed(ps, dtype=dtype), {}
    with ps.replica(table, wire=wire) as replica, ps.follow(table, interval=0.01, wire=wire) as f:
        for seed in range(3):
            train(table, seed)
            replica.sync()
            values, found = replica["table"].lookup(KEYS, found=True)
            expected = table.pull(KEYS, wire=wire, read_only=True)
            assert values.dtype == expected.dtype and np.array_equal(values, expected)
            apply_round(f, store)
            assert store == contents(table, wire=wire)
            assert set(KEYS[found].tolist()) == store.keys()
            assert replica.status().rows == len(store)


def test_lookups_take_what_pulls_take(ps):
    w = ps.create("w", (3000, 2, 2), init=paramd.Normal(), layout="spread")
    scalar, table = ps.create("scalar", (), init=3), create_keyed(ps)
    with ps.replica(["w", scalar, "table"]) as replica:
        assert list(replica) == ["w", "scalar", "table"] and w in replica and "x" not in replica
        for ids in None, 5, [], [[1, 1], [0, 2]], range(2, 9), range(9, 2, -2), np.int32([7]):
            assert np.array_equal(replica[w].lookup(ids), w.pull(ids))
        assert replica[w].lookup(found=True)[1].all()
        assert replica["scalar"].lookup().tolist() == 3
        out = np.empty((1, 4), np.float16)
        assert replica[table].lookup(np.uint64([2**64 - 1]), out=out) is out
        assert np.array_equal(out, table.pull([-1]).astype(np.float16))
        for call in (
            lambda: replica[w].lookup([3000]),
            lambda: replica[w].lookup([-1]),
            lambda: replica[table].lookup(),
            lambda: replica[table].lookup([1, 2], out=out),
            lambda: replica.sync(-1),
        ):
            with pytest.raises(paramd.InvalidError):
                call()
        with pytest.raises(paramd.NotFoundError):
            replica["x"]


def test_the_average_can_be_followed(ps):
    table = create_keyed(ps, average=0.5)
    train(table, 0)
    with ps.replica("table", average=True) as replica:
        assert np.array_equal(replica["table"].lookup(KEYS), table.slot("average", KEYS))


@pytest.mark.parametrize("method", ["replica", "follow"])
def test_bad_subscriptions_are_refused(ps, method):
    create_keyed(ps)
    subscribe = getattr(ps, method)
    for variables in [], [7], None:
        with pytest.raises(paramd.InvalidError):
            subscribe(variables)
    for options in {"interval": 0}, {"interval": "1"}, {"wire": "int8"}, {"average": True}:
        with pytest.raises(paramd.InvalidError):
            subscribe("table", **options)
    with pytest.raises(paramd.NotFoundError):
        subscribe("missing")


def test_a_replica_answers_through_a_restart(cluster, ps):
    train(table := create_keyed(ps), 0)
    before = table.pull(KEYS, read_only=True)
    with cluster.connect(timeout=1, connect_timeout=PATIENCE) as hasty:
        replica = in_time(lambda: hasty.replica("table", interval=0.01))

    def has_timed_out_on_shard_1():
        problem = replica.status().problem
        return isinstance(problem, paramd.TimeoutError) and problem.shard == 1

    with replica:
        with stopped(cluster.pids[1]):
            eventually(has_timed_out_on_shard_1)
            assert replica.age >= 1 and np.array_equal(replica["table"].lookup(KEYS), before)
            with pytest.raises(paramd.TimeoutError):
                replica.sync(0.1)
        cluster.restart(1)
        with cluster.connect() as fresh:
            train(table := create_keyed(fresh), 1)
            expected = table.pull(KEYS, read_only=True)
        eventually(lambda: np.array_equal(replica["table"].lookup(KEYS), expected))
        eventually(lambda: replica.status().problem is None)
        assert replica.status().snapshots > 1


def test_a_follower_resumes_from_a_cursor(cluster, ps):
    table, store = create_keyed(ps), {}
    train(table, 0)
    with ps.follow(["table"]) as follower:
        kept = apply_round(follower, store)
    assert [changes.starts_over for changes in kept] == [True, False]
    copies = [changes.values.copy() for changes in kept]
    table.push(np.ones((1, 4)), [12345])
    table.delete(gone := next(iter(store)))
    with cluster.connect() as other:
        resumed = other.follow(["table"], interval=0.1, cursor=follower.cursor)
    with resumed:
        received = apply_round(resumed, store)
        assert list(resumed.round()) == []
    assert [key for changes in received for key in changes.ids] == [12345]
    assert [key for changes in received for key in changes.deleted] == [gone]
    assert store == contents(table)
    for changes, values in zip(kept, copies, strict=True):
        assert changes.variable == "table" and changes.values.flags.writeable
        assert np.array_equal(changes.values, values)


def test_a_round_that_was_left_goes_on(ps):
    w = ps.create("w", (3000, 256), init=paramd.Normal(), optimizer=SGD)
    with ps.follow(w, interval=NEVER) as follower:
        received = [next(follower.round()), *follower.round()]
    ids = np.concatenate([changes.ids for changes in received])
    assert len(received) > 2 and sorted(ids) == list(range(3000))
    assert np.array_equal(np.concatenate([changes.values for changes in received]), w.pull(ids))


def test_closing_cancels_calls_in_other_threads(cluster, ps):
    table = create_keyed(ps)
    for pause in doubling(0.2):
        replica, follower = ps.replica(table), ps.follow(table, interval=NEVER)
        list(follower.round())
        cursor = follower.cursor
        with stopped(*cluster.pids), ThreadPoolExecutor() as pool:
            sync = pool.submit(replica.sync)
            rounds = [pool.submit(list, follower.round()) for _ in range(2)]
            (second,), (first,) = wait(rounds, PATIENCE, FIRST_COMPLETED)
            with pytest.raises(paramd.InvalidError, match="one call"):
                second.result()
            assert not wait([sync, first], pause).done
            assert follower.cursor == cursor
            replica.close()
            follower.close()
            assert isinstance(first.exception(PATIENCE), paramd.CancelledError)
            assert isinstance(sync.exception(PATIENCE), ENDED_BY_CLOSING)
        if isinstance(sync.exception(), paramd.CancelledError):
            break
    for call in replica.sync, replica.status, lambda: next(follower.round()):
        with pytest.raises(paramd.InvalidError, match="closed"):
            call()


def test_closing_under_lookups_is_safe(ps):
    table, keys = create_keyed(ps), np.arange(20_000)
    expected, started = table.pull(keys), threading.Barrier(4)
    replica = ps.replica(table)

    def look_up():
        started.wait()
        with pytest.raises(paramd.InvalidError, match="closed"):
            while True:
                assert np.array_equal(replica[table].lookup(keys), expected)

    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(look_up) for _ in range(3)]
        started.wait()
        replica.sync()
        replica.close()
        assert [call.result() for call in calls] == [None] * 3


def test_a_fork_fails_at_once_and_exit_needs_no_close(cluster, ps):
    create_keyed(ps)
    program = """
        import os, sys, paramd
        ps = paramd.connect(sys.argv[1])
        replica, follower = ps.replica("table", interval=0.001), ps.follow("table")
        if not os.fork():
            for call in lambda: replica["table"].lookup(1), replica.sync, follower.round().__next__:
                try:
                    call()
                except paramd.UnsupportedError:
                    print("refused")
            sys.exit()
        print(os.wait()[1], replica.sync(), sum(c.starts_over for c in follower.round()))
    """
    assert run_python(program, cluster.address).stdout == "refused\n" * 3 + "0 None 1\n"


def test_the_example_serves_what_it_trains(cluster):
    example = Path(__file__).parents[1] / "examples" / "train_and_serve.py"
    command = [sys.executable, example, cluster.address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    errors = [float(error) for error in re.findall(r"age .* error ([\d.]+)", done.stdout)]
    assert len(errors) > 2 and errors[0] > 0.9 and errors[-1] < 0.1, done.stdout
