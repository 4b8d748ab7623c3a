"""A world that resamples a real log.

The log's events are grouped by domain, or else by k-means. An event takes its task from one row and
its labels from another row of that group, so a rule can learn the group and cannot memorise a task.

A peer beyond the log's own copies one of two real peers, drawn anew for each event. Two copies of
one peer would agree too often. So on a row that somebody got right, a copy sometimes takes its
label from another such row, as often as gives the log's mean covariance. Unsolved rows stay so.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from sigmamem_jax.errors import InputError
from sigmamem_jax.events.readers.reading import Data, as_stream
from sigmamem_jax.events.stream import Table
from sigmamem_jax.nn import Encoder, basis
from sigmamem_jax.runtime.blocks import stream_blocks
from sigmamem_jax.runtime.projector import COMPONENTS
from sigmamem_jax.simulation.protocol import MAX_OPTIONS, BaseWorld, Event

_MAX_ROWS, _MAX_CELLS = 20_000, 1 << 22  # a larger log is sampled
_ROWS_A_CLUSTER = 200
_FEWEST_IN_A_DOMAIN = 20  # on average; smaller groups could be memorised


class Fit(NamedTuple):
    """Rows are sorted by group, and within a group those that somebody got right come first."""

    tasks: Float[ArrayLike, "rows width"]
    groups: Int[ArrayLike, " rows"]
    labels: Float[ArrayLike, "rows peers"]
    speakers: Int[ArrayLike, "rows peers"] | None
    costs: Float[ArrayLike, "rows peers"]
    spans: Int[ArrayLike, "groups 3"]  # the first row, the rows, and those with a right answer
    means: Float[ArrayLike, "groups 2 peers"]  # each peer's credit, and how often it was graded
    independence: float  # the chance that a copy takes its label from another row


class Sources(NamedTuple):
    pairs: Int[Array, "2 peers"]
    weights: Float[Array, " peers"]  # of the first in each pair


@dataclass(frozen=True, kw_only=True)
class FittedWorld(BaseWorld):
    """A real log as a world, of any size and length. Make one with `fit`.

    The first peers are the log's own, with their accuracies, error correlations, absences and
    costs. Any further ones are mixtures of them. Peers do not change over time.
    """

    log: Fit = field(repr=False, compare=False)

    @classmethod
    def fit(
        cls,
        log: Data,
        *,
        encoder: str | Encoder | None = None,
        vectors: Float[ArrayLike, "events width"] | None = None,
        **settings: Any,
    ) -> Self:
        """The world of a log.

        Args:
            log: a `Stream`, or anything that `read_events` takes.
            encoder: as in `evaluate`.
            vectors: your own embedding of each task, in place of an encoder.
            settings: the arguments of `BaseWorld`. By default `peers` is the log's.
        """
        stream = as_stream(log)
        rows = stream.random_order()[: min(_MAX_ROWS, _MAX_CELLS // len(stream.peers))]
        table = stream.take(rows).table()
        if np.isfinite(table.labels).sum(axis=1).max() < min(2, len(stream.peers)):
            raise InputError(
                "no event has labels for two peers, so the log does not show how they err "
                "together. Give one in which several peers answer the same tasks."
            )
        encoded = stream_blocks(stream, encoder, vectors).vectors_of(rows)
        tasks = basis.project(basis.fit(encoded, COMPONENTS), encoded, COMPONENTS)
        groups = _grouped([stream.domains[t] or "" for t in rows], tasks)
        return cls(log=_fitted(tasks, groups, table), peers=len(stream.peers)).changed(**settings)

    def init(self, key: PRNGKeyArray) -> Sources:
        (whom, how) = jax.random.split(key)
        real = np.shape(self.log.labels)[1]
        own = jnp.arange(self.peers)
        pairs = jax.random.randint(whom, (2, self.peers), 0, real)
        return Sources(
            jnp.where(own[None] < real, own[None], pairs), jax.random.uniform(how, own.shape)
        )

    def draw(self, state: Sources, key: PRNGKeyArray, clock: Int[Array, ""]) -> Event:
        log = jax.tree.map(jnp.asarray, self.log)
        (shared, own) = jax.random.split(key)
        asked, answered, gold = jax.random.randint(shared, (3,), 0, 1 << 30)
        mixing, apart, other, credit = jax.random.uniform(own, (4, self.peers))
        group = log.groups[asked % len(log.groups)]
        first, rows, solved = log.spans[group]
        row = first + answered % rows
        source = jnp.where(mixing < state.weights, state.pairs[0], state.pairs[1])

        copies = jnp.arange(self.peers) >= log.labels.shape[1]
        strays = copies & (apart < log.independence) & (row < first + solved)
        elsewhere = first + (other * solved.astype(jnp.float32)).astype(jnp.int32)
        labels = log.labels[jnp.where(strays, elsewhere, row), source]
        right = credit < labels
        answers = None
        if log.speakers is not None:
            speakers = log.speakers[row, source]
            wrong = 1 + jnp.where(log.labels[row, source] > 0.5, source, speakers) % (
                MAX_OPTIONS - 1
            )
            answers = jnp.where(speakers < 0, -1, (gold + jnp.where(right, 0, wrong)) % MAX_OPTIONS)
        weights = jnp.stack([state.weights, 1 - state.weights])[None]
        earned, graded = jnp.sum(log.means[group][:, state.pairs] * weights, axis=1)
        task = log.tasks[asked % len(log.groups)]
        chances = earned / jnp.maximum(graded, 1e-9)
        return Event(
            task, chances, right, ~jnp.isnan(labels), None, answers, log.costs[row, source], group
        )


def _grouped(
    domains: list[str], tasks: Float[np.ndarray, "rows width"]
) -> Int[np.ndarray, " rows"]:
    groups: Any = domains
    if not 1 < len(set(domains)) <= len(domains) / _FEWEST_IN_A_DOMAIN:
        from scipy.cluster import vq

        distinct = np.unique(tasks, axis=0)
        count = min(max(len(tasks) // _ROWS_A_CLUSTER, 1), len(distinct))
        first = np.random.default_rng(0).choice(distinct, count, replace=False)
        groups = vq.vq(tasks, vq.kmeans(tasks, first)[0])[0]
    return np.unique(groups, return_inverse=True)[1]


def _fitted(
    tasks: Float[np.ndarray, "rows width"], groups: Int[np.ndarray, " rows"], table: Table
) -> Fit:
    credit = np.nan_to_num(table.labels)
    graded = np.isfinite(table.labels)
    solved = credit.any(axis=1)
    sizes = np.bincount(groups)
    spans = np.stack(
        [sizes.cumsum() - sizes, sizes, np.bincount(groups, solved).astype(int)], axis=1
    )
    order = np.lexsort((~solved, groups))
    means = (
        np.add.reduceat(np.stack([credit, graded], axis=1)[order], spans[:, 0])
        / sizes[:, None, None]
    )

    # Copies that stray with chance s have the covariance Var(level) + (1 − s)² Var(ease − level).
    counts = graded.sum(axis=1)
    ease = credit.sum(axis=1) / counts.clip(1)
    level = solved * (np.bincount(groups, ease) / spans[:, 2].clip(1))[groups]
    errors = graded * (credit - credit.sum(axis=0) / graded.sum(axis=0).clip(1))
    pairs = max(np.sum(counts * (counts - 1)), 1)
    covariance = (np.sum(errors.sum(axis=1) ** 2) - np.sum(errors**2)) / pairs
    kept = np.clip((covariance - level.var()) / max(np.var(ease - level), 1e-9), 0, 1)
    speakers = table.groups[order] if np.any(table.groups >= 0) else None
    columns = tasks[order], groups[order], table.labels[order], speakers, table.costs[order]
    return Fit(*columns, spans, means, 1 - float(np.sqrt(kept)))
