"""TLS, tokens and roles, reloading them, and what --check-config says of them."""

import queue
import shutil

import pytest

from daemons import PARAMD, output_of, run
from stock import Code, call, connect, create, fails_with, grpc, pb, stream

ROLES = ["reader", "worker", "admin"]
OPERATIONS_BY_LEAST_ROLE = {
    "reader": "Hello Status Describe List Pull Query Scan Follow Workers Checkpoints Diagnose Jobs"
    " Nodes",
    "worker": "Create Commit Set Alter Edit Push Write Measure Delete Group Apply",
    "admin": "Drop Checkpoint Accept Quota Manage Move",
}
LEAST_ROLE = {
    name: role for role, names in OPERATIONS_BY_LEAST_ROLE.items() for name in names.split()
}
TLS_LINES = "tls-cert = {files}/shard.crt\ntls-key = {files}/shard.key\n"
TOKEN_LINE = "admin-token-file = {files}/admin.token\n"


def bearer(token):
    return [("authorization", f"Bearer {token}")]


@pytest.fixture
def files(make_credentials):
    return make_credentials()


@pytest.fixture
def tls(files):
    return ["--tls-cert", files / "shard.crt", "--tls-key", files / "shard.key"]


@pytest.fixture
def tokens(files):
    return [f"--{role}-token-file={files}/{role}.token" for role in ROLES]


@pytest.fixture
def configured(start, files):
    """A daemon that has its settings from paramd.conf, among the files."""
    (files / "paramd.conf").write_text((TLS_LINES + TOKEN_LINE).format(files=files))
    return start("--config", files / "paramd.conf")


def token_of(files, role):
    return (files / f"{role}.token").read_text().strip()


def connect_securely(daemon, trusted, shown=None):
    pair = [(shown / f"client.{kind}").read_bytes() for kind in ("key", "crt") if shown]
    credentials = grpc.ssl_channel_credentials((trusted / "ca.crt").read_bytes(), *pair)
    return connect(daemon, credentials)


def codes_of(channel, name, metadata):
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


def test_every_operation_takes_its_role_on_a_call_and_on_a_stream(start, files, tls, tokens):
    channel = connect_securely(start(*tls, *tokens), files)
    methods = set(pb.DESCRIPTOR.services_by_name["Paramd"].methods_by_name) - {"Stream"}
    enclosed = pb.StreamRequest.DESCRIPTOR.oneofs_by_name["request"].fields
    assert methods == set(LEAST_ROLE)
    assert {field.name.title() for field in enclosed} == methods
    admin = token_of(files, "admin")
    strangers = [[], bearer(admin[:-1]), bearer(admin + "0"), [("authorization", admin)]]
    for name, least in LEAST_ROLE.items():
        for metadata in strangers:
            codes = codes_of(channel, name, metadata)
            assert codes == (Code.UNAUTHENTICATED,) * 2, name
        for rank, role in enumerate(ROLES):
            for code in codes_of(channel, name, bearer(token_of(files, role))):
                assert code != Code.UNAUTHENTICATED
                may = rank >= ROLES.index(least)
                assert (code != Code.PERMISSION_DENIED) == may, (name, role, code)


def test_a_readers_pull_makes_no_row(start, files, tokens):
    channel = connect(start(*tokens))
    create(channel, "keyed", [-1, 2], metadata=bearer(token_of(files, "worker")))
    item = pb.PullItem(rows=pb.Selection(variable="keyed", ids=pb.Selection.Ids(values=[7])))
    for role, rows in ("reader", 0), ("worker", 1):
        metadata = bearer(token_of(files, role))
        assert len(call(channel, "Pull", metadata, items=[item]).payload) == 8
        described = call(channel, "Describe", metadata, variable="keyed")
        assert described.variable.local_rows == rows


def test_mutual_tls_admits_only_its_authoritys_clients(start, files, tls, make_credentials):
    daemon = start(*tls, "--tls-client-ca", files / "ca.crt")
    call(connect_securely(daemon, files, files), "Status")
    for channel in (
        connect(daemon),
        connect_securely(daemon, files),
        connect_securely(daemon, files, make_credentials()),
    ):
        with fails_with(Code.UNAVAILABLE):
            call(channel, "Status")


def test_a_reload_takes_up_new_certificates_and_withdraws_a_token_from_an_open_stream(
    start, files, tls, tokens, make_credentials, tmp_path, cleanup
):
    daemon = start(*tls, *tokens, "--tls-client-ca", files / "ca.crt")
    old = shutil.copytree(files, tmp_path / "old")
    requests = queue.Queue()
    cleanup.callback(requests.put, None)
    channel = connect_securely(daemon, old, old)
    replies = stream(channel, iter(requests.get, None), bearer(token_of(files, "admin")))
    status = pb.StreamRequest(status=pb.StatusRequest())
    requests.put(status)
    assert next(replies).code == 0

    shutil.copytree(make_credentials(), files, dirs_exist_ok=True)
    assert "reloaded" in daemon.reload()
    requests.put(status)
    with fails_with(Code.UNAUTHENTICATED, "does not know the token"):
        next(replies)
    admin = bearer(token_of(files, "admin"))
    call(connect_securely(daemon, files, files), "Status", admin)
    for trusted, shown in (old, files), (files, old):
        channel = connect_securely(daemon, trusted, shown)
        with fails_with(Code.UNAVAILABLE):
            call(channel, "Status", admin)


def test_auto_reload_follows_files_that_are_swapped_as_a_secret_is(
    start, files, make_credentials, tmp_path
):
    def mount(folder):
        (tmp_path / "next").symlink_to(folder)
        (tmp_path / "next").replace(mounted)

    mounted, fresh = tmp_path / "mounted", make_credentials()
    mount(files)
    (tmp_path / "paramd.conf").write_text((TLS_LINES + TOKEN_LINE).format(files=mounted))
    daemon = start("--config", tmp_path / "paramd.conf", "--auto-reload")
    mount(tmp_path / "nothing")
    daemon.wait_for("cannot reload")
    call(connect_securely(daemon, files), "Status", bearer(token_of(files, "admin")))
    mount(fresh)
    daemon.wait_for("reloaded")
    call(connect_securely(daemon, fresh), "Status", bearer(token_of(fresh, "admin")))
    with fails_with(Code.UNAUTHENTICATED):
        call(connect_securely(daemon, fresh), "Status", bearer(token_of(files, "admin")))
    assert sum("reload" in line for line in daemon.log) == 2


def test_a_bad_reload_keeps_all_that_was_there(configured, files, make_credentials):
    admin = bearer(token_of(files, "admin"))
    other = make_credentials()
    shutil.copy(other / "admin.token", files)
    for name, text, cause in [
        ("shard.key", (other / "shard.key").read_text(), "not the key of the certificate"),
        ("shard.crt", (other / "shard.crt").read_text()[:200], "whole certificates"),
        ("admin.token", "", "no token"),
        (
            "paramd.conf",
            (files / "paramd.conf").read_text() + "log-level = loud\n",
            "paramd.conf:4",
        ),
    ]:
        before = (files / name).read_text()
        (files / name).write_text(text)
        line = configured.reload()
        assert "cannot reload" in line
        assert cause in line
        call(connect_securely(configured, files), "Status", admin)
        (files / name).write_text(before)


def test_what_takes_a_restart_is_named_and_holds_up_nothing_else(configured, files):
    for number, (text, change) in enumerate(
        [
            (TLS_LINES + TOKEN_LINE + "threads = 7", "threads has changed"),
            (TLS_LINES + TOKEN_LINE + "tls-client-ca = {files}/ca.crt", "mutual TLS on or off"),
            (TOKEN_LINE, "turning TLS on or off"),
            (TLS_LINES, "without tokens"),
        ]
    ):
        old, new = token_of(files, "admin"), str(number) * 16
        (files / "paramd.conf").write_text(text.format(files=files))
        (files / "admin.token").write_text(new)
        assert "reloaded" in configured.reload()
        assert "takes a restart" in configured.wait_for(change)
        channel = connect_securely(configured, files)
        call(channel, "Status", bearer(new))
        with fails_with(Code.UNAUTHENTICATED):
            call(channel, "Status", bearer(old))


def test_a_token_file_may_be_saved_in_any_usual_way(start, files, tokens):
    first, second = "a" * 16, "b+/=" * 8
    text = f"\ufeff# the trainers\r\n  {first}\t# until May\r\n\r\n{second}"
    (files / "worker.token").write_bytes(text.encode())
    daemon = start(*tokens)
    for token in first, second:
        call(connect(daemon), "Status", [("authorization", f"bearer {token}")])
    daemon.paramctl("--token-file", files / "worker.token", "ls")


def test_no_secret_reaches_a_log(start, files, tls, tokens):
    daemon = start(*tls, *tokens, "--log-level=debug")
    channel = connect_securely(daemon, files)
    guess, key = "guess" * 8, (files / "shard.key").read_text()
    secrets = [guess, key.splitlines()[1], *(token_of(files, role) for role in ROLES)]
    for token in guess, token_of(files, "reader"), token_of(files, "admin"):
        codes_of(channel, "Drop", bearer(token))
    (files / "worker.token").write_text(f"{guess} {guess}\n")
    assert "worker.token:1" in daemon.reload()
    (files / "shard.crt").write_text(key)
    assert "shard.crt" in daemon.reload()
    (files / "tokens").write_text(f"9{guess}=\n")
    mistaken = [
        run(PARAMD, "--check-config", *flags).stderr
        for flags in (
            [f"--admin-token={guess}.x/y"],
            [*tls, f"--tls-key={key}"],
            ["--config", files / "tokens"],
        )
    ]
    assert all(mistaken)
    daemon.wait_for("refused ipv4:127.0.0.1")
    daemon.wait_for("Drop takes the admin role")
    for secret in secrets:
        assert secret not in "\n".join([*daemon.log, *mistaken])


def test_check_config_names_each_fault(files, tls, tokens, make_credentials):
    other = make_credentials()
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
        (["--listen=[::]:1", *tls], "no authentication"),
        (["--listen=0.0.0.0:1", *tokens], "no TLS"),
        (["--metrics=0.0.0.0:1"], "could reach 0.0.0.0:1"),
        (["--listen=0.0.0.0:1", "--insecure=no"], "give --insecure"),
        (tls[:2], "go together"),
        (["--tls-client-ca", files / "ca.crt"], "needs tls-cert"),
        ([*tls, "--tls-key", files / "locked"], "passphrase"),
        ([*tls, "--tls-key", files / "absent"], "absent: No such file"),
        ([*tls, "--tls-cert", files / "old"], "expired on"),
        ([*tls, "--tls-cert", "/dev/zero"], "over 1048576 bytes"),
        ([*tls, "--tls-ca", other / "ca.crt"], "tls-ca does not vouch"),
        ([*tls, "--cluster=localhost:1"], "not for localhost"),
        ([*tls, *saving], "save-every needs tls-ca"),
        ([*tls, *saving, *ca, "--tls-client-ca", other / "ca.crt"], "as a client's"),
        ([tokens[0], *saving], "save-every needs admin-token-file"),
        (["--admin-token-file", files / "short"], "short:1: a token has 16 to"),
        (["--admin-token-file", files / "wide"], "not plain text"),
        (["--admin-token-file", files / "many"], "over 256 tokens"),
        ([*tokens, "--admin-token-file", files / "reader.token"], "also a reader's"),
        (["--data-dir", files / "short"], "data-dir"),
        (["--data-dir", files / "short/a/b"], "data-dir"),
        (["--metrics=127.0.0.1:7470"], "a port of its own"),
        (["--memory-limit=64M", "--request-memory=64M"], "must be under 64.0 MiB"),
    ]:
        checked = run(PARAMD, "--check-config", *flags)
        assert cause in checked.stderr
        assert checked.returncode == 2, checked.stderr


def test_check_config_passes_beside_the_running_shard(start, files, tls, tokens, tmp_path):
    daemon = start("--data-dir", tmp_path)
    for flags in [
        ["--listen", daemon.address, "--data-dir", tmp_path],
        ["--listen=0.0.0.0:1", "--insecure"],
        ["--listen=0.0.0.0:1", *tls, tokens[0]],
        ["--listen=0.0.0.0:1", *tls, "--tls-client-ca", files / "ca.crt"],
    ]:
        assert "The settings are good" in output_of(PARAMD, "--check-config", *flags)
