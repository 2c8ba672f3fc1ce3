"""Models in several files, names that differ between file and cluster, and foreign tensors."""

import json

import numpy as np
import pytest

import paramd
from support import SGD, create_keyed

safetensors = pytest.importorskip("safetensors")
save_file = pytest.importorskip("safetensors.numpy").save_file
load_file = pytest.importorskip("safetensors.numpy").load_file

INDEX = "model.safetensors.index.json"
ONE, TWO = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
MODEL = {
    "net.a": np.float32([[1, 2], [3, 4]]),
    "net.k": np.float32([[5], [6]]),
    "net.k:keys": np.int64([-7, 9]),
    "head": np.float16([8]),
}
HOMES = {"net.a": ONE, "net.k": ONE, "net.k:keys": TWO, "head": TWO}


def write_index(folder, homes):
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": homes}, indent=2))


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "model"
    path.mkdir()
    for file in ONE, TWO:
        save_file({name: MODEL[name] for name in MODEL if HOMES[name] == file}, path / file)
    write_index(path, HOMES)
    (path / "config.json").write_text("{}")
    return path


def bits(tensors):
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in tensors.items()}


@pytest.mark.parametrize("name", ["", INDEX])
def test_a_sharded_model_comes_back_as_one_file(ps, folder, tmp_path, name):
    assert [tensor.outcome for tensor in ps.import_(folder / name)] == ["created"] * 3
    ps.export(tmp_path / "model.safetensors")
    assert bits(load_file(tmp_path / "model.safetensors")) == bits(MODEL)
    with safetensors.safe_open(tmp_path / "model.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "pt"}
    assert [tensor.outcome for tensor in ps.import_(tmp_path)] == ["assigned"] * 3


def test_the_index_decides_between_two_copies_and_hides_no_tensor(ps, folder):
    save_file({"net.a": np.zeros((2, 2)), "head": MODEL["head"], "more": np.ones(1)}, folder / TWO)
    write_index(folder, {"net.a": ONE, "head": TWO})
    ps.import_(folder)
    assert list(ps) == ["head", "more", "net.a", "net.k"]
    assert np.array_equal(ps["net.a"].pull(), MODEL["net.a"])


def test_a_model_that_is_not_whole_changes_nothing(ps, folder):
    def refused(kind, cause, path=folder):
        with pytest.raises(kind, match=cause):
            ps.import_(path)
        assert not list(ps)

    refused(paramd.DamagedError, "it has no weight_map", folder / "config.json")
    write_index(folder, HOMES | {"head": ONE})
    refused(paramd.DamagedError, f"puts tensor 'head' in {ONE}, which lacks it")
    for home in f"../model/{TWO}", str(folder / TWO), 2:
        write_index(folder, HOMES | {"head": home})
        refused(paramd.DamagedError, "does not give tensor 'head' a file within its folder")
    write_index(folder, HOMES | {"head": "absent"})
    refused(OSError, "cannot read .*absent")
    (folder / INDEX).write_text('{"weight_map": {')
    refused(paramd.DamagedError, "it is not valid JSON")
    write_index(folder, {"net.a": ONE, "head": TWO})
    save_file({"head": np.float32([1]), "net.k": np.float32([1])}, folder / TWO)
    refused(paramd.DamagedError, "'net.k' is in both")
    save_file({"head": np.float32([np.nan])}, folder / TWO)
    refused(paramd.InvalidError, f"{TWO}: tensor 'head'.* NaN")
    save_file(MODEL, folder / "model.safetensors")
    refused(paramd.InvalidError, f"has both model.safetensors and {INDEX}")
    for name in "model.safetensors", INDEX, TWO:
        (folder / name).unlink()
    refused(OSError, "no whole model")


def test_a_job_is_imported_and_exported_under_other_names(ps, folder, tmp_path):
    ps.create("ab/other", 1)
    optimizer = paramd.Optimizer("sgd", lr=0.5, save_step=True)
    done = ps.import_(folder, job="a/", strip_prefix="net.", add_prefix="m/", optimizer=optimizer)
    names = {"head": "a/m/head", "net.a": "a/m/a", "net.k": "a/m/k"}
    assert {tensor.name: tensor.variable for tensor in done} == names
    assert ps.describe("a/m/a").options["lr"] == 0.5
    assert ps["a/m/k"].pull([9]).tolist() == [[6]]

    out = tmp_path / "out"
    ps.export(out, job="a")
    assert sorted(load_file(out)) == ["m/a", "m/head", "m/k", "m/k:keys"]
    done = ps.export(out, ["a/m/a", ps["a/m/k"]], job="a", strip_prefix="m/", add_prefix="net.")
    assert done[0] == paramd.FileTensor("net.a", "a/m/a", (2, 2), "written", None)
    assert bits(load_file(out) | {"head": MODEL["head"]}) == bits(MODEL)


def test_names_that_cannot_be_meant_are_refused(ps, folder, tmp_path):
    for name in "j/x.w", "j/w", "x.table:keys":
        ps.create(name, 1, optimizer=SGD)
    create_keyed(ps)
    save_file({"x.w": np.ones(1), "w": np.ones(1)}, tmp_path / "in")
    before, out = list(ps), tmp_path / "out"
    for call, path, options, cause in [
        (ps.export, out, {"job": "none"}, "the job 'none' has no variables"),
        (ps.export, out, {"job": ""}, "a job's name has 1 to"),
        (ps.export, out, {"job": "j", "variables": "w"}, "'w' is not in the job 'j'"),
        (ps.export, out, {"variables": []}, "nothing to export"),
        (ps.export, out, {"job": "j", "strip_prefix": "x."}, "would both be named 'w'"),
        (ps.export, out, {"job": "j", "strip_prefix": "j/"}, "no variable's name begins with"),
        (ps.export, out, {"strip_prefix": "x."}, "the keys of 'table' and"),
        (ps.export, out, {"add_prefix": "p" * 256}, "at most 255 bytes"),
        (ps.import_, tmp_path / "in", {"strip_prefix": "x."}, "would both be named 'w'"),
        (ps.import_, folder, {"strip_prefix": "model."}, "no tensor's name begins with"),
        (ps.import_, folder, {"strip_prefix": "head"}, "nothing would be left of the name"),
        (ps.import_, folder, {"add_prefix": "p" * 251}, "255 bytes"),
    ]:
        with pytest.raises(paramd.Error, match=cause):
            call(path, **options)
        assert list(ps) == before and not out.exists()


@pytest.mark.parametrize(("dtype", "size"), [("F4", 2), ("F6_E2M3", 3), ("F8_E4M3FNUZ", 4)])
def test_foreign_tensors_can_be_skipped_and_metadata_is_ignored(ps, tmp_path, dtype, size):
    header = {
        "__metadata__": {"nul\0": "\0"},
        "\\u0000": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]},
        "q": {"dtype": dtype, "shape": [4], "data_offsets": [4, 4 + size]},
    }
    text = json.dumps(header).encode()
    file = len(text).to_bytes(8, "little") + text + np.float32(3).tobytes() + bytes(size)
    assert len(safetensors.deserialize(file)) == 2
    (tmp_path / "in").write_bytes(file)
    with pytest.raises(paramd.UnsupportedError, match=f"tensor 'q': its dtype is {dtype}"):
        ps.import_(tmp_path / "in")
    ps.import_(tmp_path / "in", skip="q")
    assert ps["\\u0000"].pull().tolist() == [3]
