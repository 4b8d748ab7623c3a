"""All that a `Revalidator` holds, and each change to it. The caller holds the lock."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from sigmamem_jax import revalidation
from sigmamem_jax._base import checks
from sigmamem_jax.briefing.claims import Claims
from sigmamem_jax.briefing.items import GRADES, Check, Entry, Item, Status, require_fit, why
from sigmamem_jax.briefing.scheduler_arrays import SchedulerArrays
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.answers import canonical
from sigmamem_jax.revalidation import Terms, scheduler, wages
from sigmamem_jax.revalidation.indirect import Assumptions

MAX_ATOMS = 64  # of one item

_errands_for = jax.jit(jax.vmap(scheduler.errand_for, (None, None, 0)))


@dataclass(frozen=True)
class Settings:
    """As `Revalidator` was given them."""

    budget: float | None
    drift: float
    trusted: list[str]
    min_confidence: float
    step_seconds: float | None = None

    def __post_init__(self) -> None:
        if self.budget is not None:
            checks.number("budget", self.budget, 0, 1e9)
        checks.number("drift", self.drift, 1e-9, 0.5)
        checks.number("min_confidence", self.min_confidence, 0, 1)
        if self.step_seconds is not None:
            checks.number("step_seconds", self.step_seconds, 1, 1e9)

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
    age: int = 0  # the steps by which facts have aged
    aged_at: float = 0.0  # in seconds since 1970, if they age by the wall clock
    telling: list[int] = field(default_factory=list)  # served in this step, and not seen since
    released: list[int] = field(default_factory=list)  # in this step
    claims: dict[str, Claims] = field(default_factory=dict)
    skipped: int = 0  # the numbers that no check has, because the briefing was restored
    is_old: bool = False  # It goes by the rules before version 4, until its first new change.

    def __post_init__(self) -> None:
        self.by_name = {item.name: item for item in self.items}
        self.out = {item.column for item in self.items if item.out}
        self.retired = {item.column for item in self.items if item.retired}
        self.frozen: float | None = None  # the time of a journal's command
        self.replays_old_entry = False

    @property
    def last_check(self) -> int:
        """The number of the newest check."""
        return self.skipped + self.checks

    def renew_ids(self) -> None:
        """Skip any number that a lost check may have. Fewer than one is sent in a microsecond."""
        self.skipped = max(self.skipped, time.time_ns() // 1000)

    def adopt_todays_rules(self) -> None:
        """An old journal has to replay under the rules that wrote it, so this waits for its end."""
        if self.is_old and not self.replays_old_entry:
            state = self.arrays.state
            assumptions = jax.device_put(jax.tree.map(np.float32, Assumptions()))
            self.arrays.state = state._replace(signs=state.signs._replace(assumptions=assumptions))
            self.is_old = False

    @contextmanager
    def up_to_date(self, changing: bool) -> Iterator[None]:
        """Age the facts to the present. That is undone after a look, and after an error."""
        seconds = self.settings.step_seconds
        now = self.frozen or time.time()
        if not seconds or (steps := int((now - self.aged_at) // seconds)) <= 0:
            yield
            return
        before = self.arrays.state, self.age, self.aged_at
        self.arrays.state = revalidation.wait(before[0], steps)
        self.age = self.age + steps
        self.aged_at = self.aged_at + steps * seconds
        kept = False
        try:
            yield
            kept = changing
        finally:
            if kept:
                self.note_shelving()
            else:
                self.arrays.state, self.age, self.aged_at = before

    def add(self, name: str, text: str, terms: Terms, drift: float, *version: Any) -> None:
        """`version` is the rest of the arguments of `write`."""
        if name in self.by_name:
            raise InputError(f"there is already an item {excerpt(name)}. Use repair on it.")
        item = Item(name, len(self.items), (name,), terms, drift=drift)
        self.write(item, "added", text, *version)
        self.items.append(item)
        self.by_name[name] = item

    def use(self, item: Item) -> bool:
        self.used.append(item.column)
        served = bool(self.served()[item.column])
        if served and item.column not in self.telling:
            self.telling.append(item.column)
        return served

    def touch(self, atoms: list[str]) -> list[str]:
        """Return the live items that rest on these atoms, or that have one of these names."""
        board = self.arrays
        items = (self.by_name[n] for n in atoms if n in self.by_name and n not in board.atoms)
        named = [*atoms, *(atom for item in items for atom in item.atoms)]
        columns = [board.atoms[atom] for atom in named if atom in board.atoms]
        if not columns:
            return []
        touched = np.zeros(len(board.state.beliefs.stale), bool)
        touched[columns] = True
        board.state = revalidation.touch(board.state, touched)
        self.note_shelving()
        rests = np.isin(np.asarray(board.state.beliefs.links), columns).any(axis=0) & self.live()
        # A task that read an item before the touch says nothing of whether it still holds.
        self.telling = [column for column in self.telling if not rests[column]]
        return [self.items[column].name for column in np.flatnonzero(rests)]

    def same(self, first: str, second: str) -> bool:
        """Whether two texts make one claim, as two answers are one in a vote."""
        return first == second or (not self.is_old and canonical(first) == canonical(second))

    def retire(self, item: Item) -> None:
        item.versions.append(Entry(self.clock, item.version, "retired"))
        self.retired.add(item.column)
        self.close(item)

    def tick(self, reward: float, own: list[int] | None) -> None:
        """`own` are the uses that belong to this step, if other agents have steps under way."""
        columns = self.used if own is None else own
        others = list((Counter(self.used) - Counter(columns)).elements())
        used = np.full(padded_uses(len(columns)), -1, np.int32)
        used[: len(columns)] = columns
        stakes = np.zeros(len(used), np.float32)
        for column in set(self.telling).intersection(columns):
            stakes[columns.index(column)] = sum(self.items[column].terms[:2])  # loss + gain
        ages = self.settings.step_seconds is None
        self.arrays.state = revalidation.tick(
            self.arrays.state, used, reward, self.wanting, stakes=stakes, ages=ages
        )
        self.clock = self.clock + 1
        self.age = self.age + ages
        self.used = others
        self.wanting = False
        self.telling = [column for column in self.telling if column in others]
        self.released = []
        self.note_shelving()

    def send_check(self, before: list[str] | None, steps_left: float) -> Check | None:
        board = self.arrays
        eligible = self.live()
        needed = None
        if before is not None:
            needed = np.zeros_like(eligible)
            needed[[self.current(name, retired=True).column for name in before]] = True
        recent = self.clock - wages.WINDOW
        eligible[[column for column in self.out if self.items[column].sent_at > recent]] = False
        eligible[self.released] = False
        errand = revalidation.next_errand(
            board.state, board.terms, steps_left, needed=needed, eligible=eligible
        )
        errand = jax.device_get(errand)
        if not errand.due:
            self.wanting |= bool(errand.funded)
            return None
        board.state = revalidation.pay(board.state, errand.cost)
        self.checks += 1
        item = self.items[int(errand.item)]
        grade = GRADES[int(errand.grade)]
        cost = getattr(item.terms, grade)
        item.out = Check(item.name, item.version, grade, cost, why(grade, errand), self.last_check)
        item.sent_at = self.clock
        self.out.add(item.column)
        return item.out

    def release(self, item: Item) -> None:
        """Its cost goes back to the step that was charged."""
        state = self.arrays.state
        if item.out and self.clock - item.sent_at < wages.WINDOW:
            budget = wages.refund(state.budget, item.out.cost, self.clock - item.sent_at)
            self.arrays.state = state._replace(budget=budget)
        self.released.append(item.column)
        self.close(item)

    def set_budget(self, budget: float | None) -> None:
        settings = replace(self.settings, budget=budget)
        for item in self.items:
            require_fit(max(item.terms.retest, item.terms.repair, item.terms.proxy), settings.cap)  # type: ignore[type-var, arg-type]
        self.settings = replace(settings, budget=budget and float(budget))
        state = self.arrays.state
        new = wages.init(settings.cap)
        self.arrays.state = state._replace(
            budget=state.budget._replace(cap=new.cap, pressure=new.pressure)
        )

    def status(self, item: Item) -> Status:
        return self.statuses([item])[0]

    def statuses(self, items: list[Item] | None = None) -> list[Status]:
        served = self.served()
        items = self.items if items is None else items
        columns = (
            np.arange(len(served)) if items[1:] else np.array([items[0].column if items else 0])
        )
        found = jax.device_get(_errands_for(self.arrays.state, self.arrays.terms, columns))
        terms = np.array([found.stale, found.usage, found.horizon, found.priority, found.wage]).T
        states: Any = [
            "retired" if i.retired else "in service" if served[i.column] else "abeyant"
            for i in items
        ]
        return [
            Status(item.text, item.version, state, *terms[item.column % len(terms)].tolist())
            for item, state in zip(items, states, strict=True)
        ]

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
        self,
        item: Item,
        event: str,
        text: str,
        atoms: list[str],
        confidence: float,
        sources: tuple[str, ...] = (),
    ) -> None:
        if item.versions and (heard := self.claims.get(item.name)):
            # Sources may still be gathering for a third text, unless this one was seen directly.
            old = (one for one in heard.by_text if not sources or self.same(one, item.text))
            heard.outdate([one for one in old if not self.same(one, text)])
        item.atoms = tuple(atoms) or item.atoms
        version = item.version + 1 if item.versions else 1
        item.versions.append(Entry(self.clock, version, event, None, text, sources=sources))
        self._place(item, confidence)
        self.retired.discard(item.column)
        self.close(item)

    def confirm(self, item: Item, confidence: float, sources: tuple[str, ...]) -> None:
        item.observations.append(Entry(self.clock, item.version, "confirmed", sources=sources))
        self._place(item, confidence)

    def _place(self, item: Item, confidence: float) -> None:
        self.arrays.place(item.column, item.atoms, item.terms, float(confidence), item.drift)
        self.telling = [column for column in self.telling if column != item.column]

    def observe(
        self,
        item: Item,
        event: str,
        stale: bool,
        changed: Iterable[str],
        sources: tuple[str, ...] = (),
    ) -> None:
        if not isinstance(stale, bool | np.bool_):
            raise InputError(f"stale is {excerpt(stale)}. Give True or False.")
        board = self.arrays
        named = names("changed", changed)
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
        item.observations.append(
            Entry(self.clock, item.version, event, bool(stale), sources=sources)
        )
        if stale and event != "proxy" and item.name in self.claims:
            heard = self.claims[item.name]
            heard.outdate([text for text in heard.by_text if self.same(text, item.text)])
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
        now = set(shelved)
        before = set(self.shelved)
        for column in (now ^ before) - self.retired:
            item = self.items[column]
            item.observations.append(
                Entry(self.clock, item.version, "shelved" if column in now else "restored")
            )
        self.shelved = shelved


def padded_uses(count: int) -> int:
    """Each size compiles once, so nearly every step gets the same."""
    return max(32, 1 << count.bit_length())


def checked_atoms(name: str, text: str, atoms: Iterable[str], confidence: float) -> list[str]:
    """Everything about a new version is checked here, before anything is changed."""
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"an item's name is {excerpt(name)}. Give text that is not blank.")
    if not isinstance(text, str):
        raise InputError(f"the text of {excerpt(name)} is {excerpt(text)}. Give a string.")
    checks.number("confidence", confidence, 0, 1)
    given = names("atoms", atoms)
    checks.count(f"the number of atoms of {excerpt(name)}", len(given), 0, MAX_ATOMS)
    return given


def names(what: str, given: Iterable[str]) -> list[str]:
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{what} is {excerpt(names)}. Give a list of names.")
    return list(dict.fromkeys(names))
