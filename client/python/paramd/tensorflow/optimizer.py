"""The Keras optimizer whose steps run on the shards."""

import math
import warnings
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import keras
import numpy as np
import tensorflow as tf

import paramd
from paramd._arrays import Array

from .graph import call_python, check_no_strategy
from .rules import Rule, check_class, translate
from .training import Training, Update
from .variables import LARGE_TABLE_ELEMENTS, Dense, Shared, Table
from .worker import Worker


@keras.saving.register_keras_serializable(package="paramd")
class Optimizer(keras.optimizers.Optimizer):
    """Takes over a new Keras optimizer. Each step pushes gradients, and pulls the dense weights.

    Two options accept a departure from Keras. With `lazy`, a step leaves alone the rows of a table
    that it has not looked up. With `sum_repeats`, a repeated id's gradients are summed before they
    are squared or clipped.
    """

    built: bool

    def __init__(
        self, worker: Worker, optimizer: Any, *, lazy: bool = False, sum_repeats: bool = False
    ) -> None:
        if not isinstance(worker, Worker):
            raise paramd.InvalidError(f"expected a paramd.tensorflow.Worker, not {worker!r}")
        optimizer = keras.optimizers.get(optimizer)
        check_class(type(optimizer))
        check_no_strategy()
        if optimizer.built or hasattr(optimizer, "_job"):
            raise paramd.InvalidError(f"paramd needs a new optimizer, and {optimizer.name} is used")
        translate(type(optimizer), optimizer, 1.0, decays=True, lazy=lazy)  # to refuse it early
        worker.client  # noqa: B018 (a replica refuses)
        # The two share their attributes, so a rate or an option may be set on either.
        object.__setattr__(self, "__dict__", optimizer.__dict__)
        self._job, self._kind = worker._job, type(optimizer)
        self._lazy, self._sum_repeats = lazy, sum_repeats
        self._job.is_writer = True

    def build(self, variables: Sequence[Any]) -> None:
        if self.built:
            return
        super().build(list(variables))
        self.built = False  # until the shards agree
        rules = {each: self._rule(each, self, 1.0) for each in self._shared(variables)}
        for each, rule in rules.items():
            self._check_rule(each, rule)
        self._training = Training(self._job, rules, self._iterations)
        self._training.begin()
        self.built = True

    def _shared(self, variables: Sequence[Any]) -> list[Shared]:
        known = {id(each.weight): each for each in self._job.weights}
        if unknown := [each for each in variables if id(each) not in known]:
            raise paramd.InvalidError(
                f"{getattr(unknown[0], 'path', unknown[0].name)} was not among the model's weights "
                "when its paramd Worker was made. Build all layers before that"
            )
        return [known[id(each)] for each in variables]

    def _rule(self, shared: Shared, given: Any, lr: float) -> Rule:
        decays = not self._is_excluded_from_weight_decay(shared.weight)
        lazy = self._lazy and isinstance(shared, Table)
        return translate(self._kind, given, lr, decays=decays, lazy=lazy)

    def _check_rule(self, shared: Shared, rule: Rule) -> None:
        name, kind, weight = shared.name, self._kind.__name__, shared.weight
        constraint = shared.constraint if isinstance(shared, Dense) else weight.constraint
        if constraint or weight.overwrite_with_gradient:
            raise paramd.InvalidError(f"paramd's shards cannot apply the constraint of {name}")
        if isinstance(shared, Table) and rule.moves_idle_rows:
            problem = f"this {kind} changes every row of {name} at every step"
            remedy = "With lazy=True, paramd's Optimizer changes only those that were looked up"
            if None in shared.shape:
                raise paramd.InvalidError(f"{problem}, and that table is keyed. {remedy}")
            if math.prod(weight.shape) > LARGE_TABLE_ELEMENTS:
                warnings.warn(f"{problem}, which is slow. {remedy}", RuntimeWarning, stacklevel=2)

    @tf.autograph.experimental.do_not_convert
    def apply(self, grads: Sequence[Any], trainable_variables: Sequence[Any] | None = None) -> None:
        if not len(grads):
            return
        variables = list(trainable_variables or self._trainable_variables)
        if len(grads) != len(variables):
            raise paramd.InvalidError(f"got {len(grads)} gradients for {len(variables)} weights")
        self.build(variables)
        self._check_variables_are_known(variables)
        grads, variables = self._filter_empty_gradients(grads, variables)
        trained = self._shared(variables)
        if len(set(trained)) < len(trained):
            raise paramd.InvalidError("a paramd step takes one gradient for each weight")
        gradients = [_merged(each) for each in grads]
        scale = self.loss_scale_factor or 1
        unscaled = [each["values"] / scale if scale != 1 else each["values"] for each in gradients]
        for each, values in zip(gradients, self._clip_gradients(unscaled), strict=True):
            each["values"] = values
        self._step(trained, gradients)

    def _step(self, trained: list[Shared], gradients: list[dict[str, Any]]) -> None:
        training = self._training
        copies = [*self._job.dense, training.counter]
        wanted = [e for e in copies if e.is_statistic or e in trained or e is training.counter]
        given = SimpleNamespace(**vars(self))  # a graph keeps the options that it was traced with

        def step(lr: Array, gradients: list[dict[str, Array]], values: list[Array]) -> list[Array]:
            updates = {
                each: self._update(each, gradient, self._rule(each, given, float(lr)))
                for each, gradient in zip(trained, gradients, strict=True)
            }
            return training.step(updates, float(lr), dict(zip(copies, values, strict=True)), wanted)

        inputs = [self.learning_rate, gradients, [each.weight.value for each in copies]]
        results = call_python(step, inputs, [each.weight.dtype for each in wanted], "paramd_step")
        for each, values in zip(wanted, results, strict=True):
            values.set_shape(each.weight.shape)
            each.weight.assign(values)

    def _update(self, shared: Shared, gradient: dict[str, Array], rule: Rule) -> Update:
        if gradient.get("has_repeats") and not (rule.sums_repeats or self._sum_repeats):
            raise paramd.InvalidError(
                f"this step repeats an id of {shared.name}. Keras 3 on TensorFlow squares or clips "
                "such gradients one by one, and paramd sums them first, as Keras 2 and Keras's "
                "other backends do. To accept that, give paramd's Optimizer sum_repeats=True"
            )
        return Update(rule, gradient["values"], gradient.get("ids"))

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        if not self.built:
            return
        with self._job.recovery.reporting():
            for index, (shared, slots) in enumerate(self._training.slots()):
                if slots and (keys := shared.keys()) is not None:
                    store[f"{index}:keys"] = keys
                for slot in slots:
                    store[f"{index}:{slot}"] = shared.variable.slot(slot, keys)

    def load_own_variables(self, store: Any) -> None:
        if not self.built or not len(store.keys()):
            super().load_own_variables(store)  # it warns if that leaves state out
            return
        self._job.check_may_load("the optimizer's state")
        with self._job.recovery.reporting():
            slots = {
                f"{index}:{slot}": (shared, slot, f"{index}:keys")
                for index, (shared, names) in enumerate(self._training.slots())
                for slot in names
            }
            own = {str(index): each for index, each in enumerate(self.variables)}
            if {key for key in store.keys() if not key.endswith(":keys")} != {*own, *slots}:
                raise paramd.InvalidError(
                    "the file has another optimizer's state. To take only its weights, load them "
                    "before compile"
                )
            for key, (shared, slot, keys) in slots.items():
                ids = np.array(store[keys]) if keys in store.keys() else None
                shared.variable.assign(np.array(store[key]), ids, slot=slot)
            for key, variable in own.items():
                variable.assign(store[key])
            for shared in self._training.rules:
                shared.variable.set_step(int(self._iterations))

    def set_weights(self, weights: object) -> NoReturn:
        raise paramd.InvalidError(
            "this optimizer's state is on paramd's shards: use Worker.save_job and restore_job, or "
            "model.save_weights and load_weights"
        )

    def _trackable_children(self, save_type: str = "checkpoint", **options: Any) -> Any:
        if save_type == "checkpoint":  # a tf.train.Checkpoint would lack the slots
            self.set_weights(None)
        return super()._trackable_children(save_type, **options)

    @classmethod
    def from_config(cls, config: object, custom_objects: object = None) -> NoReturn:
        raise paramd.InvalidError(
            "a paramd Optimizer belongs to its Worker, and cannot be copied with a model: load the "
            "model with compile=False, or clone it before compile"
        )


def _merged(gradient: Any) -> dict[str, Any]:
    """Of IndexedSlices, one row for each id."""
    if not isinstance(gradient, tf.IndexedSlices):
        return {"values": tf.convert_to_tensor(gradient)}
    rows = gradient.values
    ids, positions = tf.unique(gradient.indices)
    # Gradients of zero, such as those of masked padding, are the same either way.
    counts = tf.cast(tf.reduce_any(rows != 0, tf.range(1, tf.rank(rows))), tf.int32)
    return {
        "ids": ids,
        "values": tf.math.unsorted_segment_sum(rows, positions, tf.size(ids)),
        "has_repeats": tf.reduce_any(
            tf.math.unsorted_segment_sum(counts, positions, tf.size(ids)) > 1
        ),
    }
