"""A cluster as its operator sees it: hosts with directories of their own, and paramctl."""

import contextlib
import json
import re
import resource
import shutil
import urllib.request

import numpy as np

import paramd
from daemons import PARAMCTL, PARAMD, Daemon, free_address, run
from waiting import PATIENCE, eventually

SGD = paramd.Optimizer("sgd", lr=1)
KEYS = np.arange(40)
# Each row of the first is a block, so that every shard has some.
SHAPES = {"spread": (24, 4096), "keyed": (None, 2), "whole": (3, 2)}


class Hosts(contextlib.ExitStack):
    def __init__(self, root, shards, *flags, shared=False):
        super().__init__()
        self.root, self.size, self.flags, self.shared = root, shards, flags, shared
        self.addresses = [free_address() for _ in range(5)]
        self.daemons = {}
        self.callback(self.stop)

    def directory(self, shard):
        return self.root / ("shared" if self.shared else f"host-{shard}")

    def command(self, shard, *flags):
        return [
            f"--cluster={','.join(self.addresses[: self.size])}",
            f"--shard={shard}",
            f"--data-dir={self.directory(shard)}",
            "--threads=2",
            "--metrics=127.0.0.1:0",
            *self.flags,
            *flags,
        ]

    def start(self, *shards, flags=()):
        shards = shards or range(self.size)
        for shard in shards:
            self.daemons[shard] = Daemon(*self.command(shard, *flags))
        for shard in shards:
            self.daemons[shard].wait_until_listening()

    def refusal(self, shard, *flags):
        """What a shard says as it fails to start."""
        done = run(PARAMD, *self.command(shard, *flags))
        assert done.returncode != 0
        return done.stderr

    def stop(self, *shards):
        for shard in shards or sorted(self.daemons):
            with self.daemons.pop(shard):
                pass

    def crash(self, *shards):
        for shard in shards:
            self.daemons.pop(shard).discard()
        self.start(*shards)

    def limit_files(self, shard, size=resource.RLIM_INFINITY):
        """As good as a disk that is full from that size on. It holds for the log too."""
        limits = size, resource.RLIM_INFINITY
        resource.prlimit(self.daemons[shard].process.pid, resource.RLIMIT_FSIZE, limits)

    def copy_checkpoints(self, sources, shards):
        for source in sources:
            for target in {self.directory(shard) for shard in shards} - {source}:
                shutil.copytree(source / "checkpoints", target / "checkpoints", dirs_exist_ok=True)

    def resize(self, size, copy_to=None):
        """With its latest state in a checkpoint."""
        self.stop()
        sources = [self.directory(shard) for shard in range(self.size)]
        self.size = size
        self.copy_checkpoints(sources, range(size) if copy_to is None else copy_to)
        self.start()

    def connect(self, **options):
        return paramd.connect(self.addresses[0], **{"timeout": PATIENCE, **options})

    def run(self, *words):
        return run(PARAMCTL, f"--server={self.addresses[0]}", f"--timeout={PATIENCE}", *words)

    def ctl(self, *words):
        done = self.run("--json", *words)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def findings(self, *flags):
        done = self.run("--json", "doctor", *flags)
        findings = json.loads(done.stdout)["findings"]
        assert done.returncode == (1 if findings else 0)
        assert all(finding["remedy"] for finding in findings)
        return findings

    def checks(self, *flags):
        return {finding["check"] for finding in self.findings(*flags)}

    def loss(self):
        return self.ctl("status")["state_lost"]

    def checkpoints(self):
        return self.ctl("checkpoints")["checkpoints"]

    def wait_for_timed_saves(self, count):
        """Until that many have begun and ended."""
        first = self.daemons[0]
        since = len(first.log)
        eventually(lambda: "\n".join(first.log[since:]).count("saved checkpoint 'auto-") > count)

    def metric(self, shard, name, token=None):
        address = re.search(r"metrics are on (\S+)", self.daemons[shard].wait_for("metrics are"))[1]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.addheaders = [("Authorization", f"Bearer {token}")] if token else []
        with opener.open(f"http://{address}/metrics", timeout=PATIENCE) as reply:
            lines = reply.read().decode().splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))


def create(ps):
    for name, shape in SHAPES.items():
        ps.create(name, shape, optimizer=SGD)


def train(ps, amount=1):
    """Adds that to every weight."""
    ps["spread"].push(np.full(SHAPES["spread"], -amount, np.float32))
    ps["keyed"].push(np.full((len(KEYS), 2), -amount), KEYS)
    ps["whole"].push(np.full(SHAPES["whole"], -amount))


def weights(ps):
    """Their distinct values: one, if all are from one moment."""
    arrays = ps["spread"].pull(), ps["keyed"].pull(KEYS, read_only=True), ps["whole"].pull()
    return {float(value) for array in arrays for value in np.unique(array)}


def carry_on(ps):
    """As a worker does after the state-lost error. Returns whether there was one."""
    for losses in range(10):
        with contextlib.suppress(paramd.StateLostError):
            create(ps)
            return losses > 0
    raise AssertionError("the errors never end")
