"""Stopped and restarted shards, Ctrl-C, closing under a call, forks, and other copies of gRPC."""

import importlib.util
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import paramd
from support import ENDED_BY_CLOSING, SGD, in_time, process_state, run_python, start_python, stopped
from waiting import PATIENCE, doubling, eventually


def create_spread(ps):
    return ps.create("w", 64, optimizer=SGD, layout="spread")


def test_a_stopped_shard_times_out_and_is_named(cluster, ps):
    create_spread(ps)
    for timeout in doubling(0.5):
        with cluster.connect(timeout=timeout, connect_timeout=PATIENCE) as hasty:
            w = in_time(lambda: hasty["w"])
            with stopped(cluster.pids[1]), pytest.raises(paramd.TimeoutError) as caught:
                began = time.monotonic()
                w.push([1] * 64)
            took = time.monotonic() - began
        assert took >= timeout
        # On a slow machine it is late, or shard 0 has not answered either.
        if took < timeout + min(timeout / 2, 2) and caught.value.shard == 1:
            break
    assert caught.value.outcome == "maybe_applied"
    assert cluster.addresses[1] in str(caught.value)


BLOCKING_CALLS = [
    "paramd.connect(sys.argv[1])",
    "w.pull()",
    "w.push([1] * 64)",
    "w.push_async([1] * 64, clip_global_norm=1)",
    "w.pull_async().result()",
    "ps.create('new', 64, layout='spread')",
    "ps['w']",
    "ps.status()",
    "ps.replica('w')",
    "replica.sync()",
    "list(follower.round())",
    "keyed.delete(range(9))",
    "list(keyed.scan())",
    "group.push({w: [1] * 64})",
    "group.barrier()",
    "group.leave()",
    "ps.join('other', 0, 1)",
    "w.push_async([1] * 64), ps.close()",
]


def seconds_to_interrupt(cluster, call):
    program = f"""
        import contextlib, signal, sys, time, paramd
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ps = paramd.connect(sys.argv[1])
        w, group = ps["w"], ps.join("g", 0, 2)
        keyed, replica, follower = ps.create("keyed", (None,)), ps.replica(w), ps.follow(w)
        print("ready")
        input()
        try:
            print("calling")
            with contextlib.suppress(paramd.TimeoutError):
                {call}
                sys.exit("it did not block")
            time.sleep({PATIENCE})
        except KeyboardInterrupt:
            print("interrupted")
        input()
        w = paramd.connect(sys.argv[1])["w"] if {"close" in call} else w
        print(w.pull().shape)
    """
    with start_python(program, cluster.address) as child:
        assert child.stdout.readline() == "ready\n"
        with stopped(*cluster.pids):
            print(file=child.stdin, flush=True)
            assert child.stdout.readline() == "calling\n"
            eventually(lambda: process_state(child.pid) == "S")
            began = time.monotonic()
            child.send_signal(signal.SIGINT)
            assert child.stdout.readline() == "interrupted\n"
            took = time.monotonic() - began
        assert child.communicate("\n", PATIENCE)[0] == "(64,)\n" and child.returncode == 0
    return took


@pytest.mark.parametrize("call", BLOCKING_CALLS)
def test_ctrl_c_interrupts_a_blocked_call(cluster, ps, call):
    """A call that ignored it would take 2 s or more in every try, so one quick try is proof."""
    create_spread(ps)
    eventually(lambda: seconds_to_interrupt(cluster, call) < 1)


def test_a_signal_handler_may_close_the_client(cluster, ps):
    create_spread(ps)
    for pause in doubling(0.1):
        w = (client := cluster.connect())["w"]
        before = signal.signal(signal.SIGALRM, lambda *_, client=client: client.close())
        try:
            with stopped(*cluster.pids), pytest.raises(ENDED_BY_CLOSING) as caught:
                signal.setitimer(signal.ITIMER_REAL, pause)
                w.pull()
        finally:
            signal.signal(signal.SIGALRM, before)
        if caught.type is paramd.CancelledError:
            break


def test_close_ends_the_calls_of_other_threads(cluster):
    for pause in doubling(0.1):
        w = create_spread(ps := cluster.connect())
        group = ps.join("g", 0, 2)
        with stopped(*cluster.pids), ThreadPoolExecutor(3) as pool:
            calls = [pool.submit(call) for call in (w.pull, ps.list, group.barrier)]
            time.sleep(pause)  # this thread runs on, so they have released the GIL
            ps.close()
            errors = {type(call.exception(PATIENCE)) for call in calls}
        assert errors <= set(ENDED_BY_CLOSING)
        if errors == {paramd.CancelledError}:
            break


def test_exit_with_threads_in_calls(cluster, ps):
    w = create_spread(ps)
    program = """
        import contextlib, sys, threading, paramd
        w = paramd.connect(sys.argv[1])["w"]
        def push_for_ever():
            with contextlib.suppress(paramd.Error):
                while True:
                    w.push([1] * 64)
                    w.pull_async()
        for _ in range(4):
            threading.Thread(target=push_for_ever, daemon=True).start()
        while w.step < 100:
            pass
    """
    assert run_python(program, cluster.address).stderr == ""
    assert w.step >= 100


def test_a_restart_is_reported_once(cluster, ps):
    w = create_spread(ps)
    w.push([1] * 64)
    cluster.restart(0)
    with pytest.raises(paramd.StateLostError) as caught:
        w.pull()
    assert (caught.value.code, caught.value.shard) == ("state_lost", 0)
    assert create_spread(ps) is w
    assert set(w.pull()) == {0, -1}


def test_a_forked_child_fails_at_once_and_harms_nothing():
    program = """
        import gc, os, sys, paramd
        cluster = paramd.local_cluster()
        ps = cluster.connect()
        w = ps.create("w", 2, optimizer=paramd.Optimizer("sgd", lr=1))
        group = ps.join("g", 0, 1)
        future = w.push_async([1, 1])
        if os.fork() == 0:
            calls = [w.pull, w.pull_async, future.result, ps.list, group.barrier, cluster.connect]
            for call in calls:
                try:
                    call()
                except paramd.Error as error:
                    print("fork" in str(error))
            if sys.argv[1] == "close":
                group.leave(), ps.close(), cluster.stop()
            if sys.argv[1] == "collect":
                del calls, call, cluster, ps, w, group, future
                gc.collect()
            sys.exit()
        print(os.wait()[1])
        future.result()
        print([worker.state for worker in ps.workers()], group.push_pull({w: [1, 1]}, {w: 0})[w])
    """
    for ending in ("close", "collect", "exit"):
        done = run_python(program, ending)
        assert done.stdout == "True\n" * 6 + "0\n['working'] -2.0\n"
        assert "Exception" not in done.stderr


def test_children_can_connect_if_their_parent_has_not():
    program = """
        import multiprocessing, paramd
        def work(_):
            with cluster.connect() as ps:
                ps.create("w", ()).assign_add(1)
        with paramd.local_cluster() as cluster:
            with multiprocessing.get_context("fork").Pool(2) as pool:
                pool.map(work, range(4))
            print(cluster.connect()["w"].pull())
    """
    assert run_python(program).stdout == "4.0\n"


USES = {
    # A real call, which a daemon answers by saying that it has no such method.
    "grpc": """
with grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]) as channel:
    call = channel.unary_unary("/no.Such/Method").future(b"", timeout=30)
    assert call.code() == grpc.StatusCode.UNIMPLEMENTED
""",
    "torch": "assert torch.ones(3).dot(torch.ones(3)) == 3",
    "tensorflow": "assert tensorflow.function(tensorflow.add)(1, 2) == 3",
}


@pytest.mark.parametrize("order", ["paramd, {}", "{}, paramd"])
@pytest.mark.parametrize("other", USES)
def test_beside_another_grpc(cluster, other, order):
    if not importlib.util.find_spec(other):
        pytest.skip(f"{other} is not installed")
    program = f"""
import sys, {order.format(other)}
w = paramd.connect(sys.argv[1]).create("w", (), init=1)
{USES[other]}
print(w.assign_add(1, result=True), "libgrpc.so" in open("/proc/self/maps").read())
"""
    assert run_python(program, cluster.address).stdout == "2.0 False\n"


def test_importing_does_not_import_torch():
    assert run_python("import sys, paramd; print('torch' in sys.modules)").stdout == "False\n"


def test_grpc_logs_only_when_asked(cluster, monkeypatch):
    program = "import sys, paramd; paramd.connect(sys.argv[1])"
    monkeypatch.setenv("GRPC_TRACE", "misspelled")  # gRPC logs that as an error
    monkeypatch.delenv("GRPC_VERBOSITY", raising=False)
    assert run_python(program, cluster.address).stderr == ""
    monkeypatch.setenv("GRPC_VERBOSITY", "error")
    assert "misspelled" in run_python(program, cluster.address).stderr
