"""Asking peers one after another, for as long as another answer is worth its cost.

It needs the probability that an answer is right, given the answers of any few peers. That is a
softmax like the vote's, with weights for each number of answers. Every graded event trains it on
the first one, two, three... peers of a random order, which favours the peers that are likely right.

The next peer is the one with the largest value less its charge for cost:

    value = doubt² × novelty × probability² × (its odds ÷ the best odds so far)³

Its novelty is how seldom it has repeated the wrong answers of a peer that was already asked.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax._base import pytrees
from sigmamem_jax.kernels import inverse
from sigmamem_jax.kernels.precision import contract
from sigmamem_jax.policies import choice
from sigmamem_jax.policies.choice import Answers
from sigmamem_jax.policies.default import costs, softmax, support
from sigmamem_jax.policies.default.costs import Allowance, Budget, CostState
from sigmamem_jax.policies.default.mixture import FORGETTING
from sigmamem_jax.policies.default.softmax import KINDS, PEER_INERTIA, SHARPNESS, Adagrad
from sigmamem_jax.policies.feedback import Feedback, Request
from sigmamem_jax.policies.rule import PERIOD

MAX_ASKED = 6
_PRICE = 0.0035  # with no budget: the value that a call to the likeliest peer must have

_ROWS = 512  # graded events whose answers are kept, with room for the period being written
# A row holds one of these for each peer. A wrong answer is _WRONG plus its group, from −1.
_UNGRADED = 0
_RIGHT = 1
_WRONG = 3
_PRIOR_NOVELTY = 0.6
_PRIOR_ROWS = 8.0
_SIZES = np.array([0, 0, 1, 2, 2, 3, 3])  # which weights serve each number of answers
_FIRST = np.array(
    [[0, 0, 0, 0, 1, 0], *([0.3, 0.5, 0.3, 0.5, 0.5, b] for b in (-0.8, -1, -1.2))], np.float32
)
_RIDGE = 3.0
_PEER_RATE = 0.1
_KIND_RATE = 0.1
_FAVOUR = 10.0  # the most that log-odds are multiplied by, in drawing an order to train on

Members = Int[Array, "*events asked"]  # the peers in the order asked, and then −1s


class CascadeState(NamedTuple):
    shared: Float[Array, "sizes features"]  # less their first values
    gradient: Float[Array, "sizes features"]
    curvature: Float[Array, "sizes features features"]
    peers: Adagrad
    kinds: Adagrad
    history: Float[Array, "rows peers"]  # a ring
    written: Float[Array, ""]  # the ring's next row
    settled: Float[Array, ""]  # and what that was when the period began
    likeness: support.LikenessWeights
    novelty: Float[Array, "peers peers"] | None = None  # only within a step, for a small pool


class Subset(NamedTuple):
    """What a few peers said, a column each."""

    log_odds: Float[Array, "events asked"]
    groups: Int[Array, "events asked"]  # −1 for no answer, or nobody
    kinds: Int[Array, "events asked"]
    own: Float[Array, "events asked"]  # each peer's own weight on this task
    shares: Float[Array, "events asked"]  # less than 1 for one that echoes an earlier peer
    likeness: Int[Array, "events asked"] | None


class Candidates(NamedTuple):
    """What is expected of each peer on one event."""

    log_odds: Float[Array, "1 peers"]
    outlook: Float[Array, " peers"]  # its probability of being right, with its bonus
    charges: Float[Array, " peers"]  # what a call to it has to be worth


class Belief(NamedTuple):
    leader: Int[Array, " events"]  # the first peer to give the likeliest answer, or −1
    confidence: Float[Array, " events"]


@dataclass(frozen=True)
class Cascade:
    """The part of `Default` that weighs a few answers, and chooses whom to ask next."""

    rank: int = 32

    def init(self, peers: int) -> CascadeState:
        shared = jnp.zeros(_FIRST.shape, jnp.float32)
        zero = jnp.float32(0)
        return CascadeState(
            shared,
            shared,
            jnp.zeros((*shared.shape, shared.shape[1]), jnp.float32),
            softmax.adagrad(peers, 1 + self.rank),
            softmax.adagrad(KINDS, 1),
            jnp.zeros((_ROWS, peers), jnp.float32),
            zero,
            zero,
            support.init(),
        )

    def tabulated(self, state: CascadeState, events: int) -> CascadeState:
        """Find every pair's novelty now, if that costs less than doing so on each event."""
        peers = jnp.arange(state.history.shape[1])
        pays = len(peers) ** 2 < events * MAX_ASKED**2
        return state._replace(novelty=_novelty(state, peers, peers)) if pays else state

    def ask(
        self,
        state: CascadeState,
        request: Request,
        candidates: Candidates,
        first: Int[Array, ""],
        target: ArrayLike,
    ) -> tuple[Members, Belief]:
        """Run a whole cascade on one recorded event. It reads only the answers that it asks for."""

        def more(carry: tuple[Array, Array, Array, Belief]) -> tuple[Array, Array, Array, Belief]:
            members, count, peer, _ = carry
            members = members.at[count].set(peer)
            following, belief = self.advise(state, request, candidates, members, target)
            return members, count + 1, following, belief

        nothing = Belief(jnp.full(1, -1, jnp.int32), jnp.zeros(1, jnp.float32))
        start = jnp.full(MAX_ASKED, -1, jnp.int32), jnp.int32(0), first.astype(jnp.int32), nothing
        members, _, _, belief = jax.lax.while_loop(lambda carry: carry[2] >= 0, more, start)
        return members, belief

    def advise(
        self,
        state: CascadeState,
        request: Request,
        candidates: Candidates,
        members: Members,
        target: ArrayLike,
        rejected: Bool[Array, " asked"] | None = None,
    ) -> tuple[Int[Array, ""], Belief]:
        """Return whom to ask after these members, or −1, and the likeliest answer so far.

        `target` is a confidence to stop at. Below one that is under 1, cost does not stop it.
        `rejected` marks the members whose answers a verifier has found wrong.
        """
        subset = self._subset(state, members[None], candidates.log_odds, request)
        [chances] = _chances(state, subset)
        [groups] = subset.groups
        standing = groups >= 0
        if rejected is not None:
            standing &= ~((groups[:, None] == groups) & rejected).any(axis=1)
            remaining = (1 - chances.sum(where=~standing)).clip(1e-6)
            chances = jnp.where(standing, chances, 0) / remaining
        confidence = chances.max().clip(0, 1)
        leader = jnp.where(standing.any(), members[chances.argmax()], -1)

        outlook = candidates.outlook.clip(0.005, 0.995)
        free = request.present[0] & (jnp.arange(len(outlook))[:, None] != members).all(axis=1)
        odds = outlook / (1 - outlook)
        best = odds[members].max(where=standing, initial=0)
        best = jnp.where(standing.any(), best, odds.max(where=free, initial=1e-3))
        novelty = _novelty(state, members, slice(None))
        novelty = novelty.min(axis=0, where=(members >= 0)[:, None], initial=1)
        value = (1 - confidence) ** 2 * novelty * outlook**2 * jnp.minimum((odds / best) ** 3, 3)
        net = jnp.where(free, value - candidates.charges, -jnp.inf)
        wanted = (net.max() > 0) | jnp.less(target, 1)
        goes_on = wanted & (confidence < target) & free.any() & (members[-1] < 0)
        peer = jnp.where(goes_on, net.argmax(), -1).astype(jnp.int32)
        return peer, Belief(leader[None].astype(jnp.int32), confidence[None])

    def confidence(
        self,
        state: CascadeState,
        request: Request,
        log_odds: Float[Array, "events peers"],
        winner: Int[Array, " events"],
    ) -> Float[Array, " events"]:
        """Return the chance that a vote's winner is right, if up to `MAX_ASKED` peers answered."""
        members = choice.leading(log_odds, request.groups >= 0, MAX_ASKED)
        subset = self._subset(state, members, log_odds, request)
        theirs = jnp.take_along_axis(request.groups, members.clip(0), 1) == winner[:, None]
        return _chances(state, subset).sum(axis=1, where=theirs & (members >= 0))

    def learn(
        self, state: CascadeState, feedback: Feedback, log_odds: Float[Array, "events peers"]
    ) -> CascadeState:
        """Gather the gradients of the log-likelihood, which take effect at `refresh`."""
        request = feedback.request
        noise = _uniform(request.clock, 1 + log_odds.shape[1])
        keys = _FAVOUR * noise[:, :1] * log_odds - jnp.log(-jnp.log(noise[:, 1:]))
        members = choice.leading(keys, request.groups >= 0, MAX_ASKED)
        whole = self._subset(state, members, log_odds, request)

        # Each prefix of that order is one example. One that is longer than the order is empty.
        labels = jnp.take_along_axis(feedback.labels, members.clip(0), 1)
        prefixes, labels = jax.tree.map(lambda x: jnp.repeat(x, MAX_ASKED, 0), (whole, labels))
        within = np.tile(np.tri(MAX_ASKED, dtype=bool), (len(members), 1))
        within &= (members >= 0).reshape(-1, 1)
        prefixes = prefixes._replace(groups=jnp.where(within, prefixes.groups, -1))
        logits, features, answers, size, from_like = _logits(state, prefixes)
        error = softmax.error(logits, answers, labels)
        if from_like is not None:
            state = state._replace(likeness=support.learn(state.likeness, from_like, error))

        # The shared weights take Newton steps, whose curvature is the features' covariance.
        chances = softmax.with_none(logits, answers.speakers >= 0)
        chances *= (within & ~jnp.isnan(labels)).any(axis=1, keepdims=True)
        weighted = chances[:, :, None] * features
        mean = weighted.sum(axis=1)
        second_moment = jnp.sum(weighted[..., None] * features[:, :, None], axis=1)
        curvature = second_moment - mean[..., None] * mean[:, None]
        gradient = (error[..., None] * features).sum(axis=1)
        sizes = jax.nn.one_hot(size, len(_FIRST), dtype=error.dtype)

        several = jnp.where((size > 0)[:, None], error, 0)  # One answer needs only its forecast.
        by_peer = answers.spread(several).reshape(len(members), MAX_ASKED, MAX_ASKED)
        steps = by_peer.sum(axis=1)[:, :, None] * self._inputs(request)[:, None]
        peers = state.peers._replace(
            gradient=state.peers.gradient.at[members.clip(0)].add(steps),
            squares=state.peers.squares.at[members.clip(0)].add(jnp.sum(by_peer**2, axis=1)),
        )
        by_kind = several.reshape(by_peer.shape).sum(axis=1)
        return _recorded(state, feedback)._replace(
            gradient=state.gradient + contract("ns,nf->sf", sizes, gradient),
            curvature=state.curvature + contract("ns,nfg->sfg", sizes, curvature),
            peers=peers,
            kinds=softmax.by_kind(state.kinds, by_kind, whole.kinds),
        )

    def refresh(self, state: CascadeState) -> CascadeState:
        """Take an online Newton step for the shared weights, and an AdaGrad step for the rest."""
        ridge = _RIDGE * jnp.eye(_FIRST.shape[1], dtype=state.shared.dtype)
        return state._replace(
            shared=state.shared + jax.vmap(inverse.solve)(state.curvature + ridge, state.gradient),
            gradient=jnp.zeros_like(state.gradient),
            curvature=FORGETTING * state.curvature,
            peers=softmax.descend(state.peers, _PEER_RATE, PEER_INERTIA),
            kinds=softmax.descend(state.kinds, _KIND_RATE, 1.0),
            settled=state.written,
            likeness=support.refresh(state.likeness),
        )

    def rebase(self, state: CascadeState, transform: Float[Array, "rank rank"]) -> CascadeState:
        return state._replace(peers=softmax.rebased(state.peers, transform))

    def _inputs(self, request: Request) -> Float[Array, "events anchored"]:
        return softmax.inputs(request.tasks.directions(self.rank))

    def _subset(
        self,
        state: CascadeState,
        members: Members,
        log_odds: Float[Array, "events peers"],
        request: Request,
    ) -> Subset:
        columns = members.clip(0)
        log_odds = jnp.take_along_axis(log_odds, columns, 1)
        groups = jnp.take_along_axis(request.groups, columns, 1)
        kinds = jnp.take_along_axis(request.kinds, columns, 1)
        groups = jnp.where(members >= 0, groups, -1)
        own = jnp.sum(state.peers.weights[columns] * self._inputs(request)[:, None], axis=2)
        novelty = jax.vmap(lambda peers: _novelty(state, peers, peers))(columns)
        echoes = (groups[:, :, None] == groups[:, None]) & ~np.tri(MAX_ASKED, dtype=bool)
        shares = novelty.min(axis=1, where=echoes, initial=1)
        codes = request.likeness
        likeness = None if codes is None else jnp.take_along_axis(codes, columns, 1)
        return Subset(log_odds, groups, kinds % KINDS, own, shares, likeness)


def call_charges(
    state: CostState,
    allowance: Allowance | None,
    probabilities: Float[Array, " peers"],
    request: Request,
) -> Float[Array, " peers"]:
    """Return what a call to each peer has to be worth, on one event."""
    request = pytrees.rows(request, 0)
    expected = costs.expected(state, request)
    if isinstance(allowance, Budget):
        return jnp.minimum(expected * costs.price(state, allowance, expected.max()), 1e12)
    of_likeliest = expected[jnp.where(request.present, probabilities, -1).argmax()]
    return _PRICE * jnp.where((of_likeliest > 0) & (state.counts > 0), expected / of_likeliest, 1)


class _Weighed(NamedTuple):
    logits: Float[Array, "events asked"]
    features: Float[Array, "events asked features"]
    answers: Answers
    size: Int[Array, " events"]  # which row of the shared weights was used
    from_like: support.Features | None


def _logits(state: CascadeState, subset: Subset) -> _Weighed:
    """Weigh the answers of a few peers.

    An answer has the column of the first peer that gave it.
    """
    given = subset.groups >= 0
    same = subset.groups[:, :, None] == subset.groups[:, None]
    answers = Answers.of(jnp.where(given, same.argmax(axis=2), -1))
    count = given.sum(axis=1)
    say = jax.nn.softmax(SHARPNESS * subset.log_odds, where=given)
    ease = subset.log_odds.sum(axis=1, where=given) / jnp.maximum(count, 1)
    weights = subset.shares * jax.nn.softplus(subset.log_odds)
    features = [
        jnp.log(answers.sums(say) + 1e-4),
        answers.sums(weights),
        answers.sums(subset.shares),
        jnp.log(answers.sums(jnp.ones_like(say)).clip(1)),
        jnp.broadcast_to(ease[:, None], say.shape),
        jnp.ones_like(say),
    ]
    stacked = jnp.stack(features, axis=2)
    size = jnp.asarray(_SIZES)[count]
    logits = jnp.sum(stacked * (state.shared + _FIRST)[size][:, None], axis=2)
    own = answers.sums(subset.own) + state.kinds.weights[subset.kinds, 0]
    logits += jnp.where((count > 1)[:, None], own, 0)
    if subset.likeness is None:
        return _Weighed(logits, stacked, answers, size, None)
    from_like = support.features(subset.likeness, answers, weights, say)
    logits += support.logits(state.likeness, from_like)
    return _Weighed(logits, stacked, answers, size, from_like)


def _chances(state: CascadeState, subset: Subset) -> Float[Array, "events asked"]:
    weighed = _logits(state, subset)
    return softmax.with_none(weighed.logits, weighed.answers.speakers >= 0)


def _novelty(
    state: CascadeState, asked: Int[Array, " asked"], others: Int[Array, " others"] | slice
) -> Float[Array, "asked others"]:
    """Return how often another peer said something else, when one that was asked was wrong.

    The rows of this period are left out, so that a batch reads what single events would.
    """
    if state.novelty is not None:
        return state.novelty[asked][:, others]
    mine = state.history[:, asked]
    theirs = state.history[:, others]
    settled = (jnp.arange(_ROWS, dtype=mine.dtype) - state.settled) % _ROWS >= PERIOD
    wrong, graded = (x.astype(mine.dtype) for x in (mine > _RIGHT, theirs != _UNGRADED))
    # As products, these counts take half the time that XLA's sums do on a CPU.
    shared = contract("ra,ro->ao", jnp.where(settled[:, None], wrong, 0), graded)
    repeats = jnp.where(mine[:, :, None] == theirs[:, None], wrong[:, :, None], 0)
    differing = shared - contract("r,rao->ao", settled.astype(mine.dtype), repeats)
    return (differing + _PRIOR_ROWS * _PRIOR_NOVELTY) / (shared + _PRIOR_ROWS)


def _recorded(state: CascadeState, feedback: Feedback) -> CascadeState:
    """Keep the events on which several peers were graded, and one was wrong."""
    groups = feedback.request.groups
    graded = ~jnp.isnan(feedback.labels)
    rows = jnp.where(feedback.labels < 0.5, _WRONG + groups, _RIGHT)
    rows = jnp.where(graded, rows, _UNGRADED).astype(state.history.dtype)
    telling = (rows > _RIGHT).any(axis=1) & (graded.sum(axis=1) > 1) & (groups >= 0).any(axis=1)
    places = (state.written.astype(jnp.int32) + jnp.cumsum(telling) - 1) % _ROWS
    history = state.history.at[jnp.where(telling, places, _ROWS)].set(rows, mode="drop")
    written = (state.written + telling.sum(dtype=state.written.dtype)) % _ROWS
    return state._replace(history=history, written=written)


def _uniform(clock: Int[Array, " events"], count: int) -> Float[Array, "events count"]:
    """Hash the clock and the column into (0, 1), so that spare columns change nothing."""
    columns = jnp.arange(count, dtype=jnp.uint32)
    bits = clock.astype(jnp.uint32)[:, None] * jnp.uint32(0x9E3779B1) + columns[None]
    for factor in (0x7FEB352D, 0x846CA68B):
        bits = (bits ^ (bits >> 16)) * jnp.uint32(factor)
    return ((bits >> 9).astype(jnp.float32) + 0.5) / 2**23  # type: ignore[no-any-return]
