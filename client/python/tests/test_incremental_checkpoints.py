"""Incremental checkpoints on real daemons, and as a reader of their documented format sees them."""

import json
import shutil

import numpy as np
import pytest

import paramd
from support import Cluster
from waiting import eventually

ROWS = 400
ADAGRAD = paramd.Optimizer("adagrad", lr=1)


def create(ps):
    for name, rows in {"fixed": ROWS, "keyed": None}.items():
        ps.create(name, (rows, 64), init=paramd.Normal(0, 1), optimizer=ADAGRAD, layout="spread")
        ps[name].push(np.ones((ROWS, 64)), np.arange(ROWS))


def change(ps, step):
    for name in "fixed", "keyed":
        ps[name].push(np.full((3, 64), step), [step, 100 + step, 399])
    ps["keyed"].delete([200 + step])
    ps["keyed"].pull([300 + step, 1000 + step])


def state(ps):
    keys = np.sort(np.concatenate(list(ps["keyed"].scan())))
    keyed = ps["keyed"].pull(keys, read_only=True)
    return {
        "fixed": ps["fixed"].pull().tolist(),
        "keyed": dict(zip(keys, keyed.tolist(), strict=True)),
    }


def files_of(directory):
    return json.loads((directory / "manifest.json").read_text())["files"]


def test_a_copy_of_the_last_directory_restores_on_another_cluster(tmp_path):
    with Cluster(2, "--threads=2", "--data-dir", tmp_path / "a") as two, two.connect() as ps:
        create(ps)
        ps.save("0")
        for step in 1, 2, 3:
            change(ps, step)
            ps.save(str(step), incremental=True)
            shutil.rmtree(tmp_path / f"a/checkpoints/{step - 1}")
        saved = state(ps)
        (listed,) = ps.checkpoints()
    files = files_of(tmp_path / "a/checkpoints/3")
    assert [len(file["bases"]) for file in files] == [3, 3]
    assert listed.bytes > 10 * sum(file["bytes"] for file in files)
    shutil.copytree(tmp_path / "a/checkpoints/3", tmp_path / "b/checkpoints/copy")
    with Cluster(3, "--threads=2", "--data-dir", tmp_path / "b") as three, three.connect() as ps:
        assert state(ps) == saved


def test_timed_saves_build_on_checkpoints_that_keep_deletes(tmp_path):
    flags = "--save-every=1s", "--save-incremental=on", "--keep=1"

    def longest_chain():
        try:
            return max(len(files_of(path)[0].get("bases", [])) for path in tmp_path.glob("c*/*"))
        except (FileNotFoundError, ValueError):
            return 0

    with Cluster(1, "--data-dir", tmp_path, *flags) as one, one.connect() as ps:
        create(ps)
        eventually(lambda: longest_chain() >= 2)
        saved = state(ps)
        ps.restore()
        assert state(ps) == saved


def read_keyed(chain):
    """Each key's weights and steps of idleness, by the steps in docs/checkpoints.md."""
    rows = {}
    for tensors in chain:
        if "stale_keys/keyed" in tensors:
            for key in tensors["stale_keys/keyed"]:
                rows.pop(key, None)
            for row in rows.values():
                row[1] += int(tensors["elapsed/keyed"][0]) % 2**32
            for key, idle in zip(
                tensors["used_keys/keyed"], tensors["used_idle/keyed"], strict=True
            ):
                rows[key][1] = int(idle) % 2**32
        else:
            rows = {}
        columns = (tensors[f"{array}/keyed"].tolist() for array in ("keys", "weights", "idle"))
        rows |= {key: [weights, idle % 2**32] for key, weights, idle in zip(*columns, strict=True)}
    return rows


def test_the_safetensors_package_reads_a_chain_by_the_docs(tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    with Cluster(1, "--data-dir", tmp_path) as one, one.connect() as ps:
        create(ps)
        for step in 1, 2, 3:
            change(ps, step)
            ps.save("chain", incremental=True)
        ps.save("full")

    def read(name):
        directory = tmp_path / "checkpoints" / name
        (last,) = files_of(directory)
        files = [*last.get("bases", []), last]
        return [safetensors.load_file(directory / file["name"]) for file in files]

    chain, full = read("chain"), read("full")
    assert len(chain) == 3
    assert read_keyed(chain) == read_keyed(full)
    weights = chain[0]["weights/fixed"].copy()
    for tensors in chain[1:]:
        weights[tensors["changed_ids/fixed"]] = tensors["weights/fixed"]
    np.testing.assert_array_equal(weights, full[0]["weights/fixed"])
