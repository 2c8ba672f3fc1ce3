"""Shards come and go under a running job, and no client can tell."""

import time

import pytest

from daemons import STANDIN_PARAMD, require
from failing import Background
from moving import MAY_BE_HELD_UP, Scalable, Worker, choices, every_definition

pytestmark = MAY_BE_HELD_UP


def test_the_worker_uses_every_option_that_rules_share(ps):
    used = {name for one in every_definition(ps) for name in (*one, *one["optimizer"].options)}
    by_chance_or_time = {"admit_keys", "when_full", "idle_seconds"}
    assert set(choices(ps, unknown=1)) - used == by_chance_or_time


@pytest.mark.parametrize(
    ("sizes", "standbys", "has_gpu"),
    [((2, 3, 1), 1, False), ((1, 3, 2), 0, True)],
)
def test_promise_10_one_worker_gets_the_bits_of_an_undisturbed_shard(
    stack, sizes, standbys, has_gpu
):
    nodes = Scalable(stack, 0, f"--shards={sizes[0]}", f"--standbys={standbys}")
    if has_gpu:  # as shard 0, which gives rows to CPU shards and takes some back
        require(STANDIN_PARAMD)
        nodes.start(1, "--device=cuda:0", program=STANDIN_PARAMD)
    nodes.start(max(sizes) * (1 + standbys) - has_gpu)
    worker = Worker(nodes.client())
    with Background(worker) as training:
        for shards in sizes[1:]:
            nodes.begin_copying(shards)
            training.goes_on()
            with nodes.prepared(shards, rate=4 * nodes.admin.nodes().move.total_bytes):
                time.sleep(0.05)  # for calls to pile up
            assert not standbys or nodes.admin.compare()
        training.goes_on()
    assert worker.ps.status().loss is None
    worker.check()
