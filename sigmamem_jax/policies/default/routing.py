"""From a forecast to a route. Each peer that is present has

    score = probability + bonus − price · (its expected cost − the cheapest peer's)

Without a bonus or a limit, the route is the top score. With a bonus it is drawn, so that every
choice has a known propensity: 99.8% from a sharp softmax of the scores, and 0.2% at random. A cap
on new peers, and then a baseline, may move some of that probability to other peers.

The probability and the bonus come from `forecast.py` or `exploring.py`, the price from `costs.py`,
and the two limits from `safeguards.py`. By default there is no price and no limit. A baseline with
accuracy to give up has its price from `savings.py`, and `trials.py` adds peers to ask on the side.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax._base.pytrees import rows
from sigmamem_jax.policies import choice
from sigmamem_jax.policies.default import costs, safeguards, savings, trials
from sigmamem_jax.policies.default.costs import Allowance, Budget, CostState, GiveUp
from sigmamem_jax.policies.default.forecast import Forecast
from sigmamem_jax.policies.default.safeguards import Account, Baseline
from sigmamem_jax.policies.feedback import Calls, Feedback, Request
from sigmamem_jax.policies.rule import Decisions, Scores, Terms

TEMPERATURE = 0.003  # peers this close in score share the traffic
FLOOR = 0.002  # the share of choices made at random, which bounds every inverse propensity
_FLOOR_BUDGET = 0.1  # the most of a budget that those may spend
BUDGET_OPTIMISM = 0.6  # of the bonus, since a price already brings many peers close to a tie


class RouterState(NamedTuple):
    costs: CostState
    account: Account | None  # of the baseline


class Prices(NamedTuple):
    """What the peers' costs do to a route."""

    charges: Float[Array, " peers"]  # in probability
    trial_charges: Float[Array, " peers"]
    floor_weights: Float[Array, " peers"]  # in the choices that are made at random
    eligible: Bool[Array, "events peers"]


@dataclass(frozen=True)
class Router:
    """With an allowance or a baseline, a route depends on the last, so it takes single events."""

    allowance: Allowance | None
    baseline: Baseline | None
    new_peer_share: ArrayLike | None
    follows_costs: bool  # even with no allowance, as a cascade and a live memory need
    trials: ArrayLike | None = None  # the largest share of events that may have any

    @property
    def saves(self) -> bool:
        """Whether the accuracy to give up is measured from a baseline."""
        return self.baseline is not None and isinstance(self.allowance, GiveUp)

    @property
    def keeps_accounts(self) -> bool:
        """Whether an event changes its state at all."""
        return self.allowance is not None or self.baseline is not None or self.follows_costs

    def init(self, peers: int) -> RouterState:
        return RouterState(costs.init(peers), safeguards.init() if self.baseline else None)

    def decide(self, state: RouterState, request: Request, forecast: Forecast) -> Decisions:
        probabilities = jax.nn.sigmoid(forecast.log_odds)
        prices = self._prices(state, request)
        charges = prices.charges
        bonus = self._bonus(forecast, self._optimism)
        scores = probabilities - charges[None] + bonus

        def among(eligible: Bool[Array, "events peers"]) -> Float[Array, "events peers"]:
            """Return each peer's propensity, if only these could be chosen."""
            if forecast.bonus is None:
                return jax.nn.one_hot(choice.best(scores, eligible, request.clock), len(charges))
            greedy = choice.softmax(scores / TEMPERATURE, eligible)
            uniform = eligible.astype(jnp.float32) * prices.floor_weights[None]
            uniform /= uniform.sum(axis=1, keepdims=True).clip(1e-30)
            return (1 - FLOOR) * greedy + FLOOR * uniform

        propensities = among(prices.eligible)
        if self.new_peer_share is not None:
            new = forecast.label_counts < safeguards.NEW_LABELS
            others = among(prices.eligible & ~new)
            propensities = safeguards.capped(propensities, self.new_peer_share, new, others)
        if self.baseline and state.account:
            share = self._baseline_share(state.account, *rows((request, forecast), 0))
            to_baseline = jax.nn.one_hot(self.baseline.peer, len(charges))[None]
            propensities = (1 - share) * propensities + share * to_baseline

        is_random = forecast.bonus is not None or self.new_peer_share is not None
        if is_random or self.baseline:
            drawn = choice.draw(propensities, request.chance)
            peer = jnp.where(request.pool_sizes > 0, drawn, -1)
        else:
            peer = choice.best(scores, request.present, request.clock)
        return Decisions(
            peer,
            confidence=choice.of_peer(probabilities, peer),
            propensity=choice.of_peer(propensities, peer) if is_random else None,
            probabilities=probabilities,
            evidence=forecast.evidence,
            terms=Terms(bonus, jnp.broadcast_to(charges, scores.shape), propensities),
            asked=self._with_trials(peer, request, forecast, prices),
            scores=Scores(scores, peer),
        )

    def tick(
        self, state: RouterState, request: Request, calls: Calls, forecast: Forecast
    ) -> RouterState:
        """Pay for the event, and enter it in the baseline's account."""
        request, calls, forecast = rows((request, calls, forecast), 0)
        spending, account = state
        if self.allowance is not None:
            probabilities = jax.nn.sigmoid(forecast.log_odds)
            spending = costs.tick(spending, self.allowance, request, calls, probabilities)
        elif self.follows_costs:
            spending = costs.observe(spending, request, calls)
        if self.baseline and account:
            account = safeguards.tick(account, self._limit, request, calls.routed, forecast)
        return RouterState(spending, account)

    def learn(self, state: RouterState, feedback: Feedback, forecast: Forecast) -> RouterState:
        if not (self.baseline and state.account):
            return state
        event = rows((feedback, forecast), 0)
        return state._replace(account=safeguards.learn(state.account, self.baseline, *event))

    @property
    def _limit(self) -> Baseline:
        """The baseline, with the loss that its account allows."""
        assert self.baseline is not None
        if isinstance(self.allowance, GiveUp):
            return self.baseline._replace(max_loss=self.allowance.amount)
        return self.baseline

    @property
    def _optimism(self) -> float:
        """The share of the bonus that counts for the peer that is served."""
        share = BUDGET_OPTIMISM if isinstance(self.allowance, Budget) else 1.0
        share = savings.OPTIMISM if self.saves else share
        return share if self.trials is None else share * trials.OPTIMISM

    def _bonus(self, forecast: Forecast, share: float) -> Float[Array, "events peers"]:
        if forecast.bonus is None:
            return jnp.zeros_like(forecast.log_odds)
        bonus = share * forecast.bonus
        if not self.saves:
            return bonus
        return savings.limited(bonus[0], jax.nn.sigmoid(forecast.log_odds[0]), self._limit)[None]

    def _baseline_share(
        self, account: Account, request: Request, forecast: Forecast
    ) -> Float[Array, ""]:
        limit = self._limit
        spare = savings.spare(account) if self.saves else safeguards.spare(account, limit, forecast)
        return safeguards.baseline_share(spare, limit, request, forecast.bonus is not None)

    def _with_trials(
        self, peer: Int[Array, " events"], request: Request, forecast: Forecast, prices: Prices
    ) -> Int[Array, "events few"] | None:
        """Return the served peer and then those to try. A baseline has its own share of routes."""
        if self.trials is None or forecast.bonus is None:
            return None
        columns = jnp.arange(len(prices.charges))[None]
        others = columns != peer[:, None]
        if self.baseline:
            others &= columns != self.baseline.peer
        scores = jax.nn.sigmoid(forecast.log_odds) - prices.trial_charges[None]
        bonus = self._bonus(forecast, 1.0)
        tried = trials.choose(
            self.trials, request.clock, forecast, scores, bonus, prices.eligible, others
        )
        return jnp.concatenate([peer[:, None], tried], axis=1)

    def _prices(self, state: RouterState, request: Request) -> Prices:
        if not (self.saves and state.account):
            charges, floor_weights = self._charges(state.costs, request)
            return Prices(charges, charges, floor_weights, request.present)
        relative, cheaper = savings.relative_costs(state.costs, self._limit, rows(request, 0))
        return Prices(
            charges=savings.price(state.account) * relative,
            trial_charges=savings.TRIAL_PRICE * relative,
            floor_weights=jnp.ones_like(relative),
            eligible=request.present & cheaper[None],
        )

    def _charges(
        self, state: CostState, request: Request
    ) -> tuple[Float[Array, " peers"], Float[Array, " peers"]]:
        """Return each peer's penalty for its cost, and its weight in the random choices."""
        if self.allowance is None:
            return jnp.zeros_like(state.costs), jnp.ones_like(state.costs)
        request = rows(request, 0)
        extra = _above_cheapest(costs.expected(state, request), request.present)
        usual_extra = _above_cheapest(state.costs, request.present)
        spread = jnp.where(usual_extra.max() > 0, usual_extra.max(), extra.max())
        charges = jnp.minimum(extra * costs.price(state, self.allowance, spread), 1e12)
        if not isinstance(self.allowance, Budget):
            return charges, jnp.ones_like(extra)
        # A dear peer is tried at random only as often as a tenth of the budget can pay for.
        peers = request.present.sum(dtype=extra.dtype)
        affordable = self.allowance.amount * _FLOOR_BUDGET / FLOOR / peers
        return charges, jnp.where(extra > affordable, affordable / extra, 1)


def _above_cheapest(
    cost: Float[Array, " peers"], present: Bool[Array, " peers"]
) -> Float[Array, " peers"]:
    # Two copies of one cost may be rounded differently, and the cheapest must pay nothing.
    least = cost.min(where=present, initial=1e30)
    return jnp.where(present & (cost > least * (1 + 1e-6)), cost - least, 0)
