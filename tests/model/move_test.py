"""The switch of a move keeps promise 10, and needs each of its safeguards to do so.

With PARAMD_MODEL_DEEP=1 it searches within wider bounds, which takes minutes and 2 GiB.
"""

import os
from pathlib import Path
from typing import NamedTuple

import pytest
from verifier import Verifier, names_under, needs_spin

MODEL = Path(__file__).resolve().with_name("move.pml")
IS_DEEP = os.environ.get("PARAMD_MODEL_DEEP") == "1"

pytestmark = needs_spin


class Bounds(NamedTuple):
    maps: str  # a word for each epoch, with the shards that own rows a, b and so on
    calls: str  # a word for each, with the rows that it changes
    rounds: int = 1
    failures: int = 0

    def settings(self):
        """In the model's terms."""
        maps = [int(owners[::-1], 16) for owners in self.maps.split()]
        calls = [sum(1 << "abcd".index(row) for row in rows) for rows in self.calls.split()]
        return {
            **{f"map{epoch}": owners for epoch, owners in enumerate([*maps, 0][:3], start=1)},
            "moves": len(maps) - 1,
            "calls": sum(rows << 4 * call for call, rows in enumerate(calls)),
            "rounds": self.rounds,
            "failures": self.failures,
        }


GROW = "00 10"  # a call in two chunks becomes one that spans two shards
SHRINK = "01 00"
GROW_TO_3 = "01 21"
SHRINK_FROM_3 = "12 11"  # shard 0 gets the window, but not the row
SHRINK_AND_GROW = "01 00 02"

# Each is generous in a different direction. All at once would be too many states.
BOUNDS = {
    "grow": Bounds(GROW, "ab ab", failures=2),
    "shrink": Bounds(SHRINK, "ab ab", failures=1),
    "grow_to_3": Bounds(GROW_TO_3, "ab", failures=1),
    "shrink_from_3": Bounds(SHRINK_FROM_3, "ab", failures=1),
    "calls_on_different_shards": Bounds("0011 0000", "cd ab"),
    "grow_retried": Bounds("0 1", "a", rounds=2, failures=1),
    "shrink_retried": Bounds("1 0", "a", rounds=2, failures=1),
    "half_done_and_retried": Bounds(SHRINK, "ab", rounds=2),
    "shrink_and_grow": Bounds(SHRINK_AND_GROW, "ab", rounds=2),
}

DEEP_BOUNDS = {
    "grow": Bounds(GROW, "ab ab", rounds=2, failures=1),
    "shrink": Bounds(SHRINK, "ab ab", rounds=2, failures=1),
    "grow_to_3": Bounds(GROW_TO_3, "ab ab", failures=2),
    "shrink_from_3": Bounds(SHRINK_FROM_3, "ab ab", failures=2),
    "three_calls": Bounds("011 001", "c ab abc", failures=1),
    "three_rounds": Bounds("1 0", "a", rounds=3, failures=1),
    "shrink_and_grow": Bounds(SHRINK_AND_GROW, "ab", rounds=2, failures=1),
    "shrink_twice": Bounds("12 10 00", "ab", rounds=2),
}
CHOSEN_BOUNDS = DEEP_BOUNDS if IS_DEEP else BOUNDS

# Each is within one of BOUNDS, so what goes wrong there is the missing safeguard's doing.
SMALL = Bounds(GROW, "ab", failures=1)
PIPELINED = Bounds(SHRINK, "ab ab")
TWO_MOVES = BOUNDS["shrink_and_grow"]
NEEDS_OTHER = {
    "LAST_HOLD": PIPELINED,
    "LAST_CENSUS": BOUNDS["calls_on_different_shards"],
    "HOLD_ONCE": PIPELINED,
    "CENSUS_WAIT": BOUNDS["shrink_retried"],
    "INHERIT": PIPELINED,
    "BEGIN_WAIT": TWO_MOVES,
    "RETIRE": TWO_MOVES,
    "SPLIT_WAIT": PIPELINED,
    "SPLIT_IN_ORDER": PIPELINED,
    "SECOND_ROUND": BOUNDS["grow_retried"],
    "SECOND_ATTEMPT": BOUNDS["grow_retried"],
    "SECOND_MOVE": TWO_MOVES,
    "INHERITED_ANSWER": PIPELINED,
}

SAFEGUARDS = names_under(MODEL, "Safeguards")
GOALS = names_under(MODEL, "Goals")


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    directory = tmp_path_factory.mktemp("spin")
    verifier = Verifier(MODEL, directory, memory_mib=8192 if IS_DEEP else 1024)

    def search(bounds, without=0, reach=0, strictly=1, hash_bits=19):
        choices = {"without": without, "reach": reach, "strictly": strictly}
        return verifier.search(hash_bits=hash_bits, **bounds.settings(), **choices)

    return search


@pytest.mark.parametrize("name", CHOSEN_BOUNDS)
def test_the_promise_holds(search, name):
    assert search(CHOSEN_BOUNDS[name], hash_bits=24 if IS_DEEP else 19) is None


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_the_promise_breaks_without(search, safeguard):
    harm = search(NEEDS_OTHER.get(safeguard, SMALL), without=SAFEGUARDS[safeguard], strictly=0)
    assert harm in {"lost", "doubled", "misordered", "stale"}


@pytest.mark.parametrize(
    ("check", "safeguard"),
    [("divided", "FRESH_READING"), ("torn", "WHOLE_CALLS"), ("deposed", "HOLD_PULLS")],
)
def test_each_strict_check_can_fail(search, check, safeguard):
    assert search(SMALL, without=SAFEGUARDS[safeguard]) == check


@pytest.mark.parametrize("goal", GOALS)
def test_the_model_reaches(search, goal):
    assert search(NEEDS_OTHER.get(goal, SMALL), reach=GOALS[goal]) == "reached"


def test_a_safeguard_comes_out_with_a_define_too(tmp_path):
    verifier = Verifier(MODEL, tmp_path, "-DWITHOUT=WHOLE_CALLS", "-O0")
    assert verifier.search(hash_bits=18) == "doubled"
