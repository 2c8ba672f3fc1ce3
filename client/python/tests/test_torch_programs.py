"""Whole programs: under torchrun, and with forked DataLoader workers."""

import importlib.util
import re
import sys
from pathlib import Path

import pytest

import paramd
from daemons import output_of
from test_torch_support import Twins, adam, batch, torch, train_step
from torchrun import torchrun

EXAMPLES = Path(__file__).parents[1] / "examples"

COUNTING_PROGRAM = """
import sys
import torch
import paramd.torch

for mode, options in ("async", {}), ("sync", {}), ("stale", {"staleness": 1}):
    table = paramd.torch.Embedding(3, 1, init=0.0)
    with paramd.torch.Worker(table, sys.argv[1], mode=mode, name=mode, **options) as worker:
        optimizer = paramd.torch.Optimizer(worker, torch.optim.SGD(table.parameters(), lr=1))
        for _ in range(10):
            optimizer.zero_grad()
            table(torch.tensor([worker.rank, 2])).sum().backward()
            optimizer.step()
        worker.barrier()
"""


def test_every_mode_works_under_torchrun(cluster, ps, tmp_path):
    program = tmp_path / "counting.py"
    program.write_text(COUNTING_PROGRAM)
    torchrun(program, cluster.address)
    assert ps["async/weight"].pull().flatten().tolist() == [-10, -10, -20]
    assert ps["stale/weight"].pull().flatten().tolist() == [-10, -10, -20]
    assert ps["sync/weight"].pull().flatten().tolist() == [-5, -5, -10]


@pytest.mark.parametrize(
    ("example", "data", "least_accuracy"),
    [
        ("text_classifier.py", "/usr/share/wordnet/data.noun", 0.79),
        ("fashion_mnist.py", "/usr/share/datasets/fashion-mnist", 0.85),
    ],
    ids=["text classifier", "fashion"],
)
def test_example_reaches_its_accuracy(cluster, example, data, least_accuracy):
    if not Path(data).exists():
        pytest.skip(f"{data} is missing")
    output = torchrun(EXAMPLES / example, cluster.address)
    [accuracy] = re.findall(r"accuracy ([\d.]+)", output)
    assert float(accuracy) >= least_accuracy, output


def test_the_two_towers_train_resume_and_serve(start_hosts, tmp_path):
    if not importlib.util.find_spec("recbole"):
        pytest.skip("recbole, which has the data, is missing")
    program, address = EXAMPLES / "two_towers.py", start_hosts(2).addresses[0]
    flags = f"--server={address}", f"--state={tmp_path}/state.pt"
    errors = []
    for epochs in 1, 2:
        output = torchrun(program, "train", f"--epochs={epochs}", *flags)
        errors += re.findall(r"epoch (\d): held-out error ([\d.]+)", output)
    assert [epoch for epoch, _ in errors] == ["1", "2"]
    assert float(errors[1][1]) < float(errors[0][1]) < 1  # the mean rating would give 1.13
    assert output_of(sys.executable, program, "serve", *flags).count(" stars: ") == 5


def forked_loader(collate):
    return torch.utils.data.DataLoader(
        range(10),
        None,
        collate_fn=collate,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=60,
    )


@pytest.mark.filterwarnings(
    "ignore:.*fork:DeprecationWarning", "ignore:This DataLoader will create"
)
@pytest.mark.parametrize("mode", ["async", "sync"])
def test_forked_data_loaders_leave_training_unharmed(ps, mode):
    def look_up_in_child(step):
        try:
            twins.remote(batch(step)[0])
        except paramd.Error as error:
            return str(error)
        return "no error"

    twins = Twins(ps, adam, mode=mode)
    twins.train(1)
    assert ["fork" in message for message in forked_loader(look_up_in_child)] == [True] * 10
    for _ in range(3):
        twins.worker.fetch({twins.remote.bag: batch(0)[0]})  # perhaps still in flight at the fork
        for ids, labels in forked_loader(batch):
            for model, optimizer in twins:
                train_step(model, optimizer, ids, labels)
    twins.assert_same()
