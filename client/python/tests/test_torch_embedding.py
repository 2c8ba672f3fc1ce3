"""Tables on the servers against PyTorch's own modules."""

import gc
import weakref
from functools import partial

import pytest

import paramd
from test_torch_support import ROWS, WIDTH, Net, Twins, adam, batch, loss_of, nn, sgd, torch

FLAT = torch.tensor([3, 7, 7, 199, 0, 3, 3, 42])
OFFSETS = torch.tensor([0, 3, 3, 5, 7])  # the second bag is empty, and the fourth all 3s


def table_maker(kind, **options):
    def make(library):
        rows = torch.randn(ROWS, WIDTH, generator=torch.Generator().manual_seed(0))
        return getattr(library, kind).from_pretrained(rows, freeze=False, **options)

    return make


def attached(client, model, **options):
    worker = paramd.torch.Worker(model, client, **options)
    return worker, paramd.torch.Optimizer(worker, sgd(model))


@pytest.mark.parametrize("padding_idx", [None, 3, -1, 100])
@pytest.mark.parametrize(
    ("kind", "options", "inputs"),
    [
        ("Embedding", {}, [FLAT.view(2, 2, 2)]),
        ("Embedding", {}, [FLAT[0]]),
        ("Embedding", {}, [FLAT[:0]]),
        ("Embedding", {"scale_grad_by_freq": True}, [FLAT.int()]),
        ("EmbeddingBag", {"mode": "sum"}, [FLAT, OFFSETS]),
        ("EmbeddingBag", {"mode": "mean"}, [FLAT.int(), OFFSETS.int()]),
        ("EmbeddingBag", {"mode": "max"}, [FLAT, OFFSETS]),
        ("EmbeddingBag", {}, [FLAT.view(4, 2)]),
        ("EmbeddingBag", {}, [FLAT[:0], OFFSETS[:1]]),
        ("EmbeddingBag", {"include_last_offset": True}, [FLAT, torch.tensor([0, 2, 8])]),
    ],
)
def test_outputs_and_updates_are_pytorchs(ps, kind, options, inputs, padding_idx):
    twins = Twins(ps, sgd, table_maker(kind, padding_idx=padding_idx, **options))
    outputs = []
    for table, optimizer in twins:
        outputs.append(table(*inputs))
        outputs[-1].sin().sum().backward()
        nn.utils.clip_grad_norm_(table.parameters(), 0.5, float("inf"))
        optimizer.step()
    torch.testing.assert_close(*outputs)
    twins.assert_same(1e-6)


def test_per_sample_weights_get_their_gradient(ps):
    twins = Twins(ps, sgd, table_maker("EmbeddingBag", mode="sum", padding_idx=7))
    gradients = []
    for table, optimizer in twins:
        weights = torch.linspace(-1, 2, len(FLAT), requires_grad=True)
        table(FLAT, OFFSETS, weights).square().sum().backward()
        optimizer.step()
        gradients.append(weights.grad)
    torch.testing.assert_close(*gradients)
    twins.assert_same()


def test_one_table_used_twice_and_gradients_accumulated(ps):
    twins = Twins(ps, adam)
    for model, optimizer in twins:
        for step in range(10):
            optimizer.zero_grad()
            for part in range(3):
                ids, labels = batch(3 * step + part)
                similarity = (model.bag(ids[:, :3]) * model.bag(ids[:, 2:])).mean()
                (loss_of(model, ids, labels) + similarity).backward()
            optimizer.step()
    twins.assert_same()
    assert twins.remote.bag.variable.step == 10


def test_default_rows_are_standard_normal_with_zero_padding(ps):
    model = nn.ModuleList(
        [
            paramd.torch.Embedding(4000, 32, padding_idx=5),
            paramd.torch.EmbeddingBag(4000, 32),
            paramd.torch.Embedding(3, 2, init=0.5),
        ]
    )
    worker, _ = attached(ps, model)
    first, second, constant = worker.state_dict().values()
    assert abs(first.mean()) < 0.02 and abs(first.std() - 1) < 0.02
    assert (first == 0).all(1).nonzero().tolist() == [[5]]
    assert not torch.equal(first[0], second[0])
    assert constant.tolist() == [[0.5, 0.5]] * 3


def test_pretrained_rows_are_frozen_by_default(ps):
    rows = torch.randn(5, 3)
    model = nn.Sequential(paramd.torch.Embedding.from_pretrained(rows), nn.Linear(3, 1))
    worker, optimizer = attached(ps, model)
    model(torch.tensor([1, 2])).sum().backward()
    optimizer.step()
    assert torch.equal(worker.state_dict()["0.weight"], rows)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_a_lookup_with_no_backward_pass_retains_nothing(ps, context):
    twins = Twins(ps, adam)
    twins.remote.eval()(batch(0)[0])

    def tensors():
        gc.collect()
        return [weakref.ref(each) for each in gc.get_objects() if type(each) is torch.Tensor]

    before = len(tensors())
    with context():
        for step in range(5):
            twins.remote(batch(step)[0])
    assert len(tensors()) == before
    assert twins.remote.bag.weight.grad is None
    twins.train(2)
    twins.assert_same()


def test_a_compiled_model(ps):
    twins = Twins(ps, adam)
    twins.remote.compile(backend="aot_eager")
    twins.train(3)
    twins.assert_same()


def test_autocast(ps):
    twins = Twins(ps, sgd)
    for model, optimizer in twins:
        with torch.autocast("cpu", torch.bfloat16):
            loss = loss_of(model, *batch(0))
        loss.backward()
        optimizer.step()
    twins.assert_same()


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float16, 0.01), (torch.bfloat16, 0.06)]
)
def test_other_dtypes(ps, dtype, tolerance):
    twins = Twins(ps, sgd, lambda library: Net(library).to(dtype))
    twins.train(3)
    twins.assert_same(tolerance)


def test_rows_follow_a_model_that_moves(ps):
    twins = Twins(ps, sgd, table_maker("Embedding"))
    twins.remote(FLAT).sum().backward()
    assert twins.remote.double()(FLAT).dtype == torch.float64
    # Every PyTorch has the meta device. Unlike a GPU, it replaces the parameters that move to it.
    with pytest.raises(paramd.Error, match="replaced after its Worker"):
        twins.remote.to("meta")(FLAT)
    paramd.torch.Worker(twins.remote, ps)
    assert twins.remote(FLAT).device.type == "meta"


def test_a_local_checkpoint_gives_the_initial_values(ps):
    def loaded(library):
        model = Net(library)
        model.load_state_dict(Net(nn, seed=7).state_dict())
        return model

    twins = Twins(ps, adam, loaded)
    twins.train(3)
    twins.assert_same()
    assert "bag.weight" not in twins.remote.state_dict()
    twins.remote.load_state_dict(twins.remote.state_dict())
    Net(nn).load_state_dict(twins.worker.state_dict())
    twins.remote.load_state_dict(Net(nn).state_dict())
    assert torch.equal(twins.remote.bag.weight, Net(nn).bag.weight)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (partial(paramd.torch.Embedding, 5, 2, max_norm=1), "max_norm"),
        (partial(paramd.torch.Embedding, 5, 2, padding_idx=5), "padding_idx 5"),
        (partial(paramd.torch.Embedding, 0, 2), "0 x 2"),
        (partial(paramd.torch.Embedding, 5, 2, init=torch.zeros(2, 5)), "do not fit"),
        (partial(paramd.torch.EmbeddingBag, 5, 2, mode="median"), "median"),
        (partial(paramd.torch.Embedding.from_pretrained, torch.zeros(5)), "2 dimensions"),
        (partial(paramd.torch.Embedding(5, 2), FLAT), "give its model to a paramd.torch.Worker"),
    ],
)
def test_bad_arguments_are_named(make, cause):
    with pytest.raises(paramd.Error, match=cause):
        make()


@pytest.mark.parametrize(
    ("ids", "cause"), [([1, -1], "id -1 is not"), ([5, 1], "id 5 is not"), ([1.0], "float32")]
)
def test_bad_ids_are_named(ps, ids, cause):
    table = paramd.torch.Embedding(5, 2)
    attached(ps, table)
    with pytest.raises(paramd.Error, match=cause):
        table(torch.tensor(ids))


def test_autograd_grad_gives_a_tables_gradient_and_leaves_its_grad_alone(ps):
    twins, grads = Twins(ps, sgd), []
    for model, optimizer in twins:
        loss = loss_of(model, *batch(0))
        grads += torch.autograd.grad(loss, model.bag.weight, retain_graph=True)
        loss.backward(inputs=list(model.parameters()))
        optimizer.step()
    assert torch.allclose(*grads)
    twins.assert_same()
