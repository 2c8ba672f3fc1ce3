"""An optimizer whose step pushes the gradients and pulls the new weights, in one round trip."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, overload

import torch
from torch import Tensor

import paramd

from . import checkpoints as job_checkpoints
from . import inner, slots
from .exchange import Exchange
from .rules import Rule, Translation, check_local, learning_rate, translation_of
from .table import Table
from .trainable import Trainable
from .warning import warn
from .worker import Worker


@dataclass
class _Origin:
    """Where a parameter group has come from."""

    optimizer: torch.optim.Optimizer
    options: dict[str, Any]  # as they were at first
    translation: Translation | None = None  # unless all its parameters stay on the worker


class Optimizer(torch.optim.Optimizer):
    """Runs PyTorch optimizers on the servers, or in hybrid mode their part for the tables.

    It takes over their parameter groups, so step only this one.
    """

    # With this, GradScaler calls step() even after an overflow, and leaves the skipping to it. A
    # worker that stayed away instead would fall a step behind the rest of its group.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        worker: Worker,
        *optimizers: torch.optim.Optimizer,
        lazy: bool = False,
        checkpoints: bool = False,
        keep: int | None = None,
        clip_global_norm: float | None = None,
    ) -> None:
        """With `lazy`, which a group may also set, rows that a step has not looked up stay still.

        With `checkpoints`, state_dict() saves the job on the servers and names that checkpoint, and
        `keep` is how many of those to keep. `clip_global_norm` is the servers' stage.
        """
        if not isinstance(worker, Worker) or not optimizers:
            raise paramd.InvalidError("Optimizer takes a Worker, and then PyTorch optimizers")
        for optimizer in optimizers:
            if isinstance(optimizer, Optimizer | torch.optim.LBFGS):
                why = (
                    "is paramd's already" if isinstance(optimizer, Optimizer) else "needs closures"
                )
                raise paramd.InvalidError(
                    f"paramd's Optimizer cannot take {type(optimizer).__name__}, which {why}"
                )
        if keep is not None and (keep < 1 or not checkpoints):
            raise paramd.InvalidError("keep must be at least 1, and needs checkpoints=True")
        if clip_global_norm is not None and worker.mode == "hybrid":
            raise paramd.InvalidError(
                "in hybrid mode paramd's servers see only the tables: use clip_grad_norm_"
            )
        self._worker, self._optimizers = worker, optimizers
        self._checkpoints, self._keep, self._clip_global_norm = checkpoints, keep, clip_global_norm
        self._is_complete = False
        self._origins = [_Origin(each, {}) for each in optimizers for _ in each.param_groups]
        self._taken: list[Trainable] = []
        states = {p: state for each in optimizers for p, state in each.state.items()}
        try:
            # The first one's defaults are for later groups: the others' must not inherit them.
            super().__init__([g for each in optimizers for g in each.param_groups], {"lazy": lazy})
            self.defaults.update(optimizers[0].defaults)
            brought = self._take_states(states)
            worker._start_training()
            if brought:
                self._write_slots(states)
        except BaseException:
            for member in self._taken:
                member.release()
            raise
        self._is_complete = True
        worker._context.names_checkpoints |= checkpoints
        for optimizer in optimizers:
            inner.guard(optimizer)
        self._share_with_locals()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds a group to the first of the optimizers, and gives its variables their rule."""
        super().add_param_group(param_group)
        index, taken = len(self.param_groups) - 1, len(self._taken)
        if index == len(self._origins):
            self._origins.append(_Origin(self._optimizers[0], {}))
        try:
            self._take_group(index)
            if self._is_complete:
                self._worker._start_training()
                self._share_with_locals()
        except BaseException:
            while len(self._taken) > taken:
                self._taken.pop().release()
            del self.param_groups[index], self._origins[index]
            raise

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
            self._worker._inventory.follow_resizing()
            overflowed = bool(getattr(self, "found_inf", False))
            if not overflowed:
                self._unscale()
            with self._worker._recovery.reporting():
                self._push_and_pull(overflowed)
            if not overflowed:
                self._step_locals()
        except BaseException:
            # GradScaler would leave these behind, and multiply the next step's scale by this one's.
            for name in "grad_scale", "found_inf":
                vars(self).pop(name, None)
            raise
        return loss

    def state_dict(self) -> dict[str, Any]:
        """The options, the counts of steps, and the state of the parameters that stay local.

        The slots stay on the servers. With `checkpoints` it saves them there, and names the save.
        """
        state = super().state_dict()
        if self._checkpoints:
            entry = job_checkpoints.save(self._worker, self._steps(), self._keep)
            state[job_checkpoints.ENTRY] = entry
        return state

    def local_state_dict(self, index: int = 0) -> dict[str, Any]:
        """With the slots, for a PyTorch optimizer like the one that was given at that index."""
        origin = self._optimizers[index]
        states: dict[int, Any] = {}
        groups: list[dict[str, Any]] = []
        with self._worker._recovery.reporting():
            for group in self._groups_of(origin):
                first = sum(len(each["params"]) for each in groups)
                numbers = range(first, first + len(group["params"]))
                for number, parameter in zip(numbers, group["params"], strict=True):
                    member = self._worker._inventory.trainable(parameter)
                    own = self.state.get(parameter)
                    if state := slots.read_state(member, type(origin)) if member else own:
                        states[number] = state
                groups.append({**group, "params": list(numbers)})
                del groups[-1]["lazy"]
        return {"state": states, "param_groups": groups}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes its own state, or a PyTorch optimizer's. All workers must call it together."""
        saved_groups = state_dict["param_groups"]
        if [len(g["params"]) for g in saved_groups] != [
            len(g["params"]) for g in self.param_groups
        ]:
            raise paramd.InvalidError(
                "the state has other parameter groups than paramd's Optimizer"
            )
        states, kept = {}, dict(state_dict["state"])
        for saved, group in zip(saved_groups, self.param_groups, strict=True):
            for number, parameter in zip(saved["params"], group["params"], strict=True):
                if self._worker._inventory.trainable(parameter) and number in kept:
                    states[parameter] = kept[number]
                    kept[number] = {"step": int(kept[number].get("step", 1))}
        brings_slots = any(map(slots.has_slots, states.values()))
        if entry := state_dict.get(job_checkpoints.ENTRY):
            job_checkpoints.restore(self._worker, entry)
        elif not brings_slots:
            self._check_same_moment(states)
        groups = [
            {**own, **saved} for own, saved in zip(self.param_groups, saved_groups, strict=True)
        ]
        own_groups, before = self.param_groups, [dict(group) for group in self.param_groups]
        old_state = self.state
        super().load_state_dict({"state": kept, "param_groups": groups})
        self._refill(own_groups, self.param_groups)
        try:
            if brings_slots:
                self._write_slots(states)
        except BaseException:
            self.state = old_state
            self._refill(own_groups, before)
            raise
        self._share_with_locals()

    def __getstate__(self) -> NoReturn:
        raise TypeError("an optimizer on the servers cannot be copied or pickled: use state_dict()")

    def _refill(self, groups: list[dict[str, Any]], contents: list[dict[str, Any]]) -> None:
        """The groups stay the same objects, since a scheduler may have the PyTorch optimizer's."""
        for group, content in zip(groups, contents, strict=True):
            group.clear()
            group.update(content)
        self.param_groups = groups

    def _take_group(self, index: int) -> None:
        group, origin = self.param_groups[index], self._origins[index]
        origin.options = {name: value for name, value in group.items() if name != "params"}
        members = [self._worker._inventory.trainable(each) for each in group["params"]]
        if None in members:
            check_local(group)
        if any(members):
            origin.translation = translation_of(origin.optimizer)
        for member in filter(None, members):
            member.check_free()
            self._rule(index, member)  # refuses options before anything is created
            member.train_with(partial(self._rule, index, member))
            self._taken.append(member)

    def _take_states(self, states: Mapping[Tensor, dict[str, Any]]) -> bool:
        """Whether any is for the servers."""
        brought = False
        for parameter, state in states.items():
            if not self._worker._inventory.trainable(parameter):
                self.state[parameter] = state
            elif slots.has_stepped(state):
                self.state[parameter] = {"step": int(state.get("step", 1))}
                brought = True
        if brought and not self._worker._context.starts_from_model:
            raise paramd.InvalidError(
                "this optimizer has taken steps, and its state would be lost. To bring it to "
                "paramd with the model's weights, give the Worker start='loaded'"
            )
        return brought

    def _write_slots(self, states: Mapping[Tensor, dict[str, Any]]) -> None:
        def write() -> None:
            for group, member in self._members():
                state = states.get(member.parameter, {})
                slots.write_state(member, state, learning_rate(group, 0))

        for _, member in self._members():
            slots.check_state(member, states.get(member.parameter, {}))
        self._worker._resume("load the optimizer's state", write)

    def _check_same_moment(self, states: Mapping[Tensor, dict[str, Any]]) -> None:
        """For a state that neither has the slots nor names a checkpoint of them."""
        members = [member for _, member in self._members()]
        if not members:
            return
        furthest = max(members, key=lambda each: states.get(each.parameter, {}).get("step", 0))
        saved = int(states.get(furthest.parameter, {}).get("step", 0))
        context = self._worker._context
        if self._checkpoints and (saved or self._steps()):
            problem = "this state names no checkpoint on the servers"
        elif (now := furthest.variable.step) == saved or (now > saved and not context.is_in_step):
            return
        elif not saved and not self._steps():  # as frameworks do, to move a state to a device
            return
        else:
            problem = f"this state is of step {saved}, but the servers' slots are of step {now}"
        problem += (
            ", so training would not go on as it was. Save with Optimizer(checkpoints=True) or "
            "local_state_dict(), or first restore the servers' checkpoint of that moment"
        )
        if self._checkpoints or context.start:
            raise paramd.InvalidError(f"paramd: {problem}")
        warn(problem)

    def _steps(self) -> int:
        counts = (self.state.get(each.parameter, {}).get("step", 0) for _, each in self._members())
        return max(counts, default=0)

    def _push_and_pull(self, overflowed: bool) -> None:
        exchange = Exchange(self._clip_global_norm)
        pushed = []
        for group, member in self._members():
            if member.parameter.grad is not None and not overflowed:
                lr = learning_rate(group, self.state[member.parameter].get("step", 0))
                member.add_push(exchange, lr, negate=group.get("maximize", False))
                pushed.append(self.state[member.parameter])
            member.add_step_pull(exchange)
        self._worker._run_step(exchange)
        for state in pushed:
            state["step"] = state.get("step", 0) + 1

    def _share_with_locals(self) -> None:
        """The PyTorch optimizers use this one's groups and state."""
        self._locals = []
        for optimizer in self._optimizers:
            groups = optimizer.param_groups = self._groups_of(optimizer)
            if any(
                not self._worker._inventory.trainable(p)
                for group in groups
                for p in group["params"]
            ):
                optimizer.state = self.state
                self._locals.append(optimizer)

    def _step_locals(self) -> None:
        for optimizer in self._locals:
            inner.step(optimizer, lambda each: not self._worker._inventory.trainable(each))

    def _groups_of(self, optimizer: torch.optim.Optimizer) -> list[dict[str, Any]]:
        pairs = zip(self.param_groups, self._origins, strict=True)
        return [group for group, origin in pairs if origin.optimizer is optimizer]

    def _members(self) -> Iterator[tuple[dict[str, Any], Trainable]]:
        """Those that the servers train."""
        for group in self.param_groups:
            for parameter in group["params"]:
                if member := self._worker._inventory.trainable(parameter):
                    yield group, member

    def _rule(self, index: int, member: Trainable) -> Rule:
        origin = self._origins[index]
        assert origin.translation is not None
        is_table = isinstance(member, Table)
        rule = origin.translation.rule(self.param_groups[index], origin.options, is_table)
        member.check_rule(rule)
        return rule

    def _unscale(self) -> None:
        if (scale := getattr(self, "grad_scale", None)) is None:
            return
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.grad.detach().div_(float(scale))
