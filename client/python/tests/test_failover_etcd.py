"""etcd is off the data path, may be down, wiped or guarded, and nodes trust only each other."""

import shutil
import time

import pytest

from daemons import OWN_HOST, PARAMD, SOURCE, free_address, output_of, require, run
from failing import Background, Counter, crash
from managed import Etcd, frozen
from relay import Relay
from stock import Code, call, compile_proto, connect, fails_with, pb
from waiting import PATIENCE, eventually


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    require("openssl")
    folder = tmp_path_factory.mktemp("credentials")
    output_of(SOURCE / "tests/support/make_credentials.sh", folder, f"IP:{OWN_HOST}")
    return folder


def etcd_problem(daemon):
    return call(connect(daemon), "Nodes").etcd_problem


def test_promise_11_training_goes_on_without_etcd_and_a_failover_waits_for_it(start_nodes):
    nodes = start_nodes(2)
    primary = nodes.one("primary")
    with nodes.connect() as ps, Background(Counter(ps)) as training:
        nodes.etcd.kill()
        eventually(lambda: etcd_problem(primary))
        training.goes_on()
        with nodes.connect() as newcomer:
            Counter(newcomer, "other")()
        primary.kill()
        assert training.is_held_up(2)
        nodes.etcd.start()
        training.goes_on()


def test_one_hiccup_without_etcd_hangs_no_sound_nodes(start_nodes):
    nodes = start_nodes(2)
    both = nodes.one("primary"), nodes.one("standby")
    with nodes.connect() as ps, Background(Counter(ps)) as training:
        with frozen(nodes.etcd):
            for daemon in both:
                with frozen(daemon):
                    time.sleep(1.5)
                training.goes_on()
        nodes.settle()
        nodes.ctl("compare")


def test_a_node_leaves_a_connection_to_etcd_that_has_gone_silent(start_nodes, stack):
    etcd = stack.enter_context(Etcd())
    relay = stack.enter_context(Relay(etcd.address))
    nodes = start_nodes(2, f"--etcd={relay.address}", etcd=etcd)
    relay.lose_replies()
    crash(nodes)
    nodes.settle()


def test_a_node_waits_for_etcd_and_passes_over_dead_members(start_nodes, stack):
    etcd = stack.enter_context(Etcd())
    etcd.kill()
    nodes = start_nodes(0, f"--etcd={free_address()},{etcd.url},{free_address()}", etcd=etcd)
    first, second = nodes.add(), nodes.add()
    first.wait_for("waiting for etcd")
    second.wait_for("waiting for etcd")
    second.stop()
    etcd.start()
    second.start()
    nodes.settle()


@pytest.mark.parametrize("mishap", ["wiped", "restored"])
def test_an_etcd_that_has_gone_back_destroys_nothing(start_nodes, tmp_path, mishap):
    nodes = start_nodes(2)
    etcd = nodes.etcd
    with frozen(etcd):
        shutil.copytree(etcd.data, tmp_path / "backup")
    with nodes.connect() as ps, Background(Counter(ps)) as training:
        nodes.ctl("switchover", 0)
        nodes.settle()
        etcd.kill()
        shutil.rmtree(etcd.data)
        if mishap == "restored":
            shutil.copytree(tmp_path / "backup", etcd.data)
        etcd.start()
        for daemon in list(nodes.daemons.values()):
            eventually(lambda daemon=daemon: "wiped or restored" in etcd_problem(daemon))
        time.sleep(1)  # for them to say so there
        newcomer = nodes.add()
        newcomer.wait_for("waiting for etcd")
        training.goes_on()
        nodes.ctl("rebuild")
        newcomer.wait_until_listening()
        nodes.settle()
        crash(nodes)
        training.goes_on()


def test_etcd_with_tls_and_a_password(start_nodes, stack, keys, tmp_path):
    require("etcdctl")
    tls = f"--cert-file={keys}/shard.crt", f"--key-file={keys}/shard.key"
    clients = "--client-cert-auth", f"--trusted-ca-file={keys}/ca.crt"
    etcd = stack.enter_context(Etcd(*tls, *clients, "--bcrypt-cost=4", scheme="https"))
    etcdctl = ["etcdctl", f"--endpoints={etcd.url}", f"--cacert={keys}/ca.crt"]
    etcdctl += [f"--cert={keys}/client.crt", f"--key={keys}/client.key"]
    eventually(lambda: run(*etcdctl, "get", "x").returncode == 0)
    for command in (
        "user add root:x",
        "user add ps:secret",
        "role add ps",
        "role grant-permission ps --prefix readwrite paramd/",
        "user grant-role ps ps",
        "auth enable",
    ):
        output_of(*etcdctl, *command.split())
    password = tmp_path / "password"
    flags = [f"--etcd-ca={keys}/ca.crt", "--etcd-user=ps", f"--etcd-password-file={password}"]
    flags += [f"--etcd-cert={keys}/client.crt", f"--etcd-key={keys}/client.key"]

    password.write_text("wrong\n")
    refused = run(PARAMD, f"--etcd={etcd.url}", f"--listen={free_address()}", *flags)
    assert refused.returncode == 1 and "authentication failed" in refused.stderr
    password.write_text("\ufeffsecret\r\n")
    nodes = start_nodes(2, *flags, etcd=etcd)
    with nodes.connect() as ps, Background(Counter(ps)) as training:
        etcd.kill()  # which ends its tokens
        etcd.start()
        crash(nodes)
        training.goes_on()


def test_only_an_admins_token_makes_a_node(start_nodes, keys, tmp_path):
    admins = tmp_path / "admins"
    admins.write_text((keys / "admin.token").read_text() + "a" * 32 + " jobs=ads\n")
    tokens = [f"--{role}-token-file={keys}/{role}.token" for role in ("reader", "worker")]
    as_admin = (f"--token-file={keys}/admin.token",)
    nodes = start_nodes(
        2, *tokens, f"--admin-token-file={admins}", "--standbys=1", ctl_flags=as_admin
    )
    primary, standby = nodes.one("primary"), nodes.one("standby")

    peer = compile_proto("server/node/peer.proto")
    worker = (keys / "worker.token").read_text().strip()
    for token in worker, (keys / "reader.token").read_text().strip(), "a" * 32:
        for method in "Log", "Beat":
            send = connect(standby).stream_stream(f"/peer.Peer/{method}")
            with fails_with(Code.PERMISSION_DENIED, "an admin's token"):
                request = peer.Request().SerializeToString()
                next(send(iter([request]), PATIENCE, [("authorization", f"Bearer {token}")]))
    with fails_with(Code.PERMISSION_DENIED):
        call(connect(primary), "Manage", [("authorization", f"Bearer {worker}")])

    # It can write to etcd, and takes a worker's token for an admin's.
    (tmp_path / "other").write_text("b" * 32)
    swapped = f"--admin-token-file={keys}/worker.token", f"--worker-token-file={tmp_path}/other"
    stranger = nodes.add(*swapped)
    primary.wait_for("do not prove")
    eventually(lambda: "whose admin token it does not know" in nodes.try_ctl("doctor").stdout)
    standby.stop()
    time.sleep(1)
    own = call(connect(stranger), "Nodes", [("authorization", f"Bearer {worker}")]).own
    assert own.role == pb.Node.SPARE
    assert not call(connect(primary), "Nodes", [("authorization", f"Bearer {worker}")]).links


def test_nodes_with_mutual_tls(start_nodes, keys):
    tls = [f"--tls-cert={keys}/shard.crt", f"--tls-key={keys}/shard.key"]
    tls += [f"--tls-ca={keys}/ca.crt", f"--tls-client-ca={keys}/ca.crt"]
    files = {"ca_file": "ca.crt", "cert_file": "client.crt", "key_file": "client.key"}
    files = {name: str(keys / file) for name, file in files.items()}
    ctl_flags = tuple(f"--{name.replace('_', '-')}={file}" for name, file in files.items())
    nodes = start_nodes(2, *tls, ctl_flags=ctl_flags)
    with nodes.connect(**files) as ps, Background(Counter(ps)) as training:
        crash(nodes)
        training.goes_on()


def test_copies_go_to_different_zones(start_nodes):
    nodes = start_nodes(0, "--shards=2")
    for zone in "aaaa":
        nodes.add(f"--zone={zone}")
    nodes.settle()
    for zone in "bb":
        nodes.add(f"--zone={zone}")

    def places():
        copies = [node for node in nodes.nodes()["nodes"] if node["shard"] is not None]
        return sorted((node["shard"], node["zone"]) for node in copies)

    eventually(lambda: places() == [(0, "a"), (0, "b"), (1, "a"), (1, "b")])


def test_doctor_reports_nodes_whose_settings_clash(start_nodes):
    nodes = start_nodes(1, "--standbys=0")
    slow = nodes.add("--failure-timeout=20s")
    eventually(lambda: "is 20 s" in nodes.try_ctl("doctor").stdout)
    address = slow.address
    slow.stop()
    slow.discard()
    nodes.add(address=address)
    nodes.add(f"--advertise={address}")
    eventually(lambda: f"two nodes advertise {address}" in nodes.try_ctl("doctor").stdout)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("etcd = localhost|standbys = 4", "from 0 to 3"),
        ("etcd = localhost|failure-timeout = 1ms", "failure-timeout: '1ms'"),
        ("etcd = http://localhost:2379/v3", "is not http://HOST:PORT"),
        ("etcd = http://ps:secret@localhost", "give a user with etcd-user"),
        ("etcd = http://localhost, https://localhost", "all of its URLs are https, or none"),
        ("etcd = https://localhost", "needs etcd-ca"),
        ("etcd = http://192.0.2.1", "is on another host, and has no TLS"),
        ("etcd = localhost|etcd-user = ps", "go together"),
        ("etcd = localhost|listen = 0.0.0.0:7470", "set advertise"),
        ("etcd = localhost|advertise = [::]:7470", "set advertise"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(tmp_path, lines, cause):
    (tmp_path / "conf").write_text(lines.replace("|", "\n"))
    checked = run(PARAMD, "--check-config", f"--config={tmp_path}/conf")
    assert checked.returncode == 2 and cause in checked.stderr and "secret" not in checked.stderr
