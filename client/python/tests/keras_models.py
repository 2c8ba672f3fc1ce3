"""Small Keras models, each made both of Keras's own layers and on paramd."""

import keras
import numpy as np
import tensorflow as tf

import paramd.tensorflow as ptf

ROWS, WIDTH = 40, 4


def make_model(embedding=ptf.Embedding, rows=ROWS, *, between=None, **options):
    """Whichever the layer, the first weights are the same."""
    keras.utils.set_random_seed(0)
    layers = [
        keras.Input((3,), dtype="int64"),
        embedding(rows, WIDTH, name="words", **options),
        keras.layers.GlobalAveragePooling1D(),
        *([between()] if between else []),
        keras.layers.Dense(1),
    ]
    return keras.Sequential(layers)


def make_data(steps=6, *, repeats=False, seed=0):
    """Batches of 4. Without `repeats`, no batch has an id twice."""
    random = np.random.default_rng(seed)
    ids = [random.choice(ROWS, (4, 3), replace=repeats) for _ in range(steps)]
    return np.concatenate(ids), random.normal(size=(4 * steps, 1)).astype(np.float32)


def fit(model, data, **options):
    return model.fit(*data, **{"batch_size": 4, "shuffle": False, "verbose": 0, **options}).history


def on_paramd(server, model, optimizer, *, start="fresh", lazy=False, sum_repeats=False, **options):
    """Compiles the model, and returns its Worker."""
    worker = ptf.Worker(model, server, start=start, **options)
    model.compile(ptf.Optimizer(worker, optimizer, lazy=lazy, sum_repeats=sum_repeats), "mse")
    return worker


def local_model(optimizer, embedding=keras.layers.Embedding, **options):
    model = make_model(embedding, **options)
    model.compile(optimizer, "mse")
    return model


class SummingEmbedding(keras.layers.Embedding):
    """Its gradient is dense, so the optimizer sees each id's sum."""

    def call(self, inputs):
        return tf.one_hot(inputs, self.input_dim) @ self.embeddings


def assert_same(ours, theirs, tolerance=1e-5):
    ours, theirs = (e if isinstance(e, list) else e.get_weights() for e in (ours, theirs))
    for mine, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine, expected, rtol=0, atol=tolerance, equal_nan=False)
