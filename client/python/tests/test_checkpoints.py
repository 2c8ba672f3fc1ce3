"""Checkpoints, as Python programs and the safetensors package meet them."""

import json

import numpy as np
import pytest

import paramd
from support import Cluster


@pytest.fixture
def cluster(tmp_path):
    with Cluster(2, "--threads=2", "--data-dir", tmp_path) as daemons:
        yield daemons


def trained(ps, name="emb"):
    adam = paramd.Optimizer("lazy_adam", lr=0.1)
    emb = ps.create(name, (300, 2, 3), init=paramd.Normal(0, 1), optimizer=adam, layout="spread")
    emb.push(np.ones(emb.shape))
    return emb


def test_a_restore_turns_training_back_and_others_hear_of_it(cluster, ps):
    emb = trained(ps)
    before, m = emb.pull(), emb.slot("m")
    phases = set()
    ps.save("epoch3", progress=lambda phase, done, total: phases.add(phase))
    emb.push(np.ones(emb.shape))
    with cluster.connect() as other:
        seen = other["emb"]
        ps.verify("epoch3")
        ps.restore("epoch3", progress=lambda phase, done, total: phases.add(phase))
        with pytest.raises(paramd.StateLostError, match="restored from checkpoint 'epoch3'"):
            seen.pull()
        np.testing.assert_array_equal(seen.pull(), before)
    np.testing.assert_array_equal(emb.slot("m"), m)
    assert emb.step == 1
    assert phases == {"saving", "verifying", "loading"}
    (listed,) = ps.checkpoints()
    assert (listed.name, listed.timed, listed.shards, listed.variables) == ("epoch3", False, 2, 1)


def test_a_warm_start_takes_variables_or_their_names(ps):
    a, b = trained(ps, "aa"), trained(ps, "bb")
    saved = a.pull()
    ps.save("x")
    for variables in ([a], ["aa"], "aa", a):
        ps.push({a: np.ones(a.shape), b: np.ones(b.shape)})
        ps.restore(variables=variables, weights_only=True)
        np.testing.assert_array_equal(a.pull(), saved)
    assert a.step == b.step == 5
    with pytest.raises(paramd.InvalidError, match="empty"):
        ps.restore("x", variables=[])


def test_a_crashed_shard_comes_back_from_the_checkpoint(cluster, ps):
    emb = trained(ps)
    before = emb.pull()
    ps.save("x")
    cluster.restart(1)
    with pytest.raises(paramd.StateLostError, match="checkpoint 'x'"):
        emb.pull()
    np.testing.assert_array_equal(emb.pull(), before)


def test_failures_have_their_own_classes(ps, tmp_path):
    trained(ps)
    ps.save("x")
    next((tmp_path / "checkpoints/x").glob("shard-1-*")).unlink()
    with pytest.raises(paramd.DamagedError, match="lacks shard-1-"):
        ps.restore("x")
    with pytest.raises(ZeroDivisionError):
        ps.save("y", progress=lambda *_: 1 / 0)
    ps.save("y")


def test_the_safetensors_package_reads_a_checkpoint_by_the_docs(ps, tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    emb = trained(ps)
    ps.create("odd", init=np.ones(3), dtype="float16")
    ps.create("signs", (5,), "float64", optimizer=paramd.Optimizer("add_sign", average=0.5))
    ps.save("x")
    manifest = json.loads((tmp_path / "checkpoints/x/manifest.json").read_text())
    placement = next(v for v in manifest["variables"] if v["name"] == "emb")["placement"]

    def shard_of(row):
        position = (
            int(placement["salt"], 16) + (row >> placement["block_shift"]) * 0x9E3779B97F4A7C15
        )
        return (position % 2**64 >> 54) * manifest["shards"] // 1024

    names = set()
    for file in manifest["files"]:
        tensors = safetensors.load_file(tmp_path / "checkpoints/x" / file["name"])
        rows = [row for row in range(300) if shard_of(row) == file["shard"]]
        np.testing.assert_array_equal(tensors["weights/emb"], emb.pull(rows))
        np.testing.assert_array_equal(tensors["v/emb"], emb.slot("v")[rows])
        names |= set(tensors)
    assert {"weights/odd", "age/signs", "average/signs", "average_count/signs"} <= names
