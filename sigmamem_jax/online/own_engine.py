"""A user's rule in a live memory. It is shown the true pool, with no spare slots."""

import copy
import warnings
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.kernels.precision import in_32_bits
from sigmamem_jax.online import event_rows
from sigmamem_jax.online.event_rows import Layout, Reading, Row
from sigmamem_jax.policies import peer_axes, registry
from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.own import Aligned, aligned
from sigmamem_jax.policies.rule import Batch, Rule
from sigmamem_jax.runtime import periods, single_events


class OwnEngine:
    @in_32_bits
    def __init__(self, given: Rule, peers: int, layout: Layout) -> None:
        self.given = given
        self.name = type(given).__name__
        self.peers = peers
        self._layout = layout
        self._columns = max(peers, 1)  # No rule can be traced on an empty pool.
        entry = registry.entry_of(self.name, given, self._columns)
        self.kind = entry.kind
        self._output = entry.output
        [rule] = registry.lineup({self.name: entry}, registry.Options(chosen=False)).rules
        self.rule: Rule = jax.device_put(aligned(rule, layout.rank))
        self.state = periods.init(self.rule, self._columns)

    @property
    def own_state(self) -> Any:
        """The state as the user's rule knows it."""
        return self.state.inner if isinstance(self.rule, Aligned) else self.state

    @in_32_bits
    def write(self, row: Row, ticks: bool) -> None:
        self.state = _write(self.rule, self.state, row, self._layout, self._columns, ticks)

    @in_32_bits
    def overrule(self, reading: Reading, row: Row) -> Reading:
        """Put this rule's choice in place of the default's. The default's forecasts stay."""
        has_answers = (row[self._layout.groups] >= 0).any()
        if self.kind == "vote" and not has_answers:
            return reading
        packed = _read(self.rule, self.state, row, self._layout, self._columns, self._output)
        peer, confidence, *scores = np.asarray(packed)
        if peer < 0:
            warnings.warn(
                f"{self.name} had a score of NaN, chose nobody, or chose a peer that is not "
                "available, so the built-in rule decided. Run check_rule on it.",
                stacklevel=1,
            )
            return reading
        if self.kind == "vote":
            agrees = np.isnan(confidence) and peer == reading.vote
            confidence = reading.vote_confidence if agrees else confidence
            return reading._replace(vote=int(peer), vote_confidence=float(confidence))

        terms = reading.terms.copy()
        terms[event_rows.BONUS] = 0
        terms[event_rows.PROPENSITY] = np.nan  # The rule may draw its choices in any way.
        if not np.isnan(confidence):
            terms[event_rows.PROBABILITY, int(peer)] = confidence
        ranking = terms[event_rows.PROBABILITY].copy()
        if not np.isnan(scores).all():
            ranking[: len(scores)] = scores
        ranking[int(peer)] = np.inf
        return reading._replace(route=int(peer), terms=terms, ranking=ranking)

    @in_32_bits
    def refresh(self) -> None:
        self.state = _refresh(self.rule, self.state)

    @in_32_bits
    def rebase(self, change: Change) -> None:
        self.state = periods.rebase(self.rule, self.state, change)

    @in_32_bits
    def replay(self, block: Batch) -> None:
        self.state, _ = periods.run_block(self.rule, self.state, block.of_first(self.peers), False)

    @in_32_bits
    def regrouped(self, layout: Layout, sources: Int[np.ndarray, " peers"]) -> "OwnEngine":
        """Return an engine whose peer i is this one's `sources[i]`, or new if there is none."""
        if np.array_equal(sources, np.arange(self.peers)):
            return self
        try:
            engine = OwnEngine(self.given, len(sources), layout)
            if self.peers and len(sources):
                sources = np.where(sources < self.peers, sources, -1)
                engine.state = peer_axes.regrouped(self.rule.init, self.state, sources, self.peers)
        except Exception as error:  # The user's code may raise anything on a pool of a new size.
            raise InputError(
                f"the peers of a memory that runs {self.name} cannot be changed: "
                f"{excerpt(str(error), 300)}. Give each array of its state an axis of just the "
                "peers, or none, or make a new memory."
            ) from None
        return engine

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.state = jax.tree.map(jnp.copy, self.state)
        return twin


@partial(jax.jit, static_argnames=("layout", "peers", "ticks"), donate_argnames="state")
def _write(
    rule: Rule, state: Any, row: Float[Array, " row"], layout: Layout, peers: int, ticks: bool
) -> Any:
    event = layout.batch(row).of_first(peers)
    _, calls, feedback = layout.written(row, few_labels=False)
    if not ticks:
        return single_events.learn_late(rule, state, event, calls.routed, feedback.age)
    calls = jax.tree.map(lambda x: x[:, :peers] if x.ndim == 2 else x, calls)
    return single_events.close(rule, state, event, calls)


@partial(jax.jit, static_argnames=("layout", "peers", "output"))
def _read(
    rule: Rule, state: Any, row: Float[Array, " row"], layout: Layout, peers: int, output: str
) -> Float[Array, " packed"]:
    """Return the choice, its confidence and the scores in one array, with NaN for what it lacks."""
    made = single_events.decide(rule, state, layout.batch(row).of_first(peers))[output]
    confidence = jnp.full(1, jnp.nan) if made.confidence is None else made.confidence
    scores = jnp.full(peers, jnp.nan) if made.scores is None else made.scores.values[0]
    return jnp.concatenate([made.peer, confidence, scores], dtype=jnp.float32)


@partial(jax.jit, donate_argnames="state")
def _refresh(rule: Rule, state: Any) -> Any:
    return rule.refresh(state)
