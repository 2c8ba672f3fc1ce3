#!/usr/bin/python3 -B
"""What the metrics say."""

import math
import os
import socket
import time
import unittest

from driven import DrivenTest, grpc, pack, pb, rows


class ValuesTest(DrivenTest):
    def test_requests_are_counted_by_operation(self):
        self.start()
        self.create("w", shape=(5, 1000))
        for _ in range(3):
            self.push([1], *[1] * 1000)
        self.assertRaises(grpc.RpcError, self.push, [1], 1, variable="absent")
        self.call("Pull", items=[pb.PullItem(rows=rows([0, 1]))])
        now = self.shard.scrape()
        self.assertEqual(now.one("paramd_requests_total", operation="push"), 4)
        self.assertEqual(now.all("paramd_request_errors_total"), [1])
        now.one("paramd_request_errors_total", operation="push", code="not_found")
        self.assertTrue(12000 < now.one("paramd_received_bytes_total", operation="push") < 12400)
        self.assertTrue(8000 < now.one("paramd_sent_bytes_total", operation="pull") < 8100)
        buckets = now.all("paramd_request_duration_seconds_bucket", operation="push")
        self.assertEqual((buckets, buckets[-1]), (sorted(buckets), 4))
        self.assertGreater(now.one("paramd_request_duration_seconds_sum", operation="push"), 0)
        self.assertEqual(now.one("paramd_pushed_rows_total"), 3)
        self.assertEqual(now.one("paramd_pulled_rows_total"), 2)

    def test_variables_come_and_go(self):
        shard = self.start()
        self.create("w")
        self.create("frozen", rule="")
        shard.paramctl("create", "keys", "--shape=keyed,2", "--rule=sgd")
        self.push([7, -1, 7], *range(6), variable="keys")
        now = shard.scrape()
        self.assertEqual(now.all("paramd_variable_rows"), [5, 2, 5])
        self.assertEqual(now.one("paramd_variable_memory_bytes", variable="w"), 40)
        self.assertEqual(now.all("paramd_variable_step"), [1, 0])
        shard.paramctl("drop", "w")
        self.assertEqual(shard.scrape().all("paramd_variable_rows", variable="w"), [])
        brief = shard.scrape("/metrics?variables=false")
        self.assertEqual(brief.one("paramd_variables"), 2)
        self.assertNotIn("variable=", brief.text)

    def test_names_stay_text(self):
        names = ['a"b\\n\\', '"} 1 x{y="', "%s%n", "重み\u202e", '"' * 255]
        self.start()
        for name in names:
            self.create(name)
            self.act("JOIN", 0, group=name)
        now = self.shard.scrape()
        for name in names:
            self.assertEqual(now.one("paramd_variable_rows", variable=name), 5)
            self.assertEqual(now.one("paramd_group_workers", group=name, state="working"), 1)

    def check_norms(self, shard):
        self.create("w")
        self.assertEqual(shard.scrape().all("paramd_gradient_norm"), [])
        self.push([2, 2], 1, 1, 2, 3)
        self.push([0], 100, 100)
        self.assertEqual(shard.scrape().one("paramd_gradient_norm"), 5)
        self.push(None, *range(10))
        self.assertAlmostEqual(shard.scrape().one("paramd_gradient_norm"), math.sqrt(285))

    def test_the_norm_is_of_the_first_push_after_a_scrape(self):
        self.check_norms(self.start())

    def test_a_gpu_shard_has_the_norm_and_its_memory(self):
        shard = self.start("--device=cuda:0", program="tests/standin/paramd")
        self.check_norms(shard)
        before = shard.scrape().one("paramd_gpu_memory_used_bytes")
        self.create("big", shape=(1024, 256))
        now = shard.scrape()
        self.assertEqual(now.one("paramd_gpu_memory_used_bytes") - before, 1 << 20)
        self.assertEqual(now.one("paramd_gpu_memory_size_bytes"), 16 << 30)

    def test_the_norm_covers_all_chunks_of_a_push(self):
        shard = self.start()
        side = 1024
        self.create("w", shape=(side, side))
        header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({side}, {side})}}"
        file = self.folder / "gradient.npy"
        file.write_bytes(b"\x93NUMPY\1\0v\0" + f"{header:117}\n".encode() + pack(2) * side**2)
        shard.paramctl("push", "w", file)
        now = shard.scrape()
        self.assertGreater(now.one("paramd_requests_total", operation="push"), 1)
        self.assertEqual(now.one("paramd_gradient_norm"), 2 * side)

    def test_only_bad_numbers_are_refused_gradients(self):
        self.start()
        self.create("w")
        bad_numbers = [([0], 1, math.nan), ([0], math.inf, 1), ([0], 1e30, 1)]
        too_large_a_sum = ([0, 0], 1e19, 0, 1e19, 0)
        for push in [*bad_numbers, too_large_a_sum, ([99], 1, 1), ([0], 1)]:
            self.assertRaises(grpc.RpcError, self.push, *push)
        write = pb.WriteItem(rows=rows([0]))
        self.assertRaises(
            grpc.RpcError, self.call, "Write", items=[write], payload=pack(1, math.nan)
        )
        self.assertEqual(self.shard.scrape().one("paramd_refused_gradients_total"), 4)

    def test_workers_lag(self):
        self.start()
        self.act("JOIN", 0)
        self.act("JOIN", 1)
        for token in (1, 2, 3):
            self.act("STEP", 0, token=token)
        self.act("STEP", 1, token=4)
        now = self.shard.scrape()
        self.assertEqual(now.one("paramd_group_step"), 3)
        self.assertEqual(now.all("paramd_worker_lag_steps"), [0, 2])
        self.assertEqual(now.one("paramd_group_workers", state="expected"), 1)

    def test_checkpoints_are_known_after_a_restart(self):
        shard = self.start("--data-dir", self.folder)

        def state(restart=False):
            if restart:
                shard.stop()
                shard.start()
            now = shard.scrape()
            saved = now.one("paramd_checkpoint_timestamp_seconds")
            since = saved or now.one("process_start_time_seconds")
            self.assertTrue(0 < now.one("paramd_checkpoint_age_seconds") <= time.time() - since)
            return saved, now.one("paramd_checkpoint_behind")

        self.assertEqual(state(), (0, 0))
        self.create("w")
        self.assertEqual(state(restart=True), (0, 1))
        before = time.time()
        shard.paramctl("save", "first")
        first, behind = state()
        self.assertTrue(before <= first <= time.time() and not behind)
        self.assertEqual(state(restart=True), (first, 0))
        shard.paramctl("set", "w", "lr=1")
        self.assertEqual(state(), (first, 1))

        shard.paramctl("save", "damaged")
        self.assertGreater(state()[0], first)
        shard.process.kill()
        shard.process.communicate()
        os.truncate(next(self.folder.glob("checkpoints/damaged/*.safetensors")), 9)
        shard.start()
        self.assertEqual(state()[0], first)

    def test_a_scrape_is_answered_during_a_restore(self):
        shard = self.start("--data-dir", self.folder)
        self.create("w")
        shard.paramctl("save", "saved")

        def run(phase, **fields):
            request = {"task": 1, "kind": "RESTORE", "name": "saved", "phase": phase, **fields}
            self.eventually(lambda: self.call("Checkpoint", **request).state == 1)

        run("BEGIN")
        run("VERIFY", payload=(self.folder / "checkpoints/saved/manifest.json").read_bytes())
        run("LOAD")
        now = shard.scrape()
        self.assertEqual((now.one("paramd_serving"), now.all("paramd_variable_rows")), (0, []))
        run("OPEN")
        now = shard.scrape()
        self.assertEqual((now.one("paramd_serving"), now.all("paramd_variable_rows")), (1, [5]))

    def test_stalled_scrapes_are_limited_and_outlast_their_variables(self):
        """The text is about 10 MB, which no socket's buffers take."""
        shard = self.start("--data-dir", self.folder)
        count = 3000
        for number in range(count):
            self.create(f"{number:05}" + '"' * 250)
        self.assertEqual(len(shard.scrape().all("paramd_variable_rows")), count)
        host, port = shard.endpoint.split(":")
        readers = [self.enterContext(socket.socket()) for _ in range(4)]
        for reader in readers:
            reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            reader.connect((host, int(port)))
            reader.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            self.assertIn(b"200", reader.recv(20))
        self.assertEqual(shard.get(), (503, "too many scrapes at once\n"))
        shard.paramctl("save", "saved")
        shard.paramctl("restore", "saved")
        readers[0].close()
        self.eventually(lambda: shard.get("/metrics?variables=false")[0] == 200)


if __name__ == "__main__":
    unittest.main(verbosity=2)
