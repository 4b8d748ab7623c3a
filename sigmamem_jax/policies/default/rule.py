"""`Default`: the rule of `definition.py`, run in the fast forms of `batched.py`."""

import copy
from dataclasses import dataclass
from functools import partial

from sigmamem_jax._base import pytrees
from sigmamem_jax.policies.default import batched
from sigmamem_jax.policies.default.definition import DefaultState, Definition
from sigmamem_jax.policies.rule import Batch, Decided, Rule, Step


@pytrees.register("cascade", "follows_costs")
@dataclass(frozen=True)
class Default(Definition):
    """The built-in `route`, or with a voter `vote`. Change one of its parts for an ablation.

    It is a pytree whose leaves are its floats, so `jax.grad` and Optax take it as it is.

    Args:
        forecaster: gives each peer's probability of being right. `Forecaster()` is for feedback on
            every peer, and `Explorer()` for feedback on the chosen peer alone.
        voter: a `Voter()` makes it a vote, which weighs the answers by that forecast.

    Example:
        evaluate(events, rules={"route": "route", "no anchor": Default(Forecaster(anchor=0.0))})
    """

    def step(self, state: DefaultState, batch: Batch) -> tuple[DefaultState, Decided]:
        if not batched.stands_for(self):
            return pytrees.scan_groups(1, self.run_event, state, batch)
        return batched.step(self, state, batch)

    def run_periods(
        self, state: DefaultState, events: Batch, chosen: bool
    ) -> tuple[DefaultState, Decided] | None:
        if not batched.stands_for(self):
            return None
        return batched.run_periods(self, state, events, chosen)

    def around(self, step: Step) -> Rule | None:
        if type(self).step is not Default.step:
            return None  # A subclass has made its own.
        twin = copy.copy(self)
        object.__setattr__(twin, "step", partial(step, self))
        return twin
