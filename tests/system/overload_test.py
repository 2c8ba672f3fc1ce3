#!/usr/bin/python3 -B
"""A stock client that sends or asks for more than a shard has room for."""

import queue
import struct
import unittest

from stock import PATIENCE, Code, DaemonTest, call, create, grpc, pb, stream

MIB = 1 << 20
ROWS = MIB // 4  # so that a variable of width N has N MiB


def whole(name):
    return pb.Selection(variable=name)


class OverloadTest(DaemonTest):
    def setUp(self):
        self.daemon = self.start("--memory-limit=64M", "--request-memory=32M", "--threads=2")
        self.channel = self.connect(self.daemon.address)

    def leave_unread(self, channel, name):
        """A pull whose reply is too large to leave the shard before it is read."""
        pull = pb.PullRequest(items=[pb.PullItem(rows=whole(name))])
        replies = stream(channel, iter([pb.StreamRequest(pull=pull)]))
        while not call(channel, "Status").rows_pulled:
            pass
        return replies

    def test_a_create_past_the_limit_is_refused_with_the_sizes(self):
        create(self.channel, "first", [ROWS, 20])
        sizes = "needs 16.0 MiB on this shard, which uses 20.0 MiB of the 32.0 MiB"
        self.assert_status(Code.RESOURCE_EXHAUSTED, sizes, create, self.channel, "w", [ROWS, 16])

    def test_a_message_or_reply_past_its_share_is_refused_and_the_shard_goes_on(self):
        create(self.channel, "w", [ROWS, 30])
        pull = {"items": [pb.PullItem(rows=whole("w"))]}
        self.assert_status(Code.RESOURCE_EXHAUSTED, "8388608", call, self.channel, "Pull", **pull)
        push = {"items": [pb.PushItem(rows=whole("w"))], "payload": bytes(200 * MIB)}
        self.assert_status(Code.RESOURCE_EXHAUSTED, "", call, self.channel, "Push", **push)
        described = call(self.connect(self.daemon.address), "Describe", variable="w")
        self.assertEqual(described.variable.progress.step, 0)

    def test_replies_wait_for_room_and_a_write_that_waits_is_applied_once(self):
        create(self.channel, "big", [ROWS, 8])
        create(self.channel, "w", [ROWS])
        unread = self.leave_unread(self.channel, "big")
        call(self.channel, "Hello", protocol_version=1, client=5, next_sequence=1)
        write = pb.WriteRequest(
            header=pb.Header(client=5, sequence=1),
            items=[pb.WriteItem(rows=whole("w"), kind=pb.WriteItem.ADD, return_values=True)],
            payload=struct.pack("<f", 1) * ROWS,
        )
        send = self.channel.unary_unary("/paramd.Paramd/Write", None, pb.WriteReply.FromString)
        waiting = send.future(write.SerializeToString(), PATIENCE)
        self.assertRaises(grpc.FutureTimeoutError, waiting.result, 0.5)
        row = pb.PullItem(rows=pb.Selection(variable="w", ids=pb.Selection.Ids(values=[0])))
        self.assertEqual(call(self.channel, "Pull", items=[row]).payload, struct.pack("<f", 0))

        self.assertEqual(len(next(unread).payload), 8 * MIB)
        self.assertEqual(waiting.result().payload, write.payload)

    def test_replies_that_fit_pass_one_that_is_stuck(self):
        create(self.channel, "big", [ROWS, 6])
        create(self.channel, "w", [ROWS])
        unread = self.leave_unread(self.channel, "big")
        pull = pb.PullRequest(items=[pb.PullItem(rows=whole("big"))]).SerializeToString()
        stuck = self.channel.unary_unary("/paramd.Paramd/Pull").future(pull, PATIENCE)
        for _ in range(3):
            reply = call(self.channel, "Pull", items=[pb.PullItem(rows=whole("w"))])
            self.assertEqual(len(reply.payload), MIB)
        self.assertFalse(stuck.done())
        unread.cancel()
        self.assertEqual(stuck.code(), Code.OK)

    def test_calls_past_the_limit_are_refused(self):
        """They stay open because a reply that nobody reads has taken all the room."""
        channel = self.connect(self.start("--request-memory=1G").address)
        create(channel, "big", [ROWS, 256])
        unread = self.leave_unread(channel, "big")
        rows = pb.Selection(variable="big", range=pb.Selection.Range(end=32))
        pull = pb.PullRequest(items=[pb.PullItem(rows=rows)]).SerializeToString()
        send = channel.unary_unary("/paramd.Paramd/Pull")
        done = queue.Queue()
        futures = [send.future(pull, PATIENCE) for _ in range(8192)]
        for future in futures:
            future.add_done_callback(done.put)
        self.assertIn("at most 8192 calls", done.get(timeout=PATIENCE).details())
        unread.cancel()
        self.assertEqual(sum(future.code() == Code.OK for future in futures), 8191)


if __name__ == "__main__":
    unittest.main(verbosity=2)
