"""The default `route` and `vote`: one forecast, and the two decisions made from it."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sigmamem_jax.policies import route
from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.forecast import Forecaster, ForecastState
from sigmamem_jax.policies.rule import Batch, Decisions, Rule, Turns
from sigmamem_jax.policies.vote import Voter, VoteState


class DefaultState(NamedTuple):
    memory: ForecastState
    ledger: route.CostState
    ballot: VoteState | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Default(Rule):
    """With `voter=None` it only routes. `lineages` gives each peer the index of its root."""

    forecaster: Forecaster = field(default=Forecaster(), metadata={"static": True})
    voter: Voter | None = field(default=Voter(), metadata={"static": True})
    allowance: route.Allowance | None = None
    lineages: Int[Array, " peers"] | None = None

    @property
    def one_at_a_time(self) -> bool:
        return self.forecaster.one_at_a_time

    @property
    def may_be_sparse(self) -> bool:
        """Exploring and prices both depend on every peer's state."""
        return not self.one_at_a_time and self.allowance is None

    @property
    def reads_age(self) -> bool:
        return True

    def init(self, peers: int) -> DefaultState:
        ballot = self.voter.init(peers) if self.voter else None
        return DefaultState(self.forecaster.init(peers), route.init(peers), ballot)

    def step(self, state: DefaultState, batch: Batch) -> tuple[DefaultState, dict[str, Decisions]]:
        memory, forecast = self.forecaster.step(state.memory, batch)
        ledger, routed = route.step(state.ledger, forecast, batch, self.allowance)
        if not (self.voter and state.ballot):
            return DefaultState(memory, ledger, None), {"route": routed}
        ballot, voted = self.voter.step(state.ballot, forecast.log_odds, batch, self.lineages)
        return DefaultState(memory, ledger, ballot), {"route": routed, "vote": voted}

    def refresh(self, state: DefaultState) -> DefaultState:
        ballot = self.voter.refresh(state.ballot) if self.voter and state.ballot else None
        return DefaultState(self.forecaster.refresh(state.memory), state.ledger, ballot)

    def turns(self, change: Change) -> Turns:
        voters = (change.turn(self.voter.rank),) if self.voter else ()
        return self.forecaster.turn(change), *voters

    def turned(self, state: DefaultState, turns: Turns) -> DefaultState:
        ballot = self.voter.turned(state.ballot, turns[1]) if self.voter and state.ballot else None
        return DefaultState(self.forecaster.turned(state.memory, turns[0]), state.ledger, ballot)

    def absent(self, state: DefaultState, events: Float[Array, ""]) -> DefaultState:
        ballot = self.voter.absent(state.ballot, events) if self.voter and state.ballot else None
        return DefaultState(self.forecaster.absent(state.memory, events), state.ledger, ballot)

    def among(self, peers: Int[Array, " columns"]) -> "Default":
        if self.lineages is None:
            return self
        roots = self.lineages[peers]
        return replace(self, lineages=jnp.searchsorted(jnp.sort(roots), roots))
