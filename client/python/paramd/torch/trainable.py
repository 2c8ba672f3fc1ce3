"""What dense parameters and tables share: a variable, its rule, and how a gradient is pushed."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NoReturn, cast

from torch import Tensor

import paramd
from paramd._arrays import Shape, VariableShape
from paramd._definition import OptionValue

from .context import Context
from .exchange import Exchange
from .rules import Rule
from .warning import warn

# Visiting a table of fewer elements costs about as much as a round trip.
_CHEAP_TABLE_ELEMENTS = 1 << 20


class Trainable(ABC):
    """A parameter of a model, and the variable that holds it."""

    def __init__(
        self, context: Context, names: Sequence[str], parameter: Tensor, shape: VariableShape
    ) -> None:
        """`names` has its name, and then those under which version 0.1 may have stored it."""
        self.context = context
        self.client = context.client
        self.name = names[0]
        self.names = list(names)
        self.parameter = parameter
        self.shape = shape
        self._variable: paramd.Variable | None = None
        self._has_rule = False  # the variable is known to have this parameter's
        self._sent_options: dict[str, OptionValue] | None = None
        self._current_rule: Callable[[], Rule] | None = None
        self._pushed_rule: Rule | None = None

    @property
    @abstractmethod
    def variable(self) -> paramd.Variable: ...

    @abstractmethod
    def create(self) -> None:
        """Makes sure that the servers have it, and opens it."""

    @abstractmethod
    def add_step_pull(self, exchange: Exchange) -> None:
        """Asks for what this worker needs once its optimizer's step has been applied."""

    @abstractmethod
    def _create(self, optimizer: paramd.Optimizer | None) -> paramd.Variable: ...

    @abstractmethod
    def _gradient(self) -> tuple[Tensor | None, Tensor]:
        """Distinct ids, or None for all rows, and their gradient."""

    @property
    def has_optimizer(self) -> bool:
        return self._current_rule is not None

    @property
    def rule(self) -> Rule:
        assert self._current_rule is not None
        return self._current_rule()

    def check_free(self) -> None:
        if self.has_optimizer:
            raise paramd.InvalidError(
                f"{self.name} already has an Optimizer, and can have only one. For a new one, make "
                "a new paramd.torch.Worker. With start='fresh' the model keeps its weights"
            )

    def train_with(self, current_rule: Callable[[], Rule]) -> None:
        self._current_rule = current_rule
        self._variable = None

    def release(self) -> None:
        self._current_rule = None

    def forget_servers(self) -> None:
        """After a crash or a restore, they may have another variable, other options, or none."""
        self._variable = None
        self._has_rule = False
        self._sent_options = None

    def prepare(self, lr: float | None) -> paramd.Variable:
        """Gives the variable the rule and the options that the next push needs."""
        rule = self.rule
        for option, value in rule.settled.items() if self._pushed_rule else ():
            if self._pushed_rule and self._pushed_rule.settled.get(option, value) != value:
                raise paramd.InvalidError(f"{self.name}: {option} cannot change in training")
        if not self._has_rule:  # only now, since a scheduler may have changed which it needs
            self._variable = self._create(self._definition())
            self._has_rule = True
        if rule.changeable != self._sent_options:
            if options := ({} if lr is None else {"lr": lr}) | rule.changeable:
                self.variable.set(**options)
            self._sent_options = rule.changeable
        self._pushed_rule = rule
        return self.variable

    def add_push(self, exchange: Exchange, lr: float | None, negate: bool) -> None:
        ids, grad = self._gradient()
        if ids is not None and self._pushed_rule is None:
            self._warn_if_costly(self.rule)
        variable = self.prepare(lr)
        if ids is not None and self._pushed_rule and self._pushed_rule.needs_every_row:
            grad = grad.new_zeros(self._fixed_shape(), device="cpu").index_add_(0, ids, grad.cpu())
            ids = None
        exchange.send(paramd.Push(variable, -grad if negate else grad, ids, lr=lr))

    def check_rule(self, rule: Rule) -> None:
        if rule.moves_idle_rows and None in self.shape:
            raise paramd.InvalidError(
                f"{self.name} is keyed, and this optimizer would update every possible row at each "
                "step. Use lazy=True, which updates only those that were looked up"
            )

    def _grow_variable(
        self, variable: paramd.Variable, count: int, new_rows: Tensor | None
    ) -> None:
        """Every worker calls this. The last rows get `new_rows`, unless they exist already."""
        had: int | None = None

        def grow() -> None:
            nonlocal had
            had = variable.describe().rows if had is None else had  # it is repeated after a loss
            variable.grow(count)
            if new_rows is not None:
                first = count - len(new_rows)
                variable.assign(new_rows[had - first :], range(had, count))
                if had > first:
                    warn(f"{self.name} had grown on the servers already, and keeps those rows")

        self.context.team.once(f"grow {self.name}", grow)
        # For the other workers' handles. Recovering from a loss must wait for the new size.
        self.context.recovery.insist(lambda: variable.grow(count))

    def _fixed_shape(self) -> Shape:
        """For rules that visit every row, which `check_rule` keeps from keyed tables."""
        return cast("Shape", self.shape)

    def _definition(self) -> paramd.Optimizer | None:
        if self._current_rule is None:
            return None
        return (self._pushed_rule or self._current_rule()).definition()

    def _warn_if_costly(self, rule: Rule) -> None:
        if rule.moves_idle_rows and math.prod(self._fixed_shape()) > _CHEAP_TABLE_ELEMENTS:
            warnings.warn(
                f"every step updates all {self.shape[0]} rows of {self.name}, as in PyTorch; "
                "lazy=True would update only those that were looked up",
                stacklevel=1,
            )

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"{self.name} is on paramd's servers: copy or save paramd.torch.to_plain(model) instead"
        )
