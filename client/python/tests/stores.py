"""Remotes for checkpoints: a directory, and a bucket of a real S3 server on loopback."""

import contextlib
import itertools
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from daemons import SOURCE, output_of, run
from waiting import eventually

HOST, KEY, SECRET = "127.0.0.1", "test-key", "test-secret"
WEED = SOURCE / "build/seaweedfs/bin/weed"


def free_ports():
    """seaweedfs names files in /tmp after its ports, so they must differ from any other run's."""
    for port in itertools.count(10000 + os.getpid() % 900 * 10):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((HOST, port))
            probe.close()
            yield port


def isolate(monkeypatch, config):
    """rclone and the daemons then know of no store and no key but those in that file."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "RCLONE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    config.touch()
    monkeypatch.setenv("RCLONE_CONFIG", str(config))


class Seaweed:
    def __init__(self, root):
        if not shutil.which(WEED):
            pytest.skip("seaweedfs is missing")
        self.root, self.ports = root, list(itertools.islice(free_ports(), 8))
        ports = iter(self.ports)
        self.port = next(ports)
        identity = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (root / "keys.json").write_text(json.dumps({"identities": [identity]}))
        self.config = root / "rclone.conf"
        self.config.write_text(
            "[store]\ntype = s3\nprovider = SeaweedFS\nenv_auth = false\n"
            f"access_key_id = {KEY}\nsecret_access_key = {SECRET}\n"
            f"endpoint = http://{HOST}:{self.port}\n"
        )
        self.command = [
            *("setpriv", "--pdeathsig=KILL", WEED, "server", "-filer", "-s3", f"-dir={root}"),
            *(f"-{flag}={HOST}" for flag in ("ip", "ip.bind", "s3.ip.bind")),
            *(
                f"-{part}.port{kind}={next(ports)}"
                for part in ("master", "volume", "filer")
                for kind in ("", ".grpc")
            ),
            *(f"-s3.port={self.port}", f"-s3.port.grpc={next(ports)}", "-s3.port.iceberg=0"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-s3.config=keys.json"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=100"),
            *("-master.peers=none", "-volume.minFreeSpace=0"),
        ]
        self.process = None

    def start(self):
        """Unless it is running."""
        if self.process:
            return
        with (self.root / "log").open("a") as log:
            self.process = subprocess.Popen(self.command, cwd=self.root, stdout=log, stderr=log)
        eventually(self.takes_files)

    def takes_files(self):
        assert self.process.poll() is None, (self.root / "log").read_text()
        once = f"--config={self.config}", "--retries=1", "--low-level-retries=1", "--ignore-times"
        return run("rclone", "copyto", *once, self.config, "store:bucket/probe").returncode == 0

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            for port in self.ports:
                for left in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                    left.unlink()
        self.process = None


class Store:
    """`stop` and `start` take it away and bring it back."""

    def __init__(self, root, stop, start):
        self.root, self.stop, self.start = str(root), stop, start
        self.flag = f"--checkpoint-remote={root}"

    def files(self):
        if self.root.startswith("/"):
            return sorted(
                os.path.relpath(f"{directory}/{name}", self.root)
                for directory, _, names in os.walk(self.root)
                for name in names
            )
        listing = []

        def listed():  # which fails if a file goes meanwhile
            done = run("rclone", "lsf", "--recursive", "--files-only", self.root)
            listing[:] = done.stdout.splitlines()
            return done.returncode == 0

        eventually(listed)
        return sorted(listing)

    def names(self, area="checkpoints"):
        ends = f"{area}/", "/manifest.json"
        return [
            path[len(ends[0]) : -len(ends[1])]
            for path in self.files()
            if path.startswith(ends[0]) and path.endswith(ends[1])
        ]

    def remove(self, path):
        output_of("rclone", "deletefile", f"{self.root}/{path}")
