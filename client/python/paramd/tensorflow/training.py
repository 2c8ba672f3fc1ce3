"""One optimizer's work on the shards, in NumPy: defining its rules, and taking its steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import paramd
from paramd._arrays import Array
from paramd._definition import OptionValue

from .rules import Rule
from .variables import PLAIN_RULE, START_AFRESH, Dense, Shared

if TYPE_CHECKING:
    from .job import Job

COUNTER_SUFFIX = ":iterations"


class Update(NamedTuple):
    rule: Rule
    gradient: Array
    ids: Array | None  # with no repeats


class Training:
    def __init__(self, job: Job, rules: dict[Shared, Rule], iterations: Any) -> None:
        self.job, self.rules = job, rules
        # Keras's count of steps is shared too, so schedules follow all workers, and resume.
        self.counter = Dense(job, next(iter(rules)).name + COUNTER_SUFFIX, iterations)
        self._options: dict[Shared, dict[str, OptionValue]] = {}
        self._own_steps = 0
        self._steps: dict[Shared, int] = {}

    def begin(self) -> None:
        """A later optimizer of the same weights starts with fresh slots, as it does in Keras."""
        job = self.job
        job.recovery.insist(lambda: self.establish([e for e in self.rules if e.was_trained]))
        job.trainings = [t for t in job.trainings if not t.rules.keys() & self.rules.keys()]
        job.trainings.append(self)
        for each in self.rules:
            each.was_trained = True
        if not self.counter.copy():  # otherwise its user has set it, and the first step sends that
            self.counter.pull()

    def establish(self, restarting: Sequence[Shared] = ()) -> None:
        """Nothing is defined until all workers have come, so they all find the same to do."""
        client = self.job.client
        found = {each: client.describe(each.name) for each in self.rules}
        new = [e for e in self.rules if e in restarting or self._needs_defining(e, found[e])]
        steps = {each: 0 if each in new else found[each].step for each in self.rules}

        def define() -> None:
            for each in new:
                _define(each, self.rules[each])
            if self.counter.name not in client:
                client.create(self.counter.name, (), "float64", optimizer=PLAIN_RULE)
            client[self.counter.name].assign(max(steps.values()))

        if new or restarting or self.counter.name not in client:
            self.job.team.once("begin training", define)
        for each in *self.rules, self.counter:
            each.open()
        self._options.clear()
        self._steps = steps if self.job.size == 1 else dict.fromkeys(steps, self._own_steps)

    def _needs_defining(self, shared: Shared, found: paramd.Description) -> bool:
        rule, stored = self.rules[shared], found.optimizer
        if stored and stored.rule == rule.name and rule.fixed.items() <= found.options.items():
            return False
        if stored and found.step:
            raise paramd.ConflictError(
                f"{shared.name} has taken {found.step} steps on paramd's shards with another "
                f"optimizer than this one (the rule {stored.rule}). {START_AFRESH}. To keep its "
                f"weights, first run `paramctl set {shared.name} --rule none`"
            )
        return True

    def step(
        self,
        updates: Mapping[Shared, Update],
        lr: float,
        copies: Mapping[Dense, Array],
        wanted: Sequence[Dense],
    ) -> list[Array]:
        """`copies` has this worker's present values, and the result the new ones of `wanted`."""
        job = self.job
        with job.recovery.reporting():
            self._check_current()
            job.send_changes(list(copies), list(copies.values()))
            now = int(copies[self.counter]) if job.size == 1 else self._own_steps
            pushes = [self._push(each, update, lr, now) for each, update in updates.items()]
            pushes.append(paramd.Push(self.counter.variable, -1.0, lr=1))
            pulls = [paramd.Pull(each.variable) for each in wanted]
            results = (job.group or job.client).run([*pushes, *pulls])[len(pushes) :]
        self._own_steps += 1
        self._steps.update(dict.fromkeys(updates, now + 1))
        return [each.receive(values) for each, values in zip(wanted, results, strict=True)]

    def _check_current(self) -> None:
        if self not in self.job.trainings:
            raise paramd.InvalidError(
                "a later paramd Optimizer trains these weights, and the shards keep the state of "
                "only one for each"
            )

    def _push(self, shared: Shared, update: Update, lr: float, now: int) -> paramd.Push:
        (rule, gradient, ids), variable = update, shared.variable
        if rule.definition() != self.rules[shared].definition():
            raise paramd.InvalidError(
                f"{shared.name} began with {self.rules[shared].definition()}, which cannot become "
                f"{rule.definition()}: make a new Optimizer"
            )
        if (options := rule.changeable | shared.key_options) != self._options.get(shared):
            if options:
                variable.set(**options)
            self._options[shared] = options
        # The shards count steps for each variable, and Keras for the whole optimizer.
        if rule.counts_steps and self._steps[shared] != now:
            if self.job.size > 1:
                raise paramd.InvalidError(
                    f"{shared.name} had no gradient in an earlier step, so {rule.name}'s bias "
                    "correction would differ from Keras's: give it an Optimizer of its own"
                )
            variable.set_step(now)
        if rule.takes_scaled_gradient:
            gradient, lr = gradient * lr, 1
        if ids is not None and rule.needs_every_row:
            whole = np.zeros(shared.weight.shape, gradient.dtype)
            whole[ids] = gradient
            gradient, ids = whole, None
        return paramd.Push(variable, gradient, ids, lr=lr)

    def slots(self) -> list[tuple[Shared, list[str]]]:
        self._check_current()
        return [(each, list(each.variable.describe().slots)) for each in self.rules]


def _define(shared: Shared, rule: Rule) -> None:
    variable = shared.variable
    if variable.step:  # a switch to the rule that it has already would change nothing
        variable.set_optimizer(PLAIN_RULE)
        variable.set_step(0)
    variable.set_optimizer(rule.definition())
