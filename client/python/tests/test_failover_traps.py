"""The moments at which a failover could lose or double a change, or leave two primaries."""

import queue
import shutil
import threading
import time

import pytest

import paramd
from daemons import free_address
from failing import Background, Counter, crash, switch_over
from managed import Etcd, frozen
from relay import Relay
from stock import Code, call, connect, create, fails_with, pack, pb, push, rows, stream
from waiting import PATIENCE, eventually


def term(nodes):
    return max(call(connect(one), "Nodes").shards[0].term for one in nodes.having("primary"))


def test_promise_9_a_replaced_primary_acknowledges_nothing_and_answers_no_pull(start_nodes, stack):
    etcd = stack.enter_context(Etcd())
    relay = stack.enter_context(Relay(etcd.address))
    nodes = start_nodes(0, etcd=etcd)
    old = nodes.add(f"--etcd={relay.address}")
    nodes.one("primary")
    nodes.add()
    nodes.settle()
    channel = connect(old)
    create(channel, "w", (1, 1))
    learns = threading.Event()
    stack.callback(learns.set)
    relay.on_request = lambda *_: learns.wait()
    with frozen(old):
        nodes.wait_for_successor(old)
        with nodes.connect() as ps:
            ps["w"].push([[-1]])
    requests = {
        "Pull": pb.PullRequest(items=[pb.PullItem(rows=rows())]),
        "Push": pb.PushRequest(items=[pb.PushItem(rows=rows())], payload=pack(-100)),
        "Describe": pb.DescribeRequest(variable="w"),
    }
    futures = [
        channel.unary_unary(f"/paramd.Paramd/{name}").future(request.SerializeToString(), PATIENCE)
        for name, request in requests.items()
    ]
    eventually(lambda: call(channel, "Status").rows_pushed)  # it still takes itself for the primary
    time.sleep(0.3)
    assert not any(future.done() for future in futures)
    learns.set()
    assert futures[1].exception().code() == Code.UNKNOWN
    assert all(future.exception() for future in futures)
    nodes.settle()
    switch_over(nodes)
    with nodes.connect() as ps:
        assert ps["w"].pull() == 1


def test_a_primary_that_is_back_before_it_is_missed_does_not_resume(start_nodes, tmp_path):
    nodes = start_nodes(2, f"--data-dir={tmp_path}")
    with nodes.connect() as ps:
        counter = Counter(ps)
        ps.save("old")
        counter()
        primary, standby = nodes.one("primary"), nodes.one("standby")
        with frozen(standby):
            primary.kill()
            primary.start()
            eventually(lambda: call(connect(primary), "Nodes").own.role == pb.Node.SPARE)
            with nodes.connect(0.5, connect_timeout=PATIENCE, lazy=True) as impatient:
                with pytest.raises(paramd.TimeoutError):
                    impatient["count"]
        counter()
        nodes.settle()
        assert nodes.having("standby") == [primary]
        assert ps.status().loss is None


def test_a_shutdown_save_resumes_its_member_once(start_nodes, tmp_path):
    data, copy = tmp_path / "data", tmp_path / "copy"
    nodes = start_nodes(1, "--standbys=0", f"--data-dir={data}")
    node = nodes.one("primary")
    with nodes.connect() as ps:
        counter = Counter(ps)
        counter()
        node.stop()
        shutil.copytree(data, copy)
        node.start()
        counter()
    node.kill()
    shutil.rmtree(data)
    copy.rename(data)
    node.start()
    with nodes.connect(4.5, connect_timeout=PATIENCE, lazy=True) as ps:  # past the dead one's lease
        with pytest.raises(paramd.TimeoutError, match="does not serve the shard"):
            ps["count"]


@pytest.mark.parametrize("lands", [True, False])
def test_a_takeover_in_doubt_hangs_nobody_and_may_land_later(start_nodes, stack, lands):
    etcd = stack.enter_context(Etcd())
    relay = stack.enter_context(Relay(etcd.address))
    nodes = start_nodes(0, etcd=etcd)
    primary = nodes.add()
    nodes.one("primary")
    standby = nodes.add(f"--etcd={relay.address}")
    nodes.settle()
    sent, arrives = threading.Event(), threading.Event()

    def delay_swaps(_, data):
        if b"/shards/0" not in data or arrives.is_set():
            return True
        sent.set()
        arrives.wait()
        return False

    relay.on_request = delay_swaps
    with nodes.connect() as ps, Background(Counter(ps)) as training:
        with frozen(primary):
            assert sent.wait(PATIENCE)
        training.goes_on()
        if not lands:  # any later swap settles it
            nodes.add()
            nodes.ctl("scale", "--standbys=2")
        arrives.set()
        if lands:
            eventually(lambda: nodes.having("primary") == [standby])
        training.goes_on()
        nodes.settle()
        assert nodes.having("primary") == [standby if lands else primary]
        nodes.ctl("compare")


def test_a_drop_in_doubt_keeps_replies_waiting(start_nodes, stack):
    etcd = stack.enter_context(Etcd())
    relay = stack.enter_context(Relay(etcd.address))
    nodes = start_nodes(0, etcd=etcd)
    primary = nodes.add(f"--etcd={relay.address}")
    nodes.one("primary")
    standby = nodes.add()
    nodes.settle()
    sent, arrives = threading.Event(), threading.Event()
    stack.callback(arrives.set)
    relay.on_request = lambda _, data: b"/shards/0" not in data or sent.set() or arrives.wait()
    with nodes.connect() as ps, Background(Counter(ps)) as training:
        with frozen(standby):
            assert sent.wait(PATIENCE)
            assert training.is_held_up(1)
            primary.kill()
        training.goes_on()  # with a standby that etcd still lists, and that must lack nothing


def test_heartbeats_do_not_wait_behind_the_log(start_nodes, stack):
    nodes = start_nodes(0)
    nodes.add()
    nodes.one("primary")
    port = free_address()
    relay = stack.enter_context(Relay(port))
    logs, flows = set(), threading.Event()

    def hold_log(client, data):
        logs.update([client] if b"Peer/Log" in data else [])
        return client not in logs or flows.wait()

    flows.set()
    relay.on_request = hold_log
    standby = nodes.add(f"--advertise={relay.address}", address=relay.address, listen=port)
    with nodes.connect() as ps, Background(Counter(ps)) as training:
        for _ in range(3):  # a machine that stalls does drop a standby
            nodes.settle()
            before = term(nodes), len(standby.log)
            flows.clear()
            assert training.is_held_up(2)
            flows.set()
            training.goes_on()
            if (term(nodes), len(standby.log)) == before:
                return
        pytest.fail("a slow log was taken for a dead node")


def test_the_resend_window_says_what_became_of_a_change(start_nodes):
    nodes = start_nodes(2)
    old, new = connect(nodes.one("primary")), connect(nodes.one("standby"))
    create(old, "w", (1, 1))

    def send(channel, sequence, value, client=7, resend=False):
        header = pb.Header(client=client, sequence=sequence, resend=resend)
        push(channel, rows(), pack(value), header=header)

    call(old, "Hello", protocol_version=1, client=7, next_sequence=1)
    send(old, 1, -1)
    with fails_with(Code.INVALID_ARGUMENT):
        send(old, 2, float("nan"))
    with fails_with(Code.FAILED_PRECONDITION, "not a primary"):
        send(new, 3, -100)
    crash(nodes)
    send(new, 1, -1, resend=True)
    with fails_with(Code.INVALID_ARGUMENT):
        send(new, 2, -100, resend=True)
    with fails_with(Code.UNKNOWN, "outcome unknown"):
        send(new, 1, -100, client=8, resend=True)
    send(new, 3, -1, resend=True)
    assert call(new, "Pull", items=[pb.PullItem(rows=rows())]).payload == pack(2)


@pytest.mark.parametrize("reconnects", [False, True])
def test_a_creators_hold_ends_unless_it_reconnects(start_nodes, stack, reconnects):
    nodes = start_nodes(2)
    old, new = connect(nodes.one("primary")), connect(nodes.one("standby"))

    def open_stream(channel, *requests):
        sending = queue.Queue()
        stack.callback(sending.put, None)
        replies = stream(channel, iter(sending.get, None))
        stack.callback(replies.cancel)
        hello = pb.HelloRequest(protocol_version=1, client=7, next_sequence=1)
        for request in pb.StreamRequest(hello=hello), *requests:
            sending.put(request)
            assert not next(replies).code

    def hold(client):
        definition = pb.Definition(name="w", shape=[1])
        return {"header": pb.Header(client=client), "definition": definition, "hold_ms": 3600_000}

    def is_held():
        return call(new, "Create", **hold(8)).outcome == pb.CreateReply.BUSY

    open_stream(old, pb.StreamRequest(create=pb.CreateRequest(**hold(7))))
    crash(nodes)
    if reconnects:
        open_stream(new)
        time.sleep(3.5)
        assert is_held()
    else:
        eventually(lambda: not is_held())
