"""A model's weights as variables on the shards: tables, and dense weights that workers copy."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np
import tensorflow as tf

import paramd
from paramd._arrays import Array, VariableShape
from paramd._definition import OptionValue
from paramd._rows import growth_hint

from .initializers import distribution_of, seed_of
from .table_weight import TableWeight

if TYPE_CHECKING:
    from .job import Job

START_AFRESH = "To start afresh, give the Worker start='fresh', or another name"
LARGE_TABLE_ELEMENTS = 1 << 20
PLAIN_RULE = paramd.Optimizer("sgd")

_FIXED_KEY_OPTIONS = ("admit_after", "admit_keys")


class Shared:
    """One weight, and its variable."""

    def __init__(self, job: Job, name: str, weight: Any) -> None:
        if weight.dtype in ("float16", "bfloat16"):
            raise paramd.InvalidError(
                f"{name} is {weight.dtype}, in which paramd would round otherwise than Keras. "
                f"Use the policy mixed_{weight.dtype}, whose weights are float32"
            )
        self.job, self.name, self.weight = job, name, weight
        self.shape: VariableShape = tuple(weight.shape)
        self.dtype = "float32" if weight.dtype == "float32" else "float64"  # integers too
        self.key_options: dict[str, OptionValue] = {}  # those that can change
        self.was_trained = False  # by an Optimizer of this Worker

    def create(self) -> None:
        raise NotImplementedError

    def open(self) -> None:
        try:
            found = self.job.server[self.name]
        except paramd.NotFoundError:
            raise paramd.NotFoundError(
                f"paramd's shards lack some or all of {self.name}, as after a crash. Restore a "
                f"checkpoint of the job. {START_AFRESH}"
            ) from None
        if (found.shape, found.dtype) != (self.shape, self.dtype):
            raise paramd.ConflictError(
                f"{self.name} is {found.dtype} {found.shape} on the shards, and "
                f"{self.dtype} {self.shape} in this model"
                f"{growth_hint(self.name, found.shape, self.shape)}. {START_AFRESH}"
            )
        self._found = found

    @property
    def variable(self) -> paramd.Variable:
        if not isinstance(self._found, paramd.Variable):
            raise paramd.InvalidError("a paramd Worker on a replica only reads: give it a client")
        return self._found

    def read(self, ids: Array | None = None) -> Array:
        """It makes no keys: a row gets the same first value when a step pushes it."""
        if isinstance(self._found, paramd.Variable):
            return self._found.pull(ids, read_only=True)
        return self._found.lookup(ids)

    def keys(self) -> Array | None:
        if None not in self.shape:
            return None
        return np.sort(np.concatenate([np.empty(0, np.int64), *self.variable.scan()]))


class Table(Shared):
    def __init__(self, job: Job, name: str, weight: TableWeight) -> None:
        super().__init__(job, name, weight)
        if weight.is_keyed:
            self.shape = (None, *self.shape[1:])
        options = weight.key_options
        self.key_options = {key: options[key] for key in options.keys() - set(_FIXED_KEY_OPTIONS)}

    def create(self) -> None:
        weight, keys = self.weight, None
        init: Any = distribution_of(weight.initializer)
        if weight.is_keyed:
            keys, rows = weight.contents()
        elif weight.loaded or init is None or math.prod(weight.shape) <= LARGE_TABLE_ELEMENTS:
            init = weight.contents()[1]  # the very numbers that Keras's layer would have
        variable = self.job.client.create(
            *(self.name, self.shape, self.dtype),
            init=init,
            seed=seed_of(weight.initializer),
            optimizer=PLAIN_RULE if weight.key_options else None,  # admission needs some rule
            **weight.key_options,
        )
        if keys is not None and len(keys):
            variable.assign(rows, keys)

    def open(self) -> None:
        super().open()
        given = self.weight.key_options
        for option in given.keys() & set(_FIXED_KEY_OPTIONS):
            if isinstance(self._found, paramd.Variable):
                stored = self._found.describe().options.get(option)
                if stored != given[option]:
                    raise paramd.ConflictError(
                        f"{self.name} has {option}={stored} on the shards. {START_AFRESH}"
                    )

    def look_up(self, ids: Array) -> Array:
        with self.job.recovery.reporting():
            return self.read(ids)

    def contents(self) -> tuple[Array | None, Array]:
        with self.job.recovery.reporting():
            keys = self.keys()
            return keys, self.read(keys)

    def load(self, keys: Array | None, rows: Array) -> None:
        self.job.check_may_load(self.name)
        with self.job.recovery.reporting():
            if keys is not None:
                self.variable.delete(np.setdiff1d(np.asarray(self.keys()), keys))
            self.variable.assign(rows, keys)


class Dense(Shared):
    """The Keras weight is this worker's copy. A statistic is one that its layer itself updates."""

    def __init__(self, job: Job, name: str, weight: Any, is_statistic: bool = False) -> None:
        super().__init__(job, name, weight)
        self.is_statistic = is_statistic
        given = weight.constraint
        self.constraint = given.replaced if isinstance(given, _Guard) else given
        self._guard = _Guard(name, self.constraint)
        self.pulled: Array = np.zeros(weight.shape, weight.dtype)  # to tell if the copy has changed

    def create(self) -> None:
        self.job.client.create(self.name, dtype=self.dtype, init=self.copy().astype(self.dtype))

    def copy(self) -> Array:
        with tf.init_scope():
            return np.asarray(self.weight.numpy())

    def receive(self, values: Array) -> Array:
        """The caller must assign the result to the weight."""
        self.pulled = np.array(values, self.pulled.dtype)
        return self.pulled.copy()  # TensorFlow may adopt the memory

    def pull(self) -> None:
        with tf.init_scope():
            self.weight.assign(self.receive(self.read()))

    def guard(self) -> None:
        self.weight.constraint = self._guard

    def unguard(self) -> None:
        if self.weight.constraint is self._guard:  # and not a later Worker's
            self.weight.constraint = self.constraint


class _Guard(NamedTuple):
    """Stands as a weight's constraint, which every Keras optimizer calls, and paramd's does not."""

    name: str
    replaced: Any

    def __call__(self, _: object) -> NoReturn:
        raise paramd.InvalidError(
            f"this optimizer would train only this worker's copy of {self.name}: wrap it in "
            "paramd.tensorflow.Optimizer"
        )
