"""Any rule on a huge pool, at a cost that follows the peers present.

Each peer's state rests in a row. For a period, the rows of the peers that take part are brought up
to date, the rule runs on them as a small dense pool, and they are put back. Decay and changes of
basis reach a row only then. One more column stands in for everyone else, in sums over the pool.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Shaped

from sigmamem_jax.kernels import ordering
from sigmamem_jax.kernels.precision import contract
from sigmamem_jax.policies import choice, tally
from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.peer_axes import PeerAxes, Rows
from sigmamem_jax.policies.rule import (
    MAX_RANK,
    PERIOD,
    BasisMaps,
    Batch,
    Decided,
    Decisions,
    Kind,
    Rule,
    Scores,
)
from sigmamem_jax.policies.wrapper import Delegating
from sigmamem_jax.runtime import periods

_OVERHEAD = 4  # about how many dense columns cost as much as a row that is fetched and put back


def pays(peers: int, present: float) -> bool:
    """Whether events with so many peers present are cheaper this way than as dense ones."""
    return _OVERHEAD * PERIOD * present <= peers


class IdleRows(NamedTuple):
    rows: Rows
    clocks: Int[Array, " peers"]  # when each row was put back
    bases: Int[Array, " peers"]  # and how many refits there had been


class SparseState(NamedTuple):
    idle: IdleRows
    pool: Any  # the rule's state for one peer: what all share, and the pool's summed records
    clock: Int[Array, ""]
    refits: Int[Array, ""]
    basis_maps: BasisMaps  # stacked: from each basis so far to the current one


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sparse(Rule):
    """It takes a whole period at a time, with a column a slot, and `Batch.members` set.

    `chosen` is the feedback mode of the rule within, and `max_refits` bounds the calls of `rebase`.
    """

    rule: Rule
    chosen: bool = field(default=False, metadata={"static": True})
    max_refits: int = field(default=0, metadata={"static": True})

    @property
    def outputs(self) -> dict[str, Kind]:
        return self.rule.outputs

    @property
    def periodic(self) -> bool:
        return True

    def init(self, peers: int) -> SparseState:
        one = self.rule.init(1)
        zero = jnp.int32(0)
        rows = [jnp.broadcast_to(row, (peers, *row.shape)) for row in self._columns.own(one)]
        idle = IdleRows(rows, jnp.zeros(peers, jnp.int32), jnp.zeros(peers, jnp.int32))
        return SparseState(idle, one, zero, zero, self._identity_maps() if self.max_refits else ())

    def step(self, state: SparseState, batch: Batch) -> tuple[SparseState, dict[str, Decisions]]:
        assert batch.members is not None and len(batch.clock) <= PERIOD
        nobody = len(state.idle.clocks)
        members = jnp.where(batch.present, batch.members, nobody)
        size = min(members.size, nobody) + 1  # so the last column is always nobody's
        peers, columns = jnp.unique(members, return_inverse=True, size=size, fill_value=nobody)
        columns = columns.reshape(members.shape)

        small = self._columns.with_rows(state.pool, self._fetch(state, peers))
        small, decided = periods.run(
            self.rule.subset(peers),
            tally.with_remainder(small, state.pool),
            _in_columns(batch, columns, size),
            self.chosen,
        )
        clock = state.clock + len(batch.clock)
        rows = self._columns.rows(small)
        places = ordering.after((rows, decided), peers)
        idle = jax.tree.map(
            lambda old, new: old.at[places].set(new, mode="drop", indices_are_sorted=True),
            state.idle,
            IdleRows(rows, jnp.full_like(peers, clock), jnp.full_like(peers, state.refits)),
        )
        pool = tally.with_total(self._columns.with_own(small, [row[-1] for row in rows]), small)
        decided = {name: _in_slots(made, columns) for name, made in decided.items()}
        return SparseState(idle, pool, clock, state.refits, state.basis_maps), decided

    def whole(self, state: SparseState) -> Any:
        """Return the state that the rule within would have, with a column for every peer."""
        rows = self._fetch(state, jnp.arange(len(state.idle.clocks)))
        return self._columns.with_rows(state.pool, rows)

    def rebase(self, state: SparseState, change: Change) -> SparseState:
        basis_maps = self.rule.basis_maps(change)
        since = (
            contract("ab,ebc->eac", transform, old)
            .at[state.refits + 1]
            .set(jnp.eye(len(transform)))
            for transform, old in zip(basis_maps, state.basis_maps, strict=True)
        )
        pool = self.rule.apply_basis_maps(state.pool, basis_maps)
        return SparseState(state.idle, pool, state.clock, state.refits + 1, tuple(since))

    @property
    def _columns(self) -> PeerAxes:
        return PeerAxes(self.rule.init)

    def _identity_maps(self) -> BasisMaps:
        vector = jnp.zeros(MAX_RANK)
        basis_maps = jax.eval_shape(
            self.rule.basis_maps, Change(jnp.diag(vector), vector, vector, vector)
        )
        return tuple(
            jnp.tile(jnp.eye(len(transform)), (self.max_refits + 1, 1, 1))
            for transform in basis_maps
        )

    def _fetch(self, state: SparseState, peers: Int[Array, " columns"]) -> Rows:
        columns = self._columns
        nobody = len(state.idle.clocks)

        def caught_up(peer: Int[Array, ""], idle: IdleRows) -> list[Array]:
            away = (state.clock - idle.clocks).astype(jnp.float32)
            one = self.rule.decay_idle(columns.with_own(state.pool, idle.rows), away)
            if state.basis_maps:
                one = self.rule.apply_basis_maps(
                    one, tuple(transform[idle.bases] for transform in state.basis_maps)
                )
            pairs = zip(columns.own(one), columns.own(self.rule.init(1)), strict=True)
            return [jnp.where(peer == nobody, blank, own) for own, blank in pairs]

        return jax.vmap(caught_up)(peers, jax.tree.map(lambda x: x[peers], state.idle))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense(Delegating):
    """It takes what `Sparse` takes, for a rule that needs a column for every peer of the pool."""

    rule: Rule
    chosen: bool = field(metadata={"static": True})
    peers: int = field(metadata={"static": True})

    @property
    def periodic(self) -> bool:
        return True

    def step(self, state: Any, batch: Batch) -> tuple[Any, Decided]:
        members = batch.members
        assert members is not None
        dense = _in_columns(batch, members, self.peers)
        state, decided = periods.run(self.rule, state, dense, self.chosen)
        return state, {name: _in_slots(made, members) for name, made in decided.items()}

    def refresh(self, state: Any) -> Any:
        return state  # `step` has done it

    def whole(self, state: Any) -> Any:
        return state


def _in_columns(batch: Batch, columns: Int[Array, "events slots"], size: int) -> Batch:
    events = jnp.arange(len(columns))[:, None]
    places = jnp.where(batch.present, columns, size)

    def spread(values: Shaped[Array, "events slots"], absent: Any) -> Array:
        dense = jnp.full((len(columns), size), absent, values.dtype)
        return dense.at[events, places].set(values, mode="drop")

    speakers = jnp.where(batch.groups >= 0, choice.of_answer(columns, batch.groups), -1)
    return batch._replace(
        present=spread(batch.present, False),
        labels=spread(batch.labels, jnp.nan),
        costs=spread(batch.costs, jnp.nan),
        groups=spread(speakers, -1),
        kinds=spread(batch.kinds, 0),
        likeness=None if batch.likeness is None else spread(batch.likeness, 0),
        members=None,
        speakers=None,
    )


def _in_slots(made: Decisions, columns: Int[Array, "events slots"]) -> Decisions:
    def values(dense: Any) -> Any:
        return None if dense is None else jnp.take_along_axis(dense, columns, axis=1)

    def slot(peer: Int[Array, " events"]) -> Int[Array, " events"]:
        return jnp.where(peer >= 0, jnp.argmax(columns == peer[:, None], axis=1), peer)

    return made._replace(
        peer=slot(made.peer),
        probabilities=values(made.probabilities),
        evidence=values(made.evidence),
        terms=None,
        scores=made.scores and Scores(values(made.scores.values), slot(made.scores.peer)),
    )
