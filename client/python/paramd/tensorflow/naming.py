"""Names a model's weights, the same in every process."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras


class Named(NamedTuple):
    path: str
    weight: Any
    is_statistic: bool
    is_by_position: bool  # so the path may mean another weight in another model


def weights_of(model: Any) -> list[Named]:
    """A weight that layers share has the first of its paths."""
    found: dict[int, Named] = {}
    for each in _walk(model, "", False):
        found.setdefault(id(each.weight), each)
    return list(found.values())


def _walk(layer: Any, prefix: str, is_by_position: bool) -> Iterator[Named]:
    taken: set[str] = set()
    statistics = layer._non_trainable_variables
    if isinstance(layer, keras.layers.RNN):  # its states go with this worker's own batches
        states = {id(each) for each in keras.tree.flatten(layer.states)}
        statistics = [each for each in statistics if id(each) not in states]
    for weight in layer._trainable_variables + statistics:
        name, is_automatic = _name(weight, taken)
        is_statistic = any(weight is each for each in statistics)
        yield Named(prefix + name, weight, is_statistic, is_by_position or is_automatic)
    is_model = isinstance(layer, keras.Model)
    for child in layer.layers if is_model else layer._flatten_layers(False, recursive=False):
        name, is_automatic = _name(child, taken)
        yield from _walk(child, f"{prefix}{name}.", is_by_position or is_automatic)


def _name(part: Any, taken: set[str]) -> tuple[str, bool]:
    """The number in Keras's "dense_7" counts the whole process's layers. Ours counts siblings."""
    stem, _, number = part.name.rpartition("_")
    if not number.isdecimal():
        stem = part.name
    is_automatic = stem.replace("_", "") == type(part).__name__.replace("_", "").lower()
    first = stem if is_automatic else part.name
    names = itertools.chain([first], (f"{first}_{n}" for n in itertools.count(1)))
    name = next(each for each in names if each not in taken)
    taken.add(name)
    return name, is_automatic or name != first
