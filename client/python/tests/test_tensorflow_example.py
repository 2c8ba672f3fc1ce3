"""The Keras example: against Keras alone, and as several processes."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("tensorflow")

import keras

import paramd.tensorflow
from keras_models import assert_same

PATH = Path(__file__).parents[1] / "examples/keras_ratings.py"


@pytest.fixture
def example():
    return SimpleNamespace(**runpy.run_path(str(PATH)))


@pytest.fixture
def address(tmp_path):
    with paramd.local_cluster(shards=2, data_dir=tmp_path) as cluster:
        yield cluster.address


def test_a_resumed_run_matches_local_keras(example, address):
    local = example.make_model(keras.layers.Embedding)
    local.compile(example.make_optimizer(), "mse")
    local.fit(*example.TRAINING, batch_size=example.BATCH, epochs=4, shuffle=False, verbose=0)
    example.train(address, epochs=1)
    example.train(address, epochs=4)
    model = example.make_model()
    with paramd.tensorflow.Worker(model, address, name=example.JOB, start="resume"):
        assert_same(model, local)


def test_two_processes_train_one_model(example, address, capsys):
    command = [sys.executable, PATH, "train", "--server", address]
    workers = [
        subprocess.Popen(command, env=os.environ | {"WORLD_SIZE": "2", "RANK": rank})
        for rank in "01"
    ]
    try:
        assert [worker.wait() for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    with paramd.connect(address) as ps:
        assert {each.step for each in ps.list(job=example.JOB)} == {800}
        assert [each.name for each in ps.checkpoints(job=example.JOB)][-1] == "epoch4"
    example.evaluate(address)
    example.serve(address, user=7)
    evaluated, served = capsys.readouterr().out.splitlines()
    error, constant = map(float, re.findall(r"\d\.\d+", evaluated))
    assert error < constant / 2
    assert re.fullmatch(r"best items: \[(\d+, ){4}\d+\]", served)
