"""Whatever fails in a move, it finishes or is undone, and nothing is lost."""

import contextlib

import pytest

import paramd
from daemons import OWN_HOST, SOURCE, output_of, require
from failing import Background, Counter
from managed import frozen
from moving import MAY_BE_HELD_UP, Model, Scalable, assert_same, in_thread
from test_shrinking import SANITIZED, resident_bytes
from waiting import PATIENCE, eventually

pytestmark = MAY_BE_HELD_UP


@contextlib.contextmanager
def training(nodes):
    """No client sees an error or a stale row, and in the end the bits are right."""
    ps = nodes.client()
    model = Model(ps, "model/")
    with Background(Counter(nodes.client())) as counting, Background(model) as stepping:
        yield counting
        counting.goes_on()
        stepping.goes_on()
    model.check()
    assert ps.status().loss is None


def lose_primary(nodes, shards, shard, when):
    with nodes.copying(shards) if when == "copying" else nodes.prepared(shards):
        (victim := nodes.one("primary", shard)).kill()
        if when == "prepared, and the switch comes late":
            nodes.wait_for_successor(victim, shard)
    victim.start()
    assert nodes.admin.compare()


def test_promise_10_a_source_a_target_or_the_planner_is_lost(stack):
    nodes = Scalable(stack, 7, "--shards=2")
    with training(nodes):
        lose_primary(nodes, 3, 1, "copying")
        lose_primary(nodes, 2, 0, "prepared, and the switch comes late")
        lose_primary(nodes, 3, 2, "prepared")
        lose_primary(nodes, 2, 2, "prepared")


def test_promise_10_a_new_shard_with_no_standby_is_lost(stack):
    nodes = Scalable(stack, 3, "--standbys=0")
    with training(nodes), nodes.copying(2):
        nodes.one("primary", 1).kill()


def test_promise_11_without_etcd_requests_wait_only_in_mid_switch(stack):
    nodes = Scalable(stack, 2, "--standbys=0")
    with training(nodes) as counting:
        with nodes.copying(2), frozen(nodes.etcd):
            counting.goes_on()
        with nodes.prepared(1, may_be_undone=False) as switch, frozen(nodes.etcd):
            switch.may_go.set()
            assert counting.is_held_up(2.5)  # past when the shards try to give the switch up


@pytest.mark.parametrize(("sizes", "lands"), [((1, 2), True), ((2, 1), False)])
def test_promise_10_all_nodes_stop_while_a_switch_is_in_doubt(stack, tmp_path, sizes, lands):
    flags = "--standbys=0", f"--data-dir={tmp_path}", "--stop-timeout=1s"
    nodes = Scalable(stack, 2, f"--shards={sizes[0]}", *flags)
    with training(nodes), nodes.prepared(sizes[1]) as switch:
        with nodes.cut_off_from_etcd():
            if lands:
                switch.may_go.set()
            nodes.stop_all()
        nodes.start_all()


def test_promise_10_a_cancelled_move_leaves_all_as_it_was(stack):
    nodes = Scalable(stack, 3, "--shards=2", "--standbys=0")
    nodes.admin.create("large", (1 << 15, 64))
    with training(nodes):
        before = [one.memory_bytes for one in nodes.admin.status().shards]
        for shards in 3, 1:
            scaling = nodes.begin_copying(shards)
            nodes.admin.cancel_scale(timeout=PATIENCE)
            with pytest.raises(paramd.ConflictError):
                scaling.result(PATIENCE)
            after = [one.memory_bytes for one in nodes.admin.status().shards]
            assert after == pytest.approx(before, abs=200_000)
            assert len(nodes.having("spare", None)) == 1
        with pytest.raises(paramd.ConflictError), nodes.prepared(1):
            in_thread(nodes.admin.cancel_scale, timeout=PATIENCE)
            eventually(lambda: nodes.admin.nodes().wanted_shards == 2)
        assert nodes.admin.status().epoch == 1
        nodes.scale(1)


def test_sources_give_their_memory_back_and_too_little_is_refused(stack):
    nodes = Scalable(stack, 2, "--standbys=0", "--memory-limit=160M")
    ps, first = nodes.client(), nodes.one("primary")
    ps.create("fixed", (1 << 14, 1024), init=1)
    keyed = ps.create("keyed", (None, 1024), init=1)
    for start in range(0, 1 << 13, 256):
        keyed.pull(range(start, start + 256))
    counted, resident = ps.status().shards[0].memory_bytes, resident_bytes(first)
    with pytest.raises(paramd.ExhaustedError, match="node"):
        nodes.scale(3)
    nodes.scale(2)
    second = nodes.one("primary", 1)
    assert ps.status().shards[0].memory_bytes < 0.6 * counted
    assert SANITIZED or resident_bytes(first) < resident - 0.3 * counted
    ps.create("more", (1 << 14, 1024))
    with pytest.raises(paramd.ExhaustedError, match="memory"):
        nodes.scale(1)
    assert ps.nodes().settled and ps.status().epoch == 2
    ps.drop("more")
    resident = resident_bytes(second)
    nodes.scale(1)
    eventually(lambda: SANITIZED or resident_bytes(second) < resident - 0.3 * counted)
    assert ps["fixed"].pull().all() and keyed.describe().rows == 1 << 13


def test_promise_6_checkpoints_from_around_a_move_restore_on_any_number_of_shards(stack, tmp_path):
    nodes = Scalable(stack, 3, "--shards=2", "--standbys=0", f"--data-dir={tmp_path}")
    model, states = Model(nodes.client()), {}

    def save(name, incremental=True):
        model()
        model.ps.save(name, incremental=incremental)
        states[name] = model.state()

    save("first", incremental=False)
    for shards in 3, 2:
        save(f"before-{shards}")
        with nodes.copying(shards):
            save(f"during-{shards}")
        save(f"after-{shards}")
    for name, state in states.items():  # on 2 shards again, with other partitions than at first
        model.ps.restore(name)
        assert_same(model.state(), state)
    with nodes.copying(1):
        model.ps.restore("during-3")
    assert_same(model.state(), states["during-3"])
    model.ps.restore("after-2")
    assert_same(model.state(), states["after-2"])


def test_a_checkpoint_from_before_a_move_recovers_a_shard_after_it(stack, tmp_path):
    nodes = Scalable(stack, 4, "--shards=2", "--standbys=0", f"--data-dir={tmp_path}")
    model = Model(nodes.client())
    model.ps.save("before")
    state = model.state()
    nodes.scale(3)
    nodes.one("primary", 2).kill()
    nodes.admin.recover(2, timeout=PATIENCE)
    model.use(nodes.client())
    assert model.ps.status().loss
    assert_same(model.state(), state)


def test_a_cluster_that_has_moved_comes_back_from_a_stop_and_a_wiped_etcd(stack, tmp_path):
    nodes = Scalable(stack, 3, "--standbys=0", f"--data-dir={tmp_path}")
    model = Model(nodes.client())
    for shards in 3, 2:  # to a map that no new cluster has
        nodes.scale(shards)
        model()
    nodes.stop_all()
    nodes.etcd.wipe()
    nodes.start_all()
    nodes.admin = nodes.client()  # earlier clients take it for another cluster
    model.use(nodes.client())
    assert len(model.ps.status().shards) == 2
    model()
    nodes.scale(1)
    model.check()
    assert model.ps.status().loss is None


def test_promise_10_drain_and_scale_replace_every_host(stack):
    nodes = Scalable(stack, 2, "--shards=2", "--standbys=0")
    old = dict(nodes.daemons)
    with training(nodes):
        nodes.scale(1)
        nodes.start(3)
        for address, daemon in old.items():
            nodes.admin.drain(address, timeout=PATIENCE)
            daemon.stop()
        nodes.scale(3)
    assert not {one.address for one in nodes.admin.status().shards} & set(old)


def test_shards_move_under_mutual_tls_and_tokens(stack, tmp_path):
    require("openssl")
    output_of(SOURCE / "tests/support/make_credentials.sh", tmp_path, f"IP:{OWN_HOST}")
    files = {"tls-cert": "shard.crt", "tls-key": "shard.key", "tls-ca": "ca.crt"}
    files |= {"tls-client-ca": "ca.crt", "admin-token-file": "admin.token"}
    files |= {"worker-token-file": "worker.token"}
    client = {"ca_file": "ca.crt", "cert_file": "client.crt", "key_file": "client.key"}
    client = {name: str(tmp_path / file) for name, file in client.items()}
    flags = [f"--{name}={tmp_path / file}" for name, file in files.items()]
    admin = {**client, "token_file": str(tmp_path / "admin.token")}
    nodes = Scalable(stack, 2, "--standbys=0", *flags, client=admin)
    with nodes.connect(**client, token_file=str(tmp_path / "worker.token")) as ps:
        with pytest.raises(paramd.ForbiddenError):
            ps.scale(shards=2)
        with Background(Counter(ps)) as counting:
            for shards in 2, 1:
                nodes.scale(shards)
                counting.goes_on()
