"""The default rule, as three pure functions of one event. `run_event` calls them in order.

    decide(state, request)      reads only, and returns the decisions and what they rest on
    tick(state, ...)            once an event, graded or not: decay, and pay for the calls
    learn(state, feedback, ...) whenever labels come, at the weight to which they have decayed

Every 32 events, `refresh` takes the slow steps, such as solving for the mixture's weights.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from sigmamem_jax.policies import tally
from sigmamem_jax.policies.default import cascade as cascading
from sigmamem_jax.policies.default.cascade import MAX_ASKED, Cascade, CascadeState
from sigmamem_jax.policies.default.costs import Allowance, CostState
from sigmamem_jax.policies.default.exploring import Explorer
from sigmamem_jax.policies.default.forecast import Forecast, Forecaster
from sigmamem_jax.policies.default.routing import Router, RouterState
from sigmamem_jax.policies.default.safeguards import Account, Baseline
from sigmamem_jax.policies.default.voting import Ballot, Voter, VoteState
from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.feedback import Calls, Feedback, Request
from sigmamem_jax.policies.rule import BasisMaps, Batch, Decided, Decisions, Kind, Memory, Rule


class DefaultState(NamedTuple):
    """A part that the rule lacks has None for its state."""

    forecaster: Any  # a `ForecasterState` or an `ExplorerState`
    costs: CostState
    vote: VoteState | None
    account: Account | None
    cascade: CascadeState | None

    @property
    def router(self) -> RouterState:
        return RouterState(self.costs, self.account)

    def with_router(self, router: RouterState) -> "DefaultState":
        return self._replace(costs=router.costs, account=router.account)


class Assessment(NamedTuple):
    """What the rule expects of an event. Its decisions rest on this, and labels correct it."""

    forecast: Forecast
    ballot: Ballot | None


@dataclass(frozen=True)
class Definition(Rule):
    """A forecaster and a router, and if they are given, a voter and a cascade."""

    forecaster: Forecaster | Explorer = Forecaster()  # noqa: RUF009
    voter: Voter | None = None
    allowance: Allowance | None = None
    lineages: Int[Array, " peers"] | None = None  # for each peer, the index of its lineage's root
    baseline: Baseline | None = None
    new_peer_share: ArrayLike | None = None
    cascade: Cascade | None = None  # with no target, it only gives small votes their confidence
    target: ArrayLike | None = None  # makes it a cascade, which stops at this confidence
    follows_costs: bool = False  # whether it learns the costs even if nothing depends on them
    trials: ArrayLike | None = None  # the largest share of events that may have any

    @property
    def router(self) -> Router:
        follows_costs = self.follows_costs or self.target is not None
        return Router(
            self.allowance, self.baseline, self.new_peer_share, follows_costs, self.trials
        )

    def init(self, peers: int) -> DefaultState:
        spending, account = self.router.init(peers)
        return DefaultState(
            forecaster=self.forecaster.init(peers),
            costs=spending,
            vote=self.voter.init(peers) if self.voter else None,
            account=account,
            cascade=self.cascade.init(peers) if self.cascade else None,
        )

    def decide(self, state: DefaultState, request: Request) -> tuple[Decided, Assessment]:
        assessment = self.assess(state, request)
        decided = {self.asking: self.ask(state, request, assessment.forecast)}
        if assessment.ballot:
            decided["vote"] = self.vote(state, request, assessment)
        return decided, assessment

    def tick(
        self, state: DefaultState, request: Request, calls: Calls, assessment: Assessment
    ) -> DefaultState:
        router = self.router.tick(state.router, request, calls, assessment.forecast)
        state = state.with_router(router)
        if self.voter and state.vote:
            state = state._replace(vote=self.voter.tick(state.vote))
        return state._replace(forecaster=self.forecaster.tick(state.forecaster, request, calls))

    def learn(
        self, state: DefaultState, feedback: Feedback, assessment: Assessment
    ) -> DefaultState:
        """Learn labels. For a late one, the caller assesses its request again, as things stand."""
        forecast, ballot = assessment
        state = state.with_router(self.router.learn(state.router, feedback, forecast))
        if self.voter and state.vote and ballot:
            vote = self.voter.learn(state.vote, feedback, ballot, self.lineages)
            state = state._replace(vote=vote)
        if self.cascade and state.cascade:
            learned = self.cascade.learn(state.cascade, feedback, forecast.log_odds)
            state = state._replace(cascade=learned)
        return state._replace(
            forecaster=self.forecaster.learn(state.forecaster, feedback, forecast)
        )

    def refresh(self, state: DefaultState) -> DefaultState:
        return state._replace(
            forecaster=self.forecaster.refresh(state.forecaster),
            vote=self.voter.refresh(state.vote) if self.voter and state.vote else None,
            cascade=self.cascade.refresh(state.cascade) if self.cascade and state.cascade else None,
        )

    def run_event(
        self, state: DefaultState, event: Batch, chosen: bool = False
    ) -> tuple[DefaultState, Decided]:
        """Replay one event. With `chosen`, only the peers that it asks are graded."""
        request = Request.of(event)
        decided, assessment = self.decide(state, request)
        asked = decided[self.asking].everyone_asked
        seen = event.seen_by(asked) if chosen else event
        calls = Calls.of(decided[self.asking], seen, chosen)
        state = self.tick(state, request, calls, assessment)
        feedback = Feedback.of(seen, calls.routed, peers=asked if chosen else None)
        return self.learn(state, feedback, assessment), decided

    # The steps of `decide`

    def assess(self, state: DefaultState, request: Request) -> Assessment:
        forecast = self.forecaster.predict(state.forecaster, request)
        if not (self.voter and state.vote):
            return Assessment(forecast, None)
        ballot = self.voter.decide(state.vote, request, forecast.log_odds, self.lineages)
        return Assessment(forecast, ballot)

    def ask(self, state: DefaultState, request: Request, forecast: Forecast) -> Decisions:
        """Choose a route. A cascade begins with that peer, and may go on to others."""
        routed = self.router.decide(state.router, request, forecast)
        if self.target is None:
            return routed
        assert self.cascade and state.cascade and routed.terms
        probabilities = jax.nn.sigmoid(forecast.log_odds[0])
        candidates = cascading.Candidates(
            log_odds=forecast.log_odds,
            outlook=probabilities + routed.terms.bonus[0],
            charges=self.call_charges(state, request, probabilities, routed.terms.charges[0]),
        )
        first = routed.peer[0]
        members, belief = self.cascade.ask(state.cascade, request, candidates, first, self.target)
        return Decisions(belief.leader, belief.confidence, asked=members[None])

    def call_charges(
        self,
        state: DefaultState,
        request: Request,
        probabilities: Float[Array, " peers"],
        route_charges: Float[Array, " peers"],
    ) -> Float[Array, " peers"]:
        """Return what a cascade's further call to each peer has to be worth."""
        if self.router.saves:
            return route_charges
        return cascading.call_charges(state.costs, self.allowance, probabilities, request)

    def vote(self, state: DefaultState, request: Request, assessment: Assessment) -> Decisions:
        forecast, ballot = assessment
        assert ballot is not None
        voted = ballot.decisions
        if not (self.cascade and state.cascade):
            return voted
        # The vote's own confidence is learned on the whole pool, and suits no small part of it.
        answered = (request.groups >= 0).sum(axis=1)
        pool = (request.present | (forecast.label_counts > 0)).sum(axis=1)
        is_small = (answered <= MAX_ASKED) & (answered < pool)
        if_small = self.cascade.confidence(state.cascade, request, forecast.log_odds, voted.peer)
        assert voted.confidence is not None
        return voted._replace(confidence=jnp.where(is_small, if_small, voted.confidence))

    # What the drivers ask of any rule

    @property
    def asking(self) -> str:
        """The name of the decision that says whom to ask."""
        return "route" if self.target is None else "cascade"

    @property
    def kind(self) -> Kind:  # type: ignore[override]
        return "vote" if self.voter or self.target is not None else "route"

    @property
    def outputs(self) -> dict[str, Kind]:
        if self.target is not None:
            return {"cascade": "vote"}
        return {"route": "route", self.kind: self.kind}

    @property
    def may_be_sparse(self) -> bool:  # type: ignore[override]
        # Each of these depends on every peer's state, or on a peer's index.
        dense = self.allowance, self.baseline, self.new_peer_share, self.cascade
        return isinstance(self.forecaster, Forecaster) and all(part is None for part in dense)

    def memory(self, state: DefaultState) -> Memory:
        return Memory(tally.outcomes(state.forecaster.tasks), self.forecaster.task_decays[0], 1.0)

    def basis_maps(self, change: Change) -> BasisMaps:
        others = (change.leading(part.rank) for part in (self.voter, self.cascade) if part)
        return self.forecaster.basis_map(change), *others

    def apply_basis_maps(self, state: DefaultState, maps: BasisMaps) -> DefaultState:
        state = state._replace(forecaster=self.forecaster.rebase(state.forecaster, maps[0]))
        if self.voter and state.vote:
            state = state._replace(vote=self.voter.rebase(state.vote, maps[1]))
        if self.cascade and state.cascade:
            state = state._replace(cascade=self.cascade.rebase(state.cascade, maps[-1]))
        return state

    def decay_idle(self, state: DefaultState, events: Float[Array, ""]) -> DefaultState:
        if isinstance(self.forecaster, Forecaster):  # An explorer's pool is never sparse.
            state = state._replace(forecaster=self.forecaster.decay_idle(state.forecaster, events))
        if self.voter and state.vote:
            state = state._replace(vote=self.voter.decay_idle(state.vote, events))
        return state

    def subset(self, peers: Int[Array, " columns"]) -> "Definition":
        if self.lineages is None:
            return self
        roots = self.lineages[peers]
        return replace(self, lineages=jnp.searchsorted(jnp.sort(roots), roots))
