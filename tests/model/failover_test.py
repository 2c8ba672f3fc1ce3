"""The failover protocol keeps promises 8 and 9, and needs each of its safeguards to do so."""

from pathlib import Path
from typing import NamedTuple

import pytest
from verifier import Verifier, names_under, needs_spin

MODEL = Path(__file__).resolve().with_name("failover.pml")

pytestmark = needs_spin


class Bounds(NamedTuple):
    """The model says what each one limits."""

    nodes: int
    standbys: int
    pushes: int
    swaps: int
    doubts: int
    restarts: int


# Each is generous in a different direction. All at once would be too many states.
BOUNDS = {
    "pair": Bounds(nodes=2, standbys=1, pushes=2, swaps=3, doubts=2, restarts=1),
    "pair_for_long": Bounds(nodes=2, standbys=1, pushes=1, swaps=5, doubts=2, restarts=0),
    "pair_and_spare": Bounds(nodes=3, standbys=1, pushes=1, swaps=3, doubts=1, restarts=0),
    "trio": Bounds(nodes=3, standbys=2, pushes=1, swaps=3, doubts=1, restarts=0),
    "trio_with_restart": Bounds(nodes=3, standbys=2, pushes=1, swaps=2, doubts=1, restarts=1),
}

# Within BOUNDS, so what goes wrong here is the missing safeguard's doing.
SMALL = BOUNDS["pair"]._replace(pushes=1, doubts=1)
NEEDS_MORE = {"REJOIN_FILLED": BOUNDS["pair_and_spare"]}

SAFEGUARDS = names_under(MODEL, "Safeguards")
GOALS = names_under(MODEL, "Goals")


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    verifier = Verifier(MODEL, tmp_path_factory.mktemp("spin"))

    def search(bounds, without=0, reach=0, **limits):
        return verifier.search(**bounds._asdict(), without=without, reach=reach, **limits)

    return search


@pytest.mark.parametrize("name", BOUNDS)
def test_the_promises_hold(search, name):
    assert search(BOUNDS[name]) is None


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_a_promise_breaks_without(search, safeguard):
    bounds = NEEDS_MORE.get(safeguard, SMALL)
    assert search(bounds, without=SAFEGUARDS[safeguard]) in {"lost", "doubled", "stale"}


@pytest.mark.parametrize("goal", GOALS)
def test_the_model_reaches(search, goal):
    assert search(SMALL, reach=GOALS[goal]) == "reached"


def test_a_search_that_is_cut_short_does_not_pass(search):
    with pytest.raises(AssertionError, match="too small"):
        search(SMALL, depth=80)


def test_a_safeguard_comes_out_with_a_define_too(tmp_path):
    verifier = Verifier(MODEL, tmp_path, "-DWITHOUT=READ_LEASE", "-O0")
    assert verifier.search(hash_bits=18) == "stale"
