"""The extension serves Python 3.11 and later, whichever one's headers it was built with.

installed_wheel.sh runs this file by itself, so it uses no fixture of conftest.py.
"""

import gc
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import paramd

ROUNDS = 200


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="this Python never frees None")
def test_calls_give_a_reference_with_each_none_true_and_false():
    def counts():
        gc.collect()
        return np.array([sys.getrefcount(value) for value in (None, True, False)])

    with paramd.local_cluster(shards=1) as cluster, cluster.connect() as ps:
        w = ps.create("w", shape=2, optimizer=paramd.Optimizer("sgd", lr=1))
        held = [None, True, False] * 100 * ROUNDS  # so that a fault fails, and does not abort
        before = counts()
        for _ in range(ROUNDS):
            w.push(np.ones(2, np.float64))
            w.push_async([1, 1]).result()
            cluster.connect().close()
        assert (counts() - before).min() > -ROUNDS / 2
        assert w.pull().tolist() == [-2 * ROUNDS] * 2
        del held


def test_no_format_takes_a_length():
    """With the headers of 3.13, a format such as "y#" raises SystemError on 3.11 and 3.12."""
    sources = list(Path(__file__).parents[1].glob("native/*.c"))
    assert sources
    for source in sources:
        assert not re.findall(r'"[^"\n]*[syzuUt]#[^"\n]*"', source.read_text()), source
