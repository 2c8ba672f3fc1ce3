"""Translates a parameter group of a PyTorch optimizer into an update rule of the servers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch

import paramd
from paramd._definition import OptionValue

Group = Mapping[str, Any]

# These choose among PyTorch's implementations of one formula, or are honoured by the worker.
_COMMON_OPTIONS = {"params", "param_names", "lr", "maximize", "foreach", "fused", "capturable"}

# The servers' options that any group may have.
_STAGES = {
    *("average", "noise", "penalty", "penalty_scale", "projection", "radius", "min_radius"),
    *("save_step", "save_grad", "rounding"),
}
_FIXED_AT_CREATION = {
    *("initial_accumulator", "centered", "single_rate", "convention", "penalty", "projection"),
    *("save_step", "save_grad"),
}
# What a group of a ServerRule may have besides the rule's options.
_NOT_FOR_SERVERS = {*_COMMON_OPTIONS, "rule", "lazy", "name", "initial_lr"}
# These give the rows that a push leaves out a zero gradient. Each has a twin, lazy_NAME.
_WHOLE_TABLE_RULES = {"adam", "adadelta", "adamax", "nadam", "radam", "lion"}


@dataclass
class Rule:
    """A rule and its options, but for the learning rate, which travels with each push."""

    name: str
    fixed: dict[str, OptionValue] = field(default_factory=dict)
    changeable: dict[str, OptionValue] = field(default_factory=dict)
    # Whether PyTorch changes a row, or its state, at a step in which its gradient is zero.
    moves_idle_rows: bool = False
    # PyTorch's options, by name, whose values here cannot change once a parameter has been pushed.
    settled: dict[str, object] = field(default_factory=dict)
    # The slot of each entry of PyTorch's state; None if they go by the servers' names.
    slots: dict[str, str] | None = field(default_factory=dict)
    # Whether that state also has NAdam's product of momenta, which is no slot.
    has_mu_product: bool = False

    @property
    def needs_every_row(self) -> bool:
        """Whether a push must name the idle rows too. Some rules visit them by themselves."""
        return self.moves_idle_rows and self.name not in _WHOLE_TABLE_RULES

    def definition(self) -> paramd.Optimizer:
        """Leaves out what may change, so that a run resumed with other values is no conflict."""
        return paramd.Optimizer(self.name, **self.fixed)


def _with_l2(rule: Rule, group: Group) -> Rule:
    decay = float(group["weight_decay"])
    rule.settled["whether weight_decay is 0"] = decay == 0
    rule.changeable["weight_decay"] = 0  # the servers' decoupled one, which AdamW may have left
    if decay:
        # A penalty cannot be defined without a scale. The real one is set before the first push.
        rule.fixed.update(penalty="l2", penalty_scale=1)
        rule.changeable["penalty_scale"] = decay
        rule.moves_idle_rows = True
    return rule


def _with_decay(rule: Rule, group: Group) -> Rule:
    decoupled = bool(group["decoupled_weight_decay"])
    rule.settled["decoupled_weight_decay"] = decoupled
    if not decoupled:
        return _with_l2(rule, group)
    rule.changeable["weight_decay"] = float(group["weight_decay"])
    return rule


def _with_momentum(rule: Rule, group: Group, slot: str) -> Rule:
    # PyTorch's buffer rests while momentum is 0, whereas the servers' follows the gradient.
    momentum = float(group["momentum"])
    rule.settled["whether momentum is 0"] = momentum == 0
    rule.changeable["momentum"] = momentum
    rule.moves_idle_rows |= momentum != 0
    if momentum:
        rule.slots = {**(rule.slots or {}), "momentum_buffer": slot}
    return rule


_MOMENT_SLOTS = {"exp_avg": "m", "exp_avg_sq": "v"}


def _moments(group: Group) -> dict[str, OptionValue]:
    beta1, beta2 = group["betas"]
    return {"beta1": float(beta1), "beta2": float(beta2), "eps": float(group["eps"])}


def _sgd(group: Group, is_table: bool, lazy: bool) -> Rule:
    if group["momentum"] and group["dampening"]:
        raise paramd.InvalidError("SGD's dampening has no counterpart on the servers")
    # Version 0.1 gave dense parameters the slot in any case, and they must go on from there.
    if is_table and not group["momentum"]:
        return _with_l2(Rule("sgd", settled={"whether momentum is 0": True}), group)
    rule = Rule("momentum", changeable={"nesterov": bool(group["nesterov"])})
    return _with_l2(_with_momentum(rule, group, "a"), group)


def _whole_table(
    name: str, lazy: bool, options: dict[str, OptionValue], slots: dict[str, str]
) -> Rule:
    name = f"lazy_{name}" if lazy else name
    return Rule(name, {"convention": "pytorch"}, options, moves_idle_rows=True, slots=slots)


def _adam(group: Group, is_table: bool, lazy: bool) -> Rule:
    rule = _whole_table("adam", lazy, _moments(group), _MOMENT_SLOTS)
    if group["amsgrad"]:
        rule.slots = _MOMENT_SLOTS | {"max_exp_avg_sq": "v_max"}
        rule.name = "amsgrad"
        rule.fixed["bias_correction"] = True
    rule.settled["amsgrad"] = bool(group["amsgrad"])
    return _with_decay(rule, group)


def _adadelta(group: Group, is_table: bool, lazy: bool) -> Rule:
    options: dict[str, OptionValue] = {"rho": float(group["rho"]), "eps": float(group["eps"])}
    slots = {"square_avg": "v", "acc_delta": "d"}
    return _with_l2(_whole_table("adadelta", lazy, options, slots), group)


def _adamax(group: Group, is_table: bool, lazy: bool) -> Rule:
    slots = {"exp_avg": "m", "exp_inf": "g_max"}
    return _with_l2(_whole_table("adamax", lazy, _moments(group), slots), group)


def _nadam(group: Group, is_table: bool, lazy: bool) -> Rule:
    decay = float(group["momentum_decay"])
    rule = _whole_table("nadam", lazy, _moments(group) | {"momentum_decay": decay}, _MOMENT_SLOTS)
    rule.settled["momentum_decay"] = decay
    rule.has_mu_product = True
    return _with_decay(rule, group)


def _radam(group: Group, is_table: bool, lazy: bool) -> Rule:
    return _with_decay(_whole_table("radam", lazy, _moments(group), _MOMENT_SLOTS), group)


def _sparse_adam(group: Group, is_table: bool, lazy: bool) -> Rule:
    # Unlike Adam, it puts eps where TensorFlow does.
    return Rule("lazy_adam", {"convention": "tensorflow"}, _moments(group), slots=_MOMENT_SLOTS)


def _adagrad(group: Group, is_table: bool, lazy: bool) -> Rule:
    start = float(group["initial_accumulator_value"])
    rule = Rule("adagrad", {"initial_accumulator": start}, {"eps": float(group["eps"])})
    rule.slots = {"sum": "a"}
    return _with_l2(rule, group)


def _rmsprop(group: Group, is_table: bool, lazy: bool) -> Rule:
    centered = bool(group["centered"])
    rule = Rule(
        "rmsprop",
        {"convention": "pytorch", "centered": centered},
        {"rho": float(group["alpha"]), "eps": float(group["eps"])},
        moves_idle_rows=True,
        settled={"centered": centered},
        slots={"square_avg": "v"} | ({"grad_avg": "c"} if centered else {}),
    )
    return _with_l2(_with_momentum(rule, group, "u"), group)


class ServerRule(torch.optim.Optimizer):
    """Names one of the servers' own rules, with its options, for `paramd.torch.Optimizer`."""

    def __init__(
        self, params: Iterable[Any], rule: str, lr: float | None = None, **options: OptionValue
    ) -> None:
        super().__init__(params, {"rule": rule, "lr": lr, **options})

    def step(self, closure: Any = None) -> NoReturn:
        raise paramd.InvalidError("a ServerRule runs on paramd: give it to paramd.torch.Optimizer")


def _server_rule(group: Group, is_table: bool, lazy: bool) -> Rule:
    rule = Rule(group["rule"], settled={"rule": group["rule"]}, slots=None)
    if group["lr"] is not None and _has_schedule(group):
        rule.changeable["lr"] = float(group["lr"])
    return rule


def _has_schedule(group: Group) -> bool:
    return "rule" in group and bool(group.keys() & {"schedule", "warmup_steps"})


def _add_server_options(rule: Rule, names: set[str], group: Group, first: Group) -> None:
    """The variable is defined by their first values, so that a scheduler causes no conflict."""
    names = {name for name in names if group.get(name) is not None}
    if "penalty" in rule.fixed and names & {"penalty", "penalty_scale"}:
        raise paramd.InvalidError("paramd cannot add a penalty to this optimizer's weight_decay")
    rule.settled["which of the servers' options are given"] = names
    for name in names:
        rule.fixed[name] = group[name] if first.get(name) is None else first[name]
        (rule.settled if name in _FIXED_AT_CREATION else rule.changeable)[name] = group[name]


@dataclass(frozen=True)
class Translation:
    """How one class of optimizer runs on the servers."""

    translate: Callable[[Group, bool, bool], Rule]
    options: str

    def rule(self, group: Group, first: Group, is_table: bool) -> Rule:
        """`first` is the group as it was given."""
        if group.get("differentiable"):
            raise paramd.InvalidError("differentiable is refused: autograd cannot see the servers")
        lazy = is_table and bool(group["lazy"])
        rule = self.translate(group, is_table, lazy)
        own = first.keys() - _NOT_FOR_SERVERS if self.translate is _server_rule else set()
        _add_server_options(rule, _STAGES | own, group, first)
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
    torch.optim.Adadelta: Translation(_adadelta, "rho eps weight_decay"),
    torch.optim.Adamax: Translation(_adamax, "betas eps weight_decay"),
    torch.optim.NAdam: Translation(
        _nadam, "betas eps weight_decay momentum_decay decoupled_weight_decay"
    ),
    torch.optim.RAdam: Translation(_radam, "betas eps weight_decay decoupled_weight_decay"),
}


def translation_of(optimizer: torch.optim.Optimizer) -> Translation:
    """Refuses subclasses, and options of a later PyTorch, since either may change the formula."""
    kind = type(optimizer)
    if kind is ServerRule:
        return Translation(_server_rule, "")
    if kind not in _TRANSLATIONS:
        known = ", ".join(each.__name__ for each in _TRANSLATIONS)
        raise paramd.InvalidError(
            f"{kind.__name__} cannot run on the servers; these can: {known}, and "
            "any of paramd's rules as a ServerRule. In mode='hybrid', dense parameters may have any"
        )
    translation = _TRANSLATIONS[kind]
    known_options = {*_COMMON_OPTIONS, "differentiable", *translation.options.split()}
    if unknown := sorted(optimizer.defaults.keys() - known_options):
        raise paramd.InvalidError(
            f"{kind.__name__}'s {unknown[0]} has no counterpart on the servers"
        )
    return translation


def check_local(group: Group) -> None:
    """For a group with parameters that stay on the worker."""
    if given := sorted(name for name in _STAGES | {"rule"} if group.get(name) is not None):
        raise paramd.InvalidError(
            f"{given[0]!r} needs paramd's servers, but in hybrid mode dense parameters stay on the "
            "worker: give them a group or an optimizer of their own"
        )


def learning_rate(group: Group, earlier_steps: int) -> float | None:
    """For a push, or None if the servers choose it. Only Adagrad has lr_decay."""
    if group["lr"] is None or _has_schedule(group):
        return None
    return float(group["lr"]) / (1 + earlier_steps * float(group.get("lr_decay", 0)))
