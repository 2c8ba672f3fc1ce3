"""Writing slots and step counts, so that an optimizer's state can be carried over."""

import numpy as np
import pytest

import paramd
from paramd import Optimizer
from support import all_keys
from waiting import eventually

SHAPE = 600, 8
IDS = np.arange(600)
RULES = {
    "momentum": {"lr": 0.1},
    "adagrad": {"lr": 0.1},
    "rowwise_adagrad": {"lr": 0.1},
    "rmsprop": {"centered": True},
    "lazy_adam": {"schedule": "cosine", "schedule_steps": 20},
    "nesterov": {"lr": 0.1, "momentum_warmup": 0.5},
    "add_sign": {"sign_decay": "linear", "sign_decay_steps": 20},
    "variational_sgd": {"examples": 10, "burnin": 2},
    "ftrl": {},
    "lazy_nadam": {"momentum_decay": 0.5},
    "partial_rowwise_adam": {},
}


def train(variable, seed):
    random = np.random.default_rng(seed)
    for _ in range(5):
        variable.push(random.normal(size=(200, 8)), random.choice(600, 200))


@pytest.mark.parametrize("rows", [600, None])
@pytest.mark.parametrize("rule", RULES)
def test_a_state_that_is_carried_over_goes_on_alike(ps, rule, rows):
    optimizer = Optimizer(rule, **RULES[rule])
    old, new = (ps.create(n, (rows, 8), optimizer=optimizer, layout="spread") for n in "ab")
    train(old, 0)
    train(new, 1)
    train(new, 2)  # so its count is lowered
    new.assign(old.pull(IDS), IDS)
    for slot in old.describe().slots:
        new.scatter_update(IDS, old.slot(slot, IDS), slot=slot)
    new.set_step(old.step)
    for variable in old, new:
        train(variable, 3)
    assert new.step == new.describe().least_step == 10
    np.testing.assert_allclose(new.pull(IDS), old.pull(IDS), rtol=1e-6 * (rule == "add_sign"))


def test_adam_goes_on_from_pytorchs_state(ps):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.randn(SHAPE))
    adam = torch.optim.Adam([weight], lr=0.1)

    def step():
        weight.grad = torch.randn(SHAPE)
        adam.step()
        return weight.grad

    for _ in range(7):
        step()
    optimizer = Optimizer("adam", lr=0.1, convention="pytorch")
    w = ps.create("w", init=weight.detach(), optimizer=optimizer, layout="spread")
    state = adam.state[weight]
    ps.run(
        [
            paramd.Write(w, state["exp_avg"], slot="m"),
            paramd.Write(w, state["exp_avg_sq"], slot="v"),
        ]
    )
    w.set_step(int(state["step"]))
    for _ in range(7):
        w.push(step())
    np.testing.assert_allclose(w.pull(), weight.detach(), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_a_slot_has_the_precision_of_the_arithmetic(ps, dtype):
    w = ps.create("w", (2, 1), dtype=dtype, optimizer=Optimizer("adam"))
    values = np.array([[1e6 + 1], [1e-9]], np.float32)
    assert (w.assign(values, slot="v", result=True) == values).all()
    assert (w.slot("v") == values).all() and not w.pull().any()


def test_of_repeated_ids_the_last_wins_in_a_slot_with_one_value_a_row(ps):
    w = ps.create("w", (4, 8), optimizer=Optimizer("rowwise_adagrad"))
    w.scatter_update([1, 3, 1], [1, 2, 3], slot="h")
    assert w.slot("h").tolist() == [0, 3, 0, 2]


def test_a_write_that_a_slot_cannot_take_changes_no_shard(ps):
    w = ps.create("w", SHAPE, optimizer=Optimizer("adam", average=0.9), layout="spread")
    values = np.ones(SHAPE)
    for slot, last, kind, cause in [
        ("v", -1, "assign", "holds squares"),
        ("m", np.nan, "assign", "(?i)nan"),
        ("m", 1, "add", "only be assigned"),
        ("x", 1, "assign", "no slot 'x'"),
        ("average", 1, "assign", "cannot be written"),
    ]:
        values[-1, -1] = last
        with pytest.raises(paramd.InvalidError, match=cause):
            ps.run([paramd.Write(w, values, kind=kind, slot=slot)])
    assert not (w.pull().any() or w.slot("m").any() or w.slot("v").any())


def test_keys_stay_as_idle_as_they_were(ps):
    w = ps.create("w", (None, 1), optimizer=Optimizer("sgd", lr=1), idle_steps=3)
    w.push([[1], [1]], [1, 2])
    for step in 1000, 0:
        w.set_step(step)
        w.push([[1]], [1])
    assert w.pull([2], read_only=True) == -1
    w.push([[1]], [1])
    eventually(lambda: all_keys(w) == [1])


def test_an_incremental_checkpoint_has_the_slots_and_a_lowered_step(start_hosts):
    with start_hosts(2).connect() as ps:
        w = ps.create("w", SHAPE, optimizer=Optimizer("lazy_adam"), layout="spread")
        train(w, 0)
        ps.save("a", incremental=True)
        w.scatter_update([7], np.full((1, 8), 5), slot="m")
        w.set_step(2)
        ps.save("b", incremental=True)
        assert w.step == 2
        saved = w.slot("m")
        train(w, 1)
        ps.restore("b")
        assert w.step == 2 and (w.slot("m") == saved).all() and saved[7, 0] == 5


def test_paramctl(start_hosts, tmp_path):
    hosts = start_hosts(2)
    file = tmp_path / "h.npy"
    hosts.ctl("create", "w", "--shape=3x4", "--dtype=float16")
    assert hosts.ctl("set", "w", "--rule=rowwise_adagrad", "lr=1")["slots"] == ["h"]
    assert hosts.ctl("set", "w", "--step=9")["step"] == 9
    np.save(file, [1e6, 2, 3])
    hosts.ctl("put", "w", file, "--slot=h")
    np.save(file, [7.0, 7, -1])
    assert "holds squares" in hosts.run("put", "w", file, "--slot=h").stderr
    assert hosts.ctl("set", "w", "--rule=rowwise_adagrad", "lr=2", "--keep-slots")["step"] == 9
    hosts.ctl("get", "w", file, "--slot=h")
    assert np.load(file).tolist() == [1e6, 2, 3]
    assert hosts.run("set", "w", "--rule=none").stdout == "w: no rule at step 0\n"
    for words in [], ["--keep-slots"], ["--step=-1"], ["--step=1", "lr=1"]:
        assert hosts.run("set", "w", *words).returncode == 2
