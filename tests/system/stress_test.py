"""A daemon that runs out of descriptors or disk, whose log is not read, or that gets extremes."""

import contextlib
import fcntl
import os
import resource
import signal
import socket
import urllib.request

import pytest

from daemons import PARAMCTL, PARAMD, Daemon, free_address, output_of, require, run
from stock import Code, call, connect, create, fails_with, grpc, pack, pb, push, rows
from waiting import PATIENCE


def step_of(channel):
    return call(channel, "Describe", variable="w").variable.progress.step


def push_once(channel):
    push(channel, rows([0]), pack(1, 1))


def when_ready(daemon, address=None):
    channel = connect(daemon, address=address)
    grpc.channel_ready_future(channel).result(PATIENCE)
    return channel


def test_too_many_connections_neither_deafen_it_nor_take_its_files(cleanup, tmp_path):
    require("prlimit")
    report = "--after-save=echo after-save may open $(ulimit -n) >&2"
    flags = ["--listen=127.0.0.1:0", f"--data-dir={tmp_path}", report]
    daemon = cleanup.enter_context(Daemon("--nofile=100:200", PARAMD, *flags, program="prlimit"))
    early = connect(daemon)
    create(early, "w")
    assert resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE) == (200, 200)

    with contextlib.ExitStack() as flood:
        for _ in range(300):
            flood.enter_context(socket.create_connection(daemon.address.split(":"), PATIENCE))
        daemon.wait_for("raise ulimit -n")
        push_once(early)
        assert not call(early, "Checkpoints").checkpoints  # which has to open the directory
    assert step_of(when_ready(daemon)) == 1
    daemon.paramctl("save", "x")
    assert daemon.wait_for("after-save may open").split()[-1] == "100"


def test_a_log_that_nobody_reads_holds_up_no_request_and_no_stop(cleanup):
    reading, writing = os.pipe()
    cleanup.callback(os.close, reading)
    cleanup.callback(os.close, writing)
    os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)))
    address = free_address()
    daemon = cleanup.enter_context(
        Daemon(f"--listen={address}", "--log-level=debug", log_to=writing)
    )
    channel = when_ready(daemon, address)
    for _ in range(20):
        with fails_with(Code.NOT_FOUND):
            step_of(channel)
    daemon.stop()


@pytest.fixture
def on_a_full_disk(start, tmp_path):
    """Starts a shard with a variable that has had one push, and that it cannot save."""

    def start_daemon(*flags):
        daemon = start(f"--data-dir={tmp_path}", *flags)
        channel = connect(daemon)
        create(channel, "w", (100_000, 2))
        push_once(channel)
        limit_files(daemon, 100_000)
        return daemon

    return start_daemon


def limit_files(daemon, size):
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_a_shard_that_cannot_save_serves_on_and_loses_nothing_once_it_can(on_a_full_disk):
    daemon = on_a_full_disk("--stop-timeout=10m")
    daemon.process.terminate()
    assert "File too large" in daemon.wait_for("it keeps trying")
    # paramctl resends, since each new try closes the connections.
    daemon.paramctl("set", "w", "lr=0.5")
    refused = run(PARAMCTL, f"--server={daemon.address}", "save", "x")
    assert refused.returncode and "this shard is stopping" in refused.stderr

    limit_files(daemon, resource.RLIM_INFINITY)
    assert daemon.process.wait(PATIENCE) == 0
    daemon.start()
    daemon.wait_for("resumed from")
    progress = call(connect(daemon), "Describe", variable="w").variable.progress
    assert (progress.step, progress.options[0].number) == (1, 0.5)


@pytest.mark.parametrize("timeout", ["0", "0.3s", "10m"])
def test_it_gives_up_after_the_stop_timeout_or_at_a_second_signal(on_a_full_disk, timeout):
    daemon = on_a_full_disk(f"--stop-timeout={timeout}")
    daemon.process.terminate()
    if timeout == "10m":
        daemon.wait_for("it keeps trying")
        daemon.process.send_signal(signal.SIGTERM)
    assert daemon.process.wait(PATIENCE) == 1
    assert "could not be saved" in daemon.log[-1]
    daemon.start()  # so that there is one to stop
    daemon.wait_until_listening()


def test_a_failed_try_keeps_the_save_that_the_try_before_it_made(start, tmp_path):
    daemon = start(f"--data-dir={tmp_path}", "--stop-timeout=10m")
    create(connect(daemon), "w", (100_000, 2))
    daemon.stop()
    daemon.start()
    push_once(connect(daemon))
    in_the_way = tmp_path / "shard-0/clean/directory"
    in_the_way.mkdir(parents=True)
    daemon.process.terminate()
    daemon.wait_for("it cannot serve meanwhile")

    limit_files(daemon, 100_000)
    daemon.process.terminate()
    assert daemon.process.wait(PATIENCE) == 1
    in_the_way.rmdir()
    in_the_way.parent.rmdir()
    daemon.start()
    assert step_of(connect(daemon)) == 1


def test_the_largest_counts_that_it_accepts_come_through_a_restart(start, tmp_path):
    daemon = start(f"--data-dir={tmp_path}")
    channel = connect(daemon)
    header = pb.Header(client=1, sequence=1)
    call(channel, "Hello", protocol_version=1, client=1, next_sequence=1)
    definition = pb.Definition(name="w", shape=(5, 2), rule="sgd")
    call(channel, "Create", header=header, definition=definition, hold_ms=3600_000)
    for field, value in ("step", 2**63), ("revision", 2**62 + 1), ("carried", float("inf")):
        with fails_with(Code.INVALID_ARGUMENT, field):
            call(
                channel,
                "Commit",
                header=header,
                variable="w",
                progress=pb.Progress(**{field: value}),
            )
    call(channel, "Commit", header=header, variable="w", progress=pb.Progress(step=2**62))
    push_once(channel)
    with fails_with(Code.INVALID_ARGUMENT, "a revision is at most"):
        call(channel, "Set", variable="w", revision=2**64 - 1)
    call(channel, "Set", variable="w", revision=2**62)

    daemon.stop()
    daemon.start()
    progress = call(connect(daemon), "Describe", variable="w").variable.progress
    assert (progress.step, progress.revision) == (2**62 + 1, 2**62)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("s3://bucket/x", "is a URL"),
        ("/proc/paramd", "no directory can be made"),
        ("unmounted/data", "No such file"),
        ("unmounted/", "No such file"),
    ],
)
def test_a_data_dir_that_would_not_work_fails_the_check(tmp_path, path, cause):
    (tmp_path / "unmounted").symlink_to("nowhere")
    done = run(PARAMD, "--check-config", f"--data-dir={path}", cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr


def test_the_check_of_a_good_data_dir_leaves_nothing(tmp_path):
    output_of(PARAMD, "--check-config", "--data-dir=./s3://bucket/x", cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_sizes_and_times_as_kubernetes_and_go_write_them(start, tmp_path):
    flags = ["--memory-limit=8Gi", "--request-memory=512Mi", "--keepalive=20s", "--log-level=warn"]
    daemon = start(*flags, f"--data-dir={tmp_path}", "--save-every=1h30m", "--metrics=127.0.0.1:0")
    status = call(connect(daemon), "Status")
    assert (status.memory_limit_bytes, status.request_memory_bytes) == (7680 << 20, 512 << 20)
    output_of(PARAMCTL, f"--server={daemon.address}", "--timeout=1m30s", "ls")
    url = f"http://{daemon.wait_for('metrics are on').split()[-1]}/metrics"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert b"paramd_checkpoint_interval_seconds 5400\n" in direct.open(url, timeout=PATIENCE).read()


@pytest.mark.parametrize("time", ["1h30", "30m1h", "1m1m", "1x", "h", "-1s", "1e3", ""])
def test_a_time_that_is_unclear_is_refused(time):
    done = run(PARAMD, "--check-config", f"--keepalive={time}")
    assert done.returncode == 2 and "is not a time" in done.stderr


def test_a_memory_limit_without_its_unit_is_pointed_out(start):
    daemon = start("--memory-limit=8192")
    assert "8192 bytes" in daemon.wait_for("no unit")
    with fails_with(Code.RESOURCE_EXHAUSTED, "of the 7168 bytes"):
        create(connect(daemon), "w")


def test_a_reload_says_how_many_tokens_it_read(start, tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_text("a" * 16)
    daemon = start(f"--admin-token-file={tokens}")
    for appended, count in ("b" * 16, 1), ("\n" + "c" * 16, 2):
        tokens.write_text(tokens.read_text() + appended)
        assert daemon.reload().endswith(f"tokens read: {count}")
