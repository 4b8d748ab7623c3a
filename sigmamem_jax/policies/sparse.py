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
from sigmamem_jax.policies import choice, periods, tally
from sigmamem_jax.policies.columns import Columns, Rows
from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.rule import MAX_RANK, PERIOD, Batch, Decisions, Rule, Turns

_OVERHEAD = 4  # about how many dense columns cost as much as a row that is fetched and put back


def pays(peers: int, present: float) -> bool:
    """Whether events with so many peers present are cheaper this way than as dense ones."""
    return _OVERHEAD * PERIOD * present <= peers


class IdleRows(NamedTuple):
    rows: Rows
    clocks: Int[Array, " peers"]  # when each row was put back
    bases: Int[Array, " peers"]  # and how many refits there had been


class SparseState(NamedTuple):
    resting: IdleRows
    pool: Any  # the rule's state for one peer: what all share, and the pool's summed records
    clock: Int[Array, ""]
    refits: Int[Array, ""]
    turns: Turns  # stacked: from each basis so far to the current one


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
    def periodic(self) -> bool:
        return True

    def init(self, peers: int) -> SparseState:
        one, zero = self.rule.init(1), jnp.int32(0)
        rows = [jnp.broadcast_to(row, (peers, *row.shape)) for row in self._columns.own(one)]
        resting = IdleRows(rows, jnp.zeros(peers, jnp.int32), jnp.zeros(peers, jnp.int32))
        return SparseState(resting, one, zero, zero, self._no_turns() if self.max_refits else ())

    def step(self, state: SparseState, batch: Batch) -> tuple[SparseState, dict[str, Decisions]]:
        assert batch.members is not None and len(batch.clock) == PERIOD
        nobody = len(state.resting.clocks)
        members = jnp.where(batch.present, batch.members, nobody)
        size = min(members.size, nobody) + 1  # so the last column is always nobody's
        peers, columns = jnp.unique(members, return_inverse=True, size=size, fill_value=nobody)
        columns = columns.reshape(members.shape)

        small = self._columns.with_rows(state.pool, self._fetch(state, peers))
        small, decided = periods.run(
            self.rule.among(peers),
            tally.with_remainder(small, state.pool),
            _in_columns(batch, columns, size),
            self.chosen,
        )
        clock, rows = state.clock + PERIOD, self._columns.rows(small)
        places = ordering.after((rows, decided), peers)
        resting = jax.tree.map(
            lambda old, new: old.at[places].set(new, mode="drop", indices_are_sorted=True),
            state.resting,
            IdleRows(rows, jnp.full_like(peers, clock), jnp.full_like(peers, state.refits)),
        )
        pool = tally.with_total(self._columns.with_own(small, [row[-1] for row in rows]), small)
        decided = {name: _in_slots(made, columns) for name, made in decided.items()}
        return SparseState(resting, pool, clock, state.refits, state.turns), decided

    def rebase(self, state: SparseState, change: Change) -> SparseState:
        turns = self.rule.turns(change)
        since = (
            contract("ab,ebc->eac", turn, old).at[state.refits + 1].set(jnp.eye(len(turn)))
            for turn, old in zip(turns, state.turns, strict=True)
        )
        pool = self.rule.turned(state.pool, turns)
        return SparseState(state.resting, pool, state.clock, state.refits + 1, tuple(since))

    @property
    def _columns(self) -> Columns:
        return Columns(self.rule.init)

    def _no_turns(self) -> Turns:
        vector = jnp.zeros(MAX_RANK)
        turns = jax.eval_shape(self.rule.turns, Change(jnp.diag(vector), vector, vector, vector))
        return tuple(jnp.tile(jnp.eye(len(turn)), (self.max_refits + 1, 1, 1)) for turn in turns)

    def _fetch(self, state: SparseState, peers: Int[Array, " columns"]) -> Rows:
        columns, nobody = self._columns, len(state.resting.clocks)

        def caught_up(peer: Int[Array, ""], resting: IdleRows) -> list[Array]:
            away = (state.clock - resting.clocks).astype(jnp.float32)
            one = self.rule.absent(columns.with_own(state.pool, resting.rows), away)
            if state.turns:
                one = self.rule.turned(one, tuple(turn[resting.bases] for turn in state.turns))
            pairs = zip(columns.own(one), columns.own(self.rule.init(1)), strict=True)
            return [jnp.where(peer == nobody, blank, own) for own, blank in pairs]

        return jax.vmap(caught_up)(peers, jax.tree.map(lambda x: x[peers], state.resting))


def _in_columns(batch: Batch, columns: Int[Array, "events slots"], size: int) -> Batch:
    events, places = jnp.arange(len(columns))[:, None], jnp.where(batch.present, columns, size)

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
        members=None,
    )


def _in_slots(made: Decisions, columns: Int[Array, "events slots"]) -> Decisions:
    probabilities, evidence = (
        None if values is None else jnp.take_along_axis(values, columns, axis=1)
        for values in (made.probabilities, made.evidence)
    )
    slot = jnp.where(made.peer >= 0, jnp.argmax(columns == made.peer[:, None], axis=1), -1)
    return made._replace(peer=slot, probabilities=probabilities, evidence=evidence)
