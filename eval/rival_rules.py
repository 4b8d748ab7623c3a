"""Three rivals as ordinary rules, written with public names only.

They also run from this folder as, say: sigmamem simulate --rules route,rival_rules:Thompson
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc, ndtr

from sigmamem_jax.policies import Decisions, Rule


def counts_of(event):
    """What an event adds to each peer's right and wrong answers."""
    return jnp.nan_to_num(jnp.stack([event.labels, 1 - event.labels]))


@dataclass(frozen=True)
class Thompson(Rule):
    """Thompson sampling: draw each peer's accuracy from its Beta posterior, and ask the best."""

    decay: float = 1.0

    def init(self, peers):
        return jnp.zeros((2, peers))

    def choose(self, state, event):
        return jax.random.beta(event.key, *(1 + state))

    def update(self, state, event):
        return self.decay * state + counts_of(event)


class TravosState(NamedTuple):
    counts: jax.Array  # [clusters, 2, peers]: right and wrong answers on each kind of task
    outcomes: jax.Array  # [bins, 2, peers]: what followed each opinion of the other kinds


@dataclass(frozen=True)
class Travos(Rule):
    """TRAVOS (Teacy et al., 2006), with the other kinds of task in the place of witnesses.

    Trust is the mean of a Beta posterior from direct experience, here on tasks of the same kind:
    the signs of the leading coordinates. Until the confidence in it is high enough, the peer's
    reputation on other kinds is added, drawn toward a uniform prior by how often such an opinion
    has proved wrong.
    """

    rank: int = 3
    bins: int = 5
    margin: float = 0.2
    enough: float = 0.95

    def init(self, peers):
        return TravosState(jnp.zeros((2**self.rank, 2, peers)), jnp.zeros((self.bins, 2, peers)))

    def choose(self, state, event):
        _, direct, opinion, place = self.read(state, event)
        trust, _ = moments(1 + direct)
        sure = mass(1 + direct, trust - self.margin, trust + self.margin) >= self.enough

        followed = jnp.take_along_axis(state.outcomes, place[None, None], axis=0)[0]
        accuracy = mass(1 + followed, place / self.bins, (place + 1) / self.bins)
        (mean, deviation), uniform = moments(1 + opinion), 12**-0.5
        mean, deviation = 0.5 + accuracy * (mean - 0.5), uniform + accuracy * (deviation - uniform)
        total = mean * (1 - mean) / deviation**2 - 1
        reputation = jnp.stack([mean, 1 - mean]) * total
        return jnp.where(sure, trust, moments(direct + reputation)[0])

    def update(self, state, event):
        kind, _, _, place = self.read(state, event)
        in_bin = jax.nn.one_hot(place, self.bins, axis=0)[:, None] * counts_of(event)[None]
        return TravosState(state.counts.at[kind].add(counts_of(event)), state.outcomes + in_bin)

    def read(self, state, event):
        kind = jnp.sum(2 ** jnp.arange(self.rank), where=event.tasks.directions(self.rank) > 0)
        opinion = state.counts.sum(axis=0) - state.counts[kind]
        place = jnp.minimum(moments(1 + opinion)[0] * self.bins, self.bins - 1).astype(int)
        return kind, state.counts[kind], opinion, place


def moments(beta):
    total = beta.sum(axis=0)
    mean = beta[0] / total
    return mean, jnp.sqrt(mean * (1 - mean) / (total + 1))


def mass(beta, low, high):
    return betainc(*beta, high.clip(0, 1)) - betainc(*beta, low.clip(0, 1))


class BaReState(NamedTuple):
    inverses: jax.Array  # [peers, rank, rank]: of each peer's block of Λ
    sums: jax.Array  # [peers, rank]: Σq, the block's link to the constant
    targets: jax.Array  # [peers, rank]: Σcq
    totals: jax.Array  # the number of labels, and Σc


@dataclass(frozen=True)
class BaReMem(Rule):
    """BaRe-Mem (arXiv 2609.35551) as a router: one Bayesian linear model for the whole pool.

    With ψ = [e_p ⊗ q; 1], Λ = ridge · I + Σψψᵀ and b = Σcψ, a peer is right with probability
    Φ(ψᵀΛ⁻¹b / √(1 + ψᵀΛ⁻¹ψ)). q is the task's standardised principal components. Λ is a block for
    each peer and one shared row, so the constant is eliminated and nothing is peers × peers.

    Without its features of the answers, the model has no term for how good a peer is overall.
    `level` is our addition, which gives it one by making q's last entry a constant.
    """

    rank: int = 16
    ridge: float = 100.0
    level: bool = False

    def init(self, peers):
        inverses = jnp.tile(jnp.eye(self.rank) / self.ridge, (peers, 1, 1))
        return BaReState(inverses, *jnp.zeros((2, peers, self.rank)), jnp.zeros(2))

    def choose(self, state, event):
        probabilities = self.probabilities(state, self.components(event))
        return Decisions(probabilities, probabilities.max(where=event.present, initial=0))

    def update(self, state, event):
        q, graded = self.components(event)[None], event.graded[:, None].astype(float)
        moved = graded * (state.inverses @ q[0])
        gain = moved / (1 + jnp.sum(moved * q, axis=1, keepdims=True))
        return BaReState(
            state.inverses - gain[:, :, None] * moved[:, None],
            state.sums + graded * q,
            state.targets + event.outcomes[:, None] * q,
            state.totals + jnp.stack([graded.sum(), event.outcomes.sum()]),
        )

    def components(self, event):
        coordinates, variances = (
            x[: self.rank] for x in (event.tasks.coordinates, event.tasks.variances)
        )
        q = jnp.where(variances > 0, coordinates * jax.lax.rsqrt(variances), 0)
        return q.at[-1].set(1) if self.level else q

    def probabilities(self, state, q):
        links = jnp.einsum("pij,pj->pi", state.inverses, state.sums)
        precision = self.ridge + state.totals[0] - jnp.sum(links * state.sums)
        level = (state.totals[1] - jnp.sum(links * state.targets)) / precision
        along, rest = state.inverses @ q, 1 - links @ q
        mean = jnp.sum(along * state.targets, axis=1) + rest * level
        return ndtr(mean * jax.lax.rsqrt(1 + along @ q + rest**2 / precision))


RULES = {
    "Thompson sampling": Thompson(),
    "TRAVOS-style": Travos(),
    "BaRe-Mem": BaReMem(),
    "BaRe-Mem, with a level for each peer": BaReMem(level=True),
}
