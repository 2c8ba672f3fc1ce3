"""Ordinary PyTorch code on a paramd model gives PyTorch's result, or a word from paramd."""

import copy
import io
import os
import pickle
import random
import warnings

import pytest

import paramd
from test_torch_support import Net, Twins, adam, batch, loss_of, nn, sgd, torch, train_step

IDS = torch.tensor


def trained(ps, module, kind=torch.optim.SGD, lr=1, **options):
    worker = paramd.torch.Worker(module, ps, **options)
    return worker, paramd.torch.Optimizer(worker, kind(module.parameters(), lr=lr))


def table_of(rows, **options):
    rows = torch.as_tensor(rows, dtype=torch.float32)
    return paramd.torch.Embedding.from_pretrained(rows, freeze=False, **options)


def step_on(table, optimizer, ids, scale=1.0):
    optimizer.zero_grad(set_to_none=False)
    (table(IDS(ids)).sum() * scale).backward()
    optimizer.step()


def test_a_barrier_and_a_save_keep_what_a_local_optimizer_has_trained(start_hosts):
    with start_hosts(1).connect() as ps:
        model = Net(paramd.torch)
        worker = paramd.torch.Worker(model, ps)
        tables = paramd.torch.Optimizer(worker, torch.optim.SGD(model.bag.parameters(), lr=1))
        local = torch.optim.SGD(model.mlp.parameters(), lr=1)
        loss_of(model, *batch(0)).backward()
        local.step()
        with pytest.warns(paramd.torch.StateWarning, match="mode='hybrid'"):
            tables.step()
        bias = model.mlp[2].bias.detach().clone()
        worker.barrier()
        assert torch.equal(model.mlp[2].bias, bias)
        worker.save("x")
        nn.init.zeros_(model.mlp[2].bias)
        worker.restore("x")
        assert torch.equal(model.mlp[2].bias, bias)


def test_a_state_without_its_tables_warns_both_ways(ps):
    twins = Twins(ps, sgd)
    with pytest.warns(paramd.torch.StateWarning, match="leaves out the table bag.weight"):
        state = twins.remote.state_dict()
    with pytest.warns(paramd.torch.StateWarning, match="has no table bag.weight"):
        twins.remote.load_state_dict(state)
    twins.remote.bag.in_state_dict = True
    with pytest.raises(RuntimeError, match='Missing key.*"bag.weight"'):
        twins.remote.load_state_dict(state)


def test_a_state_without_its_tables_warns_unless_a_checkpoint_brings_them(start_hosts):
    table = paramd.torch.Embedding(3, 2, in_state_dict=False)
    with start_hosts(1).connect() as ps, warnings.catch_warnings(action="error"):
        worker = paramd.torch.Worker(table, ps)
        optimizer = paramd.torch.Optimizer(worker, sgd(table), checkpoints=True)
        step_on(table, optimizer, [0])
        saved = optimizer.state_dict()
        table.load_state_dict(table.state_dict())
        optimizer.load_state_dict(saved)
        table(IDS([0]))
        table.load_state_dict({})
        with pytest.raises(paramd.torch.StateWarning, match="has no table"):
            table(IDS([0]))


def test_tables_that_are_read_early_differ_from_each_other():
    first, second = (paramd.torch.Embedding(3, 2).weight for _ in range(2))
    assert not torch.equal(first, second)


@pytest.mark.parametrize("mode", ["sync", "hybrid"])
def test_the_inner_optimizer_takes_a_scheduler_but_no_step(ps, mode):
    inners = []
    twins = Twins(ps, lambda model: inners.append(adam(model)) or inners[-1], mode=mode)
    schedulers = [torch.optim.lr_scheduler.StepLR(each, 1, 0.5) for each in inners]
    for _ in range(3):
        twins.train(1)
        twins.optimizer.load_state_dict(twins.optimizer.state_dict())
        for scheduler in schedulers:
            scheduler.step()
    twins.assert_same()
    for call in inners[1].step, lambda: inners[1].load_state_dict(inners[0].state_dict()):
        with pytest.raises(paramd.Error, match="has taken this Adam over"):
            call()


def test_a_reader_sees_the_weight_as_it_is_now(ps):
    table, reader = table_of([[1]]), paramd.torch.Embedding(1, 1)
    _, optimizer = trained(ps, table)
    reader.load_state_dict({"weight": torch.tensor([[9.0]])})
    paramd.torch.Worker(reader, ps, start="loaded")
    assert reader(IDS([0])).item() == 9
    paramd.torch.Worker(reader, ps)
    with pytest.warns(paramd.torch.StateWarning, match="replace those that were loaded"):
        assert reader(IDS([0])).item() == reader.weight.item() == 1
    step_on(table, optimizer, [0])
    assert reader.weight.item() == 0


def test_loading_keeps_no_reference(ps):
    source, table = torch.ones(3, 2), paramd.torch.Embedding(3, 2)
    table.load_state_dict({"weight": source})
    source -= 0.25
    trained(ps, table)
    assert table(IDS([1])).tolist() == [[1, 1]]


def test_a_table_that_was_never_looked_up_is_saved(start_hosts):
    def pair(value):
        return nn.ModuleList(table_of(torch.full((3, 1), value)) for _ in range(2))

    with start_hosts(1).connect() as ps:
        first = pair(5)
        worker, optimizer = trained(ps, first)
        step_on(first[0], optimizer, [0])
        worker.save_job("x")
        second = pair(0)
        trained(ps, second, start="fresh")[0].restore_job("x")
        assert [table(IDS([0])).item() for table in second] == [4, 5]


def test_a_padding_row_is_zeroed_only_when_its_table_is_made(ps):
    first = paramd.torch.Embedding(4, 2, padding_idx=0)
    trained(ps, first)
    assert not first(IDS([0])).any() and list(ps) == ["model/weight"]
    first.variable.assign(torch.full((4, 2), 7.0))
    second = paramd.torch.Embedding(4, 2, padding_idx=0)
    trained(ps, second, start="resume")
    assert second(IDS([0])).tolist() == [[7, 7]]


def test_the_weight_has_the_tables_shape_and_values(ps):
    table = table_of([[3, 4], [0, 1], [-9, 0]])
    trained(ps, table)
    assert isinstance(table, nn.Embedding) and table.weight.shape == (3, 2)
    assert (table.weight @ torch.ones(2)).topk(2).indices.tolist() == [0, 1]
    table.weight.data.clamp_(-1, 1)
    assert ps["model/weight"].pull().tolist() == [[1, 1], [0, 1], [-1, 0]]
    with pytest.raises(paramd.Error, match="max_norm"):
        table.max_norm = 1
    with pytest.raises(paramd.Error, match="cannot be replaced"):
        table.weight = nn.Parameter(torch.zeros(3, 2))


def test_a_view_from_before_new_data_is_no_longer_the_weight(ps):
    table = table_of([[1]])
    trained(ps, table)
    old = table.weight.data[0]
    table.weight.data = torch.tensor([[5.0]])
    old.mul_(2)
    assert (old.item(), table(IDS([0])).item()) == (2, 5)


def test_a_mask_and_a_hook_see_the_rows_by_id(ps):
    table = table_of(torch.zeros(6, 1))
    _, optimizer = trained(ps, table)
    seen = []
    table.weight.register_hook(lambda grad: seen.append(grad.flatten().tolist()))
    table(IDS([1, 4, 5])).sum().backward()
    table.weight.grad[:2] = 0
    optimizer.step()
    assert seen == [[0, 1, 0, 0, 1, 1]]
    assert table.weight.flatten().tolist() == [0, 0, 0, 0, -1, -1]


def test_a_zero_gradient_still_names_its_row_and_only_once(ps):
    table = table_of(torch.zeros(3, 1))
    _, optimizer = trained(ps, table, torch.optim.SparseAdam, lr=0.1)
    for ids, scale in ([1], 1), ([1], 0), ([2], 1):
        step_on(table, optimizer, ids, scale)
    assert table.weight[1].item() == pytest.approx(-0.167006, abs=1e-6)


@pytest.mark.parametrize("rows", [None, 1 << 26])
def test_a_table_that_cannot_be_held_trains_and_refuses_the_rest(ps, rows, monkeypatch):
    if rows:
        rows = 1 << 21
        for module in paramd.torch.source, paramd.torch.row_tensor:
            monkeypatch.setattr(module, "WHOLE_ELEMENTS", 1 << 20)
    table = paramd.torch.Embedding(rows, 1)
    nn.init.constant_(table.weight, 2)
    _, optimizer = trained(ps, table, torch.optim.Adagrad)
    table(IDS([7, 7, 9])).sum().backward()
    grad = table.weight.grad
    assert grad.abs().max() == 2 and grad.isfinite().all() and grad.square().sum() == 5
    with pytest.warns(paramd.torch.StateWarning, match="only the rows that were looked up"):
        assert grad.flatten().tolist() == [2, 1]
    assert nn.utils.clip_grad_norm_(table.parameters(), 1) == pytest.approx(5**0.5)
    for refused in lambda: table.weight.sum(), lambda: grad[:2], lambda: table.weight.data.div_(2):
        with pytest.raises(paramd.Error, match="paramd table"):
            refused()
    optimizer.step()
    assert table(IDS([7, 8])).flatten().tolist() == [1, 2]


def test_workers_that_share_a_table_cannot_write_its_weight(ps):
    table = table_of([[3.0]])
    trained(ps, table, rank=0, size=2)
    with pytest.raises(paramd.Error, match="several workers share it"):
        table.weight.data.div_(3)
    table.weight.data[0].zero_()
    with pytest.raises(paramd.Error, match="several workers share it"):
        table(IDS([0]))
    assert table.weight.item() == table(IDS([0])).item() == 3


def test_copies_and_exports_name_the_way_back(ps):
    twins = Twins(ps, sgd)
    for refused in copy.deepcopy, pickle.dumps, torch.optim.swa_utils.AveragedModel:
        with pytest.raises(TypeError, match="to_plain.*`average`"):
            refused(twins.remote)
    with pytest.raises(Exception, match="to_plain"):
        torch.export.export(twins.remote, (batch(0)[0],))
    for make_copy in copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)):
        twins = Twins(ps, sgd, lambda library: make_copy(Net(library)), start="fresh")  # noqa: B023
        twins.train(2)
        twins.assert_same()


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_model_is_one_graph_under_its_own_names(ps, backend):
    if backend == "inductor" and not os.environ.get("PARAMD_FRAMEWORK_TESTS"):
        pytest.skip("it compiles C++")

    class Both(Net):
        def __init__(self, library):
            super().__init__(library, padding_idx=3)
            self.words = library.Embedding.from_pretrained(torch.eye(200, 8), False, padding_idx=3)

        def forward(self, ids):
            ids = torch.where(ids < 40, 3, ids)
            return self.mlp(self.bag(ids) + self.words(ids).sum(1) + self.words(ids[:, 0]))

    def make(library):
        model = Both(library)
        return model if library is nn else torch.compile(model, fullgraph=True, backend=backend)

    twins = Twins(ps, adam, make)
    for model, optimizer in twins:
        for step in range(4):
            torch.autograd.grad(loss_of(model, *batch(9)), list(model.mlp.parameters()))
            optimizer.zero_grad()
            loss_of(model, *batch(step, size=6 + step)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
    for name, expected in twins.local.state_dict().items():
        torch.testing.assert_close(torch.from_numpy(ps[f"model/{name}"].pull()), expected)


class Everyday(nn.Module):
    def __init__(self, is_tied):
        super().__init__()
        self.words = nn.Embedding(12, 4, padding_idx=1)
        self.bag = nn.EmbeddingBag(9, 4)
        self.head = nn.Linear(4, 12)
        if is_tied:
            self.head.weight = self.words.weight

    def forward(self, ids):
        return self.head(self.words(ids).sum(1) + self.bag(ids % 9))


class Run:
    """A model with its optimizer. Each method `do_*` is something that users do to them."""

    def __init__(self, model, optimizer):
        self.model, self.optimizer = model, optimizer
        self.kept_state = self.kept_view = None

    def play(self, deed, seed):
        torch.manual_seed(seed)
        self.weight = (self.model.words if seed % 2 else self.model.bag).weight
        return getattr(self, deed)()

    def loss(self):
        return self.model(torch.randint(12, (3, 2))).sin().mean()

    def do_backward(self):
        if (loss := self.loss()).requires_grad:
            loss.backward()

    def do_train(self):
        self.do_backward()
        self.optimizer.step()

    do_train_again = do_train_once_more = do_train

    def do_step(self):
        self.optimizer.step()

    def do_zero_grad(self):
        self.optimizer.zero_grad()

    def do_zero_grad_in_place(self):
        self.model.zero_grad(set_to_none=False)

    def do_penalize(self):
        (self.loss() + self.weight.square().mean()).backward()

    def do_second_order(self):
        if (words := self.model.words).weight.requires_grad:
            loss = words(torch.randint(12, (5,))).sin().sum()
            (grad,) = torch.autograd.grad(loss, words.weight, create_graph=True)
            grad.square().sum().backward()

    def do_clip_norm(self):
        return nn.utils.clip_grad_norm_(self.model.parameters(), 0.05)

    def do_clip_largest(self):
        return nn.utils.clip_grad_norm_(self.model.parameters(), 0.01, "inf", foreach=True)

    def do_clip_value(self):
        if any(each.grad is not None for each in self.model.parameters()):
            nn.utils.clip_grad_value_(self.model.parameters(), 0.01)

    def do_change_gradient(self):
        if (grad := self.weight.grad) is None:
            return None
        choice = int(torch.randint(6, ()))
        if choice == 0:
            grad[2:5] = 0
        elif choice == 1:
            grad.add_(0.01)
        elif choice == 2:
            grad += torch.randn(grad.shape)
        elif choice == 3:
            self.weight.grad = grad * torch.rand(len(grad), 1)
        elif choice == 4:
            grad.data.mul_(torch.rand(4))
        return grad.abs().sum(), grad.max(), grad.norm(dim=1), grad.mean()

    def do_hook(self):
        if self.weight.requires_grad:
            handle = self.weight.register_hook(lambda grad: grad * 2)
            self.do_backward()
            handle.remove()

    def do_write(self):
        choice = int(torch.randint(7, ()))
        with torch.no_grad():
            if choice == 0:
                self.weight.clamp_(-0.5, 0.5)
            elif choice == 1:
                self.weight.data = torch.randn(self.weight.shape)
            elif choice == 2:
                self.weight.data[3].zero_()
            elif choice == 3:
                self.weight[IDS([0, 4])] += 1
            elif choice == 4:
                nn.init.xavier_uniform_(self.weight)
            elif choice == 5:
                self.weight.detach().numpy()[2] *= 3
            else:
                self.weight /= self.weight.norm(dim=1, keepdim=True) + 1

    def do_reset(self):
        self.model.words.reset_parameters()

    def do_read(self):
        return self.weight.detach().clone(), self.weight[2].tolist(), self.weight.double().std()

    def do_keep_view(self):
        self.kept_view = self.model.bag.weight.detach()[1:3]

    def do_use_view(self):
        return None if self.kept_view is None else self.kept_view.mul_(0.5).clone()

    def do_keep_state(self):
        file = io.BytesIO()
        torch.save(self.model.state_dict(), file)
        self.kept_state = torch.load(io.BytesIO(file.getvalue()))

    def do_load_tables(self):
        if self.kept_state:
            tables = {name: self.kept_state[name] for name in ("words.weight", "bag.weight")}
            self.model.load_state_dict(tables, strict=False)

    def do_halve_state(self):
        self.model.state_dict()["bag.weight"].mul_(0.5)

    def do_freeze(self):
        self.weight.requires_grad_(not self.weight.requires_grad)

    def do_change_lr(self):
        self.optimizer.param_groups[0]["lr"] *= 0.7

    def do_evaluate(self):
        with torch.inference_mode():
            return self.loss().item(), self.weight.sum().item()

    def do_call_functionally(self):
        state = {name: each.detach() * 2 for name, each in self.model.named_parameters()}
        return torch.func.functional_call(self.model, state, IDS([[2, 3]]))


OPTIMIZERS = [
    lambda parameters: torch.optim.SGD(parameters, 0.1),
    lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.5, weight_decay=0.1),
    lambda parameters: torch.optim.AdamW(parameters, 0.05, eps=1e-4),
    lambda parameters: torch.optim.Adagrad(parameters, 0.1, eps=1e-4),
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("PARAMD_SEQUENCES", "16"))))
def test_random_everyday_code_does_what_pytorch_does(ps, seed):
    choose = random.Random(seed)
    torch.manual_seed(seed)
    plain = Everyday(is_tied=seed % 3 == 0).double()
    remote = paramd.torch.convert(copy.deepcopy(plain))
    make_optimizer = choose.choice(OPTIMIZERS)
    mode = choose.choice(["async", "sync", "hybrid"])
    default_dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with paramd.torch.Worker(remote, ps, mode=mode, start="loaded") as worker:
            optimizer = paramd.torch.Optimizer(worker, make_optimizer(remote.parameters()))
            runs = Run(remote, optimizer), Run(plain, make_optimizer(plain.parameters()))
            deeds = choose.choices([name for name in dir(Run) if name.startswith("do_")], k=80)
            for count, deed in enumerate(deeds, 1):
                own_seed = choose.randrange(1000)
                results = [run.play(deed, own_seed) for run in runs]
                story = f"after {deeds[:count]}"
                torch.testing.assert_close(*results, msg=lambda why: f"{why} {story}")  # noqa: B023
                if choose.random() < 0.3:  # not always, since looking writes changes back
                    states = worker.state_dict(), plain.state_dict()
                    torch.testing.assert_close(*states, msg=lambda why: f"{why} {story}")  # noqa: B023
            torch.testing.assert_close(worker.state_dict(), plain.state_dict())
    finally:
        torch.set_default_dtype(default_dtype)


def test_a_write_through_data_to_a_dense_parameter_is_not_lost(ps):
    twins = Twins(ps, sgd)
    twins.remote.mlp[0].bias.data.zero_()
    with pytest.raises(paramd.Error, match="Worker.assign"):
        train_step(twins.remote, twins.optimizer, *batch(0))
