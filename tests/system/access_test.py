#!/usr/bin/python3 -B
"""TLS, tokens and roles, reloading them, and what --check-config says of them."""

import queue
import shutil
import unittest

from stock import SOURCE, Code, DaemonTest, call, create, grpc, pb, run, stream

ROLES = ["reader", "worker", "admin"]
OPERATIONS_BY_LEAST_ROLE = {
    "reader": "Hello Status Describe List Pull Query Scan Follow Workers Checkpoints",
    "worker": "Create Commit Set Push Write Measure Delete Group Apply",
    "admin": "Drop Checkpoint",
}
LEAST_ROLE = {
    name: role for role, names in OPERATIONS_BY_LEAST_ROLE.items() for name in names.split()
}


def bearer(token):
    return [("authorization", f"Bearer {token}")]


class AccessTest(DaemonTest):
    def setUp(self):
        self.files = self.make_credentials()
        self.tls = ["--tls-cert", self.files / "shard.crt", "--tls-key", self.files / "shard.key"]
        self.tokens = [f"--{role}-token-file={self.files}/{role}.token" for role in ROLES]

    def make_credentials(self):
        folder = self.scratch()
        made = run(SOURCE / "tests/support/make_credentials.sh", folder)
        self.assertEqual(made.returncode, 0, made.stderr)
        return folder

    def token(self, role):
        return (self.files / f"{role}.token").read_text().strip()

    def connect_securely(self, daemon, trusted, shown=None):
        pair = [(shown / f"client.{kind}").read_bytes() for kind in ("key", "crt") if shown]
        credentials = grpc.ssl_channel_credentials((trusted / "ca.crt").read_bytes(), *pair)
        return self.connect(daemon.address, credentials)

    def codes_of(self, channel, name, metadata):
        """Of an empty request, as a unary call and on a stream."""
        try:
            call(channel, name, metadata)
            unary = Code.OK
        except grpc.RpcError as error:
            unary = error.code()
        request = pb.StreamRequest(**{name.lower(): getattr(pb, f"{name}Request")()})
        try:
            (reply,) = stream(channel, iter([request]), metadata)
            return unary, next(code for code in Code if code.value[0] == reply.code)
        except grpc.RpcError as error:
            return unary, error.code()

    def test_every_operation_takes_its_role_on_a_call_and_on_a_stream(self):
        channel = self.connect_securely(self.start(*self.tls, *self.tokens), self.files)
        methods = set(pb.DESCRIPTOR.services_by_name["Paramd"].methods_by_name) - {"Stream"}
        enclosed = pb.StreamRequest.DESCRIPTOR.oneofs_by_name["request"].fields
        self.assertEqual(methods, set(LEAST_ROLE))
        self.assertEqual({field.name.title() for field in enclosed}, methods)
        admin = self.token("admin")
        strangers = [[], bearer(admin[:-1]), bearer(admin + "0"), [("authorization", admin)]]
        for name, least in LEAST_ROLE.items():
            for metadata in strangers:
                codes = self.codes_of(channel, name, metadata)
                self.assertEqual(codes, (Code.UNAUTHENTICATED,) * 2, name)
            for rank, role in enumerate(ROLES):
                for code in self.codes_of(channel, name, bearer(self.token(role))):
                    self.assertNotEqual(code, Code.UNAUTHENTICATED)
                    may = rank >= ROLES.index(least)
                    self.assertEqual(code != Code.PERMISSION_DENIED, may, (name, role, code))

    def test_a_readers_pull_makes_no_row(self):
        channel = self.connect(self.start(*self.tokens).address)
        create(channel, "keyed", [-1, 2], bearer(self.token("worker")))
        item = pb.PullItem(rows=pb.Selection(variable="keyed", ids=pb.Selection.Ids(values=[7])))
        for role, rows in ("reader", 0), ("worker", 1):
            metadata = bearer(self.token(role))
            self.assertEqual(len(call(channel, "Pull", metadata, items=[item]).payload), 8)
            described = call(channel, "Describe", metadata, variable="keyed")
            self.assertEqual(described.variable.local_rows, rows)

    def test_mutual_tls_admits_only_its_authoritys_clients(self):
        daemon = self.start(*self.tls, "--tls-client-ca", self.files / "ca.crt")
        call(self.connect_securely(daemon, self.files, self.files), "Status")
        for channel in (
            self.connect(daemon.address),
            self.connect_securely(daemon, self.files),
            self.connect_securely(daemon, self.files, self.make_credentials()),
        ):
            self.assert_status(Code.UNAVAILABLE, "", call, channel, "Status")

    def test_a_reload_takes_up_new_certificates_and_withdraws_a_token_from_an_open_stream(self):
        daemon = self.start(*self.tls, *self.tokens, "--tls-client-ca", self.files / "ca.crt")
        old = self.scratch()
        shutil.copytree(self.files, old, dirs_exist_ok=True)
        requests = queue.Queue()
        self.addCleanup(requests.put, None)
        channel = self.connect_securely(daemon, old, old)
        replies = stream(channel, iter(requests.get, None), bearer(self.token("admin")))
        status = pb.StreamRequest(status=pb.StatusRequest())
        requests.put(status)
        self.assertEqual(next(replies).code, 0)

        shutil.copytree(self.make_credentials(), self.files, dirs_exist_ok=True)
        self.assertIn("reloaded", daemon.reload())
        requests.put(status)
        self.assert_status(Code.UNAUTHENTICATED, "does not know the token", next, replies)
        admin = bearer(self.token("admin"))
        call(self.connect_securely(daemon, self.files, self.files), "Status", admin)
        for trusted, shown in (old, self.files), (self.files, old):
            channel = self.connect_securely(daemon, trusted, shown)
            self.assert_status(Code.UNAVAILABLE, "", call, channel, "Status", admin)

    def test_a_bad_reload_keeps_all_that_was_there(self):
        config = self.files / "paramd.conf"
        tls = f"tls-cert = {self.files}/shard.crt\ntls-key = {self.files}/shard.key\n"
        tokens = f"admin-token-file = {self.files}/admin.token\n"
        config.write_text(tls + tokens)
        daemon = self.start("--config", config)
        daemon.wait_for("listening on")
        admin = bearer(self.token("admin"))
        other = self.make_credentials()
        shutil.copy(other / "admin.token", self.files)
        for name, text, cause in [
            ("shard.key", (other / "shard.key").read_text(), "not the key of the certificate"),
            ("shard.crt", (other / "shard.crt").read_text()[:200], "whole certificates"),
            ("admin.token", "", "no token"),
            ("paramd.conf", tls + tokens + "log-level = loud\n", "paramd.conf:4"),
        ]:
            before = (self.files / name).read_text()
            (self.files / name).write_text(text)
            line = daemon.reload()
            self.assertIn("cannot reload", line)
            self.assertIn(cause, line)
            call(self.connect_securely(daemon, self.files), "Status", admin)
            (self.files / name).write_text(before)

    def test_what_takes_a_restart_is_named_and_holds_up_nothing_else(self):
        config = self.files / "paramd.conf"
        tls = f"tls-cert = {self.files}/shard.crt\ntls-key = {self.files}/shard.key\n"
        tokens = f"admin-token-file = {self.files}/admin.token\n"
        config.write_text(tls + tokens)
        daemon = self.start("--config", config)
        daemon.wait_for("listening on")
        for number, (text, change) in enumerate(
            [
                (tls + tokens + "threads = 7", "threads has changed"),
                (tls + tokens + f"tls-client-ca = {self.files}/ca.crt", "mutual TLS on or off"),
                (tokens, "turning TLS on or off"),
                (tls, "without tokens"),
            ]
        ):
            old, new = self.token("admin"), str(number) * 16
            config.write_text(text)
            (self.files / "admin.token").write_text(new)
            self.assertIn("reloaded", daemon.reload())
            self.assertIn("takes a restart", daemon.wait_for(change))
            channel = self.connect_securely(daemon, self.files)
            call(channel, "Status", bearer(new))
            self.assert_status(Code.UNAUTHENTICATED, "", call, channel, "Status", bearer(old))

    def test_a_token_file_may_be_saved_in_any_usual_way(self):
        first, second = "a" * 16, "b+/=" * 8
        text = f"\ufeff# the trainers\r\n  {first}\t# until May\r\n\r\n{second}"
        (self.files / "worker.token").write_bytes(text.encode())
        daemon = self.start(*self.tokens)
        for token in first, second:
            call(self.connect(daemon.address), "Status", [("authorization", f"bearer {token}")])
        token_file = self.files / "worker.token"
        shown = run("./paramctl", "--server", daemon.address, "--token-file", token_file, "ls")
        self.assertEqual(shown.returncode, 0, shown.stderr)

    def test_no_secret_reaches_a_log(self):
        daemon = self.start(*self.tls, *self.tokens, "--log-level=debug")
        channel = self.connect_securely(daemon, self.files)
        guess, key = "guess" * 8, (self.files / "shard.key").read_text()
        secrets = [guess, key.splitlines()[1], *map(self.token, ROLES)]
        for token in guess, self.token("reader"), self.token("admin"):
            self.codes_of(channel, "Drop", bearer(token))
        (self.files / "worker.token").write_text(f"{guess} {guess}\n")
        self.assertIn("worker.token:1", daemon.reload())
        (self.files / "shard.crt").write_text(key)
        self.assertIn("shard.crt", daemon.reload())
        (self.files / "tokens").write_text(f"9{guess}=\n")
        mistaken = [
            run("./paramd", "--check-config", *flags).stderr
            for flags in (
                [f"--admin-token={guess}.x/y"],
                [*self.tls, f"--tls-key={key}"],
                ["--config", self.files / "tokens"],
            )
        ]
        self.assertTrue(all(mistaken))
        daemon.wait_for("refused ipv4:127.0.0.1")
        daemon.wait_for("Drop takes the admin role")
        for secret in secrets:
            self.assertNotIn(secret, "\n".join([*daemon.log, *mistaken]))

    def test_check_config_names_each_fault(self):
        files, other = self.files, self.make_credentials()
        (files / "short").write_text("secret\n")
        (files / "wide").write_text("a" * 32, encoding="utf-16")
        (files / "many").write_text("".join(f"{i:016}\n" for i in range(257)))
        locking = ["-in", files / "shard.key", "-out", files / "locked", "-aes128"]
        run("openssl", "pkey", *locking, "-passout", "pass:word")
        dating = ["-in", files / "shard.crt", "-key", files / "shard.key", "-out", files / "old"]
        run("openssl", "x509", *dating, "-days", "-1")
        ca, saving = ["--tls-ca", files / "ca.crt"], ["--data-dir", files, "--save-every=1h"]
        for flags, cause in [
            (["--listen=0.0.0.0:1"], "give --insecure"),
            (["--listen=[::]:1", *self.tls], "no authentication"),
            (["--listen=0.0.0.0:1", *self.tokens], "no TLS"),
            (["--metrics=0.0.0.0:1"], "could reach 0.0.0.0:1"),
            (["--listen=0.0.0.0:1", "--insecure=no"], "give --insecure"),
            (self.tls[:2], "go together"),
            (["--tls-client-ca", files / "ca.crt"], "needs tls-cert"),
            ([*self.tls, "--tls-key", files / "locked"], "passphrase"),
            ([*self.tls, "--tls-key", files / "absent"], "absent: No such file"),
            ([*self.tls, "--tls-cert", files / "old"], "expired on"),
            ([*self.tls, "--tls-cert", "/dev/zero"], "over 1048576 bytes"),
            ([*self.tls, "--tls-ca", other / "ca.crt"], "tls-ca does not vouch"),
            ([*self.tls, "--cluster=localhost:1"], "not for localhost"),
            ([*self.tls, *saving], "save-every needs tls-ca"),
            ([*self.tls, *saving, *ca, "--tls-client-ca", other / "ca.crt"], "as a client's"),
            ([self.tokens[0], *saving], "save-every needs admin-token-file"),
            (["--admin-token-file", files / "short"], "short:1: a token has 16 to"),
            (["--admin-token-file", files / "wide"], "not plain text"),
            (["--admin-token-file", files / "many"], "over 256 tokens"),
            ([*self.tokens, "--admin-token-file", files / "reader.token"], "also a reader's"),
            (["--data-dir", files / "short"], "data-dir"),
            (["--data-dir", files / "short/a/b"], "data-dir"),
            (["--metrics=127.0.0.1:7470"], "a port of its own"),
            (["--memory-limit=64M", "--request-memory=64M"], "must be under 64.0 MiB"),
        ]:
            checked = run("./paramd", "--check-config", *flags)
            self.assertIn(cause, checked.stderr)
            self.assertEqual(checked.returncode, 2, checked.stderr)

    def test_check_config_passes_beside_the_running_shard(self):
        data = self.scratch()
        daemon = self.start("--data-dir", data)
        for flags in [
            ["--listen", daemon.address, "--data-dir", data],
            ["--listen=0.0.0.0:1", "--insecure"],
            ["--listen=0.0.0.0:1", *self.tls, self.tokens[0]],
            ["--listen=0.0.0.0:1", *self.tls, "--tls-client-ca", self.files / "ca.crt"],
        ]:
            checked = run("./paramd", "--check-config", *flags)
            self.assertEqual(checked.returncode, 0, checked.stderr)
            self.assertIn("The settings are good", checked.stdout)


if __name__ == "__main__":
    unittest.main(verbosity=2)
