"""A release refuses what it does not know, and never takes it for something else."""

import sys

import numpy as np
import pytest

import paramd
from mixed_cluster import MixedCluster


def test_new_changes_are_refused_by_a_mixed_cluster(release, today, tmp_path):
    with MixedCluster(tmp_path, 2) as cluster:
        cluster.start(today.daemon, shards=[0])
        cluster.start(release.daemon, shards=[1])
        with cluster.connect() as ps:
            w = ps.create("w", (512, 2), optimizer=paramd.Optimizer("adam"), layout="spread")
            ps.save("c")
            for call in [
                lambda: w.assign(np.ones((512, 2)), slot="m"),
                lambda: w.set_step(5),
                lambda: w.set_optimizer(None),
                lambda: w.grow(600),
                lambda: w.rename("v"),
                lambda: w.copy("v"),
                lambda: ps.restore("c", into={"w": "v"}),
            ]:
                with pytest.raises(paramd.UnsupportedError):
                    call()
            assert not w.pull().any() and "v" not in ps
            w.push(np.ones((512, 2)))
            assert w.step == 1


PUSH_TO_LAST_ROW = """
import sys, paramd
with paramd.connect(sys.argv[1]) as ps:
    for name in sys.argv[2:]:
        ps[name].push([[-1.0]], ids=[699])
        print(ps[name].pull().sum())
"""


def test_its_client_uses_variables_that_were_changed_in_place(install, today, tmp_path):
    parts = install("new_daemon")
    with MixedCluster(tmp_path, 3) as cluster:
        cluster.start(today.daemon)
        with cluster.connect() as ps:
            options = {"init": np.ones((600, 1)), "optimizer": paramd.Optimizer("sgd", lr=1)}
            for layout in "spread", "whole":
                ps.create(layout, layout=layout, **options).grow(700).rename(f"{layout}-1")
                ps[f"{layout}-1"].copy(f"{layout}-2")
            names = [each.name for each in ps.list()]
            sums = parts.output_of(sys.executable, "-c", PUSH_TO_LAST_ROW, cluster.ports[0], *names)
            assert sums.split() == ["601.0"] * 4
            assert [ps[name].pull([699]).item() for name in names] == [1] * 4
    parts.assert_ran(parts.library, parts.extension)
