"""A worker's tries at one sync step reach a shard in any order."""

import struct

import pytest

from staging import apply, stage
from stock import Code, call, connect, create, fails_with, pack, pb, rows

ELEMENTS = 1 << 19
PIECES = 2  # of a gradient, which then takes 4 MiB
ROOM_FOR_TWO = ["--memory-limit=37M", "--request-memory=32M"]


@pytest.fixture
def daemon(start, tmp_path):
    daemon = start(*ROOM_FOR_TWO, f"--data-dir={tmp_path}")
    create(connect(daemon), "w", [PIECES, ELEMENTS])
    return daemon


@pytest.fixture
def channel(daemon):
    return connect(daemon)


def restart(daemon):
    daemon.stop()
    daemon.start()
    return connect(daemon)


def stage_piece(channel, gradient, row, **fields):
    """Each element is the gradient's id."""
    selection = rows(range=pb.Selection.Range(begin=row, end=row + 1))
    stage(channel, gradient, selection, pack(gradient) * ELEMENTS, **fields)


def stage_all(channel, *gradients, client=0, **fields):
    """A client numbers its pushes in the order of their gradients' ids."""
    if client:
        call(channel, "Hello", protocol_version=1, client=client, next_sequence=1)
    for gradient in gradients:
        for row in range(PIECES):
            header = pb.Header(client=client, sequence=gradient, chunk=row) if client else None
            stage_piece(channel, gradient, row, header=header, **fields)


def weight(channel):
    payload = call(channel, "Pull", items=[pb.PullItem(rows=rows())]).payload
    assert payload == payload[:4] * PIECES * ELEMENTS
    return struct.unpack_from("<f", payload)[0]


@pytest.mark.parametrize("counted", [1, 2])
@pytest.mark.parametrize("restarts", [False, True])
def test_whichever_try_the_step_counts_is_applied(daemon, channel, counted, restarts):
    stage_all(channel, 2, 1)
    channel = restart(daemon) if restarts else channel
    apply(channel, counted)
    assert weight(channel) == -counted


def test_the_pieces_of_two_tries_may_alternate(channel):
    for gradient, row in [(1, 0), (2, 0), (1, 1), (2, 1)]:
        stage_piece(channel, gradient, row)
    apply(channel, 2)
    assert weight(channel) == -2


def test_only_as_many_tries_make_way_as_must(channel):
    stage_all(channel, 1, 2, 3, 4, 5)
    apply(channel, 4)
    assert weight(channel) == -4


def test_no_try_makes_way_for_one_that_is_known_to_be_earlier(channel):
    stage_all(channel, 9, rank=1, member=2)
    stage_all(channel, 3, client=5)
    with fails_with(Code.RESOURCE_EXHAUSTED, "memory-limit"):
        stage_all(channel, 1, client=5)
    apply(channel, 3, 9)
    assert weight(channel) == -6


def test_no_try_makes_way_for_one_that_would_not_fit_even_then(channel):
    stage_all(channel, 8, rank=1, member=2)
    stage_piece(channel, 9, 0, rank=2, member=3)
    stage_piece(channel, 2, 1)
    with fails_with(Code.RESOURCE_EXHAUSTED, "memory-limit"):
        stage(channel, 1, rows(), bytes(4 * PIECES * ELEMENTS))
    apply(channel, 2, 8, 9)


@pytest.mark.parametrize("restarts", [False, True])
def test_every_apply_reports_a_gradient_that_had_to_make_way(daemon, channel, restarts):
    stage_all(channel, 8, rank=1, member=2)
    stage_all(channel, 2, 1)
    with fails_with(Code.ABORTED, "discarded"):
        stage_piece(channel, 2, 1)
    for _ in range(2):
        channel = restart(daemon) if restarts else channel
        with fails_with(Code.ABORTED, "rank 0"):
            apply(channel, 2, 8)
        assert weight(channel) == -4
    stage_all(channel, 3, step=2)
    apply(channel, 3, step=2)
    assert weight(channel) == -7


def test_a_client_with_an_id_hears_of_its_loss_and_can_then_catch_up(channel):
    stage_all(channel, 8, client=6, rank=1, member=2)
    stage_all(channel, 2, client=5)
    stage_all(channel, 1, member=3)  # the process that had the rank before
    for client in 6, 5:
        with fails_with(Code.ABORTED, "rank 0"):
            apply(channel, 2, 8, header=pb.Header(client=client))
        with fails_with(Code.ABORTED, "rank 0"):
            apply(channel, 2, 8, header=pb.Header(client=client, resend=True))
        apply(channel, 2, 8, header=pb.Header(client=client))
    assert weight(channel) == -4


def test_every_apply_reports_a_mean_that_was_refused(channel):
    create(channel, "small")
    for _ in range(2):
        stage(channel, 1, rows(variable="small"), pack(1.5e19) * 10)
    with fails_with(Code.INVALID_ARGUMENT, "overflows"):
        apply(channel, 1)
    with fails_with(Code.ABORTED, "rank 0"):
        apply(channel, 1)
    assert call(channel, "Describe", variable="small").variable.progress.step == 0
