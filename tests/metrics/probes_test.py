"""The probes of a pod. service_test.py and long_requests_test.py ask them in hard times."""

import resource
import socket

from daemons import PARAMD, free_address, run
from managed import Etcd, Managed
from probing import PROBES, ask, passes
from stock import connect, create
from waiting import eventually

ALL = {"live", "startup", "ready"}


def test_they_take_no_token_or_tls_and_give_nothing_else(start, make_credentials):
    files = make_credentials()
    flags = f"--tls-cert={files}/shard.crt", f"--tls-key={files}/shard.key"
    daemon = start(PROBES, *flags, f"--admin-token-file={files}/admin.token")
    eventually(lambda: passes(daemon) == ALL)
    assert [ask(daemon, path) for path in ("/", "/metrics")] == [(404, b"")] * 2


def test_a_host_that_holds_connections_open_does_not_keep_another_out(start, cleanup):
    daemon = start(PROBES)
    host, port = daemon.wait_for("probes are on").split()[-1].split(":")
    for _ in range(100):
        cleanup.enter_context(socket.create_connection((host, port), None, ("127.0.0.2", 0)))
    assert "live" in passes(daemon)


def test_a_port_that_is_not_their_own_is_refused(start):
    address = free_address()
    same = run(PARAMD, f"--listen={address}", f"--probes={address}")
    assert (same.returncode, "probes needs a port of its own" in same.stderr) == (2, True)
    taken = run(PARAMD, f"--listen={address}", f"--probes={start().address}")
    assert (taken.returncode, "cannot serve probes" in taken.stderr) == (1, True)


def test_a_shard_that_cannot_save_as_it_stops_is_live_but_not_ready(start, tmp_path):
    daemon = start(PROBES, f"--data-dir={tmp_path}")
    create(connect(daemon), "w", (100_000, 2))
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
    daemon.process.terminate()
    daemon.wait_for("cannot save")
    assert passes(daemon) == {"live", "startup"}
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


def test_a_node_is_ready_only_once_every_shard_has_its_copies_again():
    with Etcd() as etcd, Managed(etcd, 0, PROBES, "--standbys=2") as cluster:
        etcd.kill()
        first = cluster.add()
        assert passes(first) == {"live"}
        etcd.start()
        assert cluster.one("primary") is first
        second, third = cluster.add(), cluster.add()
        eventually(lambda: all(passes(node) == ALL for node in (first, second, third)))

        third.kill()
        eventually(lambda: cluster.nodes()["shards"][0]["replication"]["standbys"] == 1)
        second.kill()
        second.start()  # before etcd has forgotten the one that it replaces
        assert cluster.one("standby") is second
        assert passes(second) == {"live", "startup"}
        assert passes(first) == ALL
        third.start()
        eventually(lambda: passes(second) == passes(third) == ALL)
