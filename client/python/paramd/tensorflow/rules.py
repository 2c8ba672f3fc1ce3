"""Translates a Keras optimizer into an update rule of the shards."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from keras import optimizers

import paramd
from paramd._definition import OptionValue

# These visit a table's idle rows by themselves, and each one's twin "lazy_..." does not.
_WITH_LAZY_TWINS = {"adam", "adamax", "nadam", "adadelta", "lion"}


@dataclass
class Rule:
    name: str
    # What may change stays out of the variable's definition, so a resumed run is no conflict.
    changeable: dict[str, OptionValue] = field(default_factory=dict)
    fixed: dict[str, OptionValue] = field(default_factory=dict)
    # Whether Keras changes a row, or its state, at a step that has not looked it up.
    moves_idle_rows: bool = True
    # Whether Keras gives a repeated id the step of its summed gradient.
    sums_repeats: bool = False
    counts_steps: bool = False
    # Whether the gradient is multiplied by the learning rate here, and pushed at a rate of 1.
    takes_scaled_gradient: bool = False

    @property
    def needs_every_row(self) -> bool:
        """Whether a push must name the idle rows too."""
        return self.moves_idle_rows and self.name not in _WITH_LAZY_TWINS

    def definition(self) -> paramd.Optimizer:
        return paramd.Optimizer(self.name, **self.fixed)


def _sgd(given: Any, lr: float) -> Rule:
    if not given.momentum:
        return Rule("sgd", moves_idle_rows=False, sums_repeats=True)
    # Keras's velocity holds each gradient times the rate of its own step.
    options = {"momentum": given.momentum, "nesterov": bool(given.nesterov)}
    return Rule("momentum", options, sums_repeats=True, takes_scaled_gradient=True)


def _moments(given: Any) -> dict[str, OptionValue]:
    return {"beta1": given.beta_1, "beta2": given.beta_2, "eps": given.epsilon}


def _adam(given: Any, lr: float) -> Rule:
    if given.amsgrad:
        return Rule("amsgrad", _moments(given), {"bias_correction": True}, counts_steps=True)
    return Rule("adam", _moments(given), counts_steps=True)


def _adamax(given: Any, lr: float) -> Rule:
    return Rule("adamax", _moments(given), counts_steps=True)


def _nadam(given: Any, lr: float) -> Rule:
    return Rule("nadam", _moments(given), {"momentum_decay": 1}, counts_steps=True)


def _adadelta(given: Any, lr: float) -> Rule:
    return Rule("adadelta", {"rho": given.rho, "eps": given.epsilon})


def _lion(given: Any, lr: float) -> Rule:
    return Rule("lion", {"beta1": given.beta_1, "beta2": given.beta_2}, sums_repeats=True)


def _adagrad(given: Any, lr: float) -> Rule:
    # Keras adds epsilon under the root, which is the same as starting that much higher.
    start = given.initial_accumulator_value + given.epsilon
    return Rule("adagrad", {"eps": 0}, {"initial_accumulator": start}, moves_idle_rows=False)


def _rmsprop(given: Any, lr: float) -> Rule:
    options = {"rho": given.rho, "momentum": given.momentum, "eps": given.epsilon}
    return Rule("rmsprop", options, {"centered": bool(given.centered), "convention": "keras"})


def _ftrl(given: Any, lr: float) -> Rule:
    if given.weight_decay or not lr:
        raise paramd.InvalidError("on paramd, Ftrl needs a rate above 0, and no weight_decay")
    options = {
        "lr_power": given.learning_rate_power,
        "l1": given.l1_regularization_strength,
        "l2": given.l2_regularization_strength + given.beta / (2 * lr),
        "l2_shrinkage": given.l2_shrinkage_regularization_strength,
    }
    return Rule("ftrl", options, {"initial_accumulator": given.initial_accumulator_value})


_TRANSLATIONS: dict[type, Callable[[Any, float], Rule]] = {
    optimizers.SGD: _sgd,
    optimizers.Adam: _adam,
    optimizers.AdamW: _adam,
    optimizers.Adamax: _adamax,
    optimizers.Nadam: _nadam,
    optimizers.Adadelta: _adadelta,
    optimizers.Lion: _lion,
    optimizers.Adagrad: _adagrad,
    optimizers.RMSprop: _rmsprop,
    optimizers.Ftrl: _ftrl,
}


def check_class(kind: type) -> None:
    """Refuses subclasses too, since they may change the formula."""
    if kind not in _TRANSLATIONS:
        known = ", ".join(each.__name__ for each in _TRANSLATIONS)
        raise paramd.InvalidError(
            f"{kind.__name__} cannot run on paramd's shards; Keras's own {known} can. A "
            "LossScaleOptimizer or MultiOptimizer goes around paramd's Optimizer, not inside it"
        )


def translate(kind: type, given: Any, lr: float, *, decays: bool, lazy: bool) -> Rule:
    """The rule of one weight at one step. `given` has the Keras optimizer's attributes."""
    for option in "use_ema", "gradient_accumulation_steps":
        if getattr(given, option):
            raise paramd.InvalidError(f"{option} has no counterpart on paramd's shards")
    rule = _TRANSLATIONS[kind](given, lr)
    decay = float(given.weight_decay or 0) if decays else 0.0
    if rule.name != "ftrl":
        rule.changeable["weight_decay"] = decay * lr if rule.takes_scaled_gradient else decay
    rule.moves_idle_rows = (rule.moves_idle_rows or decay != 0) and not lazy
    if lazy and rule.name in _WITH_LAZY_TWINS:
        rule.name = f"lazy_{rule.name}"
    if given.clipnorm or given.global_clipnorm or given.clipvalue:
        rule.sums_repeats = False
    return rule
