"""What a shard tells those who run it: health, reflection, systemd's notices, and its log."""

import contextlib
import ctypes
import json
import os
import resource
import time
from pathlib import Path

import pytest

from daemons import PARAMD, run
from probing import PROBES, passes
from stock import Code, call, compile_proto, connect, create, fails_with, pb
from systemd_stand_in import Manager
from waiting import PATIENCE, eventually

descriptors = pytest.importorskip("google.protobuf.descriptor_pb2")
health = compile_proto("server/rpc/standard/health.proto")
reflection = compile_proto("server/rpc/standard/reflection.proto")
Health = health.HealthCheckResponse
CODECS = health.HealthCheckRequest.SerializeToString, Health.FromString


def check(channel, service=""):
    send = channel.unary_unary("/grpc.health.v1.Health/Check", *CODECS)
    return send(health.HealthCheckRequest(service=service), PATIENCE).status


def watch(channel, service=""):
    send = channel.unary_stream("/grpc.health.v1.Health/Watch", *CODECS)
    return send(health.HealthCheckRequest(service=service), PATIENCE)


def reflect(channel, version="v1", **fields):
    send = channel.stream_stream(
        f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
        reflection.ServerReflectionRequest.SerializeToString,
        reflection.ServerReflectionResponse.FromString,
    )
    (reply,) = send(iter([reflection.ServerReflectionRequest(**fields)]), PATIENCE)
    return reply


def test_health_takes_no_token_and_reflection_does(start, tmp_path):
    token = tmp_path / "token"
    token.write_text("t" * 16)
    channel = connect(start("--reader-token-file", token))
    assert [check(channel), check(channel, "paramd.Paramd")] == [Health.SERVING] * 2
    with fails_with(Code.NOT_FOUND, "only service"):
        check(channel, "other")
    assert next(watch(channel, "other")).status == Health.SERVICE_UNKNOWN
    with fails_with(Code.UNAUTHENTICATED, "token"):
        reflect(channel, list_services="")


def test_health_is_not_serving_during_a_restore(start, tmp_path):
    daemon = start("--data-dir", tmp_path, PROBES)
    channel = connect(daemon)
    create(channel, "w", [4])
    daemon.paramctl("save", "x")
    news = watch(channel)
    assert next(news).status == Health.SERVING

    def go_through(phase, payload=b""):
        fields = {"task": 1, "phase": phase, "kind": "RESTORE", "name": "x"}
        reply = call(channel, "Checkpoint", payload=payload, wants_payload=True, **fields)
        while reply.state != pb.CheckpointReply.DONE:
            reply = call(channel, "Checkpoint", only_asks=True, wants_payload=True, **fields)
        return reply.payload

    go_through("BEGIN")
    go_through("VERIFY", go_through("READ")[:-1])
    go_through("LOAD")
    assert [check(channel), next(news).status] == [Health.NOT_SERVING] * 2
    assert passes(daemon) == {"live", "startup"}
    go_through("OPEN")
    assert [check(channel), next(news).status] == [Health.SERVING] * 2
    daemon.stop()
    assert "unfinished" not in "".join(daemon.log)


def test_health_calls_have_a_limit_of_their_own(start):
    channel = connect(start())
    watches = [watch(channel) for _ in range(256)]
    assert {next(news).status for news in watches} == {Health.SERVING}
    with fails_with(Code.RESOURCE_EXHAUSTED, "256 health checks"):
        check(channel)
    assert call(channel, "Status").calls == 1


def test_reflection_gives_the_protocol(start):
    channel = connect(start())
    for version in "v1", "v1alpha":
        listed = reflect(channel, version, list_services="").list_services_response.service
        assert [service.name for service in listed] == [
            "paramd.Paramd",
            "grpc.health.v1.Health",
            "grpc.reflection.v1.ServerReflection",
        ]
    for fields in [
        {"file_containing_symbol": "paramd.Paramd.Push"},
        {"file_containing_symbol": "paramd.DType"},
        {"file_containing_symbol": "paramd.Selection.Ids"},
        {"file_by_filename": "proto/paramd.proto"},
    ]:
        (file,) = reflect(channel, **fields).file_descriptor_response.file_descriptor_proto
        methods = {
            method.name
            for method in descriptors.FileDescriptorProto.FromString(file).service[0].method
        }
        assert methods == set(pb.DESCRIPTOR.services_by_name["Paramd"].methods_by_name)
    missing = reflect(channel, file_containing_symbol="paramd.Paramdx").error_response
    assert missing.error_code == Code.NOT_FOUND.value[0]


@pytest.fixture
def manager(tmp_path_factory):
    with Manager(tmp_path_factory.mktemp("systemd")) as manager:
        yield manager


@pytest.fixture
def notify_environment(manager):
    return manager.environment


@pytest.fixture
def notice(manager):
    return manager.receive


def test_it_is_ready_once_restored_and_tells_of_reloads_and_its_stop(
    notice, notify_environment, start, tmp_path
):
    flags = "--data-dir", tmp_path
    first = start(*flags)
    create(connect(first), "w", [1 << 20])
    first.stop()
    daemon = start(*flags, environment=notify_environment)
    assert notice() == ["STATUS=loading its variables"]
    assert "READY=1" in notice()
    assert call(connect(daemon), "Status").variables == 1
    daemon.reload()
    assert "RELOADING=1" in notice()
    assert "READY=1" in notice()
    daemon.stop()
    assert notice() == ["STOPPING=1", "STATUS=saving its variables"]


def test_it_is_never_ready_if_it_cannot_restore(notice, notify_environment, start, tmp_path):
    first = start("--data-dir", tmp_path)
    create(connect(first), "w", [1 << 20])
    first.stop()
    flags = ["--listen=127.0.0.1:0", f"--data-dir={tmp_path}", "--memory-limit=1M"]
    failed = run(PARAMD, *flags, env=notify_environment)
    assert failed.returncode == 1
    assert notice() == ["STATUS=loading its variables"]
    with pytest.raises(TimeoutError):
        notice(0.01)


def test_serving_between_tries_to_save_leaves_the_watchdog_off(
    notice, notify_environment, start, tmp_path
):
    environment = notify_environment | {"WATCHDOG_USEC": "200000"}
    daemon = start(f"--data-dir={tmp_path}", "--stop-timeout=1", environment=environment)
    create(connect(daemon), "w", (100_000, 2))
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    daemon.process.terminate()
    while not notice()[0].startswith("STATUS=cannot save"):
        pass
    assert daemon.process.wait(PATIENCE) == 1
    with pytest.raises(TimeoutError):
        notice(0.01)
    daemon.start()  # so that there is one to stop
    daemon.wait_until_listening()


@contextlib.contextmanager
def one_thread_held(pid, name):
    """A signal would stop all of a process's threads, but a debugger can hold one."""
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000
    ptrace = ctypes.CDLL(None).ptrace
    ptrace.argtypes = [ctypes.c_long] * 4
    names = Path(f"/proc/{pid}/task").glob("*/comm")
    thread = next(int(comm.parent.name) for comm in names if comm.read_text() == f"{name}\n")
    if ptrace(seize, thread, 0, 0) != 0:
        pytest.skip("ptrace is not allowed")
    try:
        assert ptrace(interrupt, thread, 0, 0) == 0
        os.waitpid(thread, any_thread)
        yield
    finally:
        ptrace(detach, thread, 0, 0)


def test_one_stuck_serving_thread_starves_the_watchdog(notice, notify_environment, start):
    daemon = start("--threads=3", environment=notify_environment | {"WATCHDOG_USEC": "200000"})
    for _ in range(3):
        while notice() != ["WATCHDOG=1"]:
            pass
    deadline = time.monotonic() + PATIENCE
    with one_thread_held(daemon.process.pid, "paramd-serve"), pytest.raises(TimeoutError):
        while time.monotonic() < deadline:
            notice(1)
    assert notice() == ["WATCHDOG=1"]


def test_one_stuck_serving_thread_fails_the_liveness_probe(start):
    daemon = start(PROBES, environment={"WATCHDOG_USEC": "200000"})
    with one_thread_held(daemon.process.pid, "paramd-serve"):
        eventually(lambda: "live" not in passes(daemon))
    eventually(lambda: "live" in passes(daemon))


def describe_missing(channel, name):
    with fails_with(Code.NOT_FOUND):
        call(channel, "Describe", variable=name)


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_name_stays_one_line_of_text(start, log_format):
    name = 'é"%s%n\\\n2000-01-01 error: forged\r\x1b[2J\u2028\u202e\x85'
    spelled = 'é"%s%n\\\\u000a2000-01-01 error: forged\\u000d\\u001b[2J\\u2028\\u202e\\u0085'
    daemon = start("--log-level=debug", "--log-format", log_format)
    describe_missing(connect(daemon), name)
    daemon.stop()
    assert len(daemon.log) == 3, daemon.log
    message = daemon.log[1]
    if log_format == "json":
        events = [json.loads(line) for line in daemon.log]
        assert list(events[1]) == ["time", "level", "shard", "message"]
        assert [event["level"] for event in events] == ["info", "debug", "info"]
        message = events[1]["message"]
    assert spelled in message


def test_a_flood_is_counted_and_hides_no_other_line(start):
    daemon = start("--log-level=debug", "--log-format=json")
    channel = connect(daemon)
    began = time.monotonic()
    for _ in range(500):
        describe_missing(channel, "flood")
    assert "reloaded" in daemon.reload()
    time.sleep(1.1)  # after a second or more, it may write another
    describe_missing(channel, "last")
    daemon.wait_for("'last'")
    events = [json.loads(line) for line in daemon.log if "refused" in line]
    assert len(events) <= 50 + time.monotonic() - began
    assert sum(1 + event.get("dropped", 0) for event in events) == 501


def test_a_reload_changes_the_level(start, tmp_path):
    config = tmp_path / "paramd.conf"
    config.write_text("log-level = warning\n")
    daemon = start("--config", config)
    channel = connect(daemon)
    describe_missing(channel, "unseen")
    config.write_text("log-level = debug\n")
    assert "reloaded" in daemon.reload()
    describe_missing(channel, "seen")
    daemon.wait_for("'seen'")
    assert "unseen" not in "".join(daemon.log)
