"""Running a server's requests against its store: group commits, snapshots and compiling ahead."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from sigmamem_jax.briefing.registry import MAX_ATOMS
from sigmamem_jax.briefing.revalidator import Revalidator
from sigmamem_jax.briefing.scheduler_arrays import Shape
from sigmamem_jax.briefing.warm_up import warm_up as warm_briefing
from sigmamem_jax.errors import InputError
from sigmamem_jax.online import commands
from sigmamem_jax.online.memory import SigmaMem
from sigmamem_jax.online.warm_up import warm_up
from sigmamem_jax.service.metrics import Metrics
from sigmamem_jax.service.requests import OnTask, Reply, Request, Shadow
from sigmamem_jax.service.store import DisplacedError, Store

SNAPSHOT_ENTRIES = 20_000  # which take a few seconds to replay after a crash
_QUICK_TEXT = 20_000  # characters that are hashed sooner than a thread is woken
_QUICK_ANSWERS = 5000  # characters, likewise
_WATCH_SECONDS = 1.0  # between looks at whether an idle store is still in place

log = logging.getLogger("sigmamem")


class Dispatcher:
    """Requests are applied one at a time, on the event loop. Threads do the waiting."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.metrics = Metrics(store)
        self.failure: InputError | None = None  # of the last commit
        self._safe = store.position.applied
        self._tried = store.position.saved
        self._commit: asyncio.Task[None] | None = None
        self._snapshot: asyncio.Task[None] | None = None
        self._reshaping = asyncio.Lock()
        self._compiled: dict[Shape, asyncio.Task[None]] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if isinstance(self.store.held, SigmaMem):
            warm_up(self.store.held)
        else:
            await self._compile_ahead({})
        try:
            yield
        finally:
            if self._snapshot:
                await self._snapshot
            changed = self.store.position.applied > self.store.position.saved
            if changed and not self.displaced:
                await self._save()

    @property
    def displaced(self) -> bool:
        return isinstance(self.failure, DisplacedError)

    async def until_displaced(self) -> None:
        """Return once the store is no longer at its path. Every request is refused from then on."""
        while not self.displaced:
            await asyncio.sleep(_WATCH_SECONDS)
            try:
                await asyncio.to_thread(self.store.require_current)
            except DisplacedError as error:
                self.failure = error

    async def __call__(self, request: Request, key: str | None = None) -> Reply:
        reply = await self.apply(request, key)
        await self.durable()
        return reply

    async def apply(self, request: Request, key: str | None = None, counts: bool = True) -> Reply:
        """The reply must not be sent until `durable` has returned.

        The proxy `counts` its own routes, since one whose call fails is not traffic.
        """
        if self.failure:  # take nothing new until what waits has been written
            await self.durable()
        store = self.store
        arguments = (
            await asyncio.to_thread(store.prepared, request)
            if self._is_slow(request)
            else store.prepared(request)
        )
        if isinstance(store.held, SigmaMem) and request.method in commands.RESHAPING:
            async with self._reshaping:
                await asyncio.to_thread(warm_up, store.held, request.method, arguments)
                return store.apply(request, arguments, key)
        if isinstance(store.held, Revalidator) and request.method in ("add", "admit", "repair"):
            async with self._reshaping:
                await self._compile_ahead(arguments)
                return store.apply(request, arguments, key)
        before = store.position.applied
        reply = store.apply(request, arguments, key)
        if counts and store.position.applied > before:
            self.metrics.count(reply)
        return reply

    async def _compile_ahead(self, fact: dict[str, Any]) -> None:
        """Only a fact that outgrows the briefing's arrays can wait. Steps go on meanwhile."""
        registry = self.store.held._registry
        name = fact.get("name") or fact.get("item", "")
        is_new = bool(fact) and name not in registry.by_name
        atoms = (fact.get("atoms") or [name] * is_new)[:MAX_ATOMS]
        shape = registry.arrays.shape_with(len(registry.items) + is_new, atoms)
        is_filling = 2 * len(registry.items) > shape.items
        for coming in (shape, shape.doubled()) if is_filling else (shape,):
            if coming not in self._compiled:
                self._compiled[coming] = asyncio.create_task(
                    asyncio.to_thread(warm_briefing, coming)
                )
        await asyncio.shield(self._compiled[shape])

    async def durable(self) -> None:
        """Those who arrive during one commit share the next."""
        if self.displaced:
            raise DisplacedError(str(self.failure))
        wanted = self.store.position.applied
        while self._safe < wanted:
            self._commit = self._commit or asyncio.create_task(self._write())
            await asyncio.shield(self._commit)
            if self.failure and self._safe < wanted:
                raise type(self.failure)(str(self.failure))

    async def _write(self) -> None:
        try:
            written = await asyncio.to_thread(self.store.commit)
            self.store.require_in_place()
            if not self.displaced:
                self._safe = written
                self.failure = None
        except DisplacedError as error:
            self.failure = error
        except InputError as error:
            if not self.failure:
                log.error("%s", error)
            if not self.displaced:
                self.failure = error
        finally:
            self._commit = None
        if self._safe - self._tried >= SNAPSHOT_ENTRIES and not self._snapshot:
            self._tried, self._snapshot = self._safe, asyncio.create_task(self._save())

    async def _save(self) -> None:
        try:
            await asyncio.to_thread(self.store.snapshot)
        except InputError as error:
            log.error("No snapshot was taken, so the journal grows: %s", error)
        finally:
            self._snapshot = None

    def _is_slow(self, request: Request) -> bool:
        if not isinstance(request, OnTask | Shadow):
            return False
        short = isinstance(request.task, str) and len(request.task) < _QUICK_TEXT
        answers = (getattr(request, "answers", None) or {}).values()
        short &= sum(len(one) if isinstance(one, str) else 100 for one in answers) < _QUICK_ANSWERS
        short &= not any(isinstance(one, dict | list) for one in answers)
        return not (short and self.store.held.encoder in (None, "hashed"))
