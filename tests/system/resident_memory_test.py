"""What a shard really takes from the system, against its memory-limit and against a ulimit."""

import contextlib
import itertools
import re
import struct
from pathlib import Path

import pytest

from daemons import PARAMD, Daemon, require, run
from staging import apply, stage
from stock import Code, call, connect, create, grpc, pack, pb, push, rows

MIB = 1 << 20
ROW = MIB // 4  # elements

pytestmark = pytest.mark.skipif(
    not PARAMD.exists() or bool(re.search(rb"__[at]san_init", PARAMD.read_bytes())),
    reason="a sanitizer holds freed memory back, and reserves terabytes of addresses",
)


def status_mib(daemon, field):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024


@contextlib.contextmanager
def within_limit(start, limit_mib):
    daemon = start(f"--memory-limit={limit_mib}M", "--request-memory=32M", "--threads=4")
    idle_mib = status_mib(daemon, "VmRSS")
    yield connect(daemon)
    assert status_mib(daemon, "VmHWM") - idle_mib <= limit_mib


def fits(request, *arguments, **fields):
    try:
        request(*arguments, **fields)
    except grpc.RpcError as error:
        assert error.code() == Code.RESOURCE_EXHAUSTED and "memory-limit" in error.details(), error
        return False
    return True


def one_row(row, variable="w"):
    return rows(variable=variable, range=pb.Selection.Range(begin=row, end=row + 1))


def first_weight(channel, selection):
    payload = call(channel, "Pull", items=[pb.PullItem(rows=selection)]).payload
    return struct.unpack_from("<f", payload)[0]


@pytest.mark.parametrize(("variables", "mib_each"), [(1, 96), (96, 1)])
def test_dense_sync_steps_stay_within_the_limit(start, variables, mib_each):
    with within_limit(start, 224) as channel:
        for name in range(variables):
            create(channel, str(name), [mib_each, ROW])
        pieces = [one_row(row, str(name)) for name in range(variables) for row in range(mib_each)]
        for step in 1, 2, 3:
            for piece in pieces:
                stage(channel, step, piece, pack(1) * ROW, step=step)
            apply(channel, step, step=step)
        assert [first_weight(channel, pieces[at]) for at in (0, -1)] == [-3, -3]


@pytest.mark.parametrize(
    ("row_count", "options"),
    [(1 << 22, {}), (-1, {}), (-1, {"admit_after": 2, "admit_keys": 1000})],
)
def test_the_largest_sparse_step_that_a_shard_takes_stays_within_the_limit(
    start, row_count, options
):
    ids = 1 << 15
    with within_limit(start, 192) as channel:
        given = [pb.Option(name=name, number=number) for name, number in options.items()]
        definition = pb.Definition(name="w", shape=[row_count, 4], rule="sgd", options=given)
        call(channel, "Create", definition=definition)
        for first in range(0, 1 << 22, ids):
            if not fits(stage, channel, 1, rows(range(first, first + ids)), pack(1) * 4 * ids):
                break
        assert first >= 8 * ids
        apply(channel, 1)
        assert call(channel, "Describe", variable="w").variable.progress.step == 1


@pytest.mark.parametrize("kib_each", [8, 24, 1000])
def test_the_memory_of_dropped_variables_serves_a_large_one(start, kib_each):
    with within_limit(start, 160) as channel:
        count = 0
        while fits(create, channel, str(count), [kib_each, 256]):
            count += 1
        for name in range(count):
            if name % 20:
                call(channel, "Drop", variable=str(name))
        create(channel, "large", [120, ROW])


def test_the_memory_of_a_sync_step_serves_a_large_variable(start):
    with within_limit(start, 160) as channel:
        create(channel, "w", [1, ROW])
        for rank in range(120):
            stage(channel, rank + 1, rows(), pack(1) * ROW, rank=rank)
        apply(channel, *range(1, 121))
        create(channel, "large", [120, ROW])


def fill(channel, prefix, row_elements):
    """With smaller and smaller variables. It gives their names."""
    names = []
    for row_count in 64, 8, 1:
        while fits(create, channel, f"{prefix}{len(names)}", [row_count, row_elements]):
            names.append(f"{prefix}{len(names)}")
    return names


@pytest.mark.parametrize(
    ("ulimit", "flags"),
    [
        (f"--as={300 * MIB}", []),
        (f"--as={500 * MIB}", ["--memory-limit=8G"]),
        (f"--data={300 * MIB}", []),
    ],
)
def test_a_shard_that_is_full_under_a_ulimit_goes_on_serving(cleanup, ulimit, flags):
    require("prlimit")
    flags = ["--listen=127.0.0.1:0", "--threads=4", *flags]
    daemon = cleanup.enter_context(Daemon(ulimit, PARAMD, *flags, program="prlimit"))
    channel = connect(daemon)
    assert "ulimit" in daemon.log[0]
    elements = call(channel, "Hello", protocol_version=1).payload_limit_bytes // 8
    create(channel, "w", [elements])
    pushes = itertools.count(1)
    for prefix, row_elements in ("small", 4100), ("large", ROW):
        names = fill(channel, prefix, row_elements)
        for _ in range(4):
            push(connect(daemon), rows(), pack(1) * elements)
            assert first_weight(channel, rows()) == -next(pushes)
        with pytest.raises(grpc.RpcError):
            push(connect(daemon), rows(), bytes(100 * MIB))
        for name in names:
            call(channel, "Drop", variable=name)


@pytest.mark.parametrize(("mib", "flags"), [(100, []), (500, ["--request-memory=400M"])])
def test_a_ulimit_with_no_room_for_requests_is_refused_at_the_start(mib, flags):
    require("prlimit")
    done = run("prlimit", f"--as={mib * MIB}", PARAMD, "--check-config", *flags)
    assert done.returncode == 2 and "ulimit" in done.stderr, done.stderr
