"""The tests of slots and switches that reach a device, on the CUDA stand-in."""

import itertools

import pytest

import paramd
import test_rule_switch
import test_slots
from daemons import STANDIN_PARAMD, Daemon, require

require(STANDIN_PARAMD)

test_carrying_over = test_slots.test_a_state_that_is_carried_over_goes_on_alike
test_precision = test_slots.test_a_slot_has_the_precision_of_the_arithmetic


@pytest.fixture
def ps():
    flags = "--listen=127.0.0.1:0", "--threads=2", "--device=cuda:0"
    with Daemon(*flags, program=STANDIN_PARAMD) as daemon, paramd.connect(daemon.address) as client:
        yield client


@pytest.mark.parametrize("rows", [600, None])
def test_switching(ps, rows):
    test_rule_switch.switch_each(ps, itertools.pairwise(test_rule_switch.OPTIMIZERS), rows, True)
