"""The log says what was changed, and who asked."""

import hashlib
import json
import re
import socket

import pytest

from daemons import Cluster, output_of
from stock import Code, call, connect, create, fails_with, grpc, pb, stream
from waiting import eventually

HOUR_MS = 3600_000


def changes(daemon, who=r"ipv4:127\.[\d.]+:\d+ \(admin\)"):
    """What that caller has done. It stops the daemon, so that the log is whole."""
    daemon.stop()
    return [
        found[1] for line in daemon.log if (found := re.search(f"^\\S+ info: {who} (.*)", line))
    ]


def set_rate(value, **fields):
    return {"variable": "w", "options": [pb.Option(name="lr", number=value)], **fields}


def test_every_shard_logs_each_change_once(tmp_path):
    with Cluster(2, f"--data-dir={tmp_path}") as cluster:
        for command in [
            "create w --shape 100000,2 --rule adam lr=1",
            "create w --shape 100000,2 --rule adam lr=1",
            "set w lr=0.5 beta1=0.8",
            "set w lr=0.5",
            "save best",
            "verify best",
            "drop w",
            "restore",
        ]:
            cluster.shards[0].paramctl(*command.split())
        for shard in cluster.shards:
            assert changes(shard) == [
                "created variable 'w': float32 [100000, 2], adam",
                "changed variable 'w': lr from 1 to 0.5, beta1 from 0.9 to 0.8",
                "began to save checkpoint 'best'",
                "dropped variable 'w'",
                "began to restore checkpoint 'best'",
            ]


def test_resends_and_refusals_are_no_changes(start):
    daemon = start("--memory-limit=64M")
    channel = connect(daemon)
    call(channel, "Hello", protocol_version=1, client=5, next_sequence=1)

    def send_twice(method, sequence, **fields):
        for _ in range(2):
            call(channel, method, header=pb.Header(client=5, sequence=sequence), **fields)

    def hold(name, sequence):
        definition = pb.Definition(name=name, shape=[2], rule="sgd", options=set_rate(1)["options"])
        send_twice("Create", sequence, definition=definition, hold_ms=HOUR_MS)

    hold("w", 1)
    send_twice("Commit", 2, variable="w")
    send_twice("Set", 3, **set_rate(2))
    send_twice("Set", 4, **set_rate(3))
    send_twice("Set", 3, **set_rate(2))
    with fails_with(Code.INVALID_ARGUMENT):
        call(channel, "Set", **set_rate(-1))
    send_twice("Drop", 5, variable="w")
    with fails_with(Code.RESOURCE_EXHAUSTED):
        create(channel, "too large", [1 << 30])
    hold("abandoned", 6)
    send_twice("Commit", 7, variable="abandoned", abandon=True)
    hold("held", 8)
    send_twice("Drop", 9, variable="held")
    assert changes(daemon) == [
        "created variable 'w': float32 [2], sgd",
        "changed variable 'w': lr from 1 to 2",
        "changed variable 'w': lr from 2 to 3",
        "dropped variable 'w'",
        "dropped unfinished variable 'held'",
    ]


@pytest.mark.parametrize("name", ["client", "w7.example"])
def test_the_caller_is_named_by_its_token_and_certificate(start, make_credentials, name):
    files = make_credentials()
    if name != "client":  # one with no common name
        signer = ["-CA", files / "ca.crt", "-CAkey", files / "ca.key", "-config", "/dev/null"]
        names = ["-subj", "/O=test", "-addext", f"subjectAltName=DNS:{name}"]
        pair = ["-key", files / "client.key", "-out", files / "client.crt"]
        output_of("openssl", "req", "-x509", *signer, *names, *pair)
    daemon = start(
        f"--tls-cert={files}/shard.crt",
        f"--tls-key={files}/shard.key",
        f"--tls-client-ca={files}/ca.crt",
        f"--worker-token-file={files}/worker.token",
        f"--admin-token-file={files}/admin.token",
    )
    pems = [(files / file).read_bytes() for file in ("ca.crt", "client.key", "client.crt")]
    channel = connect(daemon, grpc.ssl_channel_credentials(*pems))
    tokens = {role: (files / f"{role}.token").read_text().strip() for role in ("worker", "admin")}
    shown = {role: [("authorization", f"Bearer {token}")] for role, token in tokens.items()}
    create(channel, "w", metadata=shown["worker"])
    with fails_with(Code.PERMISSION_DENIED):
        call(channel, "Drop", shown["worker"], variable="w")
    call(channel, "Drop", shown["admin"], variable="w")
    for role, verb in ("worker", "created"), ("admin", "dropped"):
        digest = hashlib.sha256(tokens[role].encode()).hexdigest()
        who = rf"ipv4:127.0.0.1:\d+ \({role}, token {digest[:8]}, certificate '{name}'\)"
        assert [change.split()[0] for change in changes(daemon, who)] == [verb]
        assert tokens[role] not in "".join(daemon.log)


def test_an_ipv6_caller_is_readable_and_an_unchecked_token_is_left_out(start):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("there is no IPv6")
    daemon = start("--listen=[::1]:0")
    create(connect(daemon), "w", metadata=[("authorization", f"Bearer {'t' * 16}")])
    assert len(changes(daemon, r"ipv6:\[::1\]:\d+ \(admin\)")) == 1


def test_a_name_stays_text(start):
    daemon = start("--log-format=json")
    create(connect(daemon), 'é"%s%n\u202e')
    message = json.loads(daemon.wait_for("created"))["message"]
    assert "created variable 'é\"%s%n\\u202e'" in message


@pytest.mark.parametrize("stops", [False, True])
def test_a_flood_of_options_is_counted_and_hides_no_create_or_drop(start, stops):
    daemon = start()
    channel = connect(daemon)
    create(channel, "w")
    sets = [pb.StreamRequest(set=pb.SetRequest(**set_rate(2 + i))) for i in range(1500)]
    assert not any(reply.code for reply in stream(channel, iter(sets)))
    for i in range(200):
        create(channel, f"layer{i}")
    call(channel, "Drop", variable="w")
    if stops:
        daemon.stop()

    def count_sets():
        log = "\n".join(daemon.log)
        counts = re.findall(r"(?:lr from .*\(and|option changes that were not logged:) (\d+)", log)
        return log.count("changed variable") + sum(map(int, counts))

    eventually(lambda: count_sets() == len(sets))
    verbs = [change.split()[0] for change in changes(daemon)]
    assert (verbs.count("created"), verbs.count("dropped")) == (201, 1)
    assert count_sets() == len(sets)


def test_a_dropped_worker_is_logged_with_the_reason(start):
    daemon = start()
    channel = connect(daemon)

    def act(group, action, rank, member, lease_ms=HOUR_MS, step_timeout_ms=HOUR_MS):
        settings = pb.GroupSettings(size=3, lease_ms=lease_ms, step_timeout_ms=step_timeout_ms)
        worker = {"rank": rank, "member": member, "process": f"host:{member}", "token": 1}
        call(channel, "Group", group=group, settings=settings, action=action, **worker)

    act("dead", "JOIN", 1, 11, lease_ms=100)
    act("slow", "JOIN", 1, 12, step_timeout_ms=100)
    act("slow", "BARRIER", 0, 13, step_timeout_ms=100)
    for action, member in ("JOIN", 14), ("JOIN", 14), ("JOIN", 15), ("LEAVE", 15), ("JOIN", 16):
        act("taken", action, 2, member)
    for text in "worker 1 of group 'dead'", "worker 2 of group 'slow'":
        daemon.wait_for(text)
    assert changes(daemon) == [
        "dropped worker 2 of group 'taken', process 'host:14': process 'host:15' took over the rank"
    ]
    assert sorted(line.split(" ", 2)[2] for line in daemon.log if "info: dropped" in line) == [
        "dropped worker 1 of group 'dead', process 'host:11': it did not renew its lease of 0.1 s",
        "dropped worker 1 of group 'slow', process 'host:12': "
        "others waited for it past the step_timeout of 0.1 s",
        "dropped worker 2 of group 'slow': it did not join within the step_timeout of 0.1 s",
    ]


def test_nothing_is_logged_above_info(start):
    daemon = start("--log-level=warning")
    create(connect(daemon), "w")
    assert changes(daemon) == []
