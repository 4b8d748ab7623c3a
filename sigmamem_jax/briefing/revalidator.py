"""`Revalidator`: names, versions, checks and a lock, in front of `revalidation`."""

import functools
import math
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from sigmamem_jax._base import checks
from sigmamem_jax._base.folders import Folder
from sigmamem_jax.briefing import admitting, claims, commands, items, saving
from sigmamem_jax.briefing.claims import Admission, Source
from sigmamem_jax.briefing.items import Check, Entry, Status, Task
from sigmamem_jax.briefing.registry import ItemRegistry, Settings, checked_atoms, names
from sigmamem_jax.briefing.scheduler_arrays import SchedulerArrays
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.online import Vote
from sigmamem_jax.revalidation import Terms, admission, scheduler, wages
from sigmamem_jax.storage import formats, snapshots
from sigmamem_jax.storage.checkpointer import Checkpointer, taking_turn, warn_of_differences
from sigmamem_jax.storage.snapshots import Snapshot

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
        step_seconds: facts age by one step in so many seconds of the wall clock, and not at each
            `step`. So idle time counts, and many agents age a fact no faster than one.

    Example:
        facts = Revalidator(budget=12)
        facts.add("port", "The service listens on 8080.")
        check = facts.next_check(before=["port"])  # None, since the fact is fresh
        facts.step(reward=facts.use("port") is not None)
    """

    __slots__ = ("__weakref__", "_checkpointer", "_lock", "_registry")

    def __init__(
        self,
        budget: float | None = None,
        *,
        drift: float = scheduler.GUESS,
        trusted: Iterable[str] = (),
        min_confidence: float = admission.MIN_CONFIDENCE,
        step_seconds: float | None = None,
    ) -> None:
        Settings(budget, drift, [], min_confidence, step_seconds)  # which checks them
        cap = None if budget is None else float(budget)
        settings = Settings(
            cap,
            float(drift),
            names("trusted", trusted),
            float(min_confidence),
            step_seconds and float(step_seconds),
        )
        self._start(
            ItemRegistry(
                settings,
                SchedulerArrays.empty(settings.cap, settings.drift),
                aged_at=time.time() if step_seconds else 0,
            ),
            Checkpointer(formats.BRIEFING),
        )

    def _start(self, registry: ItemRegistry, checkpointer: Checkpointer) -> None:
        self._registry = registry
        self._checkpointer = checkpointer
        self._lock = threading.RLock()

    @contextmanager
    def _now(self, changing: bool = True) -> Iterator[ItemRegistry]:
        with self._lock, self._registry.up_to_date(changing):
            if changing:
                self._registry.adopt_todays_rules()
            yield self._registry

    def __repr__(self) -> str:
        budget = self._registry.settings.budget
        count = len(self._registry.by_name)
        return f"Revalidator({count:,} items, budget={budget}, {self.steps:,} steps)"

    @property
    def items(self) -> tuple[str, ...]:
        """Every name, oldest first, abeyant and retired ones too."""
        with self._lock:
            return tuple(self._registry.by_name)

    @property
    def steps(self) -> int:
        """How many there have been."""
        return self._registry.clock

    @property
    def pending(self) -> list[Check]:
        """The checks that were sent and not yet reported."""
        with self._lock:
            return [
                check for c in sorted(self._registry.out) if (check := self._registry.items[c].out)
            ]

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
        drift: float | None = None,
    ) -> None:
        """Put a fact in the briefing.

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
            drift: a first guess at its atoms' chance of changing in a step, in place of the rate
                that is learned from the whole briefing.
        """
        given = checked_atoms(name, text, atoms, confidence)
        own = self._terms(loss, gain, cost, repair_cost, proxy, drift)
        with self._now() as registry:
            registry.add(name, text, *own, given, confidence)

    def _terms(
        self,
        loss: Any = _USUAL.loss,
        gain: Any = _USUAL.gain,
        cost: float = 1.0,
        repair_cost: float = 1.0,
        proxy: tuple[float, float] | None = None,
        drift: float | None = None,
    ) -> tuple[Terms, float]:
        if drift is not None:
            checks.number("drift", drift, 0, 0.5)
        terms = items.terms(loss, gain, cost, repair_cost, proxy, self._registry.settings.cap)
        return terms, 0.0 if drift is None else max(float(drift), 1e-12)

    def admit(
        self,
        name: str,
        text: str,
        support: Vote | Iterable[Source],
        *,
        version: int | None = None,
        **settings: Any,
    ) -> Admission:
        """`add` a claim only if its support suffices, with that confidence as its first belief.

        Support adds up over calls, and a lineage counts once. A claim that falls short waits as
        unconfirmed. A trusted denial of an item's text takes the item out of service.

        Args:
            name: as in `add`. If it is taken, a claim supersedes that item when it has a trusted
                source, or is likelier to be true.
            text: what is claimed.
            support: a `SigmaMem` vote, or a list of `Source`s.
            version: the item's, when the sources looked. Without it, sources that repeat a
                superseded claim are taken to be replaying it.
            settings: the other arguments of `add`. For a name that is taken, only `atoms` counts.
        """
        if "confidence" in settings:
            raise InputError(
                "a claim's confidence comes from its support. Leave it out, or use add."
            )
        atoms = checked_atoms(name, text, settings.pop("atoms", ()), 1)
        sources = claims.sources_of(support, self._registry.settings.trusted)
        with self._now() as registry:
            if name in registry.by_name or version is not None:
                write = functools.partial(
                    registry.write, registry.current(name, version), "repaired", text, atoms
                )
            else:
                write = functools.partial(registry.add, name, text, *self._terms(**settings), atoms)
            return admitting.admit(registry, name, text, sources, version is not None, write)

    def repair(
        self, item: str | Check, text: str, *, atoms: Iterable[str] = (), confidence: float = 1.0
    ) -> int:
        """Write a version that supersedes the last, and return its number. Nothing is deleted.

        Args:
            item: its name, or the `Check` that was sent for it.
            text: what is true now.
            atoms: what it now rests on; by default the same.
            confidence: that it is true.
        """
        with self._now():
            found = self._registry.current(item, retired=isinstance(item, str))
            given = checked_atoms(found.name, text, atoms, confidence)
            self._registry.write(found, "repaired", text, given, confidence)
            return found.version

    def retire(self, item: str | Check) -> None:
        """Stop serving and checking it. Its history stays, and `repair` brings it back.

        Args:
            item: its name, or the `Check` that was sent for it.
        """
        with self._now():
            self._registry.retire(self._registry.current(item))

    # Each step

    def use(self, name: str) -> str | None:
        """Note that this step needs the item. Its text, or None if it is not in service.

        Args:
            name: the item's.
        """
        with self._now():
            item = self._registry.current(name, retired=True)
            return item.text if self._registry.use(item) else None

    def receipt(
        self, name: str, *, stale: bool, changed: Iterable[str] = (), version: int | None = None
    ) -> None:
        """Report that ordinary work showed, at no cost, whether an item holds.

        Args:
            name: the item's.
            stale: whether it has stopped being true.
            changed: the atoms that have changed, if you know.
            version: the one that was seen; by default the latest.
        """
        with self._now():
            self._registry.observe(self._registry.current(name, version), "receipt", stale, changed)

    def touched(self, atoms: str | Iterable[str]) -> list[str]:
        """Say, at no cost, that something may have changed. Return the items that rest on it.

        How often a touch matters is learned. An atom that has been touched is taken to report its
        changes, and is otherwise seldom checked. Names on which nothing rests are ignored.

        Args:
            atoms: one name or several, of atoms or of items.
        """
        given = names("atoms", atoms)
        with self._now() as registry:
            return registry.touch(given)

    def next_task(
        self,
        items: Iterable[str],
        reward: float | None = None,
        *,
        used: Iterable[str] | None = None,
    ) -> Task:
        """End the last task and begin the next: `step`, `next_check` and `use` in one call.

        Args:
            items: those that the next task needs.
            reward: how the last one went. With no last task, leave it out.
            used: as in `step`. Where agents share a briefing, give [] before an agent's first task.
        """
        needed = names("items", items)
        ended = None if used is None else names("used", used)
        with self._now() as registry:
            for name in needed:
                registry.current(name, retired=True)
            if reward is not None or (registry.used if ended is None else ended):
                self.step(reward, used=ended)
            check = self.next_check(needed)
            return Task({name: self.use(name) for name in needed}, check)

    def step(self, reward: float | None = None, *, used: Iterable[str] | None = None) -> None:
        """End a step.

        Args:
            reward: if the step was a task, how it went, from 0 to 1. Rewards set the wage, which is
                the return that a check has to promise for each action that it costs. A
                low one also raises doubt of the items that were served in the step.
            used: where agents share a briefing, the items that this one has used in its step.
        """
        if reward is not None:
            checks.number("reward", reward, 0, 1)
        with self._now():
            own = (
                None
                if used is None
                else [
                    self._registry.current(name, retired=True).column
                    for name in names("used", used)
                ]
            )
            self._registry.tick(math.nan if reward is None else float(reward), own)

    def next_check(
        self, before: Iterable[str] | None = None, *, steps_left: float = math.inf
    ) -> Check | None:
        """The errand most worth doing now, charged to the budget; None if none is, or none fits.

        An item is not offered again until it is reported or released, or 100 steps have passed.

        Args:
            before: if your agent can check just before a use, give in every step the items that it
                is about to use.
            steps_left: how long the briefing will still be used, if that is known.
        """
        if steps_left != math.inf:
            checks.number("steps_left", steps_left, 0, math.inf)
        needed = None if before is None else names("before", before)
        with self._now():
            return self._registry.send_check(needed, float(steps_left))

    def report(
        self, check: Check, *, stale: bool, changed: Iterable[str] = (), text: str | None = None
    ) -> None:
        """The result of a proxy or a retest. The same one twice counts once.

        Args:
            check: as `next_check` gave it.
            stale: whether the item was found to have stopped being true.
            changed: the atoms that have changed, if you know.
            text: what is true now, if it was stale and you have seen that. It repairs the item.
        """
        _require_check(check)
        if text is not None and not (stale is True and isinstance(text, str)):
            raise InputError("text is what is true now, of a stale item. Give a string, or none.")
        with self._now() as registry:
            item = registry.current(check)
            is_known = check.grade == "repair" and stale
            if is_known and text is None:
                raise InputError(
                    f"{excerpt(item.name)} is already known to be stale, and this check is its "
                    "repair. Give what is true now as the text, or retire it."
                )
            if not (item.out and item.out.number == check.number):
                return
            if not is_known:
                registry.observe(
                    item, "proxy" if check.grade == "proxy" else "retest", stale, changed
                )
            registry.close(item)
            if text is not None:
                registry.write(item, "repaired", text, [], 1.0)

    def release(self, check: Check) -> None:
        """Give back a check that could not be run. It is refunded, and may be offered next step.

        Args:
            check: as `next_check` gave it.
        """
        _require_check(check)
        with self._now():
            item = self._registry.current(check.item, retired=True)
            if item.out and item.out.number == check.number:
                self._registry.release(item)

    def set_budget(self, budget: float | None) -> None:
        """Replace the budget. What the last 100 steps have spent counts against the new one.

        Args:
            budget: the most actions in any 100 steps, or None for no limit.
        """
        with self._now():
            self._registry.set_budget(budget)

    # Looking, which changes nothing

    def summary(self) -> dict[str, Any]:
        """As plain data: the budget left, each item's status, and what waits."""
        with self._now(changing=False):
            registry = self._registry
            budget = registry.arrays.state.budget
            statuses = registry.statuses()
            spent = float(budget.spent.sum())
            cap = registry.settings.budget
            return {
                "steps": registry.clock,
                "checks": registry.checks,
                "budget": cap,
                "spent": spent,
                "budget_left": cap and max(cap - spent, 0.0),
                "wage": float(wages.wage(budget)),
                "in_service": sum(one.state == "in service" for one in statuses),
                "items": {
                    name: vars(one) for name, one in zip(registry.by_name, statuses, strict=True)
                },
                "pending": [check._asdict() for check in self.pending],
                "unconfirmed": admitting.unconfirmed(registry),
            }

    def briefing(self) -> dict[str, str]:
        """The text of each item in service."""
        with self._now(changing=False):
            served = self._registry.served()
            return {item.name: item.text for item in self._registry.items if served[item.column]}

    def status(self, name: str) -> Status:
        """The item now, with the terms behind its priority.

        Args:
            name: the item's.
        """
        with self._now(changing=False):
            return self._registry.status(self._registry.current(name, retired=True))

    def history(self, name: str) -> list[Entry]:
        """Every version, with the last 200 observations and changes of state.

        Args:
            name: the item's.
        """
        with self._now(changing=False):
            return self._registry.current(name, retired=True).history()

    # Storage

    def save(self, path: Folder, *, overwrite: bool = False) -> None:
        """Write everything to a folder, with the guarantees of `SigmaMem.save`.

        Args:
            path: the folder.
            overwrite: replace another writer's save, or another briefing.
        """

        def snapshot() -> Snapshot:
            with self._lock:
                return saving.snapshot(self._registry)

        self._checkpointer.save(path, snapshot, overwrite)

    @classmethod
    def load(cls, path: Folder) -> Self:
        """The briefing saved in a folder, with all that its journal has recorded since.

        Args:
            path: the folder.
        """
        loaded = cls.__new__(cls)
        checkpointer = Checkpointer(formats.BRIEFING)
        with snapshots.locked(path):
            loaded._start(saving.restore(checkpointer.load(path)), checkpointer)
            checkpointer.replay(path, functools.partial(commands.replay, loaded))
        if checkpointer.position(path).restored:
            loaded._registry.renew_ids()
        return loaded

    @classmethod
    def load_or_create(cls, path: Folder, budget: float | None = None, **settings: Any) -> Self:
        """The briefing saved in a folder, or else a new one, which is saved there at once.

        A saved briefing keeps its own settings, and a warning names those that differ from the ones
        given.

        Args:
            path: the folder.
            budget: as in `Revalidator`.
            settings: its other arguments.
        """
        new = cls(budget, **settings)
        with snapshots.locked(path, create=True):
            if not snapshots.exists(path):
                new.save(path)
                return new
            loaded = cls.load(path)
        given = {name: getattr(new._registry.settings, name) for name in ("budget", *settings)}
        warn_of_differences(path, vars(loaded._registry.settings), given)
        return loaded

    @classmethod
    @contextmanager
    def open(cls, path: Folder) -> Iterator[Self]:
        """Load, and save when the block ends without an error. Other writers wait their turn.

        A store that is being served is refused before the block begins.

        Args:
            path: the folder.
        """
        with taking_turn(path):
            loaded = cls.load(path)
            yield loaded
            loaded.save(path)


def _require_check(check: object) -> None:
    if not isinstance(check, Check):
        raise InputError(
            f"the check is {excerpt(check)}. Give what next_check returned, or use receipt."
        )
