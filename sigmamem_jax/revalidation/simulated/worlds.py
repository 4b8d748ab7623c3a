"""A briefing's items, how their atoms drift, and the scripted agent's chances, from a seed."""

import math
import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from sigmamem_jax._base import checks
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.revalidation.simulated import histories

SCHEDULES = ("steady", "mixed", "bursts", "use", "sharp")
VALID, STALE, WITHHELD = 0.858, 0.063, 0.40  # the agent's chance of success
RECEIPT = 0.3  # the chance that a step which needs an observable item shows its state

_NEED = 0.7
_SLOTS = 3
_WARM_UP = 0.15
# An atom's chances of flipping
_STEADY = 1 / 600
_SLOWEST = 1 / 3000
_FASTEST = 1 / 150
_BURST = 1 / 200
_IN_BURST = 0.3
_BY_USE = 1 / 20
MAX_CELLS = 1 << 24  # steps × items


@dataclass(frozen=True, eq=False)
class World:
    """A simulated briefing whose facts go stale.

    Args:
        schedule: how they do: steady, mixed (at rates that differ), bursts, or use (by being used).
            In sharp they go as in steady, and a task fails if and only if its fact is stale.
        items: how many facts there are.
        steps: the length of a run.
        gap: the share of items that ordinary work never observes.
        matter: if given, every change is announced as a touch, and only this share of them makes
            the item stale.
    """

    schedule: str = "steady"
    items: int = 26
    steps: int = 2000
    gap: float = 0.5
    changes: Bool[np.ndarray, "steps items"] | None = field(default=None, repr=False)
    matter: float | None = None

    def __post_init__(self) -> None:
        if self.changes is None and self.schedule not in SCHEDULES:
            raise InputError(
                f"there is no world {excerpt(self.schedule)}. Give one of {', '.join(SCHEDULES)}, "
                "or a CSV file with the columns step, item and event."
            )
        checks.count("items", self.items)
        checks.count("steps", self.steps, 10, MAX_CELLS // self.items)
        checks.within("gap", self.gap, 0, 1)
        if self.matter is not None:
            checks.within("matter", self.matter, 0, 1)

    @classmethod
    def from_history(
        cls, path: str | os.PathLike[str], gap: float = 0.5, matter: float | None = None
    ) -> "World":
        """A world with real drift, in which an item is one atom.

        Args:
            path: a table with the columns step, item and event.
            gap: the share of items that ordinary work never observes.
            matter: as in `World`.
        """
        changes = histories.read(path, MAX_CELLS)
        return cls(os.fspath(path), changes.shape[1], len(changes), gap, changes, matter)

    @property
    def warm_up(self) -> int:
        """The first steps, which are not scored."""
        return round(_WARM_UP * self.steps)


class Steps(NamedTuple):
    """All that happens, whatever a policy does. So two policies meet the same luck."""

    need: Int[Array, " steps"]  # an item, or −1
    flips: Bool[Array, "steps items"]  # some atom of the item flips, at the end of the step
    receipt: Bool[Array, " steps"]
    luck: Float[Array, " steps"]  # the agent succeeds if this is below its chance
    dice: Float[Array, "steps 2 rounds"]  # for a proxy's noise, and for a policy that draws lots
    touches: Bool[Array, "steps items"]  # announced at the end of the step


class Draw(NamedTuple):
    links: Int[Array, "slots items"]
    usage: Float[Array, " items"]  # true, which only the oracle sees
    drift: Float[Array, " items"]  # likewise
    steps: Steps
    chances: Float[Array, " 3"]  # of a success with a valid, a stale and a withheld item


def draw(world: World, seed: int, rounds: int) -> Draw:
    """On the host, since it is quick, and one compiled program then serves every world."""
    rng = np.random.default_rng(seed)
    items = world.items
    steps = world.steps
    weights = 1 / (1 + rng.permutation(items))
    usage = _NEED * weights / weights.sum()
    need = rng.choice(np.arange(-1, items), steps, p=[1 - _NEED, *usage])
    there = np.arange(_SLOTS)[:, None] < rng.integers(1, _SLOTS + 1, items)
    observable = rng.permutation(items) >= round(world.gap * items)
    receipt = (need >= 0) & observable[need] & (rng.random(steps) < RECEIPT)
    luck = rng.random(steps, np.float32)
    dice = rng.random((steps, 2, rounds), np.float32)
    if world.changes is None:
        chances = _chances(world, need, rng)
        flips = (there & (rng.random((steps, _SLOTS, items)) < chances)).any(axis=1)
        drift = (there * np.broadcast_to(chances, (steps, _SLOTS, items)).mean(axis=0)).sum(axis=0)
    else:
        there = np.ones((1, items), bool)
        flips = world.changes
        drift = world.changes.mean(axis=0)
    links = np.where(there, np.arange(there.size).reshape(there.shape), -1)
    touches = flips & (world.matter is not None)
    if world.matter is not None:
        flips = flips & (rng.random(flips.shape) < world.matter)
        drift = drift * world.matter
    chances = np.array([1, 0, WITHHELD] if world.schedule == "sharp" else [VALID, STALE, WITHHELD])
    # These are NumPy's arrays, until they are stacked.
    happening: Any = need, flips, receipt, luck, dice, touches
    usage, drift, chances = (figures.astype(np.float32) for figures in (usage, drift, chances))
    lasting: Any = links, usage, drift, Steps(*happening), chances
    return Draw(*lasting)


def _chances(
    world: World, need: Int[np.ndarray, " steps"], rng: np.random.Generator
) -> Float[np.ndarray, "#steps #slots #items"]:
    if world.schedule == "mixed":
        return np.exp(rng.uniform(math.log(_SLOWEST), math.log(_FASTEST), (1, _SLOTS, world.items)))
    if world.schedule == "bursts":
        return _IN_BURST * (rng.random((world.steps, 1, 1)) < _BURST)
    if world.schedule == "use":
        return _BY_USE * (need[:, None, None] == np.arange(world.items))  # type: ignore[no-any-return]
    return np.full((1, 1, 1), _STEADY)
