"""Lets a TensorFlow graph call the client, and refuses the graphs that cannot."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

import paramd


def check_no_strategy(model: object = None) -> None:
    if tf.distribute.has_strategy() or getattr(model, "_distribute_strategy", None):
        raise paramd.InvalidError(
            "paramd takes the place of a tf.distribute strategy: make and train the model outside "
            "strategy.scope(), with one process for each worker"
        )


def check_not_differentiating_a_loop() -> None:
    graph = tf.compat.v1.get_default_graph()
    while graph is not None:
        if type(graph).__name__ == "_WhileBodyGradFuncGraph":
            raise paramd.InvalidError(
                "the gradient of a tf.while_loop is dense, so a paramd table cannot be trained "
                "through one: look the rows up before the loop"
            )
        graph = getattr(graph, "outer_graph", None)


def call_python(function: Callable[..., Any], inputs: Any, dtypes: Sequence[Any], name: str) -> Any:
    """Calls it with a nest of NumPy arrays. A graph keeps such calls in the program's order."""
    check_no_strategy()
    if tf.__internal__.get_enclosing_xla_context():
        raise paramd.InvalidError("XLA cannot call paramd: leave out jit_compile=True")
    nest = tf.nest.map_structure(lambda _: 0, inputs)
    outputs = tf.numpy_function(
        lambda *arrays: function(*tf.nest.pack_sequence_as(nest, arrays)),
        [tf.convert_to_tensor(each) for each in tf.nest.flatten(inputs)],
        dtypes,
        name=name,
    )
    return tf.nest.flatten(outputs)
