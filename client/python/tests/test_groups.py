"""Worker groups, as Python workers meet them."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import paramd
from support import SGD, Cluster, start_python
from waiting import doubling, eventually


class Member:
    def __init__(self, cluster, rank, size, **options):
        self.ps = cluster.connect()
        self.w = self.ps.create("w", 64, optimizer=SGD, layout="spread")
        self.group = self.ps.join("train", rank, size, **options)

    def push(self, gradient):
        return self.group.push({self.w: np.full(64, gradient)})


@pytest.fixture
def join(cluster):
    members = []

    def join_as(rank, size, **options):
        members.append(Member(cluster, rank, size, **options))
        return members[-1]

    yield join_as
    for member in members:
        member.ps.close()


@pytest.fixture
def pool():
    with ThreadPoolExecutor(3) as threads:
        yield threads


def states(ps):
    return [worker.state for worker in ps.workers()]


def test_a_step_waits_for_a_late_worker_but_not_one_that_left(ps, join, pool):
    a, b, c = (join(rank, 3) for rank in range(3))
    early = [pool.submit(a.push, 1), pool.submit(b.push, 2)]
    eventually(lambda: states(ps) == ["waiting", "waiting", "working"])
    assert (ps["w"].pull() == 0).all()
    assert [c.push(6), *(step.result() for step in early)] == [paramd.Step(1, 3, True)] * 3
    assert (a.group.pull({a.w: None})[a.w] == -3).all()

    rest = [pool.submit(a.push, 1), pool.submit(b.push, 3)]
    c.group.leave()
    assert [step.result() for step in rest] == [paramd.Step(2, 2, True)] * 2
    assert (c.w.pull() == -5).all()
    with pytest.raises(paramd.InvalidError, match="left"):
        c.push(1)


def test_the_rest_go_on_when_a_worker_is_killed(cluster, ps, join):
    survivor = join(0, 2, lease=1)
    program = """
        import sys, paramd
        group = paramd.connect(sys.argv[1]).join("train", 1, 2, lease=1)
        print("joined")
        input()
    """
    with start_python(program, cluster.address) as child:
        assert child.stdout.readline() == "joined\n"
    assert survivor.push(4) == paramd.Step(1, 1, True)
    eventually(lambda: states(ps) == ["working", "expired"])  # its own lease may have lapsed
    assert (survivor.w.pull() == -4).all()


def test_a_stalled_worker_is_dropped_and_rejoins(pool):
    def both_count(members, gradients, step):
        steps = list(pool.map(Member.push, members, gradients))
        in_time = all(taken.workers == 2 for taken in steps)
        assert not in_time or steps == [paramd.Step(step, 2, True)] * 2
        return in_time

    for timeout in doubling(0.5):
        with Cluster(2) as cluster:
            members = quick, slow = [
                Member(cluster, rank, 2, step_timeout=timeout) for rank in range(2)
            ]
            with quick.ps as ps, slow.ps:
                if not both_count(members, [0, 0], step=1):
                    continue
                assert quick.push(1).workers == 1 and states(ps)[1] == "stalled"
                assert not slow.push(100).counted
                if both_count(members, [1, 3], step=3):
                    assert (slow.w.pull() == -3).all()
                    break


def test_push_then_pull_in_one_step(join, pool):
    a, b = (join(rank, 2) for rank in range(2))
    batch = pool.submit(a.group.run, [paramd.Push(a.w, [2], [5]), paramd.Pull(a.w, [5, 6])])
    pulled = b.group.push_pull({b.w: ([5, 6], [4, 4])}, {b.w: [5, 6]})
    assert pulled[b.w].tolist() == batch.result()[1].tolist() == [-3, -2]
    assert a.group.last_step == b.group.last_step == paramd.Step(1, 2, True)


def test_staleness_bounds_the_lead(ps, join, pool):
    quick, slow = (join(rank, 2, mode="stale", staleness=2) for rank in range(2))
    pushes = pool.submit(lambda: [quick.push(1).number for _ in range(3)])
    eventually(lambda: states(ps)[0] == "waiting" and ps.workers()[0].step == 3)
    laggard = ps.workers()[1]
    assert (laggard.group, laggard.mode, laggard.rank, laggard.lag) == ("train", "stale", 1, 3)
    assert str(os.getpid()) in laggard.process and not pushes.done()
    slow.push(1)
    assert pushes.result() == [1, 2, 3]


def test_a_barrier(ps, join, pool):
    a, b = (join(rank, 2) for rank in range(2))
    first = pool.submit(a.group.barrier)
    eventually(lambda: states(ps)[0] == "barrier")
    with pytest.raises(paramd.InvalidError, match="one call at a time"):
        a.group.leave()
    assert b.group.barrier() == first.result() == 2


def test_every_way_out_leaves_the_group(ps, join):
    a, b, c, _ = (join(rank, 4) for rank in range(4))
    with a.group:
        pass
    with pytest.raises(ZeroDivisionError), b.group:
        raise ZeroDivisionError
    c.ps.close()
    assert states(ps) == ["left", "left", "left", "working"]


@pytest.mark.parametrize(
    "arguments",
    [{"rank": -1}, {"rank": 2}, {"size": 2**32 + 2}, {"mode": "async"}, {"lease": 0}],
    ids=str,
)
def test_bad_options_are_refused(ps, arguments):
    with pytest.raises(paramd.InvalidError):
        ps.join(**{"name": "g", "rank": 0, "size": 2} | arguments)
    assert ps.workers() == []
