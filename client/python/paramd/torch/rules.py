"""Translates a parameter group of a PyTorch optimizer into an update rule of the servers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

import paramd

Group = Mapping[str, Any]

# These choose among PyTorch's implementations of one formula, or are honoured by the worker.
_COMMON_OPTIONS = {"params", "param_names", "lr", "maximize", "foreach", "fused", "capturable"}


@dataclass
class Rule:
    """A rule and its options, but for the learning rate, which travels with each push."""

    name: str
    fixed: dict[str, float | str] = field(default_factory=dict)
    changeable: dict[str, float] = field(default_factory=dict)
    # Whether PyTorch changes a row, or its state, at a step in which its gradient is zero.
    moves_idle_rows: bool = False
    # PyTorch's options, by name, whose values here cannot change once a parameter has been pushed.
    settled: dict[str, object] = field(default_factory=dict)

    @property
    def needs_every_row(self) -> bool:
        """Whether a push must name the idle rows too. The servers' adam visits them by itself."""
        return self.moves_idle_rows and self.name != "adam"

    def definition(self) -> paramd.Optimizer:
        """Leaves out what may change, so that a run resumed with other values is no conflict."""
        return paramd.Optimizer(self.name, **self.fixed)


def _with_l2(rule: Rule, group: Group) -> Rule:
    decay = float(group["weight_decay"])
    rule.settled["whether weight_decay is 0"] = decay == 0
    if decay:
        # A penalty cannot be defined without a scale. The real one is set before the first push.
        rule.fixed.update(penalty="l2", penalty_scale=1)
        rule.changeable["penalty_scale"] = decay
        rule.moves_idle_rows = True
    return rule


def _with_momentum(rule: Rule, group: Group) -> Rule:
    # PyTorch's buffer rests while momentum is 0, whereas the servers' follows the gradient.
    momentum = float(group["momentum"])
    rule.settled["whether momentum is 0"] = momentum == 0
    rule.changeable["momentum"] = momentum
    rule.moves_idle_rows |= momentum != 0
    return rule


def _moments(group: Group) -> dict[str, float]:
    beta1, beta2 = group["betas"]
    return {"beta1": float(beta1), "beta2": float(beta2), "eps": float(group["eps"])}


def _sgd(group: Group, is_table: bool, lazy: bool) -> Rule:
    if group["momentum"] and group["dampening"]:
        raise paramd.InvalidError("SGD's dampening has no counterpart on the servers")
    # Dense parameters are created before a scheduler can turn momentum on, so they get its slot
    # in any case. Tables are created at their first lookup, and are spared it.
    if is_table and not group["momentum"]:
        return _with_l2(Rule("sgd", settled={"whether momentum is 0": True}), group)
    rule = Rule("momentum", changeable={"nesterov": bool(group["nesterov"])})
    return _with_l2(_with_momentum(rule, group), group)


def _adam(group: Group, is_table: bool, lazy: bool) -> Rule:
    rule = Rule("lazy_adam" if lazy else "adam", {"convention": "pytorch"}, _moments(group), True)
    if group["amsgrad"]:
        rule.name = "amsgrad"
        rule.fixed["bias_correction"] = True
    decoupled = bool(group["decoupled_weight_decay"])
    rule.settled.update(amsgrad=bool(group["amsgrad"]), decoupled_weight_decay=decoupled)
    if not decoupled:
        return _with_l2(rule, group)
    rule.changeable["weight_decay"] = float(group["weight_decay"])
    return rule


def _sparse_adam(group: Group, is_table: bool, lazy: bool) -> Rule:
    # Unlike Adam, it puts eps where TensorFlow does.
    return Rule("lazy_adam", {"convention": "tensorflow"}, _moments(group))


def _adagrad(group: Group, is_table: bool, lazy: bool) -> Rule:
    start = float(group["initial_accumulator_value"])
    rule = Rule("adagrad", {"initial_accumulator": start}, {"eps": float(group["eps"])})
    return _with_l2(rule, group)


def _rmsprop(group: Group, is_table: bool, lazy: bool) -> Rule:
    centered = bool(group["centered"])
    rule = Rule(
        "rmsprop",
        {"convention": "pytorch", "centered": centered},
        {"rho": float(group["alpha"]), "eps": float(group["eps"])},
        moves_idle_rows=True,
        settled={"centered": centered},
    )
    return _with_l2(_with_momentum(rule, group), group)


@dataclass(frozen=True)
class Translation:
    """How one class of optimizer runs on the servers."""

    translate: Callable[[Group, bool, bool], Rule]
    options: str

    def rule(self, group: Group, is_table: bool) -> Rule:
        if group.get("differentiable"):
            raise paramd.InvalidError("differentiable is refused: autograd cannot see the servers")
        lazy = is_table and bool(group["lazy"])
        rule = self.translate(group, is_table, lazy)
        if is_table:
            rule.settled["lazy"] = lazy
        if lazy:
            rule.moves_idle_rows = False
        return rule


_ADAM = Translation(_adam, "betas eps weight_decay amsgrad decoupled_weight_decay")
_TRANSLATIONS: dict[type, Translation] = {
    torch.optim.SGD: Translation(_sgd, "momentum dampening weight_decay nesterov"),
    torch.optim.Adam: _ADAM,
    torch.optim.AdamW: _ADAM,
    torch.optim.SparseAdam: Translation(_sparse_adam, "betas eps"),
    torch.optim.Adagrad: Translation(
        _adagrad, "lr_decay weight_decay initial_accumulator_value eps"
    ),
    torch.optim.RMSprop: Translation(_rmsprop, "alpha eps weight_decay momentum centered"),
}


def translation_of(optimizer: torch.optim.Optimizer) -> Translation:
    """Refuses subclasses, and options of a later PyTorch, since either may change the formula."""
    kind = type(optimizer)
    if kind not in _TRANSLATIONS:
        known = ", ".join(each.__name__ for each in _TRANSLATIONS)
        raise paramd.InvalidError(f"{kind.__name__} cannot run on the servers; these can: {known}")
    translation = _TRANSLATIONS[kind]
    known_options = {*_COMMON_OPTIONS, "differentiable", *translation.options.split()}
    if unknown := sorted(optimizer.defaults.keys() - known_options):
        raise paramd.InvalidError(
            f"{kind.__name__}'s {unknown[0]} has no counterpart on the servers"
        )
    return translation


def learning_rate(group: Group, earlier_steps: int) -> float:
    """Only Adagrad has lr_decay."""
    return float(group["lr"]) / (1 + earlier_steps * float(group.get("lr_decay", 0)))
