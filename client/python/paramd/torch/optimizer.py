"""An optimizer whose step pushes the gradients and pulls the new weights, in one round trip."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NoReturn, overload

import torch
from torch import Tensor

import paramd

from .exchange import Exchange
from .rules import Rule, Translation, learning_rate, translation_of
from .table import Table
from .trainable import Trainable
from .worker import Worker


class Optimizer(torch.optim.Optimizer):
    """Runs PyTorch optimizers on the servers.

    It takes over their parameter groups; they are not used again. With `lazy`, which a group may
    also set for itself, the rows of a table that a step has not looked up stay as they are.
    """

    # With this, GradScaler calls step() even after an overflow, and leaves the skipping to it. A
    # worker that stayed away instead would fall a step behind the rest of its group.
    _step_supports_amp_scaling = True

    def __init__(
        self, worker: Worker, *optimizers: torch.optim.Optimizer, lazy: bool = False
    ) -> None:
        if not isinstance(worker, Worker) or not optimizers:
            raise paramd.InvalidError("Optimizer takes a Worker, and then PyTorch optimizers")
        self._worker = worker
        self._is_complete = False
        self._translations: list[Translation] = []
        groups = []
        for optimizer in optimizers:
            translation = translation_of(optimizer)
            _refuse_local_state(optimizer.state)
            groups += optimizer.param_groups
            self._translations += [translation] * len(optimizer.param_groups)
        # The first one's defaults are for later groups: those of the others must not inherit them.
        super().__init__(groups, {"lazy": lazy})
        self.defaults.update(optimizers[0].defaults)
        self._is_complete = True
        worker._start_training()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds a group to the first of the optimizers, and creates its variables."""
        super().add_param_group(param_group)
        index = len(self.param_groups) - 1
        if index == len(self._translations):
            self._translations.append(self._translations[0])
        taken = []
        try:
            members = [self._worker._trainable(each) for each in param_group["params"]]
            for member in members:
                member.check_free()
                self._rule(index, member)  # refuses options before anything is created
            for member in members:
                taken.append(member)
                rule = partial(self._rule, index, member)
                self._worker._recovery.insist(partial(member.train_with, rule))
        except BaseException:
            for member in taken:
                member.release()
            del self.param_groups[index], self._translations[index]
            raise
        if self._is_complete:
            self._worker._start_training()

    @overload
    def step(self, closure: None = None) -> None: ...

    @overload
    def step(self, closure: Callable[[], float]) -> float: ...

    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Pushes every gradient that is not None, and pulls the weights and the prefetched rows."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        try:
            with self._worker._recovery.reporting():
                self._push_and_pull()
        except BaseException:
            # GradScaler would leave these behind, and multiply the next step's scale by this one's.
            for name in "grad_scale", "found_inf":
                vars(self).pop(name, None)
            raise
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores options and counts of steps. The slots on the servers stay as they are."""
        if any(state.keys() - {"step"} for state in state_dict["state"].values()):
            raise paramd.InvalidError(
                "this state is a local optimizer's: the servers cannot take it"
            )
        groups = [{"lazy": self.defaults["lazy"], **group} for group in state_dict["param_groups"]]
        super().load_state_dict({**state_dict, "param_groups": groups})

    def __getstate__(self) -> NoReturn:
        raise TypeError("an optimizer on the servers cannot be copied or pickled: use state_dict()")

    def _push_and_pull(self) -> None:
        overflowed = bool(getattr(self, "found_inf", False))
        exchange = Exchange()
        pushed = []
        for group, member in self._members():
            if member.parameter.grad is not None and not overflowed:
                self._unscale(member.parameter.grad)
                lr = learning_rate(group, self.state[member.parameter].get("step", 0))
                member.add_push(exchange, lr, negate=group["maximize"])
                pushed.append(self.state[member.parameter])
            member.add_step_pull(exchange)
        self._worker._run_step(exchange)
        for state in pushed:
            state["step"] = state.get("step", 0) + 1

    def _members(self) -> Iterator[tuple[dict[str, Any], Trainable]]:
        for group in self.param_groups:
            for parameter in group["params"]:
                yield group, self._worker._trainable(parameter)

    def _rule(self, index: int, member: Trainable) -> Rule:
        # By index, because load_state_dict replaces the groups.
        rule = self._translations[index].rule(self.param_groups[index], isinstance(member, Table))
        member.check_rule(rule)
        return rule

    def _unscale(self, grad: Tensor) -> None:
        scale = getattr(self, "grad_scale", None)
        if scale is not None:
            grad.detach().div_(float(scale))


def _refuse_local_state(states: Mapping[Tensor, dict[str, Any]]) -> None:
    # Adagrad has state from the start, with a step of 0. SGD's has no step.
    if any(state and state.get("step", 1) != 0 for state in states.values()):
        raise paramd.InvalidError("this optimizer has taken steps, and its state would be lost")
