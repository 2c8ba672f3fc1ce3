"""Follows docs/operations.md: its own commands and config, with a directory for each host."""

import contextlib
import itertools
import os
import re
import shutil

import pytest

from daemons import PARAMCTL, PARAMD, SOURCE, Daemon, output_of, require, run
from waiting import PATIENCE

require("openssl")

PAGE = (SOURCE / "docs/operations.md").read_text()


def block(language):
    return re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


class Site:
    """Three hosts, with the credentials that the page makes for them."""

    def __init__(self, top):
        self.top = top
        # Loopback addresses that no other process has.
        self.hosts = [f"127.{os.getpid() >> 8 & 255}.{os.getpid() & 255}.{i}" for i in (1, 2, 3)]
        script = re.sub('HOSTS=".*"', f'HOSTS="{" ".join(self.hosts)}"', block("sh"))
        script = script.replace("DNS:", "IP:")
        output_of("sh", "-ec", script, cwd=top)
        self.shards = contextlib.ExitStack()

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
            output_of(PARAMD, *flags, "--check-config")
            self.shards.enter_context(Daemon(*flags)).wait_until_listening()

    def stop_all(self):
        self.shards.close()

    def paramctl(self, *words):
        guard = ["--ca-file", self.top / "ca.crt", "--token-file", self.top / "admin.token"]
        server = f"{self.hosts[0]}:7470"
        return output_of(PARAMCTL, "--server", server, f"--timeout={PATIENCE}", *guard, *words)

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


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.stop_all()


def test_a_secure_cluster_grows_and_shrinks(site):
    site.start_all(2)
    for old, new in (2, 3), (3, 2), (2, 1):
        site.paramctl("create", f"on{old}to{new}", "--shape=50000x8", "--init=normal:0,1")
        before = site.contents()
        site.save_and_stop()
        site.spread_files(old, new)
        site.start_all(new)
        assert site.paramctl("status").count(":7470") == new
        assert site.contents() == before


def test_no_shard_falls_back_from_a_later_checkpoint_that_was_not_copied(site):
    site.start_all(2)
    site.paramctl("create", "w", "--shape=50000x8")
    site.paramctl("save", "resize")
    site.paramctl("save", "later")
    site.stop_all()
    site.spread_files(2, 3)
    failed = run(PARAMD, *site.configure(1, 3))
    assert failed.returncode == 1
    assert "later: it is the newest checkpoint" in failed.stderr


def test_a_shard_that_lacks_a_file_says_so_and_the_old_cluster_comes_back(site):
    site.start_all(2)
    site.paramctl("create", "w", "--shape=50000x8", "--init=normal:0,1")
    before = site.contents()
    site.save_and_stop()
    failed = run(PARAMD, *site.configure(1, 3))
    assert failed.returncode == 1
    assert "shard-0-" in failed.stderr
    site.start_all(2)
    assert site.contents() == before
