#!/usr/bin/python3 -B
"""Who may scrape, and what the endpoint refuses."""

import http.client
import shutil
import signal
import socket
import subprocess
import time
import unittest

from shard import PATIENCE_SECONDS, ShardTest, skip_without

skip_without("openssl")


class EndpointTest(ShardTest):
    def test_other_requests_are_refused(self):
        shard = self.start()
        self.assertEqual(shard.get("/"), (404, "the metrics are at /metrics\n"))
        self.assertEqual(shard.get(method="POST")[0], 405)
        self.assertEqual(shard.get("/metrics?variables=no")[0], 400)

    def test_a_taken_port_is_named(self):
        taken = self.start().endpoint
        command = ["./paramd", "--listen", "127.0.0.1:0", "--metrics", taken]
        result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        self.assertEqual(result.returncode, 1)
        self.assertIn(f"cannot serve metrics on {taken}: Address already in use", result.stderr)

    def test_connections_are_limited_and_silent_ones_closed(self):
        shard = self.start()
        address = shard.endpoint.split(":")
        silent = [
            self.enterContext(socket.create_connection(address, PATIENCE_SECONDS))
            for _ in range(16)
        ]
        self.assertRaises(OSError, shard.get)
        for link in silent:
            self.assertEqual(link.recv(1), b"")
        shard.scrape()

    def test_tls_and_a_token_of_any_role(self):
        own = self.make_credentials("own")
        shard = self.start_guarded(own)
        reader = self.client(own)
        expiry = shard.scrape(**reader).one("paramd_certificate_expiry_timestamp_seconds")
        self.assertAlmostEqual(expiry, time.time() + 2 * 86400, delta=3600)
        shard.scrape(**self.client(own, role="admin"))
        self.assertEqual(shard.get(**self.client(own, role="worker"))[0], 401)  # not given
        self.assertEqual(shard.get(tls=reader["tls"])[0], 401)
        self.assertRaises(
            (OSError, http.client.HTTPException), shard.get, headers=reader["headers"]
        )

    def test_mutual_tls_follows_reloads(self):
        old, new = self.make_credentials("old"), self.make_credentials("new")
        live = shutil.copytree(old, self.folder / "live")
        shard = self.start_guarded(live, f"--tls-client-ca={live}/ca.crt")

        def assert_accepts_only(own, other):
            shard.scrape(**self.client(own, shows=own))
            self.assertRaises(OSError, shard.get, **self.client(own))
            self.assertRaises(OSError, shard.get, **self.client(own, shows=other))
            self.assertEqual(shard.get(**self.client(own, shows=own, token_from=other))[0], 401)

        assert_accepts_only(old, new)
        (live / "shard.key").write_text("damaged")
        shard.process.send_signal(signal.SIGHUP)
        shard.await_log("cannot reload")
        assert_accepts_only(old, new)
        shutil.copytree(new, live, dirs_exist_ok=True)
        shard.process.send_signal(signal.SIGHUP)
        shard.await_log("reloaded")
        assert_accepts_only(new, old)


if __name__ == "__main__":
    unittest.main(verbosity=2)
