"""The recipes of docs/pytorch.md for transformers and Lightning. `./run check --frameworks`.

Under torchrun, the ranks run this file.
"""

import os
import sys
from pathlib import Path

import pytest

import paramd
from test_torch_support import Net, assert_same_state, batch, loss_of, nn, torch
from torchrun import torchrun

if not os.environ.get("PARAMD_FRAMEWORK_TESTS"):
    pytest.skip("./run check --frameworks runs these", allow_module_level=True)

import lightning  # noqa: E402
import transformers  # noqa: E402

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def tiny_gpt():
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    return transformers.GPT2LMHeadModel(config)


def with_trainer(folder, address=None, mode="hybrid", resume=None):
    ids = torch.randint(50, (48, 8), generator=torch.Generator().manual_seed(0))
    arguments = transformers.TrainingArguments(
        folder,
        **{"max_steps": 6, "save_steps": 3, "per_device_train_batch_size": 4},
        **{"use_cpu": True, "report_to": "none", "disable_tqdm": True},
    )
    model = tiny_gpt()
    if address:
        paramd.torch.convert(model)
        worker = paramd.torch.Worker(model, address, mode=mode, start="loaded")
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, eps=1e-4)
    if address:
        optimizer = paramd.torch.Optimizer(worker, optimizer, checkpoints=True)
    data = [{"input_ids": each, "labels": each} for each in ids]
    trainer = transformers.Trainer(
        model, arguments, train_dataset=data, optimizers=(optimizer, None)
    )
    trainer.train(resume_from_checkpoint=resume and str(folder / "checkpoint-3"))
    trainer.save_model(folder / "final")
    trainer.accelerator.wait_for_everyone()
    if address:
        worker.close()
    return transformers.GPT2LMHeadModel.from_pretrained(folder / "final").state_dict()


class Lit(lightning.LightningModule):
    def __init__(self, address, mode):
        super().__init__()
        self.net, self.address, self.mode = Net(nn), address, mode
        if address:
            paramd.torch.convert(self)

    def training_step(self, examples):
        return loss_of(self.net, *examples)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.01)
        if not self.address:
            return optimizer
        self.worker = paramd.torch.Worker(self, self.address, mode=self.mode, start="loaded")
        return paramd.torch.Optimizer(self.worker, optimizer, checkpoints=True)


def with_lightning(folder, address=None, mode="hybrid", resume=None):
    model = Lit(address, mode)
    saving = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    size = int(os.environ.get("WORLD_SIZE", "1"))
    trainer = lightning.Trainer(
        **{"accelerator": "cpu", "devices": size, "strategy": "ddp" if size > 1 else "auto"},
        **{"max_epochs": 3, "gradient_clip_val": 0.5, "callbacks": [saving]},
        **{"logger": False, "enable_progress_bar": False},
    )
    data = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*batch(0, 24)), 4)
    trainer.fit(model, data, ckpt_path=resume and folder / "epoch=0.ckpt")
    state = {name: each.clone() for name, each in model.state_dict().items()}
    trainer.strategy.barrier()
    if address:
        model.worker.close()
    return state


def resuming_equals_not_stopping(train, folder, address, mode):
    expected = train(folder / "plain")
    assert_same_state(train(folder / mode, address, mode), expected)
    assert_same_state(train(folder / mode, address, mode, resume=True), expected)


def tiny_bert():
    """Its output layer has a bias for each token."""
    from transformers import BertConfig, BertForMaskedLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    return BertForMaskedLM(BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)).eval()


@pytest.mark.parametrize("mean_resizing", [False, True])
@pytest.mark.parametrize("make", [tiny_gpt, tiny_bert])
def test_resize_token_embeddings_in_training(cluster, make, mean_resizing):
    def run(address):
        model = make()
        if address:
            worker = paramd.torch.Worker(paramd.torch.convert(model), address, start="loaded")
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        if address:
            optimizer = paramd.torch.Optimizer(worker, optimizer)
        for size in 50, 60, 60:
            torch.manual_seed(size)
            model.resize_token_embeddings(size, mean_resizing=mean_resizing)
            ids = torch.arange(size - 8, size)[None]
            model(ids, labels=ids).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return model.state_dict()

    torch.testing.assert_close(run(cluster.address), run(None))


@pytest.mark.parametrize("mode", ["hybrid", "async"])
@pytest.mark.parametrize("train", [with_trainer, with_lightning])
def test_alone(start_hosts, tmp_path, train, mode):
    hosts = start_hosts(2)
    resuming_equals_not_stopping(train, tmp_path, hosts.addresses[0], mode)
    with pytest.raises(paramd.NotFoundError, match="needs paramd's checkpoint"):
        train(tmp_path / mode, start_hosts(1).addresses[0], mode, resume=True)


@pytest.mark.parametrize("train", [with_trainer, with_lightning])
def test_under_torchrun(start_hosts, tmp_path, train):
    output = torchrun(__file__, train.__name__, tmp_path, start_hosts(2).addresses[0])
    assert output.count("all is well") == 2


def test_minilm_is_imported_trained_exported_and_loaded(ps, tmp_path):
    from huggingface_hub import snapshot_download

    def train(model, optimizer):
        ids = torch.tensor([[101, 7592, 2088, 102, 0], [101, 2023, 2003, 2009, 102]])
        for _ in range(2):
            optimizer.zero_grad()
            model.eval()(ids).last_hidden_state[:, 0].sin().sum().backward()
            optimizer.step()

    folder = snapshot_download(MINILM, allow_patterns=["config.json", "model.safetensors"])
    ps.import_(folder, job="encoder")

    config = transformers.AutoConfig.from_pretrained(folder)
    model = paramd.torch.convert(transformers.AutoModel.from_config(config))
    worker = paramd.torch.Worker(model, ps, name="encoder", start="resume")
    adamw = torch.optim.AdamW(model.parameters(), lr=2e-5, eps=1e-4)
    train(model, paramd.torch.Optimizer(worker, adamw))

    config.save_pretrained(tmp_path)
    ps.export(tmp_path / "model.safetensors", job="encoder")
    tuned = transformers.AutoModel.from_pretrained(tmp_path)

    expected = transformers.AutoModel.from_pretrained(folder)
    name = "embeddings.word_embeddings.weight"
    assert not torch.equal(tuned.state_dict()[name], expected.state_dict()[name])
    train(expected, torch.optim.AdamW(expected.parameters(), lr=2e-5, eps=1e-4))
    assert_same_state(tuned.state_dict(), expected.state_dict(), 2e-6)


if __name__ == "__main__":
    resuming_equals_not_stopping(globals()[sys.argv[1]], Path(sys.argv[2]), sys.argv[3], "hybrid")
    print("all is well")
