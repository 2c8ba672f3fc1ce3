"""Every daemon of these tests serves metrics."""

import functools

import pytest


@pytest.fixture
def start(start):
    return functools.partial(start, "--metrics=127.0.0.1:0")
