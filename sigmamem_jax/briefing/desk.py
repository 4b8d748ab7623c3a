"""All that a `Revalidator` holds, and its snapshot."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from sigmamem_jax import checks
from sigmamem_jax.briefing import board
from sigmamem_jax.briefing.board import Board
from sigmamem_jax.briefing.items import Check, Entry, Item
from sigmamem_jax.revalidation import Terms
from sigmamem_jax.storage import arrays
from sigmamem_jax.storage.snapshots import Format, Snapshot

FORMAT = Format("briefing", 1)


@dataclass(frozen=True)
class Settings:
    """As `Revalidator` was given them."""

    budget: float | None
    drift: float
    trusted: list[str]
    min_confidence: float

    def __post_init__(self) -> None:
        if self.budget is not None:
            checks.number("budget", self.budget, 0, 1e9)
        checks.number("drift", self.drift, 1e-9, 0.5)
        checks.number("min_confidence", self.min_confidence, 0, 1)

    @property
    def cap(self) -> float:
        return math.inf if self.budget is None else float(self.budget)


@dataclass
class Desk:
    settings: Settings
    board: Board
    items: list[Item] = field(default_factory=list)  # by column
    clock: int = 0
    checks: int = 0  # sent so far
    used: list[int] = field(default_factory=list)  # in this step
    wanting: bool = False
    shelved: list[int] = field(default_factory=list)  # as the histories last noted

    def snapshot(self) -> Snapshot:
        state = self.board.state
        details: dict[str, Any] = {
            "settings": asdict(self.settings),
            "sizes": [*state.beliefs.links.shape, len(state.beliefs.stale)],
            "atoms": list(self.board.atoms),
            "items": [
                [i.name, i.atoms, i.terms, list(i.versions), list(i.observations), i.out, i.sent_at]
                for i in self.items
            ],
            "step": [self.clock, self.checks, list(self.used), self.wanting, list(self.shelved)],
        }
        stored = arrays.flatten(state, "state") | arrays.flatten(self.board.terms, "terms")
        return Snapshot(details, stored)

    @classmethod
    def restore(cls, stored: Snapshot) -> "Desk":
        details, like = stored.details, board.template(*stored.details["sizes"])
        terms = arrays.restore(
            Terms(*[like.beliefs.residual] * len(Terms())), stored.arrays, "terms"
        )
        made = Board(arrays.restore(like, stored.arrays, "state"), terms)
        made.restore_atoms(details["atoms"])
        items = []
        for column, (name, atoms, own, versions, seen, out, sent_at) in enumerate(details["items"]):
            item = Item(name, column, tuple(atoms), Terms(*own), [Entry(*e) for e in versions])
            item.observations.extend(Entry(*entry) for entry in seen)
            item.out, item.sent_at = out and Check(*out), sent_at
            items.append(item)
        return cls(Settings(**details["settings"]), made, items, *details["step"])
