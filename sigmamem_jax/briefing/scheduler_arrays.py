"""The scheduler's arrays, with spare columns. New items wait on the host until they are needed."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from sigmamem_jax import revalidation
from sigmamem_jax.revalidation import State, Terms

_LEAST = 32


class Shape(NamedTuple):
    slots: int
    items: int
    atoms: int

    def doubled(self) -> "Shape":
        return Shape(self.slots, 2 * self.items, 2 * self.atoms)


class Placed(NamedTuple):
    column: int
    atoms: Sequence[int]
    terms: Terms
    confidence: float
    drift: float


class SchedulerArrays:
    def __init__(self, state: State, terms: Terms | None = None) -> None:
        items = len(state.diagnosed)
        self._state = jax.device_put(state)
        self._terms = terms or Terms(*(np.full(items, value, np.float32) for value in Terms()))
        self._waiting: list[Placed] = []
        self.atoms: dict[str, int] = {}
        self._placed_atoms = 0

    @classmethod
    def empty(cls, cap: float, guess: float) -> "SchedulerArrays":
        return cls(blank(4, _LEAST, 4 * _LEAST, cap, guess))

    @property
    def state(self) -> State:
        self._flush()
        return self._state  # type: ignore[no-any-return]

    @state.setter
    def state(self, state: State) -> None:
        self._state = state

    @property
    def terms(self) -> Terms:
        self._flush()
        return self._terms

    def restore_atoms(self, names: Sequence[str]) -> None:
        self.atoms = {name: i for i, name in enumerate(names)}
        self._placed_atoms = len(names)

    def place(
        self, column: int, atoms: Sequence[str], terms: Terms, confidence: float, drift: float
    ) -> None:
        """A new item, or a new version of one."""
        indices = [self.atoms.setdefault(atom, len(self.atoms)) for atom in atoms]
        self._waiting.append(Placed(column, indices, terms, confidence, drift))

    def shape_with(self, items: int, atoms: Sequence[str]) -> Shape:
        """Return the shape once there are so many items, of which one rests on these atoms.

        Items and atoms double together, so that the next shape is known ahead.
        """
        links = self._state.beliefs.links
        shape = Shape(links.shape[0], links.shape[1], len(self._state.beliefs.stale))
        slots = max([len(atoms), *(len(one.atoms) for one in self._waiting)])
        items = max([items, *(1 + one.column for one in self._waiting)])
        count = len(self.atoms) + sum(atom not in self.atoms for atom in set(atoms))
        while shape.items < items or shape.atoms < count:
            shape = shape.doubled()
        return shape._replace(slots=_room(shape.slots, slots))

    def in_service(self) -> Bool[np.ndarray, " columns"]:
        return np.asarray(revalidation.in_service(self.state, self.terms))

    def _flush(self) -> None:
        if not self._waiting:
            return
        waiting = {one.column: one for one in self._waiting}.values()
        state, terms = self._grown()
        held = state.beliefs
        fresh = slice(self._placed_atoms, len(self.atoms))
        held.stale[fresh], held.settled_at[fresh] = 0, held.clock  # a spare atom has been drifting
        for column, atoms, own, _, drift in waiting:
            if held.links[0, column] < 0:
                state.traffic.steps[column] = 0
            held.links[:, column] = [*atoms, *[-1] * (len(held.links) - len(atoms))]
            terms[:, column] = own
            state.diagnosed[column] = False
            state.signs.ratio[column] = 1
            for sums in (state.signs.surprise, state.signs.failures, state.signs.excused):
                sums[column] = 0
            held.rates.given[atoms] = drift or held.rates.given[atoms]
        for one in [one for one in waiting if held.stale[one.atoms].any()]:
            state = revalidation.repair(state, one.column)
        residual = np.array(state.beliefs.residual)
        residual[[one.column for one in waiting]] = [one.confidence for one in waiting]
        state = state._replace(beliefs=state.beliefs._replace(residual=residual))
        self._state, self._terms = jax.device_put((state, Terms(*terms)))
        self._waiting, self._placed_atoms = [], len(self.atoms)

    def _grown(self) -> tuple[Any, Float[np.ndarray, "terms columns"]]:
        """On the host, and with room for what waits. Each size compiles once."""
        slots, items, atoms = self.shape_with(0, [])

        def filled(empty: Array, old: Array) -> Any:
            grown = np.array(empty)
            grown[tuple(map(slice, np.shape(old)))] = old
            return grown

        terms = filled(np.tile(np.float32(Terms())[:, None], items), np.array(self._terms))  # type: ignore[arg-type, index]
        return jax.tree.map(filled, blank(slots, items, atoms), self._state), terms


def blank(slots: int, items: int, atoms: int, cap: float = math.inf, guess: float = 1.0) -> State:
    return _init(np.full((slots, items), -1, np.int32), atoms, cap, guess)  # type: ignore[no-any-return]


def _room(size: int, needed: int) -> int:
    return max(size, 1 << max(needed - 1, 0).bit_length())


_init = jax.jit(revalidation.init, static_argnums=1)
