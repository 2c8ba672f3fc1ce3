"""Rings from Python. tests/system/ring_test.c has what holds without standbys."""

import contextlib
import ctypes
import os
import threading
from pathlib import Path

import numpy as np
import pytest

import paramd
from failing import Counter, crash, freeze
from support import SGD

MAY_MOVE, CONTROL_BYTES = 1, 4096


def rings():
    """The start and the length of each pair that this process has, with its inode."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    found = [line.replace("-", " ", 1).split() for line in lines if "memfd:paramd-rings" in line]
    return {(int(each[0], 16), int(each[1], 16) - int(each[0], 16), each[5]) for each in found}


def requests_in(start, length):
    """As floats, in a second mapping, which outlasts the library's."""
    libc = ctypes.CDLL(None)
    libc.mremap.restype = ctypes.c_ssize_t
    copy = libc.mremap(
        ctypes.c_void_p(start), ctypes.c_size_t(0), ctypes.c_size_t(length), MAY_MOVE
    )
    assert copy != -1
    count = (length - CONTROL_BYTES) // 8
    return np.ctypeslib.as_array((ctypes.c_float * count).from_address(copy + CONTROL_BYTES))


@pytest.mark.parametrize(("transport", "pairs"), [("auto", 2), ("shm", 2), ("tcp", 0)])
def test_the_transport_is_chosen_and_leaves_no_file(cluster, transport, pairs):
    before = rings()
    with cluster.connect(transport=transport) as ps:
        Counter(ps)()
        assert len(rings() - before) == pairs
        assert not [name for name in os.listdir("/dev/shm") if "paramd" in name]


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("fail", [crash, freeze])
def test_a_client_follows_a_failover_on_either_transport(start_nodes, transport, fail):
    nodes = start_nodes(2, "--standbys=1")
    with nodes.connect(transport=transport) as ps:
        count = Counter(ps)
        count()
        fail(nodes)
        count()


def test_with_standbys_no_value_changes_after_its_check(start_nodes):
    nodes = start_nodes(2, "--standbys=1")
    before = rings()
    with nodes.connect(transport="shm") as ps:
        table = ps.create("table", (1000, 64), optimizer=SGD)
        (own,) = rings() - before
        floats, is_done = requests_in(*own[:2]), threading.Event()

        def flicker():
            """Only values are ones, so the messages stay whole."""
            while not is_done.is_set():
                for at in np.flatnonzero(floats[::4001] == 1) * 4001:
                    floats[at] = np.nan
                    floats[at] = 2

        thread = threading.Thread(target=flicker)
        thread.start()
        try:
            for _ in range(150):
                with contextlib.suppress(paramd.Error):
                    table.push(np.ones((1000, 64), np.float32), timeout=1)
        finally:
            is_done.set()
            thread.join()
    with nodes.connect() as ps:
        assert np.isfinite(ps["table"].pull()).all() and ps["table"].step > 0
        assert ps.compare()


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("count", [1500, 20000])
def test_a_pull_may_go_into_the_buffer_of_a_push(cluster, transport, count):
    random = np.random.default_rng(0)
    with cluster.connect(transport=transport) as ps:
        pushed = ps.create("pushed", (count, 64), optimizer=SGD)
        pulled = ps.create("pulled", (count, 64), init=7)
        for _ in range(20):
            buffer = np.ones((count, 64), np.float32)
            gradients = {pushed: (random.permutation(count), buffer)}
            ps.push_pull(gradients, {pulled: random.permutation(count)}, out={pulled: buffer})
            assert (buffer == 7).all()
        assert (pushed.pull() == -20).all()
