"""The rules' state on the device, and the few compiled calls that change it in place."""

import copy
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sigmamem_jax.evaluation import scan
from sigmamem_jax.online import wire
from sigmamem_jax.policies import default, tally
from sigmamem_jax.policies.default import Default
from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.readout import Readout
from sigmamem_jax.policies.rule import Batch
from sigmamem_jax.policies.tally import Tally

_SPARSE_FROM = 65  # slots; below this, writing every column costs less than compiling twice


class Rules(NamedTuple):
    default: Default
    readout: Readout | None  # only to steer a judge


class State(NamedTuple):
    default: default.State
    readout: Tally | None


class Engine:
    def __init__(self, rules: Rules, shape: wire.Shape, state: State | None = None) -> None:
        self.rules, self.shape = jax.device_put(rules), shape
        self.state = _on_device(state or _init(rules, shape.slots))
        self.idle = 0  # ticks that the ballot has missed, since no event had answers

    def advance(self, rows: wire.Rows, voting: bool, labels: int, ticks: bool) -> Array:
        """Write the first row, which has so many labels, and then read the second."""
        sparse = self.shape.slots >= _SPARSE_FROM and labels <= wire.FEW
        words = rows.view(np.int32)
        if voting:
            self._wake_ballot()
            self.state, packed = _advance(self.rules, self.state, words, self.shape, sparse)
            return packed  # type: ignore[no-any-return]
        memory, ledger, ballot = self.state.default
        state = State(default.State(memory, ledger, None), self.state.readout)
        state, packed = _advance(self.rules, state, words, self.shape, sparse)
        self.state = State(
            default.State(state.default.memory, state.default.ledger, ballot), state.readout
        )
        self.idle += ticks
        return packed  # type: ignore[no-any-return]

    def refresh(self) -> None:
        self.state, self.idle = _refresh(self.rules, self.state, np.float32(self.idle)), 0

    def rebase(self, change: Change) -> None:
        self.state = _rebase(self.rules, self.state, change)

    def replay(self, block: Batch) -> None:
        """Whole periods at once, by the very scan that `evaluate` runs."""
        self._wake_ballot()
        parts = zip(self.rules, _folded(self.state, lazy=False), strict=True)
        state = State(*(rule and scan.run(rule, part, block, False)[0] for rule, part in parts))
        self.state = _folded(state, lazy=True)

    def regrouped(self, rules: Rules, sources: Int[np.ndarray, " slots"]) -> "Engine":
        """An engine whose slot i has this one's column `sources[i]`."""

        def take(leaf: Array, of_one: Array, of_two: Array) -> Any:
            array = np.asarray(leaf)
            for axis, (each, twice) in enumerate(zip(of_one.shape, of_two.shape, strict=True)):
                if twice != each:  # an axis that grows with the pool, by `each` a peer
                    array = array.take((each * sources[:, None] + np.arange(each)).ravel(), axis)
            return array

        state = jax.tree.map(take, self.state, template(rules, 1), template(rules, 2))
        engine = Engine(rules, self.shape._replace(slots=len(sources)), state)
        engine.idle = self.idle
        return engine

    def copy(self) -> Self:
        """With buffers of its own, since each call consumes those it is given."""
        twin = copy.copy(self)
        twin.state = _on_device(self.state)
        return twin

    def _wake_ballot(self) -> None:
        if self.idle:
            self.state, self.idle = _woken(self.rules, self.state, np.float32(self.idle)), 0


def template(rules: Rules, slots: int) -> State:
    """The state's shapes."""
    return _init.eval_shape(rules, slots)  # type: ignore[no-any-return, no-untyped-call]


def _on_device(state: State) -> State:
    return jax.device_put(jax.tree.map(np.array, state))  # type: ignore[no-any-return]


@partial(jax.jit, static_argnames="slots")
def _init(rules: Rules, slots: int) -> State:
    state = State(rules.default.init(slots), rules.readout.init(slots) if rules.readout else None)
    return _folded(state, lazy=True)  # type: ignore[no-any-return]


@partial(jax.jit, static_argnames=("shape", "sparse"), donate_argnames="state")
def _advance(
    rules: Rules, state: State, words: Int[Array, " words"], shape: wire.Shape, sparse: bool
) -> tuple[State, Float[Array, "rows slots"]]:
    written, read = (wire.batch(row, shape, sparse) for row in words.reshape(2, -1))
    after, _ = rules.default.step(state.default, written)
    readout = state.readout
    if rules.readout and readout:
        readout, _ = rules.readout.step(readout, written)
    _, decided = rules.default.step(after, read)  # XLA drops this call's writes
    costs = jnp.where(after.ledger.counts > 0, after.ledger.costs, jnp.nan)
    return State(after, readout), wire.pack(decided, costs)


@partial(jax.jit, donate_argnames="state")
def _woken(rules: Rules, state: State, idle: Float[Array, ""]) -> State:
    assert rules.default.voter and state.default.ballot
    ballot = rules.default.voter.idle(state.default.ballot, idle)
    return state._replace(default=state.default._replace(ballot=ballot))


@partial(jax.jit, donate_argnames="state")
def _refresh(rules: Rules, state: State, idle: Float[Array, ""]) -> State:
    state = _folded(_woken(rules, state, idle), lazy=True)
    return state._replace(default=rules.default.refresh(state.default))


@partial(jax.jit, donate_argnames="state")
def _rebase(rules: Rules, state: State, change: Change) -> State:
    return state._replace(default=rules.default.rebase(state.default, change))


@partial(jax.jit, static_argnames="lazy")
def _folded(state: State, lazy: bool) -> State:
    # The readout's decay is learned, and may be too small to divide by, so it is never lazy.
    return state._replace(default=tally.folded(state.default, lazy))
