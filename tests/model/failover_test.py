"""The failover protocol keeps promises 8 and 9, and needs each of its safeguards to do so."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

MODEL = Path(__file__).resolve().with_name("failover.pml")

pytestmark = pytest.mark.skipif(
    not (shutil.which("spin") and shutil.which("gcc")),
    reason="needs spin, and the gcc that spin preprocesses with",
)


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


def names_under(heading):
    """The constants in the model's paragraph that starts so. A new one is thus tested too."""
    paragraph = MODEL.read_text().split(f"/* {heading}")[1].split("\n\n")[0]
    return dict(re.findall(r"^#define (\w+) +(\d+)", paragraph, re.MULTILINE))


SAFEGUARDS = names_under("Safeguards")
GOALS = names_under("Goals")


def run(directory, *command, env=None):
    done = subprocess.run(
        command, cwd=directory, env=env, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(directory, define, optimization):
    shutil.copy(MODEL, directory)  # a trail is written beside the model
    run(directory, "spin", define, "-a", MODEL.name)
    # Every step touches shared state, so partial order reduction would only cost time.
    flags = ["-w", optimization, "-DSAFETY", "-DNOREDUCE", "-DNOFAIR", "-DMEMLIM=1024"]
    run(directory, "gcc", *flags, "-o", "pan", "pan.c")


def verdict(output):
    """The assertion that failed, or None if every state was visited and none did."""
    if violated := re.search(r"assertion violated +!\((\w+)\)", output):
        return violated[1]
    assert "errors: 0" in output, output
    assert not re.search("too small|not completed|MEMLIM|out of memory", output), output
    return None


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    directory = tmp_path_factory.mktemp("spin")
    build(directory, "-DFROM_ENVIRONMENT", "-O1")

    def search(bounds, without=0, reach=0, depth=10_000):
        settings = bounds._asdict() | {"without": without, "reach": reach}
        env = {name.upper(): str(value) for name, value in settings.items()}
        # -E: a run may end anywhere, once it has used up its bounds.
        output = run(directory, "./pan", "-E", "-n", "-w22", f"-m{depth}", env=env)
        print(output)
        return verdict(output)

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
    build(tmp_path, "-DWITHOUT=READ_LEASE", "-O0")
    assert verdict(run(tmp_path, "./pan", "-E", "-n", "-w18")) == "stale"
