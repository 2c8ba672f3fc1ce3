"""The embedding layer."""

import operator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import paramd
from paramd._definition import KEY_OPTIONS

from .graph import check_no_strategy
from .initializers import distribution_of
from .table_weight import TableWeight


def _size(name: str, given: Any) -> int:
    if not hasattr(given, "__index__") or given < 1:
        raise paramd.InvalidError(f"{name} must be a whole number above 0, not {given!r}")
    return operator.index(given)


@keras.saving.register_keras_serializable(package="paramd")
class Embedding(keras.layers.Layer):
    """Like Keras's own, with its rows on the shards.

    With `input_dim=None` it is keyed: any int64 or string is an id, and it takes the options of
    docs/keyed.md.
    """

    def __init__(
        self,
        input_dim: int | None,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: None = None,
        embeddings_constraint: None = None,
        mask_zero: bool = False,
        weights: Any = None,
        **options: Any,
    ) -> None:
        check_no_strategy()
        key_options = {name: options.pop(name) for name in KEY_OPTIONS if name in options}
        super().__init__(**options)
        self.input_dim = None if input_dim is None else _size("input_dim", input_dim)
        self.output_dim = _size("output_dim", output_dim)
        self.embeddings_initializer = keras.initializers.get(embeddings_initializer)
        self.mask_zero = self.supports_masking = mask_zero
        self.autocast = self.supports_jit = False
        if embeddings_regularizer is not None or embeddings_constraint is not None:
            raise paramd.InvalidError(
                "a paramd table takes no embeddings_regularizer or embeddings_constraint, which "
                "need all its rows at each step. Use activity_regularizer or weight_decay"
            )
        if input_dim is None:
            self._check_keyed()
        elif key_options:
            raise paramd.InvalidError(f"{min(key_options)} needs a keyed table: input_dim=None")
        with keras.name_scope(self.name):
            self.embeddings = TableWeight(
                self.input_dim, output_dim, self.dtype, self.embeddings_initializer, key_options
            )
        self.embeddings.trainable = self.trainable
        self.built = True
        if weights is not None:
            is_list = isinstance(weights, list) and len(weights) == 1
            self.embeddings.assign(weights[0] if is_list else weights)

    def _check_keyed(self) -> None:
        if distribution_of(self.embeddings_initializer) is None:
            raise paramd.InvalidError(
                "the shards draw a keyed table's rows, and know only the initializers "
                "RandomUniform, RandomNormal, TruncatedNormal, Zeros, Ones and a Constant number"
            )
        if self.dtype_policy.name == "mixed_float16":
            raise paramd.InvalidError(
                "mixed_float16 brings Keras's LossScaleOptimizer, which needs a whole table's "
                "gradient, and a keyed table has none. Use mixed_bfloat16"
            )

    @property
    def variable(self) -> paramd.Variable:
        return self.embeddings.on_servers().variable

    def call(self, inputs: Any) -> Any:
        if isinstance(inputs, tf.SparseTensor):
            raise paramd.InvalidError("a paramd table takes dense or ragged ids, not sparse ones")
        if isinstance(inputs, tf.RaggedTensor):
            return inputs.with_flat_values(self.call(inputs.flat_values))
        return tf.cast(self.embeddings.look_up(self._ids(inputs)), self.compute_dtype)

    def _ids(self, inputs: Any) -> Any:
        if self.input_dim is not None:
            if inputs.dtype == tf.string:
                raise paramd.InvalidError("strings as ids need a keyed table: input_dim=None")
            ids = tf.cast(inputs, tf.int64)
            # Keras counts these from the end.
            return tf.where((ids < 0) & (ids >= -self.input_dim), ids + self.input_dim, ids)
        if inputs.dtype == tf.string:
            return inputs
        if inputs.dtype not in (tf.int64, tf.uint64):  # a keras.Input casts with no warning
            raise paramd.InvalidError(
                f"a keyed table's ids are 64-bit integers or strings, since {inputs.dtype.name} "
                "would merge large ones. Give the model a keras.Input with dtype='int64'"
            )
        return (tf.bitcast if inputs.dtype == tf.uint64 else tf.cast)(inputs, tf.int64)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if not self.mask_zero:
            return None
        if isinstance(inputs, keras.KerasTensor):
            return keras.KerasTensor(inputs.shape, "bool")
        return tf.not_equal(inputs, tf.zeros((), inputs.dtype))  # of strings, the empty one

    def compute_output_shape(self, input_shape: Any) -> Any:
        return (*input_shape, self.output_dim)

    def compute_output_spec(self, inputs: Any) -> Any:
        shape, ragged = self.compute_output_shape(inputs.shape), getattr(inputs, "ragged", False)
        return keras.KerasTensor(shape, self.compute_dtype, ragged=ragged)

    def save_own_variables(self, store: Any) -> None:
        """A fixed table is stored as Keras's layer is, so each can load the other's file."""
        keys, store["0"] = self.embeddings.contents()
        if keys is not None:
            store["keys"] = keys

    def load_own_variables(self, store: Any) -> None:
        if "0" not in store.keys():
            raise paramd.InvalidError(f"the file has no rows for {self.name}")
        keys = np.array(store["keys"]) if "keys" in store.keys() else None
        self.embeddings.load(keys, np.array(store["0"]))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **self.embeddings.key_options,
            "input_dim": self.input_dim,
            "output_dim": self.output_dim,
            "embeddings_initializer": keras.initializers.serialize(self.embeddings_initializer),
            "mask_zero": self.mask_zero,
        }
