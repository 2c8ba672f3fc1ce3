"""paramctl import and export, against PyTorch and the safetensors package."""

import json
from pathlib import Path
from typing import Any

import pytest

import paramd
from support import EDGE_KEYS, Cluster, create_keyed

torch = pytest.importorskip("torch")
safetensors_torch = pytest.importorskip("safetensors.torch")


def paramctl(cluster: Cluster, *arguments: object) -> Any:
    return json.loads(cluster.shards[0].paramctl("--json", *arguments))


def new_model() -> Any:
    return torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 3),
        torch.nn.BatchNorm2d(4),
        torch.nn.Flatten(),
        torch.nn.Linear(144, 1000),  # large enough to be spread over the shards
    )


def test_a_state_dict_comes_back_as_the_same_model(cluster: Cluster, tmp_path: Path) -> None:
    model, images = new_model(), torch.randn(2, 3, 8, 8)
    model(images)  # moves the running statistics
    safetensors_torch.save_file(model.state_dict(), tmp_path / "in", metadata={"format": "pt"})

    tensors = paramctl(cluster, "import", tmp_path / "in")["tensors"]
    skipped = [tensor["name"] for tensor in tensors if tensor["outcome"] == "skipped"]
    assert skipped == ["1.num_batches_tracked"]

    paramctl(cluster, "export", tmp_path / "out")
    copy = new_model()
    copy.load_state_dict(safetensors_torch.load_file(tmp_path / "out"))
    assert torch.equal(copy.eval()(images), model.eval()(images))


def test_every_dtype_and_shape_keeps_its_values(cluster: Cluster, tmp_path: Path) -> None:
    given = {
        f"{dtype} {shape}": torch.randn(shape).to(dtype)
        for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
        for shape in ((), (0,), (0, 3), (3,), (5, 3, 7))
    }
    safetensors_torch.save_file(given, tmp_path / "in")
    paramctl(cluster, "import", tmp_path / "in")
    paramctl(cluster, "export", tmp_path / "out")
    torch.testing.assert_close(safetensors_torch.load_file(tmp_path / "out"), given, rtol=0, atol=0)


def test_training_goes_on_from_imported_weights(
    cluster: Cluster, ps: paramd.Client, tmp_path: Path
) -> None:
    weights = ps.create("w", 2, optimizer=paramd.Optimizer("sgd", lr=1))
    safetensors_torch.save_file({"w": torch.tensor([1, 2], dtype=torch.bfloat16)}, tmp_path / "in")
    paramctl(cluster, "import", tmp_path / "in")
    weights.push(torch.tensor([0.5, 0.25]).numpy())
    assert weights.pull().tolist() == [0.5, 1.75]


def test_a_checkpoint_has_a_keyed_variables_keys_and_rows(tmp_path: Path) -> None:
    with Cluster(2, "--data-dir", tmp_path) as cluster, cluster.connect() as ps:
        table = create_keyed(ps)
        expected = dict(zip(EDGE_KEYS, table.pull(EDGE_KEYS).tolist(), strict=True))
        table.pull(range(100, 200))
        table.delete(range(100, 200))
        ps.save("saved")
    saved = {}
    for path in tmp_path.rglob("*.safetensors"):
        tensors = safetensors_torch.load_file(path)
        keys, rows = tensors["keys/table"], tensors["weights/table"]
        assert keys.dtype == torch.int64
        saved.update(zip(keys.tolist(), rows.tolist(), strict=True))
    assert saved == expected
