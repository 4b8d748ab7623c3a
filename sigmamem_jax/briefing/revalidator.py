"""`Revalidator`: names, versions, checks and a lock, in front of `revalidation`."""

import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from sigmamem_jax._base import checks
from sigmamem_jax._base.folders import Folder
from sigmamem_jax.briefing import claims, items, saving
from sigmamem_jax.briefing.claims import Admission, Source
from sigmamem_jax.briefing.items import Check, Entry, Status
from sigmamem_jax.briefing.registry import ItemRegistry, Settings, names
from sigmamem_jax.briefing.scheduler_arrays import SchedulerArrays
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.online import Vote
from sigmamem_jax.revalidation import Terms, admission, scheduler
from sigmamem_jax.storage import formats, snapshots
from sigmamem_jax.storage.checkpointer import Checkpointer, warn_of_differences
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
    """

    __slots__ = ("__weakref__", "_checkpointer", "_lock", "_registry")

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
        settings = Settings(cap, float(drift), names("trusted", trusted), float(min_confidence))
        self._start(
            ItemRegistry(settings, SchedulerArrays.empty(settings.cap, settings.drift)),
            Checkpointer(formats.BRIEFING),
        )

    def _start(self, registry: ItemRegistry, checkpointer: Checkpointer) -> None:
        self._registry, self._checkpointer, self._lock = registry, checkpointer, threading.RLock()

    def __repr__(self) -> str:
        budget, count = self._registry.settings.budget, len(self._registry.by_name)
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
        """
        terms = items.terms(loss, gain, cost, repair_cost, proxy, self._registry.settings.cap)
        with self._lock:
            self._registry.add(name, text, atoms, confidence, terms)

    def admit(
        self, name: str, text: str, support: Vote | Iterable[Source], **settings: Any
    ) -> Admission:
        """`add` a claim only if its support suffices, with that confidence as its first belief.

        Args:
            name: as in `add`. If it is taken, a claim that is admitted supersedes that item.
            text: what is claimed.
            support: a `SigmaMem` vote, or a list of `Source`s.
            settings: the other arguments of `add`. For a name that is taken, only `atoms` counts.
        """
        if "confidence" in settings:
            raise InputError(
                "a claim's confidence comes from its support. Leave it out, or use add."
            )
        trusted, bar = self._registry.settings.trusted, self._registry.settings.min_confidence
        if found := claims.judged(support, trusted, bar):
            with self._lock:
                if name in self._registry.by_name:
                    self._registry.current(name)  # which refuses one that is retired
                    self.repair(
                        name, text, atoms=settings.get("atoms", ()), confidence=found.confidence
                    )
                else:
                    self.add(name, text, confidence=found.confidence, **settings)
        return found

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
        with self._lock:
            found = self._registry.current(item, retired=isinstance(item, str))
            self._registry.write(found, "repaired", text, atoms, confidence)
            return found.version

    def retire(self, item: str | Check) -> None:
        """Stop serving and checking it. Its history stays, and `repair` brings it back.

        Args:
            item: its name, or the `Check` that was sent for it.
        """
        with self._lock:
            self._registry.retire(self._registry.current(item))

    # Each step

    def use(self, name: str) -> str | None:
        """Note that this step needs the item. Its text, or None if it is not in service.

        Args:
            name: the item's.
        """
        with self._lock:
            item = self._registry.current(name, retired=True)
            self._registry.used.append(item.column)
            return item.text if self._registry.served()[item.column] else None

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
        with self._lock:
            self._registry.observe(self._registry.current(name, version), "receipt", stale, changed)

    def step(self, reward: float | None = None) -> None:
        """End a step.

        Args:
            reward: if the step was a task, how it went, from 0 to 1. Rewards set the wage, which is
                the return that a check has to promise for each action that it costs.
        """
        if reward is not None:
            checks.number("reward", reward, 0, 1)
        with self._lock:
            self._registry.tick(math.nan if reward is None else float(reward))

    def next_check(
        self, before: Iterable[str] | None = None, *, steps_left: float = math.inf
    ) -> Check | None:
        """The errand most worth doing now, charged to the budget; None if none is, or none fits.

        An item is not offered again until it is reported, or 100 steps have passed.

        Args:
            before: if your agent can check just before a use, give in every step the items that it
                is about to use.
            steps_left: how long the briefing will still be used, if that is known.
        """
        if steps_left != math.inf:
            checks.number("steps_left", steps_left, 0, math.inf)
        needed = None if before is None else names("before", before)
        with self._lock:
            return self._registry.send_check(needed, float(steps_left))

    def report(self, check: Check, *, stale: bool, changed: Iterable[str] = ()) -> None:
        """The result of a proxy or a retest. The same one twice counts once.

        Args:
            check: as `next_check` gave it.
            stale: whether the item was found to have stopped being true.
            changed: the atoms that have changed, if you know.
        """
        if not isinstance(check, Check):
            raise InputError(
                f"the check is {excerpt(check)}. Give what next_check returned, or use receipt."
            )
        with self._lock:
            item = self._registry.current(check)
            if check.grade == "repair" and stale:
                raise InputError(
                    f"{excerpt(item.name)} is already known to be stale, and this check is its "
                    "repair. Give repair the check and what is true now, or retire it."
                )
            if item.out and item.out.number == check.number:
                self._registry.observe(
                    item, "proxy" if check.grade == "proxy" else "retest", stale, changed
                )
                self._registry.close(item)

    # Looking, which changes nothing

    def briefing(self) -> dict[str, str]:
        """The text of each item in service."""
        with self._lock:
            served = self._registry.served()
            return {item.name: item.text for item in self._registry.items if served[item.column]}

    def status(self, name: str) -> Status:
        """The item now, with the terms behind its priority.

        Args:
            name: the item's.
        """
        with self._lock:
            return self._registry.status(self._registry.current(name, retired=True))

    def history(self, name: str) -> list[Entry]:
        """Every version, with the last 200 observations and changes of state.

        Args:
            name: the item's.
        """
        with self._lock:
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
        """The briefing saved in a folder.

        Args:
            path: the folder.
        """
        loaded, checkpointer = cls.__new__(cls), Checkpointer(formats.BRIEFING)
        loaded._start(saving.restore(checkpointer.load(path)), checkpointer)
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

        Args:
            path: the folder.
        """
        with snapshots.locked(path):
            loaded = cls.load(path)
            yield loaded
            loaded.save(path)
