"""convert and to_plain."""

import copy
import pickle

import pytest

import paramd
from test_torch_support import assert_same_state, nn, sgd, torch

IDS = torch.tensor([[1, 2], [2, 4]])


class Scaled(nn.Embedding):
    def forward(self, ids):
        return 3 * super().forward(ids)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = Scaled(5, 3), nn.Embedding(5, 3, padding_idx=2)
        self.head = nn.Linear(3, 5)
        self.decoder.weight = self.head.weight = self.encoder.weight

    def forward(self, ids):
        return self.head(self.encoder(ids) + self.decoder(ids))


def trained(model, ps=None, **options):
    optimizer = sgd(model)
    if ps:
        optimizer = paramd.torch.Optimizer(paramd.torch.Worker(model, ps, **options), optimizer)
    for _ in range(3):
        optimizer.zero_grad()
        model(IDS).tanh().mean().backward()
        optimizer.step()
    return model


def test_tied_weights_and_subclasses_come_through_both_ways(ps):
    local = Tied()
    remote = trained(paramd.torch.convert(copy.deepcopy(local)).double(), ps)
    remote.worker = local.worker = paramd.torch.Worker(nn.Linear(1, 1), ps, name="other")
    assert list(ps) == ["model/encoder.weight", "model/head.bias"]
    plain = pickle.loads(pickle.dumps(paramd.torch.to_plain(remote)))
    assert type(plain.encoder) is Scaled and type(plain.decoder) is nn.Embedding
    assert plain.head.weight is plain.decoder.weight is plain.encoder.weight
    assert vars(plain).keys() == vars(local).keys()
    del local.worker
    for model in remote, plain:
        assert_same_state(model.state_dict(), trained(copy.deepcopy(local).double()).state_dict())


def test_a_hook_on_the_weight_stays(ps):
    table = nn.Embedding.from_pretrained(torch.zeros(5, 1), freeze=False)
    table.weight.register_hook(lambda grad: grad * (torch.arange(5) != 2).unsqueeze(1))
    trained(paramd.torch.convert(table), ps)
    assert table.weight.flatten().nonzero().flatten().tolist() == [1, 4]


def test_a_replacement_that_would_untie_a_weight_is_refused(ps):
    model = Tied()
    model.encoder = paramd.torch.Embedding.from_pretrained(model.encoder.weight, freeze=False)
    with pytest.raises(paramd.Error, match="made from decoder.weight.*convert"):
        paramd.torch.Worker(model, ps)


def test_a_model_on_the_meta_device_never_holds_its_rows(ps):
    with torch.device("meta"):
        model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 1))
    paramd.torch.convert(model, init=0.5).to_empty(device="cpu")
    model[1].reset_parameters()
    trained(model, ps)
    assert model[0](torch.tensor([0])).tolist() == [[0.5] * 3]
    assert ps.describe("model/0.weight").init == 0.5


@pytest.mark.parametrize(
    ("model", "only", "cause"),
    [
        (nn.Linear(1, 1), None, "no nn.Embedding"),
        (Tied(), "encodr", "no embedding 'encodr'; it has encoder, decoder"),
        (nn.Sequential(nn.Embedding(2, 2), nn.Embedding(2, 2, max_norm=1)), None, "'1'.* max_norm"),
    ],
)
def test_what_cannot_be_converted_is_named_and_nothing_changes(model, only, cause):
    with pytest.raises(paramd.Error, match=cause):
        paramd.torch.convert(model, only)
    assert not any(isinstance(each, paramd.torch.Embedding) for each in model.modules())


@pytest.mark.parametrize("kind", [paramd.torch.Embedding, paramd.torch.EmbeddingBag])
def test_a_keyed_table_comes_back_with_its_keys(ps, kind):
    model = trained(nn.Sequential(kind(None, 3, padding_idx=4, in_state_dict=True)), ps)
    plain = paramd.torch.to_plain(model)
    assert plain[0].keys.tolist() == [1, 2] and torch.equal(plain(IDS), model(IDS))
    assert_same_state(plain.state_dict(), model.state_dict(), 0)
    with pytest.raises(paramd.NotFoundError, match="key 7 has no row"):
        plain.eval()(torch.tensor([[7]]))
    lenient = paramd.torch.to_plain(model, unknown=0)
    with pytest.raises(paramd.NotFoundError, match="no row to train"):
        lenient(torch.tensor([[7]]))
    assert not lenient.eval()(torch.tensor([[7]])).any()

    model(torch.tensor([[8]]))
    model.load_state_dict(trained(plain).state_dict())
    assert_same_state(plain.state_dict(), model.state_dict(), 0)
