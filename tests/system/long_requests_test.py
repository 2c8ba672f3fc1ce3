"""Health checks and small pulls are answered while long requests occupy all of `threads`."""

import contextlib
import fcntl
import os
import time
from pathlib import Path

import pytest

from daemons import SOURCE, output_of, require
from probing import PROBES, passes
from stock import call, compile_proto, connect, create, pack, pb, push, rows
from systemd_stand_in import Manager
from waiting import PATIENCE, doubling, eventually

health = compile_proto("server/rpc/standard/health.proto")
SPARE_THREADS = 256
WIDTH = 1 << 10


def begin(channel, method, **fields):
    request = getattr(pb, f"{method}Request")(**fields).SerializeToString()
    return channel.unary_unary(f"/paramd.Paramd/{method}").future(request, PATIENCE)


def probe(channel):
    check = channel.unary_unary("/grpc.health.v1.Health/Check")
    answer = health.HealthCheckResponse.FromString(check(b"", PATIENCE))
    assert answer.status == answer.SERVING
    assert call(channel, "Pull", items=[pb.PullItem(rows=rows([0]))]).payload == pack(0, 0)


def count_spares(daemon):
    count = 0
    for name in Path(f"/proc/{daemon.process.pid}/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # it has just ended
            count += name.read_text() == "paramd-spare\n"
    return count


@pytest.fixture(scope="module")
def slow_disk_library(tmp_path_factory):
    require("cc")
    library = tmp_path_factory.mktemp("slow_disk") / "slow_disk.so"
    source = SOURCE / "tests/support/slow_disk.c"
    output_of("cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source)
    return library


@pytest.fixture
def start_on_slow_disk(start, slow_disk_library, tmp_path):
    def start_daemon(threads, **environment):
        environment |= {
            "LD_PRELOAD": str(slow_disk_library),
            "SLOW_DISK_FILE": str(tmp_path / "stall"),
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        }
        flags = f"--threads={threads}", f"--data-dir={tmp_path}/d", PROBES
        daemon = start(*flags, environment=environment)
        create(connect(daemon), "w")
        return daemon

    return start_daemon


@pytest.fixture
def stall(tmp_path, cleanup):
    """stall(channel, count) leaves that many requests in the disk. It gives what lets them go."""

    def stall_requests(channel, count, reaching=None):
        path = tmp_path / "stall"
        lock = cleanup.enter_context(path.open("w"))
        fcntl.flock(lock, fcntl.LOCK_EX)
        futures = [begin(channel, "Checkpoints") for _ in range(count)]
        eventually(lambda: path.stat().st_size == (reaching or count))
        path.unlink()

        def release():
            assert not any(future.done() for future in futures)
            lock.close()
            for future in futures:
                future.result()

        return release

    return stall_requests


@pytest.mark.parametrize(("threads", "count"), [(1, 1), (2, 2), (3, 40)])
def test_a_disk_that_hangs_holds_up_no_other_request(start_on_slow_disk, stall, threads, count):
    daemon = start_on_slow_disk(threads)
    if threads == 1:
        time.sleep(1.5)  # after which an idle shard has stopped looking for held threads
    for _ in range(2):
        release = stall(connect(daemon), count)
        probe(connect(daemon))
        assert passes(daemon) == {"live", "startup", "ready"}
        release()
        eventually(lambda: count_spares(daemon) == 0)


def test_probes_answer_while_a_shard_loads(start_on_slow_disk, tmp_path):
    daemon = start_on_slow_disk(1)
    daemon.stop()
    with (tmp_path / "stall").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        daemon.start()
        eventually(lambda: (tmp_path / "stall").stat().st_size)
        assert passes(daemon) == {"live"}
    eventually(lambda: passes(daemon) == {"live", "startup", "ready"})


def test_spare_threads_are_bounded(start_on_slow_disk, stall):
    daemon = start_on_slow_disk(1)
    release = stall(connect(daemon), SPARE_THREADS + 20, reaching=SPARE_THREADS + 1)
    daemon.wait_for(f"all threads and {SPARE_THREADS} spare ones")
    assert count_spares(daemon) == SPARE_THREADS
    release()
    probe(connect(daemon))


@pytest.mark.parametrize("stuck", ["regular", "spare"])
def test_a_stuck_thread_starves_the_watchdog_although_others_serve(
    start_on_slow_disk, stall, cleanup, tmp_path_factory, stuck
):
    manager = cleanup.enter_context(Manager(tmp_path_factory.mktemp("systemd")))
    daemon = start_on_slow_disk(1, WATCHDOG_USEC="200000", **manager.environment)
    channel = connect(daemon)
    eventually(lambda: count_spares(daemon) == 0)
    releases = {kind: stall(channel, 1) for kind in ("regular", "spare")}
    release_last = releases.pop(stuck)
    releases.popitem()[1]()
    deadline = time.monotonic() + PATIENCE
    with pytest.raises(TimeoutError):
        while time.monotonic() < deadline:
            manager.receive(0.5)
    probe(channel)
    release_last()
    assert manager.receive() == ["WATCHDOG=1"]


def define(name, row_count, rule="sgd", options=(), **fields):
    options = [pb.Option(name="lr", number=1), *options]
    return pb.Definition(name=name, shape=[row_count, WIDTH], rule=rule, options=options, **fields)


def begin_create(channel, size):
    init = pb.Initializer(kind="TRUNCATED_NORMAL", stddev=1)
    return [begin(channel, "Create", definition=define("big", size * 8192, init=init))]


def begin_query(channel, size):
    options = [pb.Option(name="penalty", text="l2"), pb.Option(name="penalty_scale", number=1)]
    call(channel, "Create", definition=define("big", size * 16384, options=options))
    return [begin(channel, "Query", variable="big")]


def begin_step(channel, size, workers=4):
    """`lock_free` makes a step long without making it large."""
    call(channel, "Create", definition=define("big", size * 4096, "adam", locking="LOCK_FREE"))
    staged = pb.Staged(instance=size, step=1, gradient=1, member=1)
    push(channel, rows(variable="big"), pack(1) * (size * 4096 * WIDTH), staged=staged)
    verdict = pb.Verdict(instance=size, step=1, gradients=[1])
    return [begin(channel, "Apply", verdict=verdict) for _ in range(workers)]


@pytest.mark.parametrize("begin_work", [begin_create, begin_query, begin_step])
def test_small_requests_overtake_long_work_on_the_only_thread(start, begin_work):
    daemon = start("--threads=1")
    channel, other = connect(daemon), connect(daemon)
    create(other, "w")
    for size in doubling(1):
        futures = begin_work(channel, size)
        for _ in range(10):
            probe(other)
        overtook = not any(future.done() for future in futures)
        for future in futures:
            future.result()
        if overtook:
            break
        call(channel, "Drop", variable="big")


def test_workers_that_wait_for_a_step_take_no_threads(start):
    daemon = start("--threads=1")
    channel = connect(daemon)
    for future in begin_step(channel, 4, workers=2 * SPARE_THREADS):
        future.result()
    assert call(channel, "Describe", variable="big").variable.progress.step == 1
    assert "spare ones" not in "".join(daemon.log)
