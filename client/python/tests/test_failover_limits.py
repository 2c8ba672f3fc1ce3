"""Standbys of a shard that is at one of its limits."""

import time

import numpy as np
import pytest

from daemons import free_address
from failing import crash
from relay import Relay
from stock import call, connect, create, pack, pb, push, rows, stream
from support import SGD
from waiting import eventually

SMALL = "--memory-limit=72M", "--request-memory=32M"  # which leaves 40 MiB for variables


def fill(variable, count):
    for first in range(0, count, 2000):
        variable.assign(np.ones((2000, 128), np.float32), np.arange(first, first + 2000))


@pytest.mark.parametrize("count", [1, 2], ids=["filled_later", "in_sync"])
def test_what_fits_on_a_primary_fits_on_its_standby(start_nodes, count):
    nodes = start_nodes(count, *SMALL, f"--standbys={count - 1}")
    with nodes.connect() as ps:
        for name in "abcd":
            fill(ps.create(name, (None, 128), optimizer=SGD, max_rows=16000), 16000)
        if count == 1:
            nodes.add()
    nodes.ctl("scale", "--standbys=1")
    nodes.ctl("compare")
    assert not any("memory-limit" in line for one in nodes.daemons.values() for line in one.log)


def test_a_fill_keeps_no_memory_from_a_restore(start_nodes, stack, tmp_path):
    nodes = start_nodes(1, *SMALL, "--standbys=0", f"--data-dir={tmp_path}")
    with nodes.connect() as ps:
        fill(ps.create("table", (None, 128), optimizer=SGD), 60000)
        ps.save("full")
        port, passed = free_address(), []
        relay = stack.enter_context(Relay(port))

        def slow_down(_, data):
            passed.append(len(data))
            time.sleep(len(data) / 8e6 if is_slow else 0)
            return True

        is_slow = True
        relay.on_request = slow_down
        nodes.add(f"--advertise={relay.address}", address=relay.address, listen=port)
        call(
            connect(nodes.one("primary")), "Manage", action="SCALE", sets_standbys=True, standbys=1
        )
        eventually(lambda: sum(passed) > 1 << 20)
        ps.restore("full")
        is_slow = False
        nodes.settle()
        nodes.ctl("compare")


def test_a_successor_with_a_full_table_of_clients_forgets_the_idle_ones(start_nodes):
    nodes = start_nodes(2)
    old, new = connect(nodes.one("primary")), connect(nodes.one("standby"))
    create(old, "w", (1, 1))

    def say_hello(channel, clients):
        hellos = (
            pb.HelloRequest(protocol_version=1, client=one, next_sequence=1) for one in clients
        )
        requests = (pb.StreamRequest(hello=hello) for hello in hellos)
        assert not any(reply.code for reply in stream(channel, requests))

    say_hello(old, range(1, 16385))
    push(old, rows(), pack(-1), header=pb.Header(client=2, sequence=1))
    crash(nodes)
    say_hello(new, range(20000, 20010))
    push(new, rows(), pack(-1), header=pb.Header(client=2, sequence=1, resend=True))
    assert call(new, "Pull", items=[pb.PullItem(rows=rows())]).payload == pack(1)
