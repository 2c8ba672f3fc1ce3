#!/usr/bin/python3 -B
"""What a shard tells those who run it: health, reflection, systemd's notices, and its log."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
import unittest

from google.protobuf.descriptor_pb2 import FileDescriptorProto

from stock import PATIENCE, Code, DaemonTest, call, compile_proto, create, pb, run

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


class StandardServicesTest(DaemonTest):
    def test_health_takes_no_token_and_reflection_does(self):
        token = self.scratch() / "token"
        token.write_text("t" * 16)
        channel = self.connect(self.start("--reader-token-file", token).address)
        self.assertEqual([check(channel), check(channel, "paramd.Paramd")], [Health.SERVING] * 2)
        self.assert_status(Code.NOT_FOUND, "only service", check, channel, "other")
        self.assertEqual(next(watch(channel, "other")).status, Health.SERVICE_UNKNOWN)
        self.assert_status(Code.UNAUTHENTICATED, "token", reflect, channel, list_services="")

    def test_health_is_not_serving_during_a_restore(self):
        daemon = self.start("--data-dir", self.scratch())
        channel = self.connect(daemon.address)
        create(channel, "w", [4])
        self.assertEqual(run("./paramctl", "--server", daemon.address, "save", "x").returncode, 0)
        news = watch(channel)
        self.assertEqual(next(news).status, Health.SERVING)

        def go_through(phase, payload=b""):
            fields = {"task": 1, "phase": phase, "kind": "RESTORE", "name": "x"}
            reply = call(channel, "Checkpoint", payload=payload, wants_payload=True, **fields)
            while reply.state != pb.CheckpointReply.DONE:
                reply = call(channel, "Checkpoint", only_asks=True, wants_payload=True, **fields)
            return reply.payload

        go_through("BEGIN")
        go_through("VERIFY", go_through("READ")[:-1])
        go_through("LOAD")
        self.assertEqual([check(channel), next(news).status], [Health.NOT_SERVING] * 2)
        go_through("OPEN")
        self.assertEqual([check(channel), next(news).status], [Health.SERVING] * 2)
        daemon.stop()
        self.assertNotIn("unfinished", "".join(daemon.log))

    def test_health_calls_have_a_limit_of_their_own(self):
        channel = self.connect(self.start().address)
        watches = [watch(channel) for _ in range(256)]
        self.assertEqual({next(news).status for news in watches}, {Health.SERVING})
        self.assert_status(Code.RESOURCE_EXHAUSTED, "256 health checks", check, channel)
        self.assertEqual(call(channel, "Status").calls, 1)

    def test_reflection_gives_the_protocol(self):
        channel = self.connect(self.start().address)
        for version in "v1", "v1alpha":
            listed = reflect(channel, version, list_services="").list_services_response.service
            self.assertEqual(
                [service.name for service in listed],
                ["paramd.Paramd", "grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection"],
            )
        for fields in [
            {"file_containing_symbol": "paramd.Paramd.Push"},
            {"file_containing_symbol": "paramd.DType"},
            {"file_containing_symbol": "paramd.Selection.Ids"},
            {"file_by_filename": "proto/paramd.proto"},
        ]:
            (file,) = reflect(channel, **fields).file_descriptor_response.file_descriptor_proto
            methods = {
                method.name for method in FileDescriptorProto.FromString(file).service[0].method
            }
            self.assertEqual(methods, set(pb.DESCRIPTOR.services_by_name["Paramd"].methods_by_name))
        missing = reflect(channel, file_containing_symbol="paramd.Paramdx").error_response
        self.assertEqual(missing.error_code, Code.NOT_FOUND.value[0])


class NotifyTest(DaemonTest):
    def setUp(self):
        self.manager = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self.environment = {"NOTIFY_SOCKET": str(self.scratch() / "notify")}
        self.manager.bind(self.environment["NOTIFY_SOCKET"])

    def notice(self, seconds=PATIENCE):
        self.manager.settimeout(seconds)
        return self.manager.recv(4096).decode().split("\n")

    def test_it_is_ready_once_restored_and_tells_of_reloads_and_its_stop(self):
        flags = "--data-dir", self.scratch()
        first = self.start(*flags)
        create(self.connect(first.address), "w", [1 << 20])
        first.stop()
        daemon = self.start(*flags, environment=self.environment)
        self.assertEqual(self.notice(), ["STATUS=loading its variables"])
        self.assertIn("READY=1", self.notice())
        self.assertEqual(call(self.connect(daemon.address), "Status").variables, 1)
        daemon.reload()
        self.assertIn("RELOADING=1", self.notice())
        self.assertIn("READY=1", self.notice())
        daemon.stop()
        self.assertEqual(self.notice(), ["STOPPING=1", "STATUS=saving its variables"])

    def test_it_is_never_ready_if_it_cannot_restore(self):
        data = self.scratch()
        first = self.start("--data-dir", data)
        create(self.connect(first.address), "w", [1 << 20])
        first.stop()
        flags = ["--listen=127.0.0.1:0", f"--data-dir={data}", "--memory-limit=1M"]
        failed = subprocess.run(["./paramd", *flags], env=self.environment, timeout=PATIENCE)
        self.assertEqual(failed.returncode, 1)
        self.assertEqual(self.notice(), ["STATUS=loading its variables"])
        self.assertRaises(TimeoutError, self.notice, 0.01)

    def test_one_stuck_serving_thread_starves_the_watchdog(self):
        """The thread sticks in a write to its log, which is a pipe that this test has filled."""
        log, log_end = os.pipe()
        daemon = subprocess.Popen(
            ["./paramd", "--listen=127.0.0.1:0", "--threads=3", "--log-level=debug"],
            stderr=log_end,
            env=self.environment | {"WATCHDOG_USEC": "200000"},
        )
        self.addCleanup(daemon.wait)
        self.addCleanup(daemon.kill)
        lines = self.enterContext(open(log, "rb", buffering=0))
        channel = self.connect(lines.readline().split()[-1].decode())
        for _ in range(3):
            while self.notice() != ["WATCHDOG=1"]:
                pass

        filler = os.open(f"/proc/self/fd/{log_end}", os.O_WRONLY | os.O_NONBLOCK)
        with contextlib.suppress(BlockingIOError):
            while os.write(filler, b"\n" * 4096):
                pass
        os.close(filler)
        os.close(log_end)
        stuck = channel.unary_unary("/paramd.Paramd/Describe").future(b"", PATIENCE)
        deadline = time.monotonic() + PATIENCE
        with self.assertRaises(TimeoutError):
            while time.monotonic() < deadline:
                self.notice(1)
        self.assertFalse(stuck.done())
        lines.read(1 << 20)
        self.assertEqual(stuck.code(), Code.NOT_FOUND)
        self.assertEqual(self.notice(), ["WATCHDOG=1"])


class LogTest(DaemonTest):
    def describe_missing(self, channel, name):
        self.assert_status(Code.NOT_FOUND, "", call, channel, "Describe", variable=name)

    def test_a_name_stays_one_line_of_text(self):
        name = 'é"%s%n\\\n2000-01-01 error: forged\r\x1b[2J\u2028\u202e\x85'
        spelled = 'é"%s%n\\\\u000a2000-01-01 error: forged\\u000d\\u001b[2J\\u2028\\u202e\\u0085'
        for log_format in "text", "json":
            daemon = self.start("--log-level=debug", "--log-format", log_format)
            self.describe_missing(self.connect(daemon.address), name)
            daemon.stop()
            self.assertEqual(len(daemon.log), 3, daemon.log)
            message = daemon.log[1]
            if log_format == "json":
                events = [json.loads(line) for line in daemon.log]
                self.assertEqual(list(events[1]), ["time", "level", "shard", "message"])
                self.assertEqual([event["level"] for event in events], ["info", "debug", "info"])
                message = events[1]["message"]
            self.assertIn(spelled, message)

    def test_a_flood_is_counted_and_hides_no_other_line(self):
        daemon = self.start("--log-level=debug", "--log-format=json")
        channel = self.connect(daemon.address)
        began = time.monotonic()
        for _ in range(500):
            self.describe_missing(channel, "flood")
        self.assertIn("reloaded", daemon.reload())
        time.sleep(1.1)
        self.describe_missing(channel, "last")
        daemon.wait_for("'last'")
        events = [json.loads(line) for line in daemon.log if "refused" in line]
        self.assertLessEqual(len(events), 50 + time.monotonic() - began)
        self.assertEqual(sum(1 + event.get("dropped", 0) for event in events), 501)

    def test_a_reload_changes_the_level(self):
        config = self.scratch() / "paramd.conf"
        config.write_text("log-level = warning\n")
        daemon = self.start("--config", config)
        channel = self.connect(daemon.address)
        self.describe_missing(channel, "unseen")
        config.write_text("log-level = debug\n")
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for("reloaded")
        self.describe_missing(channel, "seen")
        daemon.wait_for("'seen'")
        self.assertNotIn("unseen", "".join(daemon.log))


if __name__ == "__main__":
    unittest.main(verbosity=2)
