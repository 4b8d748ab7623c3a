"""`Revalidator`: names, versions, checks and a lock, in front of `revalidation`."""

import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Bool

from sigmamem_jax import checks, revalidation
from sigmamem_jax.briefing import claims, items
from sigmamem_jax.briefing.board import Board
from sigmamem_jax.briefing.claims import Admission, Source
from sigmamem_jax.briefing.desk import FORMAT, Desk, Settings
from sigmamem_jax.briefing.items import GRADES, Check, Entry, Item, Status
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.online import Vote
from sigmamem_jax.revalidation import Terms, admission, budget, scheduler
from sigmamem_jax.storage import snapshots
from sigmamem_jax.storage.keeper import Keeper
from sigmamem_jax.storage.snapshots import Folder, Snapshot

MAX_ATOMS = 64  # of one item
_USUAL = Terms()


class Revalidator:
    """A briefing of facts that go stale, and what to check next. Any thread may call any method.

    In each step of your agent: do each `next_check`, `use` the items that it needs, give any
    `receipt` that the work yields, and call `step`.

    Args:
        budget: the most actions spent on checks in any 100 steps. With none, the wage alone
            limits them.
        drift: a first guess at an atom's chance of changing in a step. The rates are then learned.
        trusted: kinds of source whose word is enough for `admit`.
        min_confidence: that `admit` asks of any other claim.
    """

    def __init__(
        self,
        budget: float | None = None,
        *,
        drift: float = scheduler.GUESS,
        trusted: Iterable[str] = (),
        min_confidence: float = admission.MIN_CONFIDENCE,
    ) -> None:
        Settings(budget, drift, [], min_confidence)  # which checks them
        cap = None if budget is None else float(budget)
        settings = Settings(cap, float(drift), _names("trusted", trusted), float(min_confidence))
        self._start(Desk(settings, Board.empty(settings.cap, settings.drift)), Keeper(FORMAT))

    def _start(self, desk: Desk, keeper: Keeper) -> None:
        self._desk, self._keeper, self._lock = desk, keeper, threading.RLock()
        self._by_name = {item.name: item for item in desk.items}
        self._out = {item.column for item in desk.items if item.out}
        self._retired = {item.column for item in desk.items if item.retired}

    def __repr__(self) -> str:
        budget = self._desk.settings.budget
        return f"Revalidator({len(self._by_name):,} items, budget={budget}, {self.steps:,} steps)"

    @property
    def items(self) -> tuple[str, ...]:
        """Every name, oldest first, abeyant and retired ones too."""
        with self._lock:
            return tuple(self._by_name)

    @property
    def steps(self) -> int:
        return self._desk.clock

    @property
    def pending(self) -> list[Check]:
        """The checks that were sent and not yet reported."""
        with self._lock:
            return [check for c in sorted(self._out) if (check := self._desk.items[c].out)]

    # Items

    def add(
        self,
        name: str,
        text: str,
        *,
        atoms: Iterable[str] = (),
        confidence: float = 1.0,
        loss: float = _USUAL.loss,  # type: ignore[assignment]
        gain: float = _USUAL.gain,  # type: ignore[assignment]
        cost: float = 1.0,
        repair_cost: float = 1.0,
        proxy: tuple[float, float] | None = None,
    ) -> None:
        """Add a fact.

        Args:
            name: how you will refer to it.
            text: what the briefing says.
            atoms: names of the checkable things that it rests on, which items may share. By
                default it is one atom, of its own name.
            confidence: that it is true now.
            loss: the task reward lost by using it when stale, against going without.
            gain: the reward lost by going without it when it is valid.
            cost: of an exact retest, in actions.
            repair_cost: of finding out what is true instead.
            proxy: the cost and the accuracy of a cheap noisy check, if there is one.
        """
        terms = items.terms(loss, gain, cost, repair_cost, proxy, self._desk.settings.cap)
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"an item's name is {excerpt(name)}. Give text that is not blank.")
        with self._lock:
            if name in self._by_name:
                raise InputError(f"there is already an item {excerpt(name)}. Use repair on it.")
            item = Item(name, len(self._desk.items), (name,), terms)
            self._write(item, "added", text, atoms, confidence)
            self._desk.items.append(item)
            self._by_name[name] = item

    def admit(
        self, name: str, text: str, support: Vote | Iterable[Source], **settings: Any
    ) -> Admission:
        """`add` a claim only if its support suffices, with that confidence as its first belief.

        `support` is a `SigmaMem` vote, or sources. If the name is taken, a claim that is admitted
        supersedes that item, and only `atoms` of the settings counts.
        """
        if "confidence" in settings:
            raise InputError(
                "a claim's confidence comes from its support. Leave it out, or use add."
            )
        trusted, bar = self._desk.settings.trusted, self._desk.settings.min_confidence
        if found := claims.judged(support, trusted, bar):
            with self._lock:
                if name in self._by_name:
                    self._current(name)  # which refuses one that is retired
                    self.repair(
                        name, text, atoms=settings.get("atoms", ()), confidence=found.confidence
                    )
                else:
                    self.add(name, text, confidence=found.confidence, **settings)
        return found

    def repair(
        self, item: str | Check, text: str, *, atoms: Iterable[str] = (), confidence: float = 1.0
    ) -> int:
        """Write a version that supersedes the last, and return its number. Nothing is deleted."""
        with self._lock:
            found = self._current(item, retired=isinstance(item, str))
            self._write(found, "repaired", text, atoms, confidence)
            return found.version

    def retire(self, item: str | Check) -> None:
        """Stop serving and checking it. Its history stays, and `repair` brings it back."""
        with self._lock:
            found = self._current(item)
            found.versions.append(Entry(self.steps, found.version, "retired"))
            self._retired.add(found.column)
            self._close(found)

    # Each step

    def use(self, name: str) -> str | None:
        """Note that this step needs the item. Its text, or None if it is not in service."""
        with self._lock:
            item = self._current(name, retired=True)
            self._desk.used.append(item.column)
            return item.text if self._served()[item.column] else None

    def receipt(
        self, name: str, *, stale: bool, changed: Iterable[str] = (), version: int | None = None
    ) -> None:
        """Ordinary work showed whether the item holds, and perhaps which atoms `changed`."""
        with self._lock:
            self._observe(self._current(name, version), "receipt", stale, changed)

    def step(self, reward: float | None = None) -> None:
        """End a step. If it was a task, give its reward from 0 to 1, which sets the wage."""
        if reward is not None:
            checks.number("reward", reward, 0, 1)
        with self._lock:
            desk = self._desk
            used = np.full(max(4, 1 << len(desk.used).bit_length()), -1, np.int32)
            used[: len(desk.used)] = desk.used
            earned = math.nan if reward is None else float(reward)
            desk.board.state = revalidation.tick(desk.board.state, used, earned, desk.wanting)
            desk.clock, desk.used, desk.wanting = desk.clock + 1, [], False
            self._note_shelving()

    def next_check(
        self, before: Iterable[str] | None = None, *, steps_left: float = math.inf
    ) -> Check | None:
        """The errand most worth doing now, charged to the budget; None if none is, or none fits.

        If your agent can check just before a use, name in every step the items that it is about
        to use. An item is not offered again until it is reported, or 100 steps have passed.
        """
        if steps_left != math.inf:
            checks.number("steps_left", steps_left, 0, math.inf)
        with self._lock:
            desk, board, eligible = self._desk, self._desk.board, self._live()
            needed = None if before is None else np.zeros_like(eligible)
            if needed is not None:
                names = _names("before", before or ())
                needed[[self._current(name, retired=True).column for name in names]] = True
            recent = self.steps - budget.WINDOW
            eligible[[c for c in self._out if desk.items[c].sent_at > recent]] = False
            errand = revalidation.next_errand(
                board.state, board.terms, float(steps_left), needed=needed, eligible=eligible
            )
            if not (errand := jax.device_get(errand)).due:
                desk.wanting |= bool(errand.funded)
                return None
            item, grade = desk.items[errand.item], GRADES[errand.grade]
            why = items.why(grade, errand)
            board.state = revalidation.pay(board.state, errand.cost)
            desk.checks += 1
            item.out = Check(
                item.name, item.version, grade, getattr(item.terms, grade), why, desk.checks
            )
            item.sent_at = self.steps
            self._out.add(item.column)
            return item.out  # type: ignore[no-any-return]

    def report(self, check: Check, *, stale: bool, changed: Iterable[str] = ()) -> None:
        """The result of a proxy or a retest. The same one twice counts once."""
        if not isinstance(check, Check):
            raise InputError(
                f"the check is {excerpt(check)}. Give what next_check returned, or use receipt."
            )
        with self._lock:
            item = self._current(check)
            if check.grade == "repair" and stale:
                raise InputError(
                    f"{excerpt(item.name)} is already known to be stale, and this check is its "
                    "repair. Give repair the check and what is true now, or retire it."
                )
            if item.out and item.out.number == check.number:
                self._observe(item, "proxy" if check.grade == "proxy" else "retest", stale, changed)
                self._close(item)

    # Looking, which changes nothing

    def briefing(self) -> dict[str, str]:
        """The text of each item in service."""
        with self._lock:
            served = self._served()
            return {item.name: item.text for item in self._desk.items if served[item.column]}

    def status(self, name: str) -> Status:
        with self._lock:
            item, board = self._current(name, retired=True), self._desk.board
            found = jax.device_get(scheduler.errand_for(board.state, board.terms, item.column))
            state: Any = "in service" if self._served()[item.column] else "abeyant"
            state = "retired" if item.retired else state
            terms = found.stale, found.usage, found.horizon, found.priority, found.wage
            return Status(item.text, item.version, state, *map(float, terms))

    def history(self, name: str) -> list[Entry]:
        """Every version, with the last 200 observations and changes of state."""
        with self._lock:
            return self._current(name, retired=True).history()

    # Storage

    def save(self, path: Folder, *, overwrite: bool = False) -> None:
        """With the guarantees of `SigmaMem.save`."""

        def snapshot() -> Snapshot:
            with self._lock:
                return self._desk.snapshot()

        self._keeper.save(path, snapshot, overwrite)

    @classmethod
    def load(cls, path: Folder) -> Self:
        loaded, keeper = cls.__new__(cls), Keeper(FORMAT)
        loaded._start(Desk.restore(keeper.load(path)), keeper)
        return loaded

    @classmethod
    @contextmanager
    def open(cls, path: Folder) -> Iterator[Self]:
        """Load, and save when the block ends without an error. Other writers wait their turn."""
        with snapshots.locked(Path(path).expanduser()):
            loaded = cls.load(path)
            yield loaded
            loaded.save(path)

    def _current(self, key: str | Check, version: int | None = None, retired: bool = False) -> Item:
        name, version = (key.item, key.version) if isinstance(key, Check) else (key, version)
        if not isinstance(name, str) or name not in self._by_name:
            raise InputError(f"there is no item {excerpt(name)}. Check the name, or add it first.")
        item = self._by_name[name]
        if version not in (None, item.version):
            raise InputError(
                f"version {excerpt(version)} of {excerpt(name)} is superseded or unknown: it is at "
                f"version {item.version}. Drop this result, or check that version."
            )
        if item.retired and not retired:
            raise InputError(f"{excerpt(name)} is retired. Bring it back with repair, by its name.")
        return item

    def _write(
        self, item: Item, event: str, text: str, atoms: Iterable[str], confidence: float
    ) -> None:
        if not isinstance(text, str):
            raise InputError(f"the text of {excerpt(item.name)} is {excerpt(text)}. Give a string.")
        checks.number("confidence", confidence, 0, 1)
        given = tuple(_names("atoms", atoms)) or item.atoms
        checks.count(f"the number of atoms of {excerpt(item.name)}", len(given), high=MAX_ATOMS)
        item.atoms = given
        item.versions.append(
            Entry(self.steps, item.version + 1 if item.versions else 1, event, None, text)
        )
        self._desk.board.place(item.column, item.atoms, item.terms, float(confidence))
        self._retired.discard(item.column)
        self._close(item)

    def _observe(self, item: Item, event: str, stale: bool, changed: Iterable[str]) -> None:
        if not isinstance(stale, bool | np.bool_):
            raise InputError(f"stale is {excerpt(stale)}. Give True or False.")
        board, named = self._desk.board, _names("changed", changed)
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
        item.observations.append(Entry(self.steps, item.version, event, bool(stale)))
        self._note_shelving()

    def _close(self, item: Item) -> None:
        item.out = None
        self._out.discard(item.column)

    def _live(self) -> Bool[np.ndarray, " columns"]:
        live = np.arange(len(self._desk.board.state.diagnosed)) < len(self._desk.items)
        live[list(self._retired)] = False
        return live

    def _served(self) -> Bool[np.ndarray, " columns"]:
        return self._desk.board.in_service() & self._live()  # type: ignore[no-any-return]

    def _note_shelving(self) -> None:
        desk = self._desk
        shelved = np.flatnonzero(self._live() & ~desk.board.in_service()).tolist()
        now, before = set(shelved), set(desk.shelved)
        for column in (now ^ before) - self._retired:
            item = desk.items[column]
            item.observations.append(
                Entry(self.steps, item.version, "shelved" if column in now else "restored")
            )
        desk.shelved = shelved


def _names(what: str, given: Iterable[str]) -> list[str]:
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{what} is {excerpt(names)}. Give a list of names.")
    return list(dict.fromkeys(names))
