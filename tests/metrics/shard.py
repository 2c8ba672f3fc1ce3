"""A daemon with a metrics endpoint, for tests that run in the build directory."""

import http.client
import json
import pathlib
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
import time
import unittest

EXIT_SKIPPED = 77
SOURCE = pathlib.Path(__file__).resolve().parents[2]
PATIENCE_SECONDS = 120
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


def skip_without(program):
    if not shutil.which(program):
        print(f"skipped: {program} is missing")
        sys.exit(EXIT_SKIPPED)


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = []
        for line in text.split("\n")[:-1]:
            if not line.startswith("#"):
                name, labels, value = re.fullmatch(r"(\w+)(?:\{(.*)\})? (\S+)", line).groups()
                pairs = {key: json.loads(f'"{text}"') for key, text in LABEL.findall(labels or "")}
                self.samples.append((name, pairs, float(value)))

    def all(self, name, **labels):
        return [v for n, pairs, v in self.samples if n == name and labels.items() <= pairs.items()]

    def one(self, name, **labels):
        (value,) = self.all(name, **labels)
        return value


class Shard:
    def __init__(self, *flags, program="./paramd"):
        self.flags = (program, "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", *flags)
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.flags, stderr=subprocess.PIPE, text=True)
        self.endpoint = self.await_log(r"metrics are on (\S+)")[1]
        self.address = self.await_log(r"listening on ([\d.:]+)")[1]

    def await_log(self, pattern):
        lines = []
        for line in self.process.stderr:
            lines.append(line)
            if found := re.search(pattern, line):
                return found
        raise AssertionError(f"the daemon ended without '{pattern}': {lines}")

    def stop(self):
        self.process.terminate()
        log = self.process.communicate()[1]
        assert self.process.returncode == 0, log

    def paramctl(self, *words):
        subprocess.run(
            ["./paramctl", "--server", self.address, f"--timeout={PATIENCE_SECONDS}", *words],
            check=True,
            stdout=subprocess.DEVNULL,
        )

    def get(self, path="/metrics", method="GET", headers=None, tls=None):
        if tls:
            link = http.client.HTTPSConnection(self.endpoint, timeout=PATIENCE_SECONDS, context=tls)
        else:
            link = http.client.HTTPConnection(self.endpoint, timeout=PATIENCE_SECONDS)
        try:
            link.request(method, path, headers=headers or {})
            reply = link.getresponse()
            return reply.status, reply.read().decode()
        finally:
            link.close()

    def scrape(self, *path, **options):
        status, text = self.get(*path, **options)
        assert status == 200, text
        return Scrape(text)


class ShardTest(unittest.TestCase):
    def setUp(self):
        self.folder = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))

    def start(self, *flags, **options):
        shard = Shard(*flags, **options)
        self.addCleanup(shard.stop)
        return shard

    def make_credentials(self, name):
        folder = self.folder / name
        folder.mkdir()
        subprocess.run([SOURCE / "tests/support/make_credentials.sh", folder], check=True)
        return folder

    def start_guarded(self, folder, *flags):
        return self.start(
            f"--tls-cert={folder}/shard.crt",
            f"--tls-key={folder}/shard.key",
            *(f"--{role}-token-file={folder}/{role}.token" for role in ("reader", "admin")),
            *flags,
        )

    @staticmethod
    def client(trusts, shows=None, token_from=None, role="reader"):
        tls = ssl.create_default_context(cafile=trusts / "ca.crt")
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if shows:
            tls.load_cert_chain(shows / "client.crt", shows / "client.key")
        token = ((token_from or trusts) / f"{role}.token").read_text().strip()
        return {"tls": tls, "headers": {"Authorization": f"Bearer {token}"}}

    def eventually(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (result := condition()):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)
        return result
