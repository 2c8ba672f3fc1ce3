"""The Keras weight that stands for a table, whose rows are on the shards."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import keras
import numpy as np
import tensorflow as tf

import paramd
from paramd._arrays import Array
from paramd._definition import OptionValue

from .graph import call_python, check_not_differentiating_a_loop

if TYPE_CHECKING:
    from .variables import Table


def _refuse(*_: object, **__: object) -> NoReturn:
    raise paramd.InvalidError(
        "a paramd table's rows are on the shards, so TensorFlow cannot compute with its "
        "weight, or put it in a SavedModel or a tf.train.Checkpoint. To train it, wrap the "
        "optimizer in paramd.tensorflow.Optimizer. To read rows, call the layer. To save it, "
        "use Worker.save_job or model.save_weights"
    )


class _Absent:
    """The weight's `value`. Keras may tell weights apart by it, and any other use is an error."""

    def __init__(self, unique_id: str) -> None:
        self._unique_id = unique_id

    def __getattr__(self, name: str) -> NoReturn:
        if name == "_distributed_container":  # which Keras asks for on the way to the id
            raise AttributeError(name)
        _refuse()


class TableWeight(keras.Variable):
    """Tapes watch a variable with no rows, and lookups give it IndexedSlices as its gradient.

    So TensorFlow itself adds up a table's lookups, and keeps apart those of different tapes.
    """

    def __init__(
        self,
        rows: int | None,
        width: int,
        dtype: str,
        initializer: Any,
        key_options: dict[str, OptionValue],
    ) -> None:
        self.is_keyed = rows is None
        self.initializer = initializer
        self.key_options = key_options
        self.loaded: tuple[Array | None, Array] | None = None  # keys and rows, until a Worker comes
        self.table: Table | None = None
        super().__init__("zeros", (rows or 0, width), dtype, autocast=False, name="embeddings")

    def _initialize_with_initializer(self, _: object) -> None:
        with tf.init_scope():
            self._value = tf.Variable(tf.zeros((0, self.shape[1]), self.dtype))
        # model.export finds this variable in the graph, and would write a model that cannot run.
        self._value._export_to_saved_model_graph = _refuse

    @property
    def value(self) -> _Absent:
        return _Absent(self._value._unique_id)

    @property
    def handle(self) -> Any:
        return self._value.handle

    __tf_tensor__ = _refuse

    def __repr__(self) -> str:
        rows = None if self.is_keyed else self.shape[0]
        return f"<paramd table {self.path}, shape={(rows, self.shape[1])}, dtype={self.dtype}>"

    def on_servers(self) -> Table:
        if self.table is None:
            raise paramd.InvalidError(
                f"{self.path} has no rows yet: give its model to a paramd.tensorflow.Worker first. "
                "To build the model before that, call it on a keras.Input"
            )
        return self.table

    def look_up(self, ids: Any) -> Any:
        """`ids` is a dense tensor of int64 or of strings."""

        def read(flat: Array) -> tuple[Array, Array]:
            keys = paramd.string_keys(flat) if ids_are_strings else flat
            return self.on_servers().look_up(keys), keys

        ids_are_strings = ids.dtype == tf.string
        width = self.shape[1]
        # With -1 rows, whatever would make a keyed table's gradient dense fails.
        whole_shape = (-1 if self.is_keyed else self.shape[0], width)

        @tf.custom_gradient
        def rows_of(watched: Any, flat: Any) -> Any:
            rows, keys = call_python(read, [flat], [self.dtype, tf.int64], "paramd_look_up")
            rows.set_shape((None, width))
            keys.set_shape((None,))

            def gradient(upstream: Any) -> Any:
                check_not_differentiating_a_loop()
                # The shape is int32 if it fits, as that of a tf.cond's other branch is.
                values, shape = tf.convert_to_tensor(upstream), tf.constant(whole_shape)
                # A backward function cannot return the forward one's own tensor.
                return tf.IndexedSlices(values, tf.identity(keys), shape), None

            return rows, gradient

        rows = rows_of(self._value.read_value(), tf.reshape(ids, [-1]))
        rows = tf.reshape(rows, tf.concat([tf.shape(ids), [width]], 0))
        rows.set_shape(ids.shape.concatenate(width))
        return rows

    def contents(self) -> tuple[Array | None, Array]:
        """All rows, and a keyed table's keys."""
        if self.table:
            return self.table.contents()
        if self.loaded:
            return self.loaded[0], self.loaded[1].copy()
        if self.is_keyed:
            return np.empty(0, np.int64), np.empty(self.shape, self.dtype)
        with tf.init_scope():
            rows = np.asarray(self.initializer(tuple(self.shape), dtype=self.dtype))
        self.loaded = None, rows  # the table must begin with what its user has seen
        return None, rows.copy()

    def load(self, keys: Array | None, rows: Array) -> None:
        if (keys is not None) != self.is_keyed:
            raise paramd.InvalidError(f"{self.path} cannot load the other kind of table's rows")
        shape = tuple(self.shape) if keys is None else (len(keys), self.shape[1])
        if rows.shape != shape:
            raise paramd.InvalidError(f"{self.path} needs rows of shape {shape}, not {rows.shape}")
        if self.table:
            self.table.load(keys, rows)
        else:
            self.loaded = keys, np.array(rows, self.dtype)

    def numpy(self) -> Array:
        self._check_fixed()
        return self.contents()[1]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def assign(self, value: Any) -> Any:
        self._check_fixed()
        if not tf.executing_eagerly():
            raise paramd.InvalidError(f"{self.path} cannot be assigned inside a tf.function")
        self.load(None, np.asarray(value))
        return value

    def _check_fixed(self) -> None:
        if self.is_keyed:
            raise paramd.InvalidError(
                f"{self.path} is keyed, so no one array can hold it, as get_weights, set_weights "
                "and restore_best_weights need. Use model.save_weights or Worker.save_job"
            )
