"""`SigmaMem`: names, checks and a lock, in front of the rules that `evaluate` replays."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from jaxtyping import ArrayLike, Float

from sigmamem_jax import checks
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.evaluation import models
from sigmamem_jax.evaluation.models import HeadLike, JudgeLike, SteeringLike
from sigmamem_jax.events.readers.reading import Data, as_stream
from sigmamem_jax.nn import Encoder
from sigmamem_jax.online import deciding, marks, profile, saving, selection
from sigmamem_jax.online.marks import Ballots, Costs, Labels
from sigmamem_jax.online.parts import Parts, Settings
from sigmamem_jax.online.profile import PeerRecord, Profile
from sigmamem_jax.online.results import Appraisal, Decision, Estimate, Estimates, Selection, Vote
from sigmamem_jax.online.roster import Roster, listed
from sigmamem_jax.online.selection import Bench
from sigmamem_jax.online.tasks import Embedded, Embedder, Task
from sigmamem_jax.online.warm_start import WarmStart
from sigmamem_jax.progress import Listener, counter
from sigmamem_jax.storage import snapshots
from sigmamem_jax.storage.keeper import Keeper
from sigmamem_jax.storage.snapshots import Folder, Snapshot


class SigmaMem:
    """A memory of which peers to trust, and on what. Any thread may call any method.

    A task is text, or your own vector. Each `route`, `vote`, `select` or `record` is one event.

    Args:
        peers: their names.
        feedback: "chosen" if only the peer that is asked gets graded, so that routing must
            explore; "full" if labels do not depend on the route.
        encoder: "hashed" (the default for text), a model's hub name or folder, or an `Encoder`.
        head: a trained head or its folder. It brings its encoder.
        judge: for `select`: a `Judge`, or a language model's hub name or folder.
        steering: trained steering or its folder. It brings its head and its judge.
        seed: for exploring.
        rank: of the directions; by default as in `evaluate`.
        costs: peer → its usual cost of a task. `feedback` can report what one really cost.
        budget: the mean cost of a task that `route` keeps within.
        give_up: instead of a budget, the accuracy that `route` may trade for cost.
        label_budget: the share of decisions that `worth_grading` may pick.
        label_horizon: the decisions that this budget is for, so that more can be spent early.
        lineages: peer → lineage. The peers of a lineage share one vote.
        keep_text: keep the first 200 characters of recent tasks, to show in profiles.
        max_pending: a decision takes feedback until this many events have come after it, or
            until those take 256 MB.
    """

    def __init__(
        self,
        peers: Iterable[str] = (),
        *,
        feedback: Literal["chosen", "full"] = "chosen",
        encoder: str | Encoder | None = None,
        head: HeadLike = None,
        judge: JudgeLike = None,
        steering: SteeringLike = None,
        seed: int = 0,
        rank: int | None = None,
        costs: Costs | None = None,
        budget: float | None = None,
        give_up: float | None = None,
        label_budget: float | None = None,
        label_horizon: int | None = None,
        lineages: Mapping[str, str] | None = None,
        keep_text: bool = True,
        max_pending: int = 10_000,
    ) -> None:
        settings = Settings(
            feedback,
            seed,
            rank,
            budget,
            give_up,
            bool(keep_text),
            max_pending,
            label_budget,
            label_horizon,
        )
        roster = _first_roster(listed(peers), costs or {}, lineages or {})
        trained = models.load(head, judge, steering, cache=False)
        bench = Bench.of(trained.judge, trained.steering) if trained.judge else None
        embedder = Embedder.of(encoder, trained.head)
        self._start(
            Parts.empty(settings, roster, embedder, trained.head, bench), Keeper(saving.FORMAT)
        )

    def _start(self, parts: Parts, keeper: Keeper) -> None:
        self._parts, self._keeper, self._lock = parts, keeper, threading.RLock()

    def __repr__(self) -> str:
        peers = excerpt(list(self.peers), 200)
        return f"SigmaMem({peers}, feedback={self.settings.feedback!r}, {self.events:,} events)"

    @property
    def peers(self) -> tuple[str, ...]:
        """In the order of their names."""
        return self._parts.timeline.roster.names

    @property
    def settings(self) -> Settings:
        return self._parts.settings

    @property
    def encoder(self) -> str | None:
        """Its name, or None while no encoder was named and no task has come."""
        identity = self._parts.embedder.identity
        return identity.name if identity else None

    @property
    def events(self) -> int:
        return self._parts.timeline.clock

    @property
    def pending(self) -> list[str]:
        """The decisions that have no label yet and can still take one, oldest first."""
        with self._lock:
            return [event.id for event in self._parts.timeline.window if not event.labels]

    # Deciding

    def route(self, task: Task, *, available: Iterable[str] | None = None, k: int = 1) -> Decision:
        """Choose whom to ask: the top `k` among the peers `available`, which by default is all."""
        if k != 1:
            checks.count("k", k)
        embedded = self._parts.embedder.one(task)
        with self._lock:
            present = self._parts.timeline.roster.serials(available)
            return deciding.route(self._parts, embedded, present, k)

    def route_many(
        self, tasks: Iterable[Task], *, available: Iterable[str] | None = None, k: int = 1
    ) -> list[Decision]:
        """The same as one by one, but the texts are encoded together."""
        checks.count("k", k)
        embedded = self._parts.embedder(_listed("tasks", tasks))
        with self._lock:
            present = self._parts.timeline.roster.serials(available)
            return [deciding.route(self._parts, task, present, k) for task in embedded]

    def vote(self, task: Task, answers: Mapping[str, Any], *, id: str | None = None) -> Vote:
        """Choose among the peers' answers. With `id`, it joins that event and opens none."""
        embedded = self._parts.embedder.one(task)
        with self._lock:
            ballots = Ballots.of(answers, self._parts.timeline.roster)
            return deciding.vote(self._parts, embedded, list(answers), ballots, id)

    def vote_many(self, tasks: Iterable[Task], answers: Iterable[Mapping[str, Any]]) -> list[Vote]:
        embedded = self._parts.embedder(_listed("tasks", tasks))
        given = _listed("answers", answers, len(embedded))
        with self._lock:
            ballots = [Ballots.of(one, self._parts.timeline.roster) for one in given]
            return [
                deciding.vote(self._parts, task, list(one), grouped, None)
                for task, one, grouped in zip(embedded, given, ballots, strict=True)
            ]

    def select(
        self,
        task: Task,
        responses: Mapping[str, str | None] | None = None,
        *,
        answers: Mapping[str, Any] | None = None,
        scores: Mapping[str, float] | None = None,
        id: str | None = None,
    ) -> Selection:
        """Choose a response by a judge's utilities, combined with who errs with whom (G).

        Give your own judge's `scores`, or `responses` and perhaps their final `answers` for this
        memory's judge to read. With `id`, it joins that event and opens none.
        """
        embedded = self._parts.embedder.one(task)
        request = selection.Request.of(self._parts.bench, embedded, responses, answers, scores)
        return self._select(embedded, request, id)

    def select_many(
        self,
        tasks: Iterable[Task],
        responses: Iterable[Mapping[str, str | None]] | None = None,
        *,
        answers: Iterable[Mapping[str, Any]] | None = None,
        scores: Iterable[Mapping[str, float]] | None = None,
    ) -> list[Selection]:
        embedded = self._parts.embedder(_listed("tasks", tasks))
        columns = [
            [None] * len(embedded) if column is None else _listed(name, column, len(embedded))
            for name, column in (("responses", responses), ("answers", answers), ("scores", scores))
        ]
        requests = [
            selection.Request.of(self._parts.bench, *row)
            for row in zip(embedded, *columns, strict=True)
        ]
        for request in requests:
            self._parts.timeline.roster.serials(request.peers)
        return [self._select(*pair, None) for pair in zip(embedded, requests, strict=True)]

    def _select(self, task: Embedded, request: selection.Request, id: str | None) -> Selection:
        with self._lock:
            finish = deciding.start_selection(self._parts, task, request, id)
        return finish()  # a judge is slow, so other threads go on meanwhile

    # Learning

    def worth_grading(self, id: str) -> Appraisal:
        """Whether to spend some of the label budget on this decision. Ask after any vote on it.

        Each decision that is asked about adds its share to the budget. Asking twice counts once.
        """
        with self._lock:
            return deciding.appraise(self._parts, id)

    def feedback(self, id: str, labels: Labels, *, costs: Costs | None = None) -> int:
        """Grade one peer or many on a decision, now or later. Returns how many labels were new.

        A label is True, False, partial credit from 0 to 1, or None for not graded. The same label
        twice counts once. If anything is wrong with the call, none of it is learned.
        """
        with self._lock:
            timeline = self._parts.timeline
            event = timeline.window[id]
            new = marks.labels(labels, timeline.roster, event)
            timeline.grade(event, new, marks.costs(costs, timeline.roster, event))
            return len(new)

    def feedback_many(self, labels: Mapping[str, Labels]) -> int:
        """From decision id to its labels. If any is wrong, none is learned."""
        with self._lock:
            timeline = self._parts.timeline
            for id, given in labels.items():
                marks.labels(given, timeline.roster, timeline.window[id])
            return sum(self.feedback(id, given) for id, given in labels.items())

    def record(
        self,
        task: Task,
        labels: Labels,
        *,
        answers: Mapping[str, Any] | None = None,
        costs: Costs | None = None,
    ) -> str:
        """Learn from an event that is already graded, and return its id."""
        embedded = self._parts.embedder.one(task)
        with self._lock:
            return deciding.record(self._parts, embedded, labels, answers, costs)

    def learn(
        self,
        events: Data,
        *,
        vectors: Float[ArrayLike, "events width"] | None = None,
        progress: Listener | None = None,
    ) -> None:
        """Learn from a log at replay speed, adding any peer that is new.

        `events` is a `Stream`, or anything that `read_events` takes.
        """
        stream, embedder = as_stream(events), self._parts.embedder
        own = None if vectors is None else embedder.accept(vectors, len(stream))
        if own is None:
            embedder.encode(stream.tasks[:1])  # so that it fails now, if it is going to

        def source(start: int, stop: int) -> Float[np.ndarray, "events width"]:
            return embedder.encode(stream.tasks[start:stop]) if own is None else own[start:stop]

        with self._lock:
            timeline, keep_text = self._parts.timeline, self.settings.keep_text
            known = timeline.roster.by_name
            if new := [(name, None, None) for name in stream.peers if name not in known]:
                self._parts.regroup(timeline.roster.adding(new, self.events))
            advance = counter(progress, "replay", len(stream))
            WarmStart(timeline, stream, source, keep_text, advance).run()

    # The pool

    def add_peer(self, name: str, *, cost: float | None = None, lineage: str | None = None) -> None:
        """It starts with no record, even under the name of a peer that was removed."""
        peer = name, marks.listed_cost(name, cost), lineage
        with self._lock:
            self._parts.regroup(self._parts.timeline.roster.adding([peer], self.events))

    def remove_peer(self, name: str) -> None:
        with self._lock:
            self._parts.regroup(self._parts.timeline.roster.without(name))

    def rename_peer(self, name: str, new_name: str) -> None:
        """It keeps its record, and its pending decisions take feedback under the new name."""
        with self._lock:
            self._parts.regroup(self._parts.timeline.roster.renaming(name, new_name))

    # Looking, which changes nothing

    def explain(
        self, task: Task, *, available: Iterable[str] | None = None
    ) -> Mapping[str, Estimate]:
        """The estimates that `route` would now have for this task, top score first."""
        embedded = self._parts.embedder.copy().one(task)
        with self._lock:
            timeline = self._parts.timeline
            present = timeline.roster.serials(available)
            reading = timeline.preview(deciding.new_event(self._parts, embedded, present))
            return Estimates(timeline.roster, present, reading.terms)

    def records(self) -> dict[str, PeerRecord]:
        """Each peer's accuracy and labels over all tasks."""
        with self._lock:
            return profile.records(self._parts.timeline.settled())

    def profile(self, peer: str) -> Profile:
        """What the peer is strong and weak at, with example tasks, and whom it errs with."""
        with self._lock:
            timeline = self._parts.timeline
            return profile.profile(timeline.settled(), timeline.roster[peer])

    # Storage

    def save(self, path: Folder, *, overwrite: bool = False) -> None:
        """Write everything to a folder. A save that fails or is killed leaves the last one whole.

        If another writer has saved there since this memory last loaded from it or saved to it,
        that is an error, unless `overwrite`.
        """

        def snapshot() -> Snapshot:
            with self._lock:
                return saving.snapshot(self._parts)

        self._keeper.save(path, snapshot, overwrite)

    @classmethod
    def load(
        cls, path: Folder, *, encoder: str | Encoder | None = None, judge: str | None = None
    ) -> Self:
        """The memory saved there. Name the `encoder` or `judge` if it is your own or has moved."""
        memory, keeper = cls.__new__(cls), Keeper(saving.FORMAT)
        parts = saving.restore(keeper.load(path), f"the memory in {path}", encoder, judge)
        memory._start(parts, keeper)
        return memory

    @classmethod
    @contextmanager
    def open(
        cls, path: Folder, *, encoder: str | Encoder | None = None, judge: str | None = None
    ) -> Iterator[Self]:
        """Load, and save when the block ends without an error. Other writers wait their turn."""
        with snapshots.locked(Path(path).expanduser()):
            memory = cls.load(path, encoder=encoder, judge=judge)
            yield memory
            memory.save(path)


def _first_roster(names: list[str], costs: Costs, lineages: Mapping[str, str]) -> Roster:
    costs, lineages = marks.by_peer("cost", costs), marks.by_peer("lineage", lineages)
    plain = Roster().adding([(name, None, None) for name in names], 0)
    for name in (*costs, *lineages):
        plain[name]
    listing = [(n, marks.listed_cost(n, costs.get(n)), lineages.get(n)) for n in plain.names]
    return Roster().adding(listing, 0)


def _listed(name: str, values: Iterable[Any], count: int | None = None) -> Sequence[Any]:
    if type(values) is not list:
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise InputError(f"the {name} are {excerpt(values)}. Give a list, one for each event.")
        values = list(values)
    if count not in (None, len(values)):
        raise InputError(f"there are {count:,} tasks and {len(values):,} {name}. Give one each.")
    return values
