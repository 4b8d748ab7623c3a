"""Priced feedback: whether a decision is worth grading, by ERRAND's index and gate.

The doubt q is the chance that a runner-up was the better choice and that this label would show it.
ℓ = g = 1, and usage is the share of traffic near the task. The threshold is whatever keeps to the
label budget. It is randomised, so every decision has a known probability of being graded, and its
labels are weighted by one over that. Unweighted, they would make every peer look worse.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import log_ndtr
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax.policies.default.routing import Default, DefaultState
from sigmamem_jax.policies.directions import Change, Tasks
from sigmamem_jax.policies.rule import BasisMaps, Batch, Decisions, Kind, Rule
from sigmamem_jax.revalidation import index

_FLOOR = 0.3  # the share of labels bought blindly, which bounds every weight
_MEMORY = 0.995  # of the mean index
_RESERVE, _PACE = 2.0, 4.0  # labels: the balance aimed at, and what moves the wage by an e-fold


class LabelBudget(NamedTuple):
    """The share of events to grade. Over a `horizon`, early ones get more of it; 0 is none."""

    fraction: ArrayLike
    horizon: ArrayLike = 0


class LabelBudgetState(NamedTuple):
    balance: Float[Array, ""]  # labels allowed so far, less those bought
    total: Float[Array, ""]  # of the recent indices
    recent: Float[Array, ""]  # how many those are
    events: Int[Array, ""]


class GradingDecision(NamedTuple):
    worth: Bool[Array, ""]
    doubt: Float[Array, ""]
    chance: Float[Array, ""]  # that it had of being found worth grading
    weight: Float[Array, ""]  # for its labels


class PricedState(NamedTuple):
    rule: DefaultState
    label_state: LabelBudgetState


def init() -> LabelBudgetState:
    return LabelBudgetState(jnp.float32(0), jnp.float32(0), jnp.float32(0), jnp.int32(0))


@jax.jit
def appraise(
    label_state: LabelBudgetState,
    budget: LabelBudget,
    event: Batch,
    probabilities: Float[Array, " peers"],
    evidence: Float[Array, " peers"],
) -> tuple[LabelBudgetState, GradingDecision]:
    """Of one event, whose labels it does not read. It never owes a whole label."""
    assert event.grading_draw is not None
    doubt = _doubt(probabilities, evidence, event.present[0], event.groups[0])
    worth = _usage(event.tasks) * index.resolving(doubt, 1.0, 1.0)
    total, recent = _MEMORY * label_state.total + worth, _MEMORY * label_state.recent + 1
    relative = jnp.where(total > 0, worth * recent / jnp.maximum(total, 1e-30), 1)

    allowed = _allowed(budget, label_state.events.astype(jnp.float32))
    balance = label_state.balance + allowed
    rate = allowed * jnp.exp(jnp.minimum((balance - _RESERVE) / _PACE, 10))
    bid = jnp.where(allowed < 1, rate * (_FLOOR + (1 - _FLOOR) * relative), 1)
    bid = jnp.where(balance > 1e-3, bid, 0)
    bought, chance = index.funded(bid, event.grading_draw[0]), jnp.minimum(bid, 1)
    weight = jnp.where(bought & (allowed < 1), jnp.minimum(rate, 1) / chance, 1)
    after = LabelBudgetState(
        balance - bought.astype(jnp.float32), total, recent, label_state.events + 1
    )
    return after, GradingDecision(bought, doubt, chance, weight)


def _allowed(budget: LabelBudget, events: Float[Array, ""]) -> Float[Array, ""]:
    """A label serves until the horizon, so the allowance falls in a line, about the same mean."""
    left = 1 - (events + 0.5) / jnp.maximum(budget.horizon, 1)
    swing = jnp.minimum(budget.fraction, 1 - budget.fraction)
    return jnp.add(budget.fraction, jnp.where(events < budget.horizon, swing * (2 * left - 1), 0))


def _doubt(
    probabilities: Float[Array, " peers"],
    evidence: Float[Array, " peers"],
    present: Bool[Array, " peers"],
    groups: Int[Array, " peers"],
) -> Float[Array, ""]:
    """The runner-up is itself in doubt, so each rival counts by its chance of being better."""
    top = jnp.where(present, probabilities, -1).argmax()
    best, variances = probabilities[top], probabilities * (1 - probabilities) / (evidence + 2)
    log_better = log_ndtr((probabilities - best) * jax.lax.rsqrt(variances + variances[top] + 1e-9))
    rivals = jax.nn.softmax(2 * log_better, where=present & (jnp.arange(len(present)) != top))
    # Two peers that gave one answer get one label, which says nothing of who is better.
    differ = best * (1 - probabilities) + probabilities * (1 - best)
    tells = jnp.where((groups == groups[top]) & (groups >= 0), 0, differ)
    return jnp.sum(rivals * jnp.exp(log_better) * tells)


def _usage(tasks: Tasks) -> Float[Array, ""]:
    """φᵀ E[φφᵀ] φ, in which the matrix is diagonal, since the coordinates are principal."""
    shares = tasks.variances[0] / jnp.maximum(tasks.variances[0].sum(), 1e-30)
    return jnp.sum(tasks.directions(len(shares))[0] ** 2 * shares) + 1 / len(shares) ** 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Priced(Rule):
    """The default rules, which see only the labels that they find worth buying."""

    rule: Default
    budget: LabelBudget

    one_at_a_time = True

    @property
    def outputs(self) -> dict[str, Kind]:
        return self.rule.outputs

    def init(self, peers: int) -> PricedState:
        return PricedState(self.rule.init(peers), init())

    def step(self, state: PricedState, batch: Batch) -> tuple[PricedState, dict[str, Decisions]]:
        # XLA drops the first call's writes and the second call's choices.
        unseen = batch._replace(labels=jnp.full_like(batch.labels, jnp.nan))
        _, decided = self.rule.step(state.rule, unseen)
        routed = decided["route"]
        assert routed.probabilities is not None and routed.evidence is not None
        if "vote" not in decided:  # a route has not seen the answers
            unseen = unseen.unanswered()
        estimates = routed.probabilities[0], routed.evidence[0]
        label_state, found = appraise(state.label_state, self.budget, unseen, *estimates)
        labels = jnp.where(found.worth, batch.labels, jnp.nan)
        after, _ = self.rule.step(
            state.rule, batch._replace(labels=labels, weights=found.weight[None])
        )
        marked = {name: made._replace(graded=found.worth[None]) for name, made in decided.items()}
        return PricedState(after, label_state), marked

    def refresh(self, state: PricedState) -> PricedState:
        return state._replace(rule=self.rule.refresh(state.rule))

    def basis_maps(self, change: Change) -> BasisMaps:
        return self.rule.basis_maps(change)

    def apply_basis_maps(self, state: PricedState, maps: BasisMaps) -> PricedState:
        return state._replace(rule=self.rule.apply_basis_maps(state.rule, maps))
