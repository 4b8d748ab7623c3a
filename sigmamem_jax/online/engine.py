"""A live memory's rules and their state, as the host drives them.

The default rule always runs, since standings, costs and profiles are read from it. If the user has
given a rule of another kind, that runs beside it and makes the choices.
"""

import copy
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from sigmamem_jax.online import engine_calls, event_rows, small_calls
from sigmamem_jax.online.engine_calls import Edit, EngineState, Held, Rules
from sigmamem_jax.online.event_rows import Layout, Reading, Row
from sigmamem_jax.online.own_engine import OwnEngine
from sigmamem_jax.policies.default import safeguards
from sigmamem_jax.policies.default.costs import LateCosts
from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.peer_axes import PeerAxes
from sigmamem_jax.policies.rule import Batch

_FEW_SLOTS = 64  # up to this, a write covers every column, and overhead is most of a call


class Engine:
    def __init__(
        self,
        rules: Rules,
        layout: Layout,
        state: EngineState | None = None,
        own: OwnEngine | None = None,
        idle: int = 0,
    ) -> None:
        self.rules = rules
        self.layout = layout
        self.own = own
        self.idle = idle  # ticks that the vote's state has missed
        self._calls = engine_calls.calls_for(rules, layout)
        self._settings = jax.device_put(small_calls.bundle(rules, np))
        # It goes through the host, so that a new state and a restored one have the same types.
        on_host = jax.tree.map(np.array, state or engine_calls.init(rules, layout.slots))
        self._held: Held = self._calls.held(on_host)

    @property
    def state(self) -> EngineState:
        """A copy, which later calls leave alone."""
        return self._calls.state(self._settings, self._held)  # type: ignore[no-any-return]

    def advance(self, rows: Row, voting: bool, label_count: int, ticks: bool) -> Array:
        """Write the first of two rows, which has so many labels, and then read the second."""
        few_labels = self.layout.slots > _FEW_SLOTS and label_count <= event_rows.FEW
        step = self._calls.step(few_labels, voting)
        if voting:
            self._held, packed = step(self._settings, self._held, rows, np.float32(self.idle))
            self.idle = 0
        else:
            routing, packed = step(self._settings, Held(self._held.routing, None), rows, None)
            self._held = Held(routing.routing, self._held.voting)
            self.idle += ticks
        if self.own and (ticks or label_count):
            self.own.write(rows[: len(rows) // 2], ticks)
        return packed  # type: ignore[no-any-return]

    def reading(self, packed: Array, row: Row) -> Reading:
        """Unpack what `advance` read of this row, with the choice of the user's rule if any."""
        found = event_rows.unpack(packed)
        return self.own.overrule(found, row) if self.own else found

    def refresh(self) -> None:
        self._edit(engine_calls.refreshed, None)
        if self.own:
            self.own.refresh()

    def rebase(self, change: Change) -> None:
        self._edit(engine_calls.rebased, change)
        if self.own:
            self.own.rebase(change)

    def replay(self, block: Batch) -> None:
        """Learn whole periods at once, by the very scan that `evaluate` runs."""
        self._edit(engine_calls.replayed, block)
        if self.own:
            self.own.replay(block)

    def reprice(self, slot: int, cost: float) -> None:
        self._edit(engine_calls.repriced, (np.int32(slot), np.float32(cost)))

    def apply_late_costs(self, late: LateCosts) -> None:
        self._edit(engine_calls.with_late_costs, late)

    def clear_balance(self) -> None:
        self._edit(engine_calls.without_balance, None)

    def expected_costs(self, length: int) -> tuple[Float[np.ndarray, " slots"], float]:
        """Return each peer's expected cost or NaN, and the factor by which the length scales it."""
        routing = Held(self._held.routing, None)
        expected, factor = self._calls.costs(self._settings, routing, np.float32(length or np.nan))
        return np.asarray(expected), float(factor)

    def advise(
        self,
        row: Row,
        reading: Reading,
        members: Int[np.ndarray, " asked"],
        rejected: Bool[np.ndarray, " asked"],
        target: float,
    ) -> tuple[int, int, float]:
        """Return the slots of a cascade's next peer and its leader, and the leader's confidence."""
        found = self._calls.advise(
            self._settings, self._held, row, reading.terms, members, rejected, target
        )
        peer, leader, confidence = found.tolist()
        return int(peer), int(leader), confidence

    def regrouped(
        self,
        rules: Rules,
        sources: Int[np.ndarray, " slots"],
        peers: int,
        keeps_account: bool = True,
    ) -> "Engine":
        """Return an engine for so many peers, whose slot i has this one's column `sources[i]`."""
        default, readout = self.state
        account = (keeps_account and default.account) or safeguards.init()
        default = default._replace(account=account if rules.default.baseline else None)
        axes = PeerAxes(functools.partial(engine_calls.init, rules))
        state = axes.take(EngineState(default, readout), sources)
        layout = event_rows.layout(len(sources), self.layout.rank)
        own = self.own and self.own.regrouped(layout, sources[:peers])
        return Engine(rules, layout, state, own, self.idle)

    def copy(self) -> Self:
        """The copy has buffers of its own, since each call consumes those that it is given."""
        twin = copy.copy(self)
        twin._held = jax.tree.map(jnp.copy, self._held)
        twin.own = self.own and self.own.copy()
        return twin

    def _edit(self, how: Edit, argument: Any) -> None:
        edit = self._calls.edit(how)
        self._held = edit(self._settings, self._held, np.float32(self.idle), argument)
        self.idle = 0
