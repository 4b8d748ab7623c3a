"""A vote that learns what an answer's support is worth, and discounts peers who err together.

Each distinct answer gets a logit, and so does "none of these", at 0. The softmax is trained on
past labels. A logit has four parts:

- features of the answer's support, from the forecast, under weights shared by all peers;
- a weight for each supporter, linear in the task's direction;
- a prior for this kind of answer;
- in free text, the support of the answers that are like it, from `support.py`.

Every peer counts in proportion to its originality: the mean, over its wrong answers, of one over
the number of peers who gave that answer. It starts at 1/2, and for eleven copies it falls toward
1/11. No matrix of pairs of peers is kept.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit
from jaxtyping import Array, Float, Int

from sigmamem_jax._base import pytrees
from sigmamem_jax._base.captured import Scalar
from sigmamem_jax.kernels import inverse
from sigmamem_jax.kernels.precision import contract
from sigmamem_jax.policies import choice, tally
from sigmamem_jax.policies.choice import Answers
from sigmamem_jax.policies.default import mixture, softmax, support
from sigmamem_jax.policies.default.mixture import FORGETTING, Mixed, Mixture
from sigmamem_jax.policies.default.softmax import (
    KINDS,
    PEER_INERTIA,
    SHARPNESS,
    SLOW_DECAY,
    Adagrad,
)
from sigmamem_jax.policies.feedback import Feedback, Request
from sigmamem_jax.policies.rule import Decisions, Scores

ERROR_DECAYS = np.array([SLOW_DECAY], np.float32)
_FIRST_SHARED = (1.8, 0.3, 0.0, 0.5)
_FIRST_CALIBRATION = (1.0, 0.0)
_CALIBRATION_RIDGE = 10.0

Lineages = Int[Array, " peers"] | None


class VoteState(NamedTuple):
    errors: tally.Tally  # of rank 1: how alone each peer was when it was wrong
    shared: Float[Array, " features"]
    shared_gradient: Float[Array, " features"]
    shared_squares: Float[Array, "features features"]
    peers: Adagrad
    kinds: Adagrad
    calibration: Mixture
    likeness: support.LikenessWeights


class Ballot(NamedTuple):
    """A vote's result, with the terms that `Voter.learn` needs to correct it."""

    decisions: Decisions
    logits: Float[Array, "events answers"]
    features: Float[Array, "features events answers"]
    calibrated: Mixed  # the winner's log-odds of being right, in a column of their own
    from_like: support.Features | None


@pytrees.register("rank", "discount")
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
    shared_ridge: Scalar = 3.0
    peer_rate: Scalar = 0.5
    kind_rate: Scalar = 0.3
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
            support.init(),
        )

    def decide(
        self,
        state: VoteState,
        request: Request,
        log_odds: Float[Array, "1 peers"],
        lineages: Lineages,
    ) -> Ballot:
        [errors] = tally.read(state.errors)
        return self.ballot(state, request, log_odds, lineages, errors)

    def tick(self, state: VoteState, events: Float[Array, ""] | int = 1) -> VoteState:
        """Only the record of errors decays by the event, so several ticks can be made at once."""
        return state._replace(errors=tally.decayed(state.errors, jnp.power(ERROR_DECAYS, events)))

    def learn(
        self, state: VoteState, feedback: Feedback, ballot: Ballot, lineages: Lineages
    ) -> VoteState:
        errors = tally.write(state.errors, solitude(feedback, lineages), jnp.asarray(ERROR_DECAYS))
        return self.learn_weights(state._replace(errors=errors), feedback, ballot)

    def ballot(
        self,
        state: VoteState,
        request: Request,
        log_odds: Float[Array, "events peers"],
        lineages: Lineages,
        errors: tally.Sums,
    ) -> Ballot:
        """Weigh the answers, given what the record of errors has been read to hold."""
        answers = request.answers
        votes = _votes(request, lineages)
        originality = errors.rates(0.5, 1.0)
        shares = votes * originality if self.discount else votes
        features, from_like = _features(log_odds, shares, answers, request.likeness)
        own = shares * contract("tr,pr->tp", self._inputs(request), state.peers.weights)
        logits = jnp.sum(features * state.shared[:, None, None], axis=0)
        logits += answers.sums(own) + state.kinds.weights[_kinds(request), 0]
        if from_like is not None:
            logits += support.logits(state.likeness, from_like)

        given = answers.speakers >= 0
        column = choice.best(logits, given, request.clock)
        winner = answers.speaker(column)
        # The softmax alone would be too low where several different answers can all be right.
        share = choice.of_peer(softmax.with_none(logits, given), column)
        signals = logit(jnp.clip(share, 1e-4, 1 - 1e-4)), choice.of_peer(log_odds, winner)
        exists = (winner >= 0)[:, None]
        calibrated = mixture.predict(state.calibration, [one[:, None] for one in signals], exists)
        confidence = jnp.where(exists, jax.nn.sigmoid(calibrated.log_odds), 0)[:, 0]

        speaks = request.groups == jnp.arange(request.groups.shape[1])[None]
        scores = Scores(jnp.where(speaks, answers.spread(logits), 0), winner)
        made = Decisions(winner, confidence, scores=scores)
        return Ballot(made, logits, features, calibrated, from_like)

    def learn_weights(self, state: VoteState, feedback: Feedback, ballot: Ballot) -> VoteState:
        """Gather the gradients of the log-likelihood, which take effect at `refresh`."""
        request = feedback.request
        error = softmax.error(ballot.logits, request.answers, feedback.labels)
        by_event = jnp.sum(ballot.features * error[None], axis=2)
        # This leaves out the factor `shares`, which AdaGrad's scaling would cancel anyway.
        by_peer = request.answers.spread(error)
        peers = state.peers._replace(
            gradient=state.peers.gradient + contract("tp,tr->pr", by_peer, self._inputs(request)),
            squares=state.peers.squares + jnp.sum(by_peer**2, axis=0),
        )
        if ballot.from_like is not None:
            state = state._replace(likeness=support.learn(state.likeness, ballot.from_like, error))
        of_winner = _of_winner(feedback, ballot.decisions.peer)
        return state._replace(
            shared_gradient=state.shared_gradient + by_event.sum(axis=1),
            shared_squares=state.shared_squares + contract("ft,gt->fg", by_event, by_event),
            peers=peers,
            kinds=softmax.by_kind(state.kinds, error, _kinds(request)),
            calibration=mixture.learn(state.calibration, of_winner, ballot.calibrated),
        )

    def refresh(self, state: VoteState) -> VoteState:
        """Take an online Newton step for the shared weights, and an AdaGrad step for the rest."""
        ridge = self.shared_ridge * jnp.eye(len(state.shared), dtype=state.shared.dtype)
        return VoteState(
            state.errors,
            state.shared + inverse.solve(state.shared_squares + ridge, state.shared_gradient),
            jnp.zeros_like(state.shared),
            FORGETTING * state.shared_squares,
            softmax.descend(state.peers, self.peer_rate, PEER_INERTIA),
            softmax.descend(state.kinds, self.kind_rate, 1.0),
            mixture.refresh(state.calibration, jnp.array(_FIRST_CALIBRATION), _CALIBRATION_RIDGE),
            support.refresh(state.likeness),
        )

    def decay_idle(self, state: VoteState, events: Float[Array, ""]) -> VoteState:
        """Do to absent peers what so many ticks and their refreshes would have done."""
        peers = state.peers._replace(squares=SLOW_DECAY**events * state.peers.squares)
        return self.tick(state, events)._replace(peers=peers)

    def rebase(self, state: VoteState, transform: Float[Array, "rank rank"]) -> VoteState:
        return state._replace(peers=softmax.rebased(state.peers, transform))

    def _inputs(self, request: Request) -> Float[Array, "events anchored"]:
        return softmax.inputs(request.tasks.directions(self.rank))


def solitude(feedback: Feedback, lineages: Lineages) -> Feedback:
    """Label each wrong answer with one over the number of votes that it had."""
    request = feedback.request
    company = request.answers.spread(request.answers.sums(_votes(request, lineages)))
    wrong = (feedback.labels < 0.5) & (request.groups >= 0)
    labels = jnp.where(wrong, 1 / jnp.maximum(company, 1), jnp.nan)
    return feedback.unweighted()._replace(labels=labels, graded=wrong.astype(jnp.float32))


def _votes(request: Request, lineages: Lineages) -> Float[Array, "events peers"]:
    """Give each lineage one vote, split among those of its members that answered."""
    votes = (request.groups >= 0).astype(jnp.float32)
    if lineages is None:
        return votes
    lineages = jnp.broadcast_to(lineages, votes.shape)
    members = choice.of_answer(choice.sums_by(votes, lineages, votes.shape[1]), lineages)
    return votes / jnp.maximum(members, 1)


def _kinds(request: Request) -> Int[Array, "events answers"]:
    return choice.of_answer(request.kinds, request.answers.speakers) % KINDS


def _features(
    log_odds: Float[Array, "events peers"],
    shares: Float[Array, "events peers"],
    answers: Answers,
    likeness: Int[Array, "events peers"] | None,
) -> tuple[Float[Array, "features events answers"], support.Features | None]:
    """Describe each answer by four features, and by any that it has from its likeness to others.

    The four are its share of the best peers' support, all its support, the task's ease, and 1.
    """
    answered = answers.places >= 0
    strength = SHARPNESS * log_odds + jnp.log(jnp.where(answered, shares, 1))
    say = choice.softmax(strength, answered)
    ease = jnp.sum(say * log_odds, axis=1, keepdims=True)
    weights = shares * jax.nn.softplus(log_odds)
    features = [
        jnp.log(answers.sums(say) + 1e-4),
        answers.sums(weights),
        jnp.broadcast_to(ease, answers.speakers.shape),
        jnp.ones(answers.speakers.shape, say.dtype),
    ]
    from_like = None if likeness is None else support.features(likeness, answers, weights, say)
    return jnp.stack(features), from_like


def _of_winner(feedback: Feedback, winner: Int[Array, " events"]) -> Feedback:
    """Keep the winner's label alone, in one column."""
    return feedback.unweighted()._replace(
        labels=choice.of_peer(feedback.labels, winner)[:, None],
        graded=choice.of_peer(feedback.graded, winner)[:, None],
        peers=None,
    )
