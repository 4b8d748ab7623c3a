"""Priced feedback: whether a decision is worth grading, by ERRAND's index and gate.

The doubt q is the chance that the runner-up was the better choice, ℓ = g = 1, and usage is the share
of traffic near the task. The wage is whatever keeps to the label budget. It is drawn by lot around
that level, so that every event has a known chance of being graded, and a label is weighted by one
over that chance. Without this, chosen labels would teach that every peer is worse than it is.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr
from jaxtyping import Array, ArrayLike, Bool, Float

from sigmamem_jax.policies import default
from sigmamem_jax.policies.default import Default
from sigmamem_jax.policies.directions import Change, Tasks
from sigmamem_jax.policies.rule import Batch, Decisions, Rule, Turns
from sigmamem_jax.revalidation import index

_MEMORY = 0.995  # of the mean index
_RESERVE, _PACE = 2.0, 4.0  # labels: the balance aimed at, and what moves the wage by an e-fold


class Purse(NamedTuple):
    balance: Float[Array, ""]  # labels allowed so far, less those bought
    total: Float[Array, ""]  # of the recent indices
    events: Float[Array, ""]


class Appraisal(NamedTuple):
    worth: Bool[Array, ""]
    weight: Float[Array, ""]  # for its labels
    doubt: Float[Array, ""]
    chance: Float[Array, ""]  # that it was found worth grading


class State(NamedTuple):
    rule: default.State
    purse: Purse


def init() -> Purse:
    return Purse(*jnp.zeros(3, jnp.float32))


@jax.jit
def appraise(
    purse: Purse,
    fraction: Float[ArrayLike, ""],
    event: Batch,
    probabilities: Float[Array, "1 peers"],
    evidence: Float[Array, "1 peers"],
    vote_confidence: Float[Array, " 1"] | None,
    knobs=None,
) -> tuple[Purse, Appraisal]:
    """Of one event, whose labels it does not read. The first t events buy at most ⌈fraction · t⌉."""
    floor, use_usage, use_doubt, use_answers, use_vote, ipw, power, k = knobs
    present, groups = event.present[0], event.groups[0]
    p, n = probabilities[0], evidence[0]
    scores = jnp.where(present, p, -jnp.inf)
    top = scores.argmax()
    others = present & (jnp.arange(len(p)) != top)
    variance = p * (1 - p) / (n + 2)
    better = ndtr((p - p[top]) * jax.lax.rsqrt(variance + variance[top] + 1e-9))
    rival = jax.nn.softmax(k * jnp.log(better + 1e-9), where=others)
    differs = p[top] * (1 - p) + p * (1 - p[top])
    agree = (groups == groups[top]) & (groups >= 0)
    tells = jnp.where(agree & (use_answers > 0), 0, differs)
    doubt = jnp.sum(rival * jnp.where(use_doubt > 0, better, 0.5) * tells)
    if vote_confidence is not None:
        doubt = jnp.where(use_vote > 0, (1 - vote_confidence[0]), doubt)
    value = (index.resolving(doubt, 1.0, 1.0) * _usage(event.tasks) ** use_usage) ** power
    real = present.any().astype(jnp.float32)
    total, count = _MEMORY * purse.total + value * real, _MEMORY * purse.events + real
    balance = purse.balance + fraction * real
    rate = jnp.minimum(fraction * jnp.exp((balance - _RESERVE) / _PACE), 1e3)
    relative = floor + (1 - floor) * jnp.where(
        total > 0, value * count / jnp.maximum(total, 1e-30), 1
    )
    chance = jnp.where(balance > 1e-4, jnp.minimum(relative * rate, 1), 0) * real
    worth = event.chance[0] < chance
    weight = (jnp.minimum(rate, 1) / jnp.maximum(chance, 1e-9)) ** ipw
    return Purse(balance - worth.astype(jnp.float32), total, count), Appraisal(
        worth, weight, doubt, chance
    )


def _usage(tasks: Tasks) -> Float[Array, ""]:
    """φᵀ E[φφᵀ] φ, in which the matrix is diagonal, since the coordinates are principal."""
    shares = tasks.variances[0] / jnp.maximum(tasks.variances[0].sum(), 1e-30)
    return jnp.sum(tasks.directions(len(shares))[0] ** 2 * shares) + 1 / len(shares) ** 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Priced(Rule):
    """The default rules, which see only the labels that they find worth buying."""

    rule: Default
    fraction: ArrayLike
    knobs: object = None

    @property
    def one_at_a_time(self) -> bool:
        return True

    def init(self, peers: int) -> State:
        return State(self.rule.init(peers), init())

    def step(self, state: State, batch: Batch) -> tuple[State, dict[str, Decisions]]:
        # XLA drops the first call's writes and the second call's choices.
        _, decided = self.rule.step(
            state.rule, batch._replace(labels=jnp.full_like(batch.labels, jnp.nan))
        )
        routed, voted = decided["route"], decided.get("vote")
        purse, found = appraise(
            state.purse,
            self.fraction,
            batch,
            routed.probabilities,
            routed.evidence,
            voted and voted.confidence,
            self.knobs,
        )
        bought = batch._replace(
            labels=jnp.where(found.worth, batch.labels, jnp.nan),
            weights=jnp.where(found.worth, found.weight, 1)[None],
        )
        marked = {name: made._replace(graded=found.worth[None]) for name, made in decided.items()}
        return State(self.rule.step(state.rule, bought)[0], purse), marked

    def refresh(self, state: State) -> State:
        return state._replace(rule=self.rule.refresh(state.rule))

    def turns(self, change: Change) -> Turns:
        return self.rule.turns(change)

    def turned(self, state: State, turns: Turns) -> State:
        return state._replace(rule=self.rule.turned(state.rule, turns))
