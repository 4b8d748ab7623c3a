"""The default rules: from a forecast to a route, and then to a vote or a cascade.

A route is the top of  probability + bonus − price × expected cost,  within the safeguards.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax.policies import choice, tally
from sigmamem_jax.policies.default import costs, safeguards
from sigmamem_jax.policies.default.cascade import MAX_ASKED, PRICE, Cascade, CascadeState
from sigmamem_jax.policies.default.costs import Allowance, Budget, CostState
from sigmamem_jax.policies.default.exploring import Explorer
from sigmamem_jax.policies.default.forecast import Forecast, Forecaster, ForecastState
from sigmamem_jax.policies.default.safeguards import Account, Baseline
from sigmamem_jax.policies.default.voting import Voter, VoteState
from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.rule import (
    BasisMaps,
    Batch,
    Decided,
    Decisions,
    Kind,
    Memory,
    Rule,
    Run,
    Terms,
)

_TEMPERATURE = 0.003  # peers this close in probability share the traffic
FLOOR = 0.002  # the share of choices made blindly, which bounds every inverse propensity
_FLOOR_BUDGET = 0.1  # the most of a budget that those may spend


class DefaultState(NamedTuple):
    forecast: ForecastState
    costs: CostState
    vote: VoteState | None
    account: Account | None = None
    cascade: CascadeState | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Default(Rule):
    """The built-in `route`, or with a voter `vote`. Change one of its parts for an ablation.

    Args:
        forecaster: gives each peer's probability of being right. `Forecaster()` is for feedback on
            every peer, and `Explorer()` for feedback on the chosen peer alone.
        voter: a `Voter()` makes it a vote, which weighs the answers by that forecast.

    Example:
        evaluate(events, rules={"route": "route", "no anchor": Default(Forecaster(anchor=0.0))})
    """

    forecaster: Forecaster = field(default=Forecaster(), metadata={"static": True})
    voter: Voter | None = field(default=None, metadata={"static": True})
    allowance: Allowance | None = None
    lineages: Int[Array, " peers"] | None = None  # for each peer, the index of its lineage's root
    baseline: Baseline | None = None
    new_peer_share: ArrayLike | None = None
    cascade: Cascade | None = field(default=None, metadata={"static": True})
    target: ArrayLike | None = None  # makes it a cascade, which stops at this confidence

    reads_age = True

    @property
    def kind(self) -> Kind:  # type: ignore[override]
        return "vote" if self.voter or self.target is not None else "route"

    @property
    def outputs(self) -> dict[str, Kind]:
        return (
            {"route": "route", self.kind: self.kind} if self.target is None else {"cascade": "vote"}
        )

    @property
    def one_at_a_time(self) -> bool:  # type: ignore[override]
        return self.forecaster.one_at_a_time

    @property
    def may_be_sparse(self) -> bool:  # type: ignore[override]
        # Each of these depends on every peer's state, or on a peer's index.
        dense = self.allowance, self.baseline, self.new_peer_share, self.cascade
        return not self.one_at_a_time and all(part is None for part in dense)

    def init(self, peers: int) -> DefaultState:
        return DefaultState(
            self.forecaster.init(peers),
            costs.init(peers),
            self.voter.init(peers) if self.voter else None,
            safeguards.init() if self.baseline else None,
            self.cascade.init(peers) if self.cascade else None,
        )

    def step(self, state: DefaultState, batch: Batch) -> tuple[DefaultState, Decided]:
        memory, forecast = self.forecaster.step(state.forecast, batch)
        if self.cascade and state.cascade:
            state = state._replace(cascade=self.cascade.tabulated(state.cascade, len(batch.clock)))
        state, made = self._decide(state._replace(forecast=memory), forecast, batch)
        decided = {"route" if self.target is None else "cascade": made}
        if self.voter and state.vote:
            vote, voted = self.voter.step(state.vote, forecast.log_odds, batch, self.lineages)
            state, decided["vote"] = state._replace(vote=vote), voted
            if self.cascade and state.cascade:
                # The vote's own confidence is learned on the whole pool, and suits no small part.
                count, pool = (batch.groups >= 0).sum(axis=1), batch.present | (forecast.labels > 0)
                few = (count <= MAX_ASKED) & (count < pool.sum(axis=1))
                of_few = self.cascade.confidence(
                    state.cascade, voted.peer, forecast.log_odds, batch
                )
                assert voted.confidence is not None
                confidence = jnp.where(few, of_few, voted.confidence)
                decided["vote"] = voted._replace(confidence=confidence)
        if self.cascade and state.cascade:
            learned = self.cascade.learn(state.cascade, forecast.log_odds, batch)
            state = state._replace(cascade=learned)
        return state, decided

    def _decide(
        self, state: DefaultState, forecast: Forecast, batch: Batch
    ) -> tuple[DefaultState, Decisions]:
        if self.allowance is None and self.baseline is None and self.target is None:
            # A live memory shows its costs, so it follows them though it has no use for them.
            after = state.costs if batch.live is None else costs.observe(state.costs, batch)
            return state._replace(costs=after), self._route(state, forecast, batch)

        def one(accounts: Any, row: tuple[Forecast, Batch]) -> tuple[Any, Decisions]:
            now = state._replace(costs=accounts[0], account=accounts[1])
            forecast, event = jax.tree.map(lambda x: x[None], row)
            made = routed = self._route(now, forecast, event)
            if self.target is not None:
                made = self._ask_in_turn(now, routed, forecast, event)
            return self._settle(now, routed, made, forecast, event), jax.tree.map(
                lambda x: x[0], made
            )

        (spent, account), made = jax.lax.scan(one, (state.costs, state.account), (forecast, batch))
        return state._replace(costs=spent, account=account), made

    def _route(self, state: DefaultState, forecast: Forecast, batch: Batch) -> Decisions:
        probabilities = jax.nn.sigmoid(forecast.log_odds)
        bonus = jnp.zeros_like(probabilities) if forecast.bonus is None else forecast.bonus
        charges, blind = self._charges(state.costs, batch)
        index = probabilities - charges[None]

        def among(eligible: Bool[Array, "events peers"]) -> Float[Array, "events peers"]:
            if forecast.bonus is None:
                return jax.nn.one_hot(choice.best(index, eligible, batch.clock), len(charges))
            greedy = jax.nn.softmax((index + bonus) / _TEMPERATURE, where=eligible)
            tries = jnp.where(eligible, blind[None], 0)
            return (1 - FLOOR) * greedy + FLOOR * tries / tries.sum(axis=1, keepdims=True).clip(
                1e-30
            )

        propensities = among(batch.present)
        if self.new_peer_share is not None:
            new = forecast.labels < safeguards.NEW_LABELS
            others = among(batch.present & ~new)
            propensities = safeguards.capped(propensities, self.new_peer_share, new, others)
        if self.baseline and state.account:
            propensities = safeguards.held(
                state.account, self.baseline, propensities, forecast, batch
            )
        if forecast.bonus is None and self.new_peer_share is None and self.baseline is None:
            peer, propensity = choice.best(index, batch.present, batch.clock), None
        else:
            peer = choice.draw(propensities, batch.chance)
            drawn = forecast.bonus is not None or self.new_peer_share is not None
            propensity = choice.of_peer(propensities, peer) if drawn else None
        terms = Terms(bonus, jnp.broadcast_to(charges, index.shape), propensities)
        confidence = choice.of_peer(probabilities, peer)
        return Decisions(peer, confidence, propensity, probabilities, forecast.evidence, terms)

    def _charges(
        self, state: CostState, event: Batch
    ) -> tuple[Float[Array, " peers"], Float[Array, " peers"]]:
        """For the cost above the cheapest peer's; and how often each is tried blindly, up to 1."""
        if self.allowance is None:
            return jnp.zeros_like(state.costs), jnp.ones_like(state.costs)
        present = event.present[0]

        def above_cheapest(cost: Float[Array, " peers"]) -> Float[Array, " peers"]:
            # XLA may round two copies of a cost differently, and the cheapest must pay nothing.
            least = cost.min(where=present, initial=1e30)
            return jnp.where(present & (cost > least * (1 + 1e-6)), cost - least, 0)

        extra, usual = above_cheapest(costs.expected(state, event)), above_cheapest(state.costs)
        spread = jnp.where(usual.max() > 0, usual.max(), extra.max())
        charges = jnp.minimum(extra * costs.price(state, self.allowance, spread), 1e12)
        if not isinstance(self.allowance, Budget):
            return charges, jnp.ones_like(extra)
        affordable = self.allowance.amount * _FLOOR_BUDGET / FLOOR / present.sum(dtype=extra.dtype)
        return charges, jnp.where(extra > affordable, affordable / extra, 1)

    def call_charges(
        self, state: CostState, probabilities: Float[Array, " peers"], event: Batch
    ) -> Float[Array, " peers"]:
        """What a cascade's call to each peer has to be worth."""
        expected = costs.expected(state, event)
        if isinstance(self.allowance, Budget):
            return jnp.minimum(expected * costs.price(state, self.allowance, expected.max()), 1e12)
        unit = expected[jnp.where(event.present[0], probabilities, -1).argmax()]
        return PRICE * jnp.where((unit > 0) & (state.counts > 0), expected / unit, 1)

    def _ask_in_turn(
        self, state: DefaultState, routed: Decisions, forecast: Forecast, event: Batch
    ) -> Decisions:
        assert self.cascade and state.cascade and self.target is not None and routed.terms
        probabilities = jax.nn.sigmoid(forecast.log_odds[0])
        first = jnp.where(event.present.any(), routed.peer[0], -1)
        members, belief = self.cascade.ask(
            state.cascade,
            first,
            forecast.log_odds,
            probabilities + routed.terms.bonus[0],
            self.call_charges(state.costs, probabilities, event),
            self.target,
            event,
        )
        return Decisions(*belief, asked=members[None])

    def _settle(
        self,
        state: DefaultState,
        routed: Decisions,
        made: Decisions,
        forecast: Forecast,
        event: Batch,
    ) -> tuple[CostState, Account | None]:
        """A live event says whom it asked, since writing it does not make its choice again."""
        first, account = routed.peer[0], state.account
        asked = event.marks(routed.peer[:, None] if made.asked is None else made.asked)[0]
        if event.live is not None:
            first, asked = event.live.routed[0], event.live.asked[0]
        if self.baseline and account:
            account = safeguards.settle(account, self.baseline, first, forecast, event)
        if self.allowance is None:
            return costs.observe(state.costs, event), account
        probabilities = jax.nn.sigmoid(forecast.log_odds[0])
        return costs.settle(state.costs, self.allowance, event, asked, probabilities), account

    def refresh(self, state: DefaultState) -> DefaultState:
        return state._replace(
            forecast=self.forecaster.refresh(state.forecast),
            vote=self.voter.refresh(state.vote) if self.voter and state.vote else None,
            cascade=self.cascade.refresh(state.cascade) if self.cascade and state.cascade else None,
        )

    def over_periods(self, state: DefaultState, events: Batch, run: Run) -> tuple[Any, Decided]:
        forecast, events = self.forecaster.ahead(state.forecast, events)
        return run(state._replace(forecast=forecast), events)

    def over_period(
        self, state: DefaultState, events: Batch, chosen: bool, run: Run
    ) -> tuple[Any, Decided]:
        if not isinstance(explorer := self.forecaster, Explorer):
            return run(state, events)
        forecast, prepared = explorer.open_period(state.forecast, events, chosen)
        state, decided = run(state._replace(forecast=forecast), prepared)
        made = decided[next(iter(self.outputs))]
        seen = events.seen_by(made.everyone_asked) if chosen else events
        forecast, evidence = explorer.close_period(state.forecast, seen)
        if "route" in decided:
            decided["route"] = decided["route"]._replace(evidence=evidence)
        return state._replace(forecast=forecast), decided

    def memory(self, state: DefaultState) -> Memory:
        return Memory(tally.outcomes(state.forecast.tasks), self.forecaster.task_decays[0], 1.0)

    def basis_maps(self, change: Change) -> BasisMaps:
        others = (change.leading(part.rank) for part in (self.voter, self.cascade) if part)
        return self.forecaster.basis_map(change), *others

    def apply_basis_maps(self, state: DefaultState, maps: BasisMaps) -> DefaultState:
        vote, cascade = state.vote, state.cascade
        return state._replace(
            forecast=self.forecaster.rebase(state.forecast, maps[0]),
            vote=self.voter.rebase(vote, maps[1]) if self.voter and vote else None,
            cascade=self.cascade.rebase(cascade, maps[-1]) if self.cascade and cascade else None,
        )

    def decay_idle(self, state: DefaultState, events: Float[Array, ""]) -> DefaultState:
        vote = self.voter.decay_idle(state.vote, events) if self.voter and state.vote else None
        return state._replace(
            forecast=self.forecaster.decay_idle(state.forecast, events), vote=vote
        )

    def subset(self, peers: Int[Array, " columns"]) -> "Default":
        if self.lineages is None:
            return self
        roots = self.lineages[peers]
        return replace(self, lineages=jnp.searchsorted(jnp.sort(roots), roots))
