"""A client of a daemon's metrics endpoint."""

import contextlib
import http.client
import json
import re
import ssl

from waiting import PATIENCE, eventually

LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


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


def endpoint_of(shard):
    return re.search(r"metrics are on (\S+)", shard.wait_for("metrics are on"))[1]


def get(shard, path="/metrics", method="GET", headers=None, tls=None):
    if tls:
        link = http.client.HTTPSConnection(endpoint_of(shard), timeout=PATIENCE, context=tls)
    else:
        link = http.client.HTTPConnection(endpoint_of(shard), timeout=PATIENCE)
    with contextlib.closing(link):
        link.request(method, path, headers=headers or {})
        reply = link.getresponse()
        return reply.status, reply.read().decode()


def scrape(shard, *path, **options):
    status, text = get(shard, *path, **options)
    assert status == 200, text
    return Scrape(text)


def scrape_until(cluster, name, **labels):
    """Waits for a running node that has this metric at 1, and gives the node and its scrape."""
    found = []

    def look():
        running = [node for node in cluster.daemons.values() if node.process.poll() is None]
        scrapes = [(node, scrape(node)) for node in running]
        found.extend(pair for pair in scrapes if pair[1].all(name, **labels) == [1])
        return found

    eventually(look)
    return found[0]


def guard_flags(folder):
    """TLS, and tokens for readers and admins, from a directory of credentials."""
    return [
        f"--tls-cert={folder}/shard.crt",
        f"--tls-key={folder}/shard.key",
        *(f"--{role}-token-file={folder}/{role}.token" for role in ("reader", "admin")),
    ]


def client(trusts, shows=None, token_from=None, role="reader"):
    """Options for `get` and `scrape`, from directories of credentials."""
    tls = ssl.create_default_context(cafile=trusts / "ca.crt")
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if shows:
        tls.load_cert_chain(shows / "client.crt", shows / "client.key")
    token = ((token_from or trusts) / f"{role}.token").read_text().strip()
    return {"tls": tls, "headers": {"Authorization": f"Bearer {token}"}}
