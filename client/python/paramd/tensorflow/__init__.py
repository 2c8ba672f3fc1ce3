"""Trains Keras models on paramd. docs/tensorflow.md is the guide."""

import keras

import paramd

if keras.backend.backend() != "tensorflow":
    raise paramd.UnsupportedError(
        f"paramd.tensorflow needs Keras's TensorFlow backend, not {keras.backend.backend()}: "
        "set KERAS_BACKEND=tensorflow"
    )

from .embedding import Embedding
from .optimizer import Optimizer
from .worker import Worker

__all__ = ["Embedding", "Optimizer", "Worker"]
