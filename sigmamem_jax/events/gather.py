"""Gathering events and their entries in compact arrays, in any order."""

import math
from array import array
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Int

from sigmamem_jax.errors import InputError
from sigmamem_jax.events import limits
from sigmamem_jax.events.answers import canonical
from sigmamem_jax.events.stream import Entries, Stream

BY_GOLD = -1.0  # in place of a label: compare the answer with the gold one, once that is known


class Gatherer:
    def __init__(self, keep_responses: bool = True) -> None:
        self.keep_responses = keep_responses
        self.ids: list[str] = []
        self.tasks: list[str] = []
        self.domains: list[str | None] = []
        self.golds: list[str | None] = []
        self.times: dict[int, str | float] = {}
        self.shared: dict[tuple[str, str, str | None], int] = {}  # events that files may join
        self._texts: dict[str, str] = {}
        self._peer_index: dict[str, int] = {}
        self._answer_index: dict[str, int] = {}
        self._events = array("i")
        self._peers = array("i")
        self._answers = array("i")
        self._labels = array("d")
        self._costs = array("d")
        self._responses: list[str | None] = []
        self._rare = array("d"), array("d"), array("d")  # the last columns, up to the last given

    @property
    def entries(self) -> int:
        return len(self._peers)

    def event(self, id: str | None, task: str | None, domain: str | None, gold: str | None) -> int:
        self.ids.append(id or "")
        self.tasks.append(task or "")
        self.domains.append(self._texts.setdefault(domain, domain) if domain else None)
        self.golds.append(gold)
        return len(self.ids) - 1

    def shared_event(self, id: str, task: str, domain: str | None, gold: str | None) -> int:
        """The same event each time for one id, task and domain."""
        event = self.shared.get((id, task, domain or None))
        if event is None:
            event = self.event(id, self._texts.setdefault(task, task), domain, gold)
            self.shared[id, self.tasks[event], self.domains[event]] = event
        elif self.golds[event] is None:
            self.golds[event] = gold
        return event

    def peer(self, name: str) -> int:
        if name not in self._peer_index:
            if not isinstance(name, str) or not name.strip():
                raise InputError("a peer's name must be text that is not blank. Rename it.")
            if len(self._peer_index) >= limits.PEERS:
                raise InputError(
                    f"there are over {limits.PEERS:,} peers. Check that this is a peer's name, "
                    "and not an id."
                )
            self._peer_index[name] = len(self._peer_index)
        return self._peer_index[name]

    def answer(self, text: str | None) -> int:
        return self._answer_index.setdefault(text, len(self._answer_index)) if text else -1

    def add(
        self,
        event: int,
        peer: str,
        label: float,
        answer: str | None = None,
        cost: float = math.nan,
        response: str | None = None,
        propensity: float = math.nan,
        seconds: float = math.nan,
        judge_score: float = math.nan,
    ) -> None:
        if propensity >= 0 or seconds >= 0 or judge_score > -math.inf:
            self._add_rare([propensity], [seconds], [judge_score])
        self._peers.append(self.peer(peer))
        self._events.append(event)
        self._labels.append(label)
        self._answers.append(self.answer(answer) if answer else -1)
        self._costs.append(cost)
        if self.keep_responses:
            self._responses.append(response)

    def extend(self, events: Int[np.ndarray, " entries"], entries: Entries) -> None:
        """Many at once, with the numbers that `event`, `peer` and `answer` gave."""
        if not np.isnan(entries[5:]).all():
            self._add_rare(*entries[5:])
        kept: list[Any] = [self._events, self._peers, self._labels, self._answers, self._costs]
        for column, values in zip(kept, (events, *entries[:4]), strict=True):
            column.frombytes(np.asarray(values, column.typecode).tobytes())
        if self.keep_responses:
            self._responses += entries.response.tolist()

    def _add_rare(self, *values: Any) -> None:
        for column, new in zip(self._rare, values, strict=True):
            column.extend([math.nan] * (len(self._peers) - len(column)))
            column.extend(new)

    def finish(self) -> Stream:
        """An event with no id has a blank one, until `numbered`."""
        names = sorted(self._peer_index)
        place = np.argsort([self._peer_index[name] for name in names]).astype(np.int32)
        meanings = meanings_of(self._answer_index)
        answers = np.asarray(self._answers)
        answers[np.append(meanings, -1)[answers] < 0] = -1
        responses = np.broadcast_to(np.array(None), len(answers))
        given = len(self._rare[0])
        if given:
            self._add_rare([], [], [])
        entries = Entries(
            place[np.asarray(self._peers)],
            np.asarray(self._labels),
            answers,
            np.asarray(self._costs),
            np.array(self._responses, object) if self.keep_responses else responses,
            *(
                np.asarray(c) if given else np.broadcast_to(np.nan, len(answers))
                for c in self._rare
            ),
        )
        return Stream(
            tuple(names),
            self.ids,
            self.tasks,
            self.domains,
            self.golds,
            list(self._answer_index),
            meanings,
            *in_order(np.asarray(self._events), entries, len(self.ids)),
            times=[*map(self.times.get, range(len(self.ids)))] if self.times else [],
        )


def meanings_of(answers: Iterable[str]) -> Int[np.ndarray, " answers"]:
    """Number the answers so that those a vote counts as one share a number. A blank one has −1."""
    forms: dict[str | None, int] = {None: -1}
    return np.array([forms.setdefault(canonical(a), len(forms) - 1) for a in answers], np.int32)


def in_order(
    events: Int[np.ndarray, " entries"], entries: Entries, count: int
) -> tuple[Int[np.ndarray, " bounds"], Entries]:
    """The offsets of so many events, and the entries by event and then by peer."""
    keys = events.astype(np.int64) << 32 | entries.peer
    if (keys[1:] < keys[:-1]).any():
        entries = entries.take(np.argsort(keys, kind="stable"))
    return np.append(0, np.bincount(events, minlength=count).cumsum()), entries


def numbered(stream: Stream) -> Stream:
    """An event with no id gets its number, from 1."""
    return replace(stream, ids=[id or str(n) for n, id in enumerate(stream.ids, 1)])
