"""A vote that learns what an answer's support is worth, and discounts peers who err together.

Each distinct answer gets a logit, and so does "none of these", at 0. The softmax is trained on
past labels. A logit has three parts:

- features of the answer's support, from the forecast, under weights shared by all peers;
- a weight for each supporter, linear in the task's direction;
- a prior for this kind of answer.

Every peer counts in proportion to its originality: the mean, over its wrong answers, of one over
the number of peers who gave that answer. Eleven copies have at most 1/11 each. Nothing is P × P.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logit
from jaxtyping import Array, Bool, Float, Int

from sigmamem_jax.kernels import inverse
from sigmamem_jax.kernels.precision import contract
from sigmamem_jax.policies import choice, tally
from sigmamem_jax.policies.choice import Answers
from sigmamem_jax.policies.default import mixture, softmax
from sigmamem_jax.policies.default.mixture import FORGETTING, Mixture
from sigmamem_jax.policies.default.softmax import (
    KINDS,
    PEER_INERTIA,
    SHARPNESS,
    SLOW_DECAY,
    Adagrad,
)
from sigmamem_jax.policies.rule import Batch, Decisions

_FIRST_SHARED = (0.7, 0.7, 0.0, 0.5)
_FIRST_CALIBRATION, _CALIBRATION_RIDGE = (1.0, 0.0), 10.0


class VoteState(NamedTuple):
    errors: tally.Tally  # of rank 1: how alone each peer was when it was wrong
    shared: Float[Array, " features"]
    shared_gradient: Float[Array, " features"]
    shared_squares: Float[Array, "features features"]
    peers: Adagrad
    kinds: Adagrad
    calibration: Mixture


@dataclass(frozen=True)
class Voter:
    """The part of `Default` that votes.

    Args:
        rank: how many of a task's coordinates each peer's weight depends on.
        shared_ridge: how slowly the weights that all peers share are learned.
        peer_rate: the learning rate of each peer's own weight.
        kind_rate: the learning rate of the prior on each kind of answer.
        discount: whether peers that give the same wrong answers count for less.
    """

    rank: int = 32
    shared_ridge: float = 3.0
    peer_rate: float = 0.5
    kind_rate: float = 0.3
    discount: bool = True

    def init(self, peers: int) -> VoteState:
        shared = jnp.array(_FIRST_SHARED, jnp.float32)
        return VoteState(
            tally.init(1, peers, 1),
            shared,
            jnp.zeros_like(shared),
            jnp.zeros(shared.shape * 2, jnp.float32),
            softmax.adagrad(peers, 1 + self.rank),
            softmax.adagrad(KINDS, 1),
            mixture.init(jnp.array(_FIRST_CALIBRATION)),
        )

    def step(
        self,
        state: VoteState,
        log_odds: Float[Array, "events peers"],
        batch: Batch,
        lineages: Int[Array, " peers"] | None,
    ) -> tuple[VoteState, Decisions]:
        """Gradients are gathered, and take effect at `refresh`."""
        votes, answers = _votes(batch.groups >= 0, lineages), batch.answers
        errors, originality = _originality(state.errors, votes, answers, batch)
        shares = votes * originality if self.discount else votes
        features = _features(log_odds, shares, answers)
        inputs = softmax.inputs(batch.tasks.directions(self.rank))
        given, kinds = (
            answers.speakers >= 0,
            choice.of_answer(batch.kinds, answers.speakers) % KINDS,
        )

        own = shares * contract("tr,pr->tp", inputs, state.peers.weights)
        logits = jnp.sum(features * state.shared[:, None, None], axis=0)
        logits += answers.sums(own) + state.kinds.weights[kinds, 0]
        column = choice.best(logits, given, batch.clock)
        winner, share = (
            answers.speaker(column),
            choice.of_peer(softmax.with_none(logits, given), column),
        )
        calibration, confidence = _confidence(state.calibration, share, log_odds, winner, batch)

        error = softmax.error(logits, answers, batch.labels)
        by_event = jnp.sum(features * error[None], axis=2)
        # Without the factor `shares`, which AdaGrad's scaling would cancel anyway.
        by_peer = answers.spread(error)
        peers = state.peers._replace(
            gradient=state.peers.gradient + contract("tp,tr->pr", by_peer, inputs),
            squares=state.peers.squares + jnp.sum(by_peer**2, axis=0),
        )
        by_kind = softmax.by_kind(state.kinds, error, kinds)
        gradient = state.shared_gradient + by_event.sum(axis=1)
        squares = state.shared_squares + contract("ft,gt->fg", by_event, by_event)
        state = VoteState(errors, state.shared, gradient, squares, peers, by_kind, calibration)
        return state, Decisions(winner, confidence)

    def idle(self, state: VoteState, events: Float[Array, ""]) -> VoteState:
        """The state after so many events with no answers, at which it need not step."""
        return state._replace(errors=tally.decayed(state.errors, (SLOW_DECAY**events)[None]))

    def refresh(self, state: VoteState) -> VoteState:
        """An online Newton step for the shared weights, and an AdaGrad step for the rest."""
        ridge = self.shared_ridge * jnp.eye(len(state.shared), dtype=state.shared.dtype)
        return VoteState(
            state.errors,
            state.shared + inverse.solve(state.shared_squares + ridge, state.shared_gradient),
            jnp.zeros_like(state.shared),
            FORGETTING * state.shared_squares,
            softmax.descend(state.peers, self.peer_rate, PEER_INERTIA),
            softmax.descend(state.kinds, self.kind_rate, 1.0),
            mixture.refresh(state.calibration, jnp.array(_FIRST_CALIBRATION), _CALIBRATION_RIDGE),
        )

    def decay_idle(self, state: VoteState, events: Float[Array, ""]) -> VoteState:
        """After whole periods, and their calls of `refresh`, without its peers."""
        fade = SLOW_DECAY**events
        peers = state.peers._replace(squares=fade * state.peers.squares)
        return state._replace(errors=tally.decayed(state.errors, fade[None]), peers=peers)

    def rebase(self, state: VoteState, transform: Float[Array, "rank rank"]) -> VoteState:
        return state._replace(peers=softmax.rebased(state.peers, transform))


def _votes(
    answered: Bool[Array, "events peers"], lineages: Int[Array, " peers"] | None
) -> Float[Array, "events peers"]:
    """One vote for each lineage, split among those of its members that answered."""
    votes = answered.astype(jnp.float32)
    if lineages is None:
        return votes
    lineages = jnp.broadcast_to(lineages, votes.shape)
    return votes / jnp.maximum(
        choice.of_answer(choice.sums_by(votes, lineages, votes.shape[1]), lineages), 1
    )


def _originality(
    errors: tally.Tally, votes: Float[Array, "events peers"], answers: Answers, batch: Batch
) -> tuple[tally.Tally, Float[Array, "events peers"]]:
    company = answers.spread(answers.sums(votes))
    wrong = (batch.labels < 0.5) & (batch.groups >= 0)
    alone = jnp.where(wrong, 1 / jnp.maximum(company, 1), jnp.nan)
    decays = jnp.array([SLOW_DECAY], jnp.float32)
    errors, sums = tally.replay(errors, jnp.ones_like(votes[:, :1]), alone, decays, batch.live)
    return errors, sums.at(0).rates(0.5, 1.0)


def _features(
    log_odds: Float[Array, "events peers"],
    shares: Float[Array, "events peers"],
    answers: Answers,
) -> Float[Array, "features events answers"]:
    """The answer's part of the best peers' support; all its support; the task's ease; 1."""
    say = jax.nn.softmax(SHARPNESS * log_odds + jnp.log(shares), where=answers.places >= 0)
    ease = jnp.sum(say * log_odds, axis=1, keepdims=True)
    return jnp.stack(
        [
            jnp.log(answers.sums(say) + 1e-4),
            answers.sums(shares * jax.nn.softplus(log_odds)),
            jnp.broadcast_to(ease, answers.speakers.shape),
            jnp.ones(answers.speakers.shape, say.dtype),
        ]
    )


def _confidence(
    state: Mixture,
    share: Float[Array, " events"],
    log_odds: Float[Array, "events peers"],
    winner: Int[Array, " events"],
    batch: Batch,
) -> tuple[Mixture, Float[Array, " events"]]:
    """The chance that the winner is right, from its softmax share and its speaker's forecast.

    The share alone would be too low where several different answers can all be right.
    """
    signals = logit(jnp.clip(share, 1e-4, 1 - 1e-4)), choice.of_peer(log_odds, winner)
    there = (winner >= 0)[:, None]
    label = jnp.where(there, choice.of_peer(batch.labels, winner)[:, None], jnp.nan)
    live = batch.live and batch.live._replace(graded=None)  # the one column here is no peer's
    one = batch._replace(present=there, labels=label, live=live, labelled=None, weights=None)
    state, calibrated = mixture.step(state, [signal[:, None] for signal in signals], one)
    return state, jnp.where(there, jax.nn.sigmoid(calibrated), 0)[:, 0]
