"""Everyday Keras code gives Keras's result on paramd, or an error that names the cause."""

import os
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("tensorflow")

import keras
import tensorflow as tf
from keras import optimizers

import paramd
import paramd.tensorflow as ptf
from keras_models import (
    ROWS,
    WIDTH,
    SummingEmbedding,
    assert_same,
    fit,
    local_model,
    make_data,
    make_model,
    on_paramd,
)
from support import all_keys

DECAY = optimizers.schedules.ExponentialDecay(0.05, 2, 0.5)
OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True}),
    ("SGD", {"weight_decay": 0.1, "clipnorm": 0.1}),
    ("SGD", {"clipvalue": 0.01}),
    ("Adam", {"global_clipnorm": 0.1}),
    ("Adam", {"amsgrad": True, "beta_2": 0.5, "epsilon": 1e-3}),
    ("AdamW", {"weight_decay": 0.1, "beta_1": 0.8}),
    ("Adamax", {"beta_2": 0.9, "epsilon": 1e-3}),
    ("Nadam", {"weight_decay": 0.1}),
    ("Adadelta", {"rho": 0.8, "epsilon": 1e-3}),
    ("Lion", {"beta_1": 0.7, "weight_decay": 0.1}),
    ("Adagrad", {"epsilon": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"centered": True, "momentum": 0.5, "epsilon": 1e-3}),
    ("Ftrl", {"beta": 0.1, "l1_regularization_strength": 1e-3, "l2_regularization_strength": 0.1}),
    ("Ftrl", {"learning_rate_power": -0.3, "l2_shrinkage_regularization_strength": 0.1}),
]


def pair(ps, make_optimizer, **options):
    ours = make_model(**options)
    on_paramd(ps, ours, make_optimizer())
    return ours, local_model(make_optimizer(), **options)


@pytest.mark.parametrize("kind, options", OPTIMIZERS, ids=str)
def test_fit_matches_keras_under_a_schedule(ps, kind, options):
    ours, theirs = pair(ps, lambda: getattr(optimizers, kind)(DECAY, **options))
    first = ours.get_weights()
    losses = [fit(model, make_data(), epochs=2)["loss"] for model in (ours, theirs)]
    assert_same(ours, theirs)
    assert_same(*losses)
    assert np.abs(ours.get_weights()[0] - first[0]).max() > 1e-4
    assert_same([ps["model/dense.kernel"].pull()], theirs.get_weights()[1:2])


@pytest.mark.parametrize("make", [lambda: optimizers.SGD(0.1, momentum=0.5), optimizers.Lion])
def test_repeated_ids_match_where_keras_sums_them(ps, make):
    ours, theirs = pair(ps, make)
    for model in ours, theirs:
        fit(model, make_data(repeats=True))
    assert_same(ours, theirs)


@pytest.mark.parametrize(
    "make", [lambda: optimizers.Adam(0.05), lambda: optimizers.SGD(0.5, clipnorm=0.1)]
)
def test_repeats_that_keras_would_not_sum_need_consent(ps, make):
    data = make_data(repeats=True)
    refused, ours = make_model(), make_model()
    on_paramd(ps, refused, make(), name="refused")
    with pytest.raises(tf.errors.OpError, match="sum_repeats=True"):
        fit(refused, data)
    on_paramd(ps, ours, make(), sum_repeats=True)
    summing, plain = local_model(make(), SummingEmbedding), local_model(make())
    for model in ours, summing, plain:
        fit(model, data)
    assert_same(ours, summing)
    # If this fails, Keras has begun to sum them, and the refusal can go.
    assert np.abs(plain.get_weights()[0] - summing.get_weights()[0]).max() > 1e-4


def test_masked_padding_and_negative_ids(ps):
    ids, labels = make_data()
    ids[:, 2], ids[:, 0] = 0, ids[:, 0] - ROWS
    ours, theirs = pair(ps, lambda: optimizers.Adam(0.05), mask_zero=True)
    for model in ours, theirs:
        fit(model, (ids, labels))
    assert_same(ours, theirs)


@pytest.mark.parametrize("bad", [ROWS, -ROWS - 1])
def test_an_id_out_of_range_is_an_error(ps, bad):
    model = make_model()
    ptf.Worker(model, ps, start="fresh")
    with pytest.raises(paramd.InvalidError, match=str(bad)):
        model(np.array([[1, 2, bad]]))


def test_ids_of_any_shape_and_type(ps):
    rows = np.arange(20.0).reshape(5, 4)
    layer = ptf.Embedding(5, 4, weights=[rows])
    ptf.Worker(layer, ps, start="loaded")
    for ids in np.int32(3), np.zeros((0, 2), int), np.ones((2, 1, 3), np.uint8), np.float32([2.5]):
        for call in layer, tf.function(layer):
            np.testing.assert_array_equal(call(tf.constant(ids)), rows[ids.astype(int)])
    ragged = layer(tf.ragged.constant([[1, 2], [], [4]]))
    assert ragged.to_list() == [rows[[1, 2]].tolist(), [], rows[[4]].tolist()]
    with pytest.raises(paramd.InvalidError, match="sparse"):
        layer(tf.sparse.from_dense([[1, 0]]))


@pytest.mark.parametrize(
    "options", [{"run_eagerly": True}, {"steps_per_execution": 4}, {"jit_compile": True}], ids=str
)
@pytest.mark.filterwarnings("ignore:Model doesn't support `jit_compile")
def test_ways_of_running(ps, options):
    ours, theirs = make_model(), local_model(optimizers.Adam(0.05))
    worker = ptf.Worker(ours, ps, start="fresh")
    ours.compile(ptf.Optimizer(worker, optimizers.Adam(0.05)), "mse", **options)
    for model in ours, theirs:
        fit(model, make_data(11))
    assert_same(ours, theirs)


def test_callbacks_change_the_rate_and_restore_the_best_weights(ps):
    ours, theirs = pair(ps, lambda: optimizers.SGD(0.1, momentum=0.9))
    for model in ours, theirs:
        stopping = keras.callbacks.EarlyStopping(
            "loss", 0, 2, mode="max", restore_best_weights=True
        )
        halving = keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
        assert len(fit(model, make_data(), epochs=5, callbacks=[stopping, halving])["loss"]) < 5
        fit(model, make_data(seed=1))
    assert_same(ours, theirs)


def test_options_may_be_set_on_either_optimizer(ps):
    ours, inner = make_model(), optimizers.AdamW(0.05, weight_decay=0.5)
    on_paramd(ps, ours, inner)
    theirs = local_model(optimizers.AdamW(0.05, weight_decay=0.5))
    for model, given in (ours, inner), (theirs, theirs.optimizer):
        given.exclude_from_weight_decay([model.layers[0].embeddings], ["kernel"])
        given.learning_rate = 0.02
        model.optimizer.beta_1 = 0.5
        model.optimizer.iterations.assign(7)
        fit(model, make_data())
    assert_same(ours, theirs)
    assert int(ours.optimizer.iterations) == 13


def test_freezing_and_compiling_again(ps):
    ours, theirs = make_model(trainable=False), make_model(keras.layers.Embedding, trainable=False)
    worker, first = ptf.Worker(ours, ps, start="fresh"), ours.get_weights()
    earlier = None
    for is_trainable in False, True, True:
        earlier = getattr(ours, "optimizer", None)
        for model, wrap in (ours, lambda e: ptf.Optimizer(worker, e)), (theirs, lambda e: e):
            model.layers[0].trainable = is_trainable
            model.compile(wrap(optimizers.Adam(DECAY)), "mse")
            fit(model, make_data())
        assert_same(ours, theirs)
        assert np.array_equal(ours.get_weights()[0], first[0]) != is_trainable
    with pytest.raises(paramd.InvalidError, match="a later paramd Optimizer"):
        earlier.apply([tf.ones(1)], ours.trainable_weights[-1:])


def test_statistics_regularizers_and_keras_own_embedding(ps):
    def make():
        options = {"between": keras.layers.BatchNormalization, "activity_regularizer": "l2"}
        model = make_model(keras.layers.Embedding, **options)
        model.layers[-1].kernel.regularizer = keras.regularizers.L2(0.1)
        return model

    ours, theirs = make(), make()
    on_paramd(ps, ours, optimizers.Adagrad(0.05))
    theirs.compile(optimizers.Adagrad(0.05), "mse")
    for model in ours, theirs:
        fit(model, make_data())
    assert_same(ours, theirs)
    assert_same([ps["model/batch_normalization.moving_mean"].pull()], theirs.get_weights()[3:4])


def test_a_loop_of_your_own(ps):
    """Two lookups in a step, a tape that is not applied, a branch, and a weight that rests."""
    ours, theirs = pair(ps, lambda: optimizers.Adam(0.05))
    ids, _ = make_data(4)
    for model in ours, theirs:
        inner = tf.function(model)

        @tf.function
        def step(batch, count, model=model, inner=inner):
            with tf.GradientTape() as unused:
                other = tf.reduce_sum(model(batch[::-1]))
            with tf.GradientTape() as tape:
                second = tf.cond(
                    batch[0, 0] > 10, lambda: model(batch[2:]), lambda: tf.ones((2, 1))
                )
                loss = tf.reduce_sum((inner(batch[:2]) - second) ** 2 + model(batch[:2] * 0) * 0)
            weights = model.trainable_weights[:count]
            model.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
            return unused.gradient(other, weights)[0]

        for batch, count in zip(ids.reshape(4, 4, 3), (3, 1, 3, 3), strict=True):
            assert isinstance(step(tf.constant(batch), count), tf.IndexedSlices)
    assert_same(ours, theirs)
    assert ours.layers[0].variable.step == 4


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "float64"])
def test_dtype_policies(ps, policy):
    keras.config.set_dtype_policy(policy)
    try:
        ours, theirs = pair(ps, lambda: optimizers.SGD(0.05))
    finally:
        keras.config.set_dtype_policy("float32")
    for model in ours, theirs:
        fit(model, make_data(), epochs=2)
    assert_same(ours, theirs)
    assert int(ours.optimizer.iterations) == int(theirs.optimizer.iterations) > 0


def test_loss_scaling_skips_steps_that_overflow(ps):
    ours, theirs = make_model(), make_model(keras.layers.Embedding)
    worker = ptf.Worker(ours, ps, start="fresh")
    ids, labels = make_data()
    labels[5] = np.inf
    for model, inner in (ours, ptf.Optimizer(worker, "adam")), (theirs, optimizers.Adam()):
        model.compile(optimizers.LossScaleOptimizer(inner), "mse")
        fit(model, (ids, labels))
    assert_same(ours, theirs)
    assert ours.layers[0].variable.step == 5


def test_loss_scaling_fails_on_a_keyed_table(ps):
    model = make_model(rows=None)
    optimizer = ptf.Optimizer(ptf.Worker(model, ps, start="fresh"), "sgd")
    model.compile(optimizers.LossScaleOptimizer(optimizer), "mse")
    with pytest.raises((ValueError, tf.errors.OpError), match="Fill"):
        fit(model, make_data())


def test_a_fixed_loss_scale(ps):
    ours = make_model()
    on_paramd(ps, ours, optimizers.SGD(0.1, loss_scale_factor=128.0))
    theirs = local_model(optimizers.SGD(0.1, loss_scale_factor=128.0), SummingEmbedding)
    for model in ours, theirs:
        fit(model, make_data())
    assert_same(ours, theirs)


def test_one_optimizer_for_tables_and_another_for_the_rest(ps):
    ours, theirs = make_model(), make_model(keras.layers.Embedding)
    worker = ptf.Worker(ours, ps, start="fresh")
    for model, wrap in (ours, lambda e: ptf.Optimizer(worker, e)), (theirs, lambda e: e):
        by_path = {".*embeddings": wrap(optimizers.Adagrad(0.5))}
        both = optimizers.OptimizerMap(wrap(optimizers.Adam(0.05)), by_path)
        model.compile(optimizers.MultiOptimizer(both), "mse")
        fit(model, make_data())
    assert_same(ours, theirs)
    assert ps.describe("model/words.embeddings").optimizer.rule == "adagrad"


@pytest.mark.parametrize("kind", [optimizers.AdamW, optimizers.Ftrl, optimizers.RMSprop])
def test_a_keyed_table_trains_as_a_fixed_one_and_only_steps_make_keys(ps, kind):
    ids, labels = make_data(repeats=True)
    keys = ids * (2**57 + 1) - 2**62
    keyed, fixed = (make_model(rows=e, embeddings_initializer="ones") for e in (None, ROWS))
    for name, model, given in ("keyed", keyed, keys), ("fixed", fixed, ids):
        on_paramd(ps, model, kind(0.05), name=name, lazy=True, sum_repeats=True)
        fit(model, (given, labels), validation_data=(given[:4] // 2, labels[:4]))
    assert_same([keyed.predict(keys, verbose=0)], [fixed.predict(ids, verbose=0)])
    keyed.predict(keys + 1, verbose=0)
    assert all_keys(keyed.layers[0].variable) == sorted(set(keys.flat))
    assert keyed.layers[0].variable.step == 6
    idle = np.setdiff1d(range(ROWS), ids)
    assert len(idle) and (fixed.get_weights()[0][idle] == 1).all()


@pytest.mark.parametrize("rows", [ROWS, None])
def test_gradients_through_control_flow(ps, rows):
    table, ids = ptf.Embedding(rows, 1), tf.constant([3, 5, 3], tf.int64)
    optimizer = ptf.Optimizer(ptf.Worker(table, ps, start="fresh"), optimizers.SGD(1.0))

    def step(forward, edit=lambda gradient: gradient):
        before = table(ids[:2]).numpy()
        tf.function(lambda: train(forward, edit), autograph=False)()
        return (before - table(ids[:2]).numpy()).round(5).ravel().tolist()

    def train(forward, edit):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(forward())
        optimizer.apply([edit(tape.gradient(loss, table.embeddings))], table.weights)

    def branch(limit):
        return tf.cond(tf.identity(ids)[0] > limit, lambda: table(ids), lambda: tf.ones((3, 1)))

    assert step(lambda: branch(0)) == [2, 1]
    assert step(lambda: branch(9) + table(ids[1:2])) == [0, 3]
    with pytest.raises(paramd.InvalidError, match="while_loop"):
        step(lambda: tf.map_fn(table, ids, fn_output_signature=tf.float32))
    if rows:
        assert step(lambda: table(ids), tf.convert_to_tensor) == [2, 1]
    else:
        with pytest.raises((ValueError, tf.errors.OpError)):
            step(lambda: table(ids), tf.convert_to_tensor)
    with tf.GradientTape() as tape:
        loss = tf.function(table)(ids)
    assert tape.gradient(loss, table.embeddings).indices.numpy().tolist() == [3, 5, 3]


def test_strings_as_keys(ps):
    table = ptf.Embedding(None, 1, "zeros", mask_zero=True, admit_after=2)
    pooling = keras.layers.GlobalAveragePooling1D()
    model = keras.Sequential([keras.Input((2,), dtype="string"), table, pooling])
    on_paramd(ps, model, optimizers.SGD(0.25))
    words = tf.constant([["köln", ""]])
    for _ in range(2):
        model.train_on_batch(words, np.ones((1, 1)))
    assert table.variable.pull(paramd.string_keys(["köln", "bonn"])).tolist() == [[0.5], [0]]
    assert model.predict(words, verbose=0).tolist() == [[0.5]]


def test_initializers(ps):
    make = lambda kind: make_model(kind, embeddings_initializer="orthogonal")  # noqa: E731
    model = make(ptf.Embedding)
    ptf.Worker(model, ps, start="fresh")
    assert_same(model, make(keras.layers.Embedding), 0)
    large = ptf.Embedding(2**19, 4, keras.initializers.RandomNormal(1, 2, seed=3))
    ptf.Worker(large, ps, start="fresh", name="large")
    described = large.variable.describe()
    assert (described.init, described.seed) == (paramd.Normal(1, 2), 3)
    with pytest.warns(RuntimeWarning, match="lazy=True"):
        worker = ptf.Worker(large, ps, start="resume", name="large")
        ptf.Optimizer(worker, "adam").build(large.weights)


class Custom(optimizers.SGD):
    pass


@pytest.mark.parametrize(
    "make, options, cause",
    [
        (Custom, {}, "Custom cannot run"),
        (optimizers.Lamb, {}, "Lamb cannot run"),
        (lambda: optimizers.SGD(use_ema=True), {}, "use_ema"),
        (lambda: optimizers.SGD(gradient_accumulation_steps=2), {}, "gradient_accumulation"),
        (lambda: optimizers.Ftrl(weight_decay=0.1), {}, "weight_decay"),
        (optimizers.Adam, {"rows": None}, "lazy=True"),
        (lambda: optimizers.SGD(weight_decay=0.1), {"rows": None}, "lazy=True"),
        (optimizers.RMSprop, {"rows": None}, "lazy=True"),
        (optimizers.SGD, {"embeddings_regularizer": "l2"}, "embeddings_regularizer"),
        (optimizers.SGD, {"embeddings_constraint": "unit_norm"}, "embeddings_constraint"),
        (
            optimizers.SGD,
            {"between": lambda: keras.layers.Dense(2, bias_constraint="non_neg")},
            "constraint of",
        ),
        (optimizers.SGD, {"rows": None, "embeddings_initializer": "he_normal"}, "initializers"),
        (optimizers.SGD, {"rows": None, "dtype": "mixed_float16"}, "mixed_bfloat16"),
        (optimizers.SGD, {"dtype": "float16"}, "mixed_float16"),
        (optimizers.SGD, {"max_rows": 5}, "max_rows needs a keyed table"),
        (optimizers.SGD, {"rows": 0}, "input_dim"),
    ],
)
def test_what_is_refused(ps, make, options, cause):
    with pytest.raises(paramd.InvalidError, match=cause):
        model = make_model(**options)
        on_paramd(ps, model, make())
        fit(model, make_data())


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_keys_may_not_pass_through_a_narrower_dtype(ps, dtype):
    model = keras.Sequential([keras.Input((1,), dtype=dtype), ptf.Embedding(None, 2)])
    ptf.Worker(model, ps, start="fresh")
    with pytest.raises(paramd.InvalidError, match="dtype='int64'"):
        model.predict(np.array([[2**40 + 1]]), verbose=0)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("embedding", [ptf.Embedding, keras.layers.Embedding])
def test_a_plain_optimizer_is_refused(ps, optimizer, embedding):
    model = make_model(embedding)
    ptf.Worker(model, ps, start="fresh")
    model.compile(optimizer, "mse")
    with pytest.raises(paramd.InvalidError, match="paramd.tensorflow.Optimizer"):
        fit(model, make_data())


def test_what_needs_the_rows_in_tensorflow_is_refused(ps, tmp_path):
    model = make_model()
    on_paramd(ps, model, "sgd")
    weight, ids = model.layers[0].embeddings, make_data()[0]
    model(ids)
    for use, cause in [
        (lambda: tf.matmul(tf.ones((1, WIDTH)), weight, transpose_b=True), "on the shards"),
        (lambda: keras.ops.transpose(weight), "on the shards"),
        (lambda: weight[0], "on the shards"),
        (lambda: weight.assign_add(np.ones((ROWS, WIDTH), np.float32)), "on the shards"),
        (lambda: model.export(tmp_path / "saved", verbose=False), "SavedModel"),
        (lambda: tf.train.Checkpoint(model.layers[0]).save(tmp_path / "a"), "save_job"),
        (lambda: tf.train.Checkpoint(model.optimizer).save(tmp_path / "b"), "save_job"),
        (lambda: tf.function(model, jit_compile=True)(ids), "XLA"),
        (lambda: keras.models.clone_model(model), "before compile"),
        (lambda: keras.models.clone_model(make_model())(ids), "has no rows yet"),
    ]:
        with pytest.raises(Exception, match=cause):  # AutoGraph changes an error's class
            use()


def test_a_strategy_is_refused(ps):
    model = make_model()
    ptf.Worker(model, ps, start="fresh")
    with tf.distribute.OneDeviceStrategy("/cpu:0").scope():
        for use in make_model, lambda: model(make_data()[0]):
            with pytest.raises(paramd.InvalidError, match="strategy"):
                use()
        dense = make_model(keras.layers.Embedding)
    with pytest.raises(paramd.InvalidError, match="strategy"):
        ptf.Worker(dense, ps, start="fresh")


def test_another_backend_is_refused():
    pytest.importorskip("jax")
    command = [sys.executable, "-c", "import paramd.tensorflow"]
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "needs Keras's TensorFlow backend, not jax" in result.stderr
