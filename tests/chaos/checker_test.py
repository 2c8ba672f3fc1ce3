"""The chaos checker passes a sound history, and names each way of breaking it."""

import math

import pytest

import history
from checker import check
from history import Office, Pull, Push, Recorder

SOUND = [
    Office("node0.1", 0, 1),
    Office("node1.1", 1, 1),
    Office("node2.1", 0, 2),
    Push("a", 1, 2, ["x"]),
    Push("b", 4, 8, ["x", "y"]),
    Push("c", 10, None, ["y"]),
    Pull("d", 1.5, 5, {"x": 0}),
    Pull("e", 2.5, 3, {"x": 1, "y": 0}),
]


def final(**values):
    return Pull("last", 20, 21, values, is_final=True)


def kinds(*events):
    return {violation.kind for violation in check([*SOUND, *events])}


@pytest.mark.parametrize("y", [1, 2])
def test_a_push_that_failed_may_count_or_not(y):
    assert kinds(final(x=2, y=y)) == set()


@pytest.mark.parametrize(
    "event",
    [Pull("f", 5, 6, {"x": 1}), Pull("f", 5, 6, {"x": 2}), Pull("f", 5, 9, {"x": 1})],
)
def test_a_pull_may_see_a_push_that_it_overlaps_or_not(event):
    assert kinds(event, final(x=2, y=1)) == set()


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ({"x": 1, "y": 1}, "lost push"),
        ({"x": 3, "y": 1}, "doubled push"),
        ({"x": 2, "y": 3}, "doubled push"),
        ({"x": 2, "y": 1, "never pushed": 1}, "doubled push"),
        ({"x": 2, "y": 1.5}, "wrong value"),
        ({"x": 2, "y": math.nan}, "wrong value"),
        ({"x": 2}, "unchecked"),
    ],
)
def test_wrong_final_values(values, kind):
    assert kinds(final(**values)) == {kind}


@pytest.mark.parametrize(
    ("events", "kind"),
    [
        ([Pull("f", 8.5, 9, {"x": 1})], "stale pull"),
        ([Pull("f", 2.5, 3.5, {"x": 2})], "doubled push"),
        ([Pull("f", 5, 6, {"x": 2}), Pull("g", 6.5, 7, {"x": 1})], "pull went back"),
        ([Office("node3.1", 0, 2)], "two primaries"),
        ([Office("node2.2", 0, 2)], "two primaries"),
    ],
)
def test_faults_that_the_final_values_hide(events, kind):
    assert kinds(*events, final(x=2, y=1)) == {kind}


def test_a_history_that_was_cut_short_still_shows_a_stale_pull():
    events = [*SOUND, Pull("f", 8.5, 9, {"x": 1, "in flight": 1})]
    assert [violation.kind for violation in check(events, is_whole=False)] == ["stale pull"]


def test_a_history_reads_back_as_it_was_recorded(tmp_path):
    recorder = Recorder(tmp_path, "all")
    events = [*SOUND, final(x=2, y=1)]
    for event in events:
        recorder.add(event)
    assert list(history.read([recorder.path])) == events
