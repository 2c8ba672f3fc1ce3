#!/usr/bin/python3 -B
"""A stock gRPC client drives a daemon by unary calls, knowing nothing but paramd.proto."""

import ipaddress
import math
import os
import struct
import subprocess
import unittest

from stock import Code, DaemonTest, call, grpc, pb

ROWS, WIDTH = 5, 2


def pack(*values):
    return struct.pack(f"<{len(values)}f", *values)


def unpack(payload):
    return [value for (value,) in struct.iter_unpack("<f", payload)]


def rows(ids=None, variable="w", **fields):
    ids = None if ids is None else pb.Selection.Ids(values=ids)
    return pb.Selection(variable=variable, ids=ids, **fields)


class StockClientTest(DaemonTest):
    def setUp(self):
        self.channel = self.connect(self.start_daemon())
        self.assertEqual(self.create("w", "sgd").outcome, pb.CreateReply.CREATED)

    def start_daemon(self, *flags):
        return self.start(*flags).address

    def send(self, method, request, **options):
        return self.channel.unary_unary(f"/paramd.Paramd/{method}")(request, timeout=60, **options)

    def call(self, method, **fields):
        return call(self.channel, method, **fields)

    def create(self, name, rule):
        definition = pb.Definition(
            name=name, shape=[ROWS, WIDTH], rule=rule, options=[pb.Option(name="lr", number=1)]
        )
        return self.call("Create", definition=definition)

    def push(self, selection, payload, **fields):
        self.call("Push", items=[pb.PushItem(rows=selection)], payload=payload, **fields)

    def pull(self, ids=None, variable="w"):
        return unpack(self.call("Pull", items=[pb.PullItem(rows=rows(ids, variable))]).payload)

    def write(self, kind, ids, *values):
        item = pb.WriteItem(rows=rows(ids), kind=kind, return_values=True)
        return unpack(self.call("Write", items=[item], payload=pack(*values)).payload)

    def names(self):
        return [variable.definition.name for variable in self.call("List").variables]

    def assert_refused(self, code, cause, function, *arguments, **options):
        """Also that the daemon lives, and that nothing has changed."""
        with self.assertRaises(grpc.RpcError) as caught:
            function(*arguments, **options)
        self.assertEqual(caught.exception.code(), code, caught.exception.details())
        self.assertIn(cause, caught.exception.details())
        self.assertEqual(self.pull(), [0] * ROWS * WIDTH)
        self.assertEqual(self.call("Describe", variable="w").variable.progress.step, 0)

    def test_a_keyed_variable_can_be_followed_scanned_and_deleted_from(self):
        self.call("Create", definition=pb.Definition(name="k", shape=[-1, 1], rule="sgd"))
        item = pb.WriteItem(rows=rows([-(2**63), 5, 5], "k"), kind=pb.WriteItem.ADD)
        self.call("Write", items=[item], payload=pack(1, 2, 3))
        first = self.call("Follow", variable="k")
        self.assertEqual((first.starts_over, first.more), (True, False))
        self.assertEqual(
            dict(zip(first.ids, unpack(first.payload), strict=True)), {-(2**63): 1, 5: 5}
        )
        self.call("Delete", items=[pb.DeleteItem(rows=rows([5, 5], "k"))])
        second = self.call("Follow", variable="k", cursor=first.cursor)
        self.assertEqual((second.starts_over, second.deleted, second.ids), (False, [5], []))
        self.assertEqual(self.call("Scan", variable="k").keys, [-(2**63)])
        self.assertEqual(self.pull([9, -(2**63), 9], "k"), [0, 1, 0])

        first.cursor[1:] = [2**64 - 1] * (len(first.cursor) - 1)
        self.assertTrue(self.call("Follow", variable="k", cursor=first.cursor).starts_over)
        self.assert_refused(Code.INVALID_ARGUMENT, "it is keyed", self.pull, None, "k")
        item = pb.DeleteItem(rows=rows([1]))
        self.assert_refused(Code.INVALID_ARGUMENT, "not keyed", self.call, "Delete", items=[item])

    def test_hello_describes_the_cluster(self):
        hello = self.call("Hello", protocol_version=1)
        self.assertEqual((hello.protocol_version, hello.shard), (1, 0))
        self.assertEqual(hello.cluster.name, "paramd")
        self.assertEqual(list(hello.cluster.owners), [0] * 1024)
        self.assert_refused(
            Code.FAILED_PRECONDITION, "version 1, not 2", self.call, "Hello", protocol_version=2
        )

    def test_promise_5_a_push_for_another_incarnation_is_refused(self):
        incarnation = self.call("Hello", protocol_version=1).incarnation
        self.assert_refused(
            Code.DATA_LOSS,
            "has lost its state",
            self.push,
            rows([0]),
            pack(1, 1),
            header=pb.Header(incarnation=incarnation ^ 2),
        )

    def test_the_shard_sums_repeated_ids_before_the_rule(self):
        self.push(rows([3, 0, 3]), pack(1, 2, 5, 6, 10, 20))
        self.assertEqual(self.pull([3, 1, 0, 3]), [-11, -22, 0, 0, -5, -6, -11, -22])
        self.create("a", "adam")
        self.push(rows([2, 2], "a"), pack(1, -4, 2, 1))
        for weight, expected in zip(self.pull([2], "a"), [-1, 1], strict=False):
            self.assertAlmostEqual(weight, expected, places=4)

    def test_a_write_returns_the_final_value_for_each_repeated_id(self):
        self.assertEqual(
            self.write(pb.WriteItem.ADD, [4, 1, 4], 1, 2, 3, 4, 10, 20), [11, 22, 3, 4, 11, 22]
        )
        self.assertEqual(self.write(pb.WriteItem.ASSIGN, [1, 1], 5, 6, 7, 8), [7, 8, 7, 8])
        self.assertEqual(self.pull(), [0, 0, 7, 8, 0, 0, 0, 0, 11, 22])

    def test_set_changes_the_next_push(self):
        self.call("Set", variable="w", options=[pb.Option(name="lr", number=0.25)])
        self.push(rows(), pack(*range(ROWS * WIDTH)))
        self.assertEqual(self.pull(), [-0.25 * i for i in range(ROWS * WIDTH)])

    def test_list_follows_create_and_drop(self):
        self.create("b", "sgd")
        self.assertEqual(self.create("w", "sgd").outcome, pb.CreateReply.EXISTS)
        self.assertEqual(self.names(), ["b", "w"])
        self.call("Drop", variable="w")
        self.assertEqual(self.names(), ["b"])

    def test_promise_3_a_flagged_resend_is_applied_once(self):
        self.call("Hello", protocol_version=1, client=7, next_sequence=1)
        for sequence, resend in [(1, False), (1, True), (2, True), (1, True), (2, False)]:
            header = pb.Header(client=7, sequence=sequence, resend=resend)
            self.push(rows([0]), pack(sequence, 10), header=header)
        self.assertEqual(self.pull([0]), [-3, -20])
        self.assertEqual(self.call("Status").repeats_dropped, 3)

    def test_promise_3_a_resend_from_an_unknown_client_has_an_unknown_outcome(self):
        self.assert_refused(
            Code.UNKNOWN,
            "outcome unknown",
            self.push,
            rows([0]),
            pack(1, 1),
            header=pb.Header(client=8, sequence=1, resend=True),
        )

    def test_a_bad_push_is_refused_and_changes_nothing(self):
        for code, cause, selection, payload in [
            (Code.INVALID_ARGUMENT, "width 2", rows([0, 1]), pack(1, 1)),
            (Code.INVALID_ARGUMENT, "12 bytes", rows([0]), pack(1, 1, 1)),
            (Code.INVALID_ARGUMENT, "float64", rows([0], dtype=pb.FLOAT64), pack(1, 1, 1, 1)),
            (Code.INVALID_ARGUMENT, "dtype", rows([0], dtype=99), pack(1, 1)),
            (Code.NOT_FOUND, "'x'", rows([0], "x"), pack(1, 1)),
            (Code.INVALID_ARGUMENT, "id -1", rows([0, -1]), pack(1, 1, 1, 1)),
            (Code.INVALID_ARGUMENT, f"id {ROWS}", rows([0, ROWS]), pack(1, 1, 1, 1)),
            (Code.INVALID_ARGUMENT, "NaN", rows([0, 1]), pack(1, 1, 1, math.nan)),
        ]:
            with self.subTest(cause):
                self.assert_refused(code, cause, self.push, selection, payload)

    def test_garbage_is_refused(self):
        for garbage in [b"\xff" * 40, b"\x7a\x7f short", b"\x12\x03\x0a\x05w", b"GET / HTTP/1.1"]:
            with self.subTest(garbage):
                self.assert_refused(
                    Code.INVALID_ARGUMENT,
                    "not a valid paramd.PushRequest",
                    self.send,
                    "Push",
                    garbage,
                )

    def test_an_unknown_field_is_refused(self):
        drop = pb.DropRequest(variable="w").SerializeToString()
        for cause, field in [("no field 9", b"\x48\x01"), ("no field 15", b"\x7a\x01x")]:
            self.assert_refused(Code.UNIMPLEMENTED, cause, self.send, "Drop", drop + field)

    def test_a_name_is_not_cut_short_at_a_nul(self):
        self.assert_refused(Code.INVALID_ARGUMENT, "NUL", self.call, "Drop", variable="w\0x")

    def test_an_unknown_method_is_refused(self):
        self.assert_refused(Code.UNIMPLEMENTED, "no such method", self.send, "Train", b"")

    def test_promise_7_a_message_past_a_limit_is_refused(self):
        full = Code.RESOURCE_EXHAUSTED
        self.assert_refused(
            full, "a payload has at most", self.push, rows(), bytes((256 << 20) + 1)
        )
        self.assert_refused(full, "outside its payload", self.pull, None, "w" * (17 << 20))
        self.assert_refused(full, "to decode", self.send, "Pull", b"\x12\x00" * (2 << 20))
        self.assert_refused(
            full, "4096 items", self.call, "Pull", items=[pb.PullItem(rows=rows())] * 4097
        )
        self.call("Create", definition=pb.Definition(name="wide", shape=[1, 1 << 18]))
        self.assert_refused(full, "a reply has at most", self.pull, [0] * 257, "wide")

    def test_the_stream_ignores_nothing(self):
        inner = pb.StreamRequest(push=pb.PushRequest(payload=pack(1))).SerializeToString()
        unknown = pb.StreamRequest(status=pb.StatusRequest()).SerializeToString() + b"\x10\x01"
        stream = self.channel.stream_stream(
            "/paramd.Paramd/Stream", None, pb.StreamReply.FromString
        )
        codes = [reply.code for reply in stream(iter([inner, unknown]), timeout=60)]
        self.assertEqual(codes, [Code.INVALID_ARGUMENT.value[0], Code.UNIMPLEMENTED.value[0]])

    def test_a_set_overrides_those_that_reached_one_shard_only(self):
        # No other process has this loopback address.
        host = ipaddress.ip_address("127.64.0.0") + os.getpid()
        shards = [f"{host}:20000", f"{host}:20001"]
        for shard in "01":
            self.channel = self.connect(
                self.start_daemon("--cluster", ",".join(shards), "--shard", shard)
            )
            self.create("w", "sgd")
        for _ in range(3):
            self.call("Set", variable="w", options=[pb.Option(name="lr", number=0.1)])
        subprocess.run(
            ["./paramctl", "--server", shards[0], "--timeout", "60", "set", "w", "lr=0.5"],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        options = self.call("Describe", variable="w").variable.progress.options
        self.assertEqual((options[0].name, options[0].number), ("lr", 0.5))

    def test_a_compressed_request_is_refused(self):
        # gRPC compresses only what that makes smaller.
        push = pb.PushRequest(items=[pb.PushItem(rows=rows([0] * 500))], payload=pack(1, 1) * 500)
        for compression in [grpc.Compression.Gzip, grpc.Compression.Deflate]:
            with self.subTest(compression):
                self.assert_refused(
                    Code.UNIMPLEMENTED,
                    "ompress",
                    self.send,
                    "Push",
                    push.SerializeToString(),
                    compression=compression,
                )


if __name__ == "__main__":
    unittest.main(verbosity=2)
