"""Connecting, and creating, describing, changing and dropping variables."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import paramd
from support import SGD, Cluster


def test_status_reports_every_shard(cluster, ps):
    ps.create("w", (100, 2), layout="spread").pull()
    status = ps.status()
    assert (status.name, status.epoch) == ("paramd", 1)
    assert [shard.address for shard in status.shards] == cluster.addresses
    assert {(s.code, s.version, s.threads) for s in status.shards} == {
        ("ok", paramd.__version__, 2)
    }
    assert sum(shard.rows_pulled for shard in status.shards) == 100


def test_connect_options(cluster):
    with cluster.connect(cluster_name="paramd", keepalive=5, connect_timeout=10, lazy=True) as ps:
        assert ps.list() == []
    with pytest.raises(paramd.MismatchError, match="not 'other'"):
        cluster.connect(cluster_name="other")
    for bad in (0, -1, float("nan"), "soon", 1e9):
        with pytest.raises(paramd.InvalidError):
            cluster.connect(timeout=bad)
    with pytest.raises(paramd.InvalidError):
        paramd.connect("127.0.0.1:port")


def test_description_repeats_the_definition(ps):
    adam = paramd.Optimizer("adam", lr=0.5, convention="pytorch", save_grad=True)
    init = paramd.Uniform(-1, 2)
    ps.create(
        "v",
        (64, 3, 2),
        np.float64,
        init=init,
        optimizer=adam,
        locking="hogwild",
        layout="spread",
        seed=2**64 - 1,
    )
    got = ps.describe("v")
    assert (got.name, got.shape, got.dtype, got.init) == ("v", (64, 3, 2), "float64", init)
    assert (got.locking, got.layout, got.seed, got.step) == ("hogwild", "spread", 2**64 - 1, 0)
    assert got.optimizer.rule == "adam" and adam.options.items() <= got.optimizer.options.items()
    assert got.slots == {"m": 6, "v": 6, "grad": 6}
    assert sum(got.shard_rows) == 64 and got.complete
    assert ps.list() == [got]


@pytest.mark.parametrize(
    ("init", "mean", "stddev"),
    [
        (1.5, 1.5, 0),
        (paramd.Uniform(2, 4), 3, 0.577),
        (paramd.Normal(1, 2), 1, 2),
        (paramd.TruncatedNormal(1, 2), 1, 1.759),
    ],
)
def test_initializers(ps, init, mean, stddev):
    v = ps.create("v", (1000, 100), init=init)
    assert_allclose([v.pull().mean(), v.pull().std()], [mean, stddev], atol=0.03)
    assert v.describe().init == init


def test_seed_chooses_the_values(ps):
    def draw(seed):
        values = ps.create("v", 8, init=paramd.Normal(), seed=seed).pull().tolist()
        ps.drop("v")
        return values

    assert draw(1) == draw(1) != draw(2)


@pytest.mark.parametrize(
    ("dtype", "pulled", "third"),
    [
        ("float32", np.float32, np.float32(1 / 3)),
        ("float64", np.float64, 1 / 3),
        ("float16", np.float16, 0.333251953125),
        ("bfloat16", np.float32, 0.333984375),
    ],
)
def test_dtypes(ps, dtype, pulled, third):
    v = ps.create("v", dtype=dtype, init=[[1 / 3, 2]], optimizer=SGD)
    v.push([[0, 1]])
    assert (v.dtype, v.shape, v.pull().dtype) == (dtype, (1, 2), pulled)
    assert v.pull().tolist() == [[third, 1]]


def test_an_option_without_an_optimizer(ps):
    v = ps.create("v", 1000, "bfloat16", init=256, rounding="nearest")
    v.assign_add(np.full(1000, 0.5))
    assert (v.pull() == 256).all()


def test_a_scalar(ps):
    v = ps.create("v", (), init=3, optimizer=SGD, locking="lock_free")
    v.push(1)
    assert v.pull().shape == () and v.pull() == 2
    assert ps.create("from_array", init=np.array(7.0)).pull() == 7


def test_the_first_creator_wins(cluster, ps):
    ps.create("w", init=[1, 2])
    with cluster.connect() as other:
        assert other.create("w", init=[3, 4]).pull().tolist() == [1, 2]
        assert other["w"].shape == (2,)
        with pytest.raises(paramd.ConflictError, match="shape"):
            other.create("w", init=[3, 4, 5])


def test_lookup_and_drop(ps):
    b, a = ps.create("b", 1), ps.create("é", 1)
    assert ps["b"] is b and "é" in ps and "c" not in ps and list(ps) == ["b", "é"]
    ps.drop(a)
    assert list(ps) == ["b"]
    with pytest.raises(KeyError):
        ps["é"]
    assert ps.create("é", 3).shape == (3,)
    with pytest.raises(paramd.NotFoundError):
        a.pull()


def test_set_step_and_slots(ps):
    v = ps.create("v", (3, 2), optimizer=paramd.Optimizer("momentum", lr=1, momentum=0.5))
    v.push([[1, 2]], ids=[1])
    v.set(lr=0.5)
    v.push([[1, 2]], ids=[1])
    assert v.step == 2 and v.describe().options["lr"] == 0.5
    assert v.slot("a").tolist() == [[0, 0], [1.5, 3], [0, 0]]
    assert v.pull(1).tolist() == [-1.75, -3.5]
    with pytest.raises(paramd.InvalidError, match="no slot 'm'; it has a"):
        v.slot("m")


def test_a_slot_with_one_value_a_row(ps):
    v = ps.create("v", (3, 2), "float16", optimizer=paramd.Optimizer("rowwise_adagrad"))
    v.push([[1, 3]], ids=[2])
    assert_array_equal(v.slot("h", [2, 0]), np.float32([5, 0]), strict=True)


def test_penalty_and_distribution(ps):
    l1 = paramd.Optimizer("sgd", penalty="l1", penalty_scale=0.5)
    assert ps.create("w", init=[1, -3], optimizer=l1).penalty() == 2
    simplex = paramd.Optimizer("sgd", projection="simplex_columns")
    chain = ps.create("chain", init=[[0.5, 0.25], [0.5, 0.75]], optimizer=simplex)
    assert_allclose(chain.distribution(), [1 / 3, 2 / 3])


@pytest.mark.parametrize(
    "arguments",
    [
        {"name": 7},
        {"name": "nul\0"},
        {"name": "\ud800"},
        {"shape": None},
        {"shape": (2.0, 3)},
        {"shape": (-1, 3)},
        {"shape": (2**64, 3)},
        {"dtype": "int32"},
        {"dtype": np.int64},
        {"init": np.zeros((3, 2))},
        {"init": "zeros"},
        {"init": None},
        {"init": 10**400},
        {"init": paramd.Normal("a", 1)},
        {"init": np.full((2, 3), 1e6), "dtype": "float16"},
        {"optimizer": "sgd"},
        {"optimizer": paramd.Optimizer("newton")},
        {"optimizer": paramd.Optimizer("sgd", lr=None)},
        {"optimizer": paramd.Optimizer("sgd", speed=1)},
        {"locking": "spin"},
        {"layout": "wide"},
        {"seed": -1},
    ],
    ids=ascii,
)
def test_a_bad_definition_is_refused(ps, arguments):
    with pytest.raises(paramd.InvalidError):
        ps.create(**{"name": "v", "shape": (2, 3)} | arguments)
    assert ps.list() == []


def test_the_memory_limit():
    with Cluster(1, "--memory-limit=1M") as cluster, cluster.connect() as ps:
        with pytest.raises(paramd.ExhaustedError):
            ps.create("v", (1000, 1000))


@pytest.mark.parametrize("kind", paramd.Error.__subclasses__())
def test_errors_survive_pickling(kind):
    copy = pickle.loads(pickle.dumps(kind("why", "maybe_applied", 1)))
    assert (type(copy), str(copy), copy.outcome, copy.shard) == (kind, "why", "maybe_applied", 1)
