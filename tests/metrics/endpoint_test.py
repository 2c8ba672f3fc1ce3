"""Who may scrape, and what the endpoint refuses."""

import contextlib
import http.client
import shutil
import socket
import time

import pytest

from daemons import PARAMD, run
from scraping import client, endpoint_of, get, guard_flags, scrape
from waiting import PATIENCE, eventually


def test_other_requests_are_refused(start):
    shard = start()
    assert get(shard, "/") == (404, "the metrics are at /metrics\n")
    assert get(shard, method="POST")[0] == 405
    assert get(shard, "/metrics?variables=no")[0] == 400


def test_a_taken_port_is_named(start):
    taken = endpoint_of(start())
    result = run(PARAMD, "--listen", "127.0.0.1:0", "--metrics", taken)
    assert result.returncode == 1
    assert f"cannot serve metrics on {taken}: Address already in use" in result.stderr


def test_connections_are_limited_and_silent_ones_closed(start, cleanup):
    shard = start()
    address = endpoint_of(shard).split(":")
    silent = [cleanup.enter_context(socket.create_connection(address, PATIENCE)) for _ in range(16)]
    with pytest.raises(OSError):
        get(shard)
    for link in silent:
        assert link.recv(1) == b""

    def is_served():
        with contextlib.suppress(ConnectionError):  # they count for a moment after being closed
            return scrape(shard)

    eventually(is_served)


def test_tls_and_a_token_of_any_role(start, make_credentials):
    own = make_credentials()
    shard = start(*guard_flags(own))
    reader = client(own)
    expiry = scrape(shard, **reader).one("paramd_certificate_expiry_timestamp_seconds")
    assert expiry == pytest.approx(time.time() + 2 * 86400, abs=3600)
    scrape(shard, **client(own, role="admin"))
    assert get(shard, **client(own, role="worker"))[0] == 401  # not given
    assert get(shard, tls=reader["tls"])[0] == 401
    with pytest.raises((OSError, http.client.HTTPException)):
        get(shard, headers=reader["headers"])


def test_mutual_tls_follows_reloads(start, make_credentials, tmp_path):
    old, new = make_credentials(), make_credentials()
    live = shutil.copytree(old, tmp_path / "live")
    shard = start(*guard_flags(live), f"--tls-client-ca={live}/ca.crt")

    def assert_accepts_only(own, other):
        scrape(shard, **client(own, shows=own))
        with pytest.raises(OSError):
            get(shard, **client(own))
        with pytest.raises(OSError):
            get(shard, **client(own, shows=other))
        assert get(shard, **client(own, shows=own, token_from=other))[0] == 401

    assert_accepts_only(old, new)
    (live / "shard.key").write_text("damaged")
    assert "cannot reload" in shard.reload()
    assert_accepts_only(old, new)
    shutil.copytree(new, live, dirs_exist_ok=True)
    assert "reloaded" in shard.reload()
    assert_accepts_only(new, old)
