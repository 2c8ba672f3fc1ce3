"""What dense parameters and tables share: a variable, its rule, and how a gradient is pushed."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NoReturn, cast

from torch import Tensor

import paramd
from paramd._arrays import Shape, VariableShape

from .exchange import Exchange
from .rules import Rule

# Visiting a table of fewer elements costs about as much as a round trip.
_CHEAP_TABLE_ELEMENTS = 1 << 20


class Trainable(ABC):
    """A parameter of a model, and the variable that holds it."""

    def __init__(
        self, client: paramd.Client, name: str, parameter: Tensor, shape: VariableShape
    ) -> None:
        self.client = client
        self.name = name
        self.parameter = parameter
        self.shape = shape
        self._variable: paramd.Variable | None = None
        self._sent_options: dict[str, float] | None = None
        self._current_rule: Callable[[], Rule] | None = None
        self._created_rule: Rule | None = None
        self._pushed_rule: Rule | None = None

    @property
    @abstractmethod
    def variable(self) -> paramd.Variable: ...

    @abstractmethod
    def add_step_pull(self, exchange: Exchange) -> None:
        """Asks for what this worker needs once its optimizer's step has been applied."""

    @abstractmethod
    def _gradient(self) -> tuple[Tensor | None, Tensor]:
        """Distinct ids, or None for all rows, and their gradient."""

    @property
    def has_optimizer(self) -> bool:
        return self._current_rule is not None

    def check_free(self) -> None:
        if self.has_optimizer:
            raise paramd.InvalidError(
                f"{self.name} already has an Optimizer, and can have only one"
            )

    def train_with(self, current_rule: Callable[[], Rule]) -> None:
        self._current_rule = current_rule

    def release(self) -> None:
        self._current_rule = None

    def forget_servers(self) -> None:
        """After a crash or a restore, they may have another variable, other options, or none."""
        self._variable = None
        self._sent_options = None

    def add_push(self, exchange: Exchange, lr: float, negate: bool) -> None:
        assert self._current_rule is not None
        rule = self._current_rule()
        ids, grad = self._gradient()
        if ids is not None and self._pushed_rule is None:
            self._warn_if_costly(rule)
        self._follow(rule, lr)
        if ids is not None and rule.needs_every_row:
            grad = grad.new_zeros(self._fixed_shape(), device="cpu").index_add_(0, ids, grad.cpu())
            ids = None
        exchange.send(paramd.Push(self.variable, -grad if negate else grad, ids, lr=lr))

    def check_rule(self, rule: Rule) -> None:
        if rule.moves_idle_rows and None in self.shape:
            raise paramd.InvalidError(
                f"{self.name} is keyed, and this optimizer would update every possible row at each "
                "step. Use lazy=True, which updates only those that were looked up"
            )

    def _fixed_shape(self) -> Shape:
        """For rules that visit every row, which `check_rule` keeps from keyed tables."""
        return cast("Shape", self.shape)

    def _definition(self) -> paramd.Optimizer | None:
        """The rule to create the variable with, which is then remembered."""
        if self._current_rule is None:
            return None
        self._created_rule = self._pushed_rule or self._current_rule()
        return self._created_rule.definition()

    def _follow(self, rule: Rule, lr: float) -> None:
        """Brings the servers' options up to date."""
        variable = self.variable
        before = self._pushed_rule or self._created_rule
        assert before is not None
        if self._pushed_rule or (rule.name, rule.fixed) != (before.name, before.fixed):
            for option, value in rule.settled.items():
                if before.settled.get(option, value) != value:
                    raise paramd.InvalidError(f"{self.name}: {option} cannot change in training")
        if rule.changeable != self._sent_options:
            variable.set(lr=lr, **rule.changeable)
            self._sent_options = rule.changeable
        self._pushed_rule = rule

    def _warn_if_costly(self, rule: Rule) -> None:
        if rule.moves_idle_rows and math.prod(self._fixed_shape()) > _CHEAP_TABLE_ELEMENTS:
            warnings.warn(
                f"every step updates all {self.shape[0]} rows of {self.name}, as in PyTorch; "
                "lazy=True would update only those that were looked up",
                stacklevel=1,
            )

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self.name} is on the servers: copy or save Worker.state_dict() instead")
