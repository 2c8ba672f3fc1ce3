"""A release's daemon refuses what it does not know, and never takes it for something else."""

import numpy as np
import pytest

import paramd
from mixed_cluster import MixedCluster


def test_slots_steps_and_switches_are_refused_by_a_mixed_cluster(release, today, tmp_path):
    with MixedCluster(tmp_path, 2) as cluster:
        cluster.start(today.daemon, shards=[0])
        cluster.start(release.daemon, shards=[1])
        with cluster.connect() as ps:
            w = ps.create("w", (512, 2), optimizer=paramd.Optimizer("adam"), layout="spread")
            for call in [
                lambda: w.assign(np.ones((512, 2)), slot="m"),
                lambda: w.set_step(5),
                lambda: w.set_optimizer(None),
            ]:
                with pytest.raises(paramd.UnsupportedError):
                    call()
            assert not w.pull().any()
            w.push(np.ones((512, 2)))
            assert w.step == 1
