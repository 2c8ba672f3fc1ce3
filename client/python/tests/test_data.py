"""Pulls, pushes, writes and batches, with every kind of array that callers have."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import paramd
from support import SGD

TABLE = np.arange(600, dtype=np.float32).reshape(100, 3, 2)
GRADIENT = np.arange(12.0).reshape(2, 3, 2)


@pytest.fixture
def table(ps):
    return ps.create("table", init=TABLE, optimizer=SGD, layout="spread")


@pytest.fixture
def w(ps):
    return ps.create("w", 2, optimizer=SGD)


def unaligned(array):
    return np.frombuffer(b"-" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "ids",
    [
        7,
        [],
        [99, 0, 99],
        (1, 2),
        [[1, 2], [3, 4]],
        range(10, 90),
        range(9, 0, -3),
        range(5, 5),
        np.arange(20)[::-3],
        np.arange(6).reshape(2, 3).T,
        unaligned(np.arange(3)),
        *(np.array([3, 1], dtype) for dtype in ("i1", "u2", "i4", "u4", "u8", ">i4")),
    ],
    ids=repr,
)
def test_ids_of_any_shape_and_type(table, ids):
    index = np.asarray(ids, np.int64)
    assert_array_equal(table.pull(ids), TABLE[index], strict=True)
    table.push(np.ones((*index.shape, 3, 2)), ids)
    expected = TABLE.copy()
    np.subtract.at(expected, index, 1)
    assert_array_equal(table.pull(), expected)


@pytest.mark.parametrize(
    "gradient",
    [
        GRADIENT.tolist(),
        np.asfortranarray(GRADIENT, np.float32),
        np.repeat(GRADIENT, 2, axis=2).astype(np.float16)[..., ::2],
        unaligned(GRADIENT.astype(np.float32)),
        memoryview(GRADIENT),
        *(GRADIENT.astype(dtype) for dtype in ("f2", "f4", "f8", ">f4", "i8", np.longdouble)),
    ],
)
def test_gradients_of_any_layout_and_type(table, gradient):
    table.push(gradient, ids=[4, 50])
    assert_array_equal(table.pull([4, 50]), TABLE[[4, 50]] - GRADIENT)


def test_torch_tensors(ps, table):
    torch = pytest.importorskip("torch")
    ids = torch.tensor([4, 0, 50])[::2]
    gradient = torch.tensor(GRADIENT, requires_grad=True)
    strided = gradient.mT.contiguous().mT
    tensors = [gradient, gradient.float(), gradient.half(), gradient.bfloat16(), strided.bfloat16()]
    for tensor in tensors:
        table.push(tensor, ids)
    expected = TABLE[[4, 50]] - len(tensors) * GRADIENT
    for dtype in (torch.float32, torch.bfloat16):
        out = torch.empty(2, 3, 2, dtype=dtype, requires_grad=True)
        assert table.pull(ids.int(), out=out) is out
        assert torch.equal(out, torch.tensor(expected).to(dtype))
    v = ps.create("v", gradient.shape, torch.bfloat16, init=gradient.bfloat16())
    assert_array_equal(v.pull(), GRADIENT)
    for unreadable in (gradient.to_sparse(), gradient.to("meta")):
        with pytest.raises(paramd.InvalidError):
            table.push(unreadable, ids)


def test_contiguous_arrays_are_not_copied(ps):
    v = ps.create("v", (100_000, 4), optimizer=SGD)
    ids, gradient = np.arange(100_000, dtype=np.int32), np.ones(v.shape, np.float32)
    gradient.flags.writeable = False
    half, out = gradient.astype(np.float16), np.empty_like(gradient)
    tracemalloc.start()
    try:
        v.push(gradient, ids)
        ps.push({v: half})
        assert v.pull(ids, out=out) is out
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < ids.nbytes / 10 and (out == -2).all()


def test_several_variables_in_one_call(ps, table, w):
    ps.push({table: ([1, 1], GRADIENT), w: [1, 2]}, lr=0.5)
    out = np.empty(2, np.float32)
    pulled = ps.pull({table: [1], w: None}, out={w: out})
    assert_array_equal(pulled[ps["table"]], [TABLE[1] - GRADIENT.sum(0) / 2])
    assert pulled[w] is out and out.tolist() == [-0.5, -1]
    assert ps.push_pull({w: [1, 1]}, {w: None})[w].tolist() == [-1.5, -2]


def test_a_batch_pushes_then_writes_then_pulls(ps, w):
    pulled, written, pushed = ps.run(
        [
            paramd.Pull(w),
            paramd.Write(w, [10], ids=[0], kind="add", result=True),
            paramd.Push(w, [1, 2], lr=2),
        ]
    )
    assert (pulled.tolist(), written.tolist(), pushed) == ([8, -4], [8], None)
    assert ps.run([]) == []


def test_direct_writes(w):
    assert w.assign([1, 2]) is None
    assert w.assign_add([2, 2], result=True).tolist() == [3, 4]
    assert w.assign_sub([1], range(1, 2), result=True).tolist() == [3]
    assert w.scatter_update([0, 0], [7, 8], result=True).tolist() == [8, 8]
    assert w.scatter_add([1, 1], [1, 2], result=True).tolist() == [6, 6]
    assert w.scatter_sub([0], [4], result=True).tolist() == [4]
    assert w.moving_average([8, 2], decay=0.75, result=True).tolist() == [5, 5]
    assert w.assign_add(np.float16([4096, 0]), result=True).tolist() == [4101, 5]
    assert w.step == 0


@pytest.mark.parametrize(
    ("wire", "third"), [("float16", 0.333251953125), ("bfloat16", 0.333984375)]
)
def test_the_16_bit_wire(w, wire, third):
    w.push([-1 / 3, 0], wire=wire)
    w.push([0, -1 / 3])
    assert w.pull().tolist() == [third, np.float32(1 / 3)]
    assert w.pull(wire=wire).tolist() == [third, third]


def test_clipping_spans_variables(ps, w):
    other = ps.create("other", 1, optimizer=SGD)
    ps.push({w: [3, 0], other: [4]}, clip_global_norm=1)
    assert_allclose([*w.pull(), *other.pull()], [-0.6, 0, -0.8], rtol=1e-6)


def test_threads_share_a_client(w):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(w.push, [[1, 2]] * 800))
    assert w.pull().tolist() == [-800, -1600]


REFUSED = {
    "transposed": lambda ps, v: v.push(np.ones((2, 2, 3)), [0, 1]),
    "flattened": lambda ps, v: v.push(np.ones(600)),
    "flattened write": lambda ps, v: v.assign(np.ones((100, 6))),
    "float ids": lambda ps, v: v.pull([1.0]),
    "a mask": lambda ps, v: v.pull([True, False]),
    "a slice": lambda ps, v: v.pull(slice(3)),
    "negative id": lambda ps, v: v.pull([-1]),
    "id past the end": lambda ps, v: v.push(GRADIENT, [0, 100]),
    "id that would wrap": lambda ps, v: v.pull(np.uint64([2**64 - 1])),
    "huge id": lambda ps, v: v.pull([2**70]),
    "huge range": lambda ps, v: v.pull(range(2**70)),
    "huge range with a step": lambda ps, v: v.pull(range(0, 2**40, 2)),
    "huge range in a push": lambda ps, v: v.push(GRADIENT, range(2**40)),
    "ragged": lambda ps, v: v.push([[1], [1, 2]]),
    "text": lambda ps, v: v.push(GRADIENT.astype(str), [0, 1]),
    "complex": lambda ps, v: v.push(GRADIENT + 1j, [0, 1]),
    "nan": lambda ps, v: v.push(GRADIENT * np.nan, [0, 1]),
    "overflow": lambda ps, v: v.push(GRADIENT * 1e300, [0, 1]),
    "lr": lambda ps, v: v.push(TABLE, lr="fast"),
    "wire": lambda ps, v: v.push(TABLE, wire="int8"),
    "norm of zero": lambda ps, v: v.push(TABLE, clip_global_norm=0),
    "decay": lambda ps, v: v.moving_average(TABLE + 1, 2),
    "out of float64": lambda ps, v: v.pull(out=np.empty(v.shape)),
    "out of integers": lambda ps, v: v.pull(out=np.empty(v.shape, np.uint16)),
    "out strided": lambda ps, v: v.pull(out=np.empty(v.shape, np.float32)[::-1]),
    "out read-only": lambda ps, v: v.pull(out=np.broadcast_to(TABLE, v.shape)),
    "out flattened": lambda ps, v: v.pull(out=np.empty(600, np.float32)),
    "out a list": lambda ps, v: v.pull(out=TABLE.tolist()),
    "a name as key": lambda ps, v: ps.pull({"table": None}),
    "a name in a write": lambda ps, v: ps.run([paramd.Write("table", TABLE)]),
    "no dict": lambda ps, v: ps.pull([v]),
    "long tuple": lambda ps, v: ps.push({v: (1, 2, 3)}),
    "no item": lambda ps, v: ps.run([v]),
    "second item": lambda ps, v: ps.run([paramd.Push(v, TABLE), paramd.Pull(v, [100])]),
}


@pytest.mark.parametrize("call", REFUSED.values(), ids=REFUSED)
def test_a_bad_call_changes_nothing(ps, table, call):
    with pytest.raises(paramd.InvalidError) as caught:
        call(ps, table)
    assert (caught.value.code, caught.value.outcome) == ("invalid", "not_applied")
    assert_array_equal(table.pull(), TABLE)
    assert table.step == 0


def test_a_variable_of_a_closed_client(cluster, ps):
    with cluster.connect() as other:
        foreign = other.create("w", 2)
    with pytest.raises(paramd.InvalidError, match="another client"):
        ps.pull({foreign: None})
    with pytest.raises(paramd.InvalidError, match="closed"):
        foreign.pull()
