"""What a simulated world is like."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from sigmamem_jax._base import checks, config_files
from sigmamem_jax.errors import InputError, excerpt

_COUNTS = {
    "peers": (1, 1 << 29),
    "events": (1, 1 << 30),
    "domains": (1, 1000),
    "width": (1, 256),
    "families": (1, 1000),
    "options": (2, 1000),
}
_MAX_SHIFTS = 1000


@dataclass(frozen=True, kw_only=True)
class World:
    """A pool and its tasks. Every setting that is a float runs from 0 to 1, and can be swept."""

    peers: int = 100
    events: int = 10_000

    # A task is its domain's centre, plus noise.
    domains: int = 8
    width: int = 32
    task_noise: float = 0.5  # the share of a task's variance

    # A peer's chance in a domain is accuracy ± spread ± specialty, each uniform.
    accuracy: float = 0.6
    spread: float = 0.1  # the same in all its domains
    specialty: float = 0.25
    accuracies: Sequence[Sequence[float]] | None = None  # or all of them: a row a peer

    # Correlations of the errors of two peers that are equally accurate.
    task_correlation: float = 0.1  # of any two, because some tasks are hard
    families: int = 10  # peer p is in family p mod this
    family_correlation: float = 0.3

    options: int = 4  # possible answers
    coincidence: float = 0.5  # the chance that a wrong answer is the family's, and not at random

    drift: float = 0.0  # the most that a chance moves in 1,000 events
    shifts: Sequence[int] = ()  # the events at which peers get new skills
    shift_share: float = 1.0  # which is this share of them
    churn: float = 0.0  # the share of peers that join late or leave early

    colluders: float = 0.0  # the share of peers that all give one answer
    colluder_accuracy: float = 0.2
    turncoats: float = 0.0  # the share that are this accurate, and then as inaccurate
    turncoat_accuracy: float = 0.95
    turn_at: int | None = None  # by default half way

    present: int | None = None  # peers an event; by default all
    feedback: str = "full"  # or "chosen"
    graded: float = 1.0  # the share of labels that are seen
    noise: float = 0.0  # the share of those that are flipped

    def __post_init__(self) -> None:
        for name, limits in _COUNTS.items():
            checks.count(name, getattr(self, name), *limits)
        for name in FLOATS:
            checks.number(name, getattr(self, name), 0, 1)
        if self.present is not None:
            checks.count("present", self.present, high=self.peers)
        if self.feedback not in ("full", "chosen"):
            raise InputError(
                f"feedback is {excerpt(self.feedback)}. Give full or chosen; for a share of the "
                "labels, set graded."
            )
        self._check_changes()
        self._check_skills()

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "World":
        """A preset by name, or a TOML file with lines such as `peers = 1000`."""
        if source in PRESETS:
            return PRESETS[str(source)]
        if not (Path(source).suffix or Path(source).exists()):
            raise InputError(
                f"there is no world {excerpt(str(source))}. Give a TOML file, or one of "
                f"{', '.join(PRESETS)}."
            )
        return config_files.read(cls, source)

    def changed(self, **settings: Any) -> Self:
        """With these settings. If `events` changes, the shifts and the turn keep their places."""
        config_files.require_known(settings, [field.name for field in fields(self)])
        events = settings.get("events", self.events)
        checks.count("events", events)
        moved: dict[str, Any] = {
            "shifts": sorted({at * events // self.events for at in self.shifts} - {0}),
            "turn_at": self.turn_at and max(self.turn_at * events // self.events, 1),
        }
        return replace(self, **moved | settings)

    @property
    def floats(self) -> dict[str, float]:
        return {name: float(getattr(self, name)) for name in FLOATS}

    @property
    def turn(self) -> int:
        return self.turn_at or self.events // 2

    @property
    def upsets(self) -> tuple[int, ...]:
        """The events at which the world changes suddenly."""
        return tuple(sorted({*self.shifts, *[self.turn] * (self.turncoats > 0)} - {0}))

    def _check_changes(self) -> None:
        if not isinstance(self.shifts, list | tuple | range) or len(self.shifts) > _MAX_SHIFTS:
            raise InputError(
                f"shifts is {excerpt(self.shifts)}. Give a list of up to {_MAX_SHIFTS:,} events, "
                "such as [5000]."
            )
        for at in self.shifts:
            checks.count("a shift's event", at, high=self.events - 1)
        object.__setattr__(self, "shifts", tuple(sorted(set(self.shifts))))
        if self.turn_at is not None:
            checks.count("turn_at", self.turn_at, high=self.events - 1)
        if self.colluders + self.turncoats > 1:
            raise InputError("colluders and turncoats are more than all the peers. Lower one.")

    def _check_skills(self) -> None:
        if self.family_correlation < self.task_correlation:
            raise InputError(
                f"family_correlation ({self.family_correlation:g}) is below task_correlation "
                f"({self.task_correlation:g}), which holds for any two peers. Raise it."
            )
        reach = self.spread + self.specialty
        if self.accuracies is None:
            if reach > min(self.accuracy, 1 - self.accuracy) + 1e-9:
                raise InputError(
                    f"accuracy ± (spread + specialty) is {self.accuracy:g} ± {reach:g}, which "
                    "leaves 0 to 1. Lower spread or specialty."
                )
            return
        try:
            table = np.array(self.accuracies, float)
        except (ValueError, TypeError):
            raise InputError("accuracies is no table. Give a row of numbers a peer.") from None
        checks.shape("accuracies", table, peers=self.peers, domains=self.domains)
        checks.within("accuracies", table, 0, 1)
        if self.drift or self.shifts:
            raise InputError("accuracies that are given cannot drift or shift. Leave one out.")
        object.__setattr__(self, "accuracies", tuple(map(tuple, table.tolist())))


FLOATS = tuple(field.name for field in fields(World) if field.type is float)

PRESETS = {
    "steady": World(),
    "drift": World(drift=0.2),
    "shift": World(shifts=[5000]),
    "churn": World(churn=0.6),
    "hostile": World(colluders=0.3, turncoats=0.1),
    "noisy": World(graded=0.3, noise=0.1),
    "chosen": World(peers=20, feedback="chosen"),
    "sparse": World(peers=100_000, events=100_000, present=10),
}
