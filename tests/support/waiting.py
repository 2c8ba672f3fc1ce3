"""Ways for a Python test to give the same result on a slow machine as on a fast one."""

import time
from collections.abc import Callable, Iterator

import pytest

# Seconds. Only a guard against hangs: generous enough for a sanitizer on a busy machine.
PATIENCE = 120


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def doubling(seconds: float) -> Iterator[float]:
    """Times for a timeout or a pause that a test must sit through, but must also outrun.

    The test leaves the loop after the first try in which the machine kept up. So it is quick on a
    fast machine, and a real fault, which no more time mends, still fails it.
    """
    while seconds <= PATIENCE / 4:
        yield seconds
        seconds *= 2
    pytest.fail("it went wrong however much time it was given")
