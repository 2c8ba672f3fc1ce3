#!/usr/bin/python3 -B
"""Follows docs/operations.md: its own commands and config, with a directory for each host."""

import itertools
import os
import re
import shutil
import subprocess
import unittest

from stock import SOURCE, Daemon, DaemonTest, run

PAGE = (SOURCE / "docs/operations.md").read_text()


def block(language):
    return re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


class OperationsTest(DaemonTest):
    def setUp(self):
        self.top = self.scratch()
        # Loopback addresses that no other process has.
        self.hosts = [f"127.{os.getpid() >> 8 & 255}.{os.getpid() & 255}.{i}" for i in (1, 2, 3)]
        script = re.sub('HOSTS=".*"', f'HOSTS="{" ".join(self.hosts)}"', block("sh"))
        script = script.replace("DNS:", "IP:")
        subprocess.run(["sh", "-ec", script], cwd=self.top, check=True, capture_output=True)
        self.shards = []

    def configure(self, shard, count):
        host = self.hosts[shard]
        cluster = ", ".join(f"{other}:7470" for other in self.hosts[:count])
        text = re.sub("cluster = .*", f"cluster = {cluster}", block("ini"))
        text = text.replace("0.0.0.0", host).replace("/etc/paramd", f"{self.top}/{host}")
        config = self.top / host / "paramd.conf"
        config.write_text(text.replace("/var/lib/paramd", f"{self.top}/{host}/data"))
        return ["--config", config, "--shard", shard]

    def start_all(self, count):
        for shard in range(count):
            flags = self.configure(shard, count)
            checked = run("./paramd", *flags, "--check-config")
            self.assertEqual(checked.returncode, 0, checked.stderr)
            self.shards.append(Daemon(flags))
            self.addCleanup(self.shards[-1].stop)
            self.shards[-1].wait_for("listening on")

    def stop_all(self):
        while self.shards:
            self.shards.pop().stop()

    def paramctl(self, *words):
        guard = ["--ca-file", self.top / "ca.crt", "--token-file", self.top / "admin.token"]
        done = run(
            "./paramctl", "--server", f"{self.hosts[0]}:7470", "--timeout=60", *guard, *words
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def contents(self):
        self.paramctl("export", self.top / "all.safetensors")
        return (self.top / "all.safetensors").read_bytes()

    def save_and_stop(self):
        self.paramctl("save", "resize")
        self.paramctl("verify", "resize")
        self.stop_all()

    def spread_files(self, old, new):
        folders = [self.top / host / "data/checkpoints/resize" for host in self.hosts]
        for source, target in itertools.product(folders[:old], folders[:new]):
            if source != target:
                shutil.copytree(source, target, dirs_exist_ok=True)

    def test_a_secure_cluster_grows_and_shrinks(self):
        self.start_all(2)
        for old, new in (2, 3), (3, 2), (2, 1):
            self.paramctl("create", f"on{old}to{new}", "--shape=50000x8", "--init=normal:0,1")
            before = self.contents()
            self.save_and_stop()
            self.spread_files(old, new)
            self.start_all(new)
            self.assertEqual(self.paramctl("status").count(":7470"), new)
            self.assertTrue(self.contents() == before)

    def test_no_shard_falls_back_from_a_later_checkpoint_that_was_not_copied(self):
        self.start_all(2)
        self.paramctl("create", "w", "--shape=50000x8")
        self.paramctl("save", "resize")
        self.paramctl("save", "later")
        self.stop_all()
        self.spread_files(2, 3)
        failed = run("./paramd", *self.configure(1, 3))
        self.assertEqual(failed.returncode, 1)
        self.assertIn("later: it is the newest checkpoint", failed.stderr)

    def test_a_shard_that_lacks_a_file_says_so_and_the_old_cluster_comes_back(self):
        self.start_all(2)
        self.paramctl("create", "w", "--shape=50000x8", "--init=normal:0,1")
        before = self.contents()
        self.save_and_stop()
        failed = run("./paramd", *self.configure(1, 3))
        self.assertEqual(failed.returncode, 1)
        self.assertIn("shard-0-", failed.stderr)
        self.start_all(2)
        self.assertTrue(self.contents() == before)


if __name__ == "__main__":
    unittest.main(verbosity=2)
