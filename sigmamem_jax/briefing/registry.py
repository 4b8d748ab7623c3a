"""All that a `Revalidator` holds, and each change to it. The caller holds the lock."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from sigmamem_jax import revalidation
from sigmamem_jax._base import checks
from sigmamem_jax.briefing.items import GRADES, Check, Entry, Item, Status, why
from sigmamem_jax.briefing.scheduler_arrays import SchedulerArrays
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.revalidation import Terms, scheduler, wages

MAX_ATOMS = 64  # of one item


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
class ItemRegistry:
    settings: Settings
    arrays: SchedulerArrays
    items: list[Item] = field(default_factory=list)  # by column
    clock: int = 0
    checks: int = 0  # sent so far
    used: list[int] = field(default_factory=list)  # in this step
    wanting: bool = False
    shelved: list[int] = field(default_factory=list)  # as the histories last noted

    def __post_init__(self) -> None:
        self.by_name = {item.name: item for item in self.items}
        self.out = {item.column for item in self.items if item.out}
        self.retired = {item.column for item in self.items if item.retired}

    def add(
        self, name: str, text: str, atoms: Iterable[str], confidence: float, terms: Terms
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"an item's name is {excerpt(name)}. Give text that is not blank.")
        if name in self.by_name:
            raise InputError(f"there is already an item {excerpt(name)}. Use repair on it.")
        item = Item(name, len(self.items), (name,), terms)
        self.write(item, "added", text, atoms, confidence)
        self.items.append(item)
        self.by_name[name] = item

    def retire(self, item: Item) -> None:
        item.versions.append(Entry(self.clock, item.version, "retired"))
        self.retired.add(item.column)
        self.close(item)

    def tick(self, reward: float) -> None:
        used = np.full(max(4, 1 << len(self.used).bit_length()), -1, np.int32)
        used[: len(self.used)] = self.used
        self.arrays.state = revalidation.tick(self.arrays.state, used, reward, self.wanting)
        self.clock, self.used, self.wanting = self.clock + 1, [], False
        self.note_shelving()

    def send_check(self, before: list[str] | None, steps_left: float) -> Check | None:
        board, eligible, needed = self.arrays, self.live(), None
        if before is not None:
            needed = np.zeros_like(eligible)
            needed[[self.current(name, retired=True).column for name in before]] = True
        recent = self.clock - wages.WINDOW
        eligible[[column for column in self.out if self.items[column].sent_at > recent]] = False
        errand = revalidation.next_errand(
            board.state, board.terms, steps_left, needed=needed, eligible=eligible
        )
        if not (errand := jax.device_get(errand)).due:
            self.wanting |= bool(errand.funded)
            return None
        board.state = revalidation.pay(board.state, errand.cost)
        self.checks += 1
        item, grade = self.items[int(errand.item)], GRADES[int(errand.grade)]
        cost = getattr(item.terms, grade)
        item.out = Check(item.name, item.version, grade, cost, why(grade, errand), self.checks)
        item.sent_at = self.clock
        self.out.add(item.column)
        return item.out

    def status(self, item: Item) -> Status:
        found = scheduler.errand_for(self.arrays.state, self.arrays.terms, item.column)
        state: Any = "in service" if self.served()[item.column] else "abeyant"
        terms = found.stale, found.usage, found.horizon, found.priority, found.wage
        state = "retired" if item.retired else state
        return Status(item.text, item.version, state, *map(float, terms))

    def current(self, key: str | Check, version: int | None = None, retired: bool = False) -> Item:
        name, version = (key.item, key.version) if isinstance(key, Check) else (key, version)
        if not isinstance(name, str) or name not in self.by_name:
            raise InputError(f"there is no item {excerpt(name)}. Check the name, or add it first.")
        item = self.by_name[name]
        if version not in (None, item.version):
            raise InputError(
                f"version {excerpt(version)} of {excerpt(name)} is superseded or unknown: it is at "
                f"version {item.version}. Drop this result, or check that version."
            )
        if item.retired and not retired:
            raise InputError(f"{excerpt(name)} is retired. Bring it back with repair, by its name.")
        return item

    def write(
        self, item: Item, event: str, text: str, atoms: Iterable[str], confidence: float
    ) -> None:
        if not isinstance(text, str):
            raise InputError(f"the text of {excerpt(item.name)} is {excerpt(text)}. Give a string.")
        checks.number("confidence", confidence, 0, 1)
        given = tuple(names("atoms", atoms)) or item.atoms
        checks.count(f"the number of atoms of {excerpt(item.name)}", len(given), high=MAX_ATOMS)
        item.atoms = given
        item.versions.append(
            Entry(self.clock, item.version + 1 if item.versions else 1, event, None, text)
        )
        self.arrays.place(item.column, item.atoms, item.terms, float(confidence))
        self.retired.discard(item.column)
        self.close(item)

    def observe(self, item: Item, event: str, stale: bool, changed: Iterable[str]) -> None:
        if not isinstance(stale, bool | np.bool_):
            raise InputError(f"stale is {excerpt(stale)}. Give True or False.")
        board, named = self.arrays, names("changed", changed)
        if named and not (stale and event != "proxy" and set(named) <= set(item.atoms)):
            raise InputError(
                f"changed is {excerpt(named)}. Name atoms among {excerpt(item.atoms, 200)}, and "
                "only for an exact result that is stale."
            )
        flipped = np.zeros(len(board.state.beliefs.links), bool)
        flipped[: len(item.atoms)] = [atom in named for atom in item.atoms]
        accuracy = item.terms.proxy_accuracy if event == "proxy" else 1.0
        board.state = revalidation.observe(
            board.state,
            item.column,
            bool(stale),
            accuracy,
            free=event == "receipt",
            changed=flipped,
        )
        item.observations.append(Entry(self.clock, item.version, event, bool(stale)))
        self.note_shelving()

    def close(self, item: Item) -> None:
        item.out = None
        self.out.discard(item.column)

    def live(self) -> Bool[np.ndarray, " columns"]:
        live = np.arange(len(self.arrays.state.diagnosed)) < len(self.items)
        live[list(self.retired)] = False
        return live

    def served(self) -> Bool[np.ndarray, " columns"]:
        return self.arrays.in_service() & self.live()  # type: ignore[no-any-return]

    def note_shelving(self) -> None:
        shelved = np.flatnonzero(self.live() & ~self.arrays.in_service()).tolist()
        now, before = set(shelved), set(self.shelved)
        for column in (now ^ before) - self.retired:
            item = self.items[column]
            item.observations.append(
                Entry(self.clock, item.version, "shelved" if column in now else "restored")
            )
        self.shelved = shelved


def names(what: str, given: Iterable[str]) -> list[str]:
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{what} is {excerpt(names)}. Give a list of names.")
    return list(dict.fromkeys(names))
