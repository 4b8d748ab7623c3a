"""`SigmaMem`: names, checks and a lock, in front of the rules that `evaluate` replays."""

import copy
import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar

from jaxtyping import Array, ArrayLike, Float

from sigmamem_jax._base import checks
from sigmamem_jax._base.folders import Folder
from sigmamem_jax._base.progress import Listener, counter
from sigmamem_jax.competence import Competence
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events import times
from sigmamem_jax.events.readers.reading import Data, as_stream
from sigmamem_jax.nn import Encoder, models
from sigmamem_jax.nn.models import HeadLike, JudgeLike, SteeringLike
from sigmamem_jax.online import (
    commands,
    deciding,
    given_rule,
    grading,
    monitoring,
    old_routes,
    profile,
    saving,
    selection,
    validation,
    warm_start,
)
from sigmamem_jax.online.profile import Profile, Standing
from sigmamem_jax.online.results import (
    Appraisal,
    Decision,
    Estimate,
    Estimates,
    Selection,
    Step,
    Vote,
)
from sigmamem_jax.online.roster import listed
from sigmamem_jax.online.selection import LazyJudge
from sigmamem_jax.online.state import MemoryState, Settings
from sigmamem_jax.online.tasks import Embedded, Embedder, Task
from sigmamem_jax.online.validation import Costs, GroupedAnswers, Label, Labels
from sigmamem_jax.policies import registry
from sigmamem_jax.policies.rule import Rule
from sigmamem_jax.pool import Analysis, analysis
from sigmamem_jax.relations import Relations
from sigmamem_jax.storage import formats, snapshots
from sigmamem_jax.storage.checkpointer import (
    Checkpointer,
    taking_turn,
    warn_of_differences,
)
from sigmamem_jax.storage.snapshots import Snapshot

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _takes_tasks(
    method: Callable[Concatenate["SigmaMem", Arguments], Result],
) -> Callable[Concatenate["SigmaMem", Arguments], Result]:
    """The first task may decide the encoder, but not if its call is refused."""

    @functools.wraps(method)
    def call(self: "SigmaMem", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if self.events:
            return method(self, *args, **kwargs)
        with self._lock:
            undecided = copy.copy(self._state.embedder)
            try:
                return method(self, *args, **kwargs)
            finally:
                if not self.events:
                    self._state.embedder = undecided

    return call


class SigmaMem:
    """A memory of which peers to trust, and on what. Any thread may call any method.

    A task is text, or your own vector. Each route, vote, cascade, selection or record is one event.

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
        give_up: instead of a budget, the accuracy that `route` may trade for cost. With a
            baseline it spends as little as it can within that much of it, whatever `max_loss` is.
        baseline: the peer that you use now. Routing starts on it, and leaves it only as far as
            `max_loss` and the gains so far allow. This comes before a budget.
        max_loss: how far accuracy since the start may fall below the baseline's.
        new_peer_share: the largest share of routes for a peer that has under 30 labels.
        label_budget: the share of decisions that `worth_grading` may pick.
        label_horizon: the decisions that this budget is for, so that more can be spent early.
        lineages: peer → lineage. The peers of a lineage share one vote.
        keep_text: keep the first 200 characters of recent tasks, to show in profiles.
        max_pending: a decision takes feedback until this many events have come after it, or
            until those take 256 MB.
        pending_seconds: in place of `max_pending`, it takes feedback for this long.
        rule: a `Default` with other numbers, or any `Rule`, to decide in place of the built-in one.
        trials: the largest share of routes that also name other peers to ask, in `trials`.
    """

    # So that assigning to `budget`, say, is an error and not silently lost.
    __slots__ = ("__weakref__", "_checkpointer", "_lock", "_state")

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
        baseline: str | None = None,
        max_loss: float = 0.01,
        new_peer_share: float | None = None,
        label_budget: float | None = None,
        label_horizon: int | None = None,
        lineages: Mapping[str, str] | None = None,
        keep_text: bool = True,
        max_pending: int = 10_000,
        pending_seconds: float | None = None,
        rule: Rule | None = None,
        trials: float | None = None,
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
            baseline,
            max_loss,
            new_peer_share,
            pending_seconds,
            trials,
        )
        roster = validation.first_roster(listed(peers), costs or {}, lineages or {})
        trained = models.load(head, judge, steering, cache=False)
        lazy_judge = LazyJudge.of(trained.judge, trained.steering) if trained.judge else None
        embedder = Embedder.of(encoder, trained.head)
        rule = given_rule.checked(rule)
        state = MemoryState.empty(settings, roster, embedder, trained.head, lazy_judge, rule)
        self._start(state, Checkpointer(formats.MEMORY))
        self._state.warn_of_unpriced()

    def _start(self, state: MemoryState, checkpointer: Checkpointer) -> None:
        self._state = state
        self._checkpointer = checkpointer
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        peers = excerpt(list(self.peers), 200)
        return f"SigmaMem({peers}, feedback={self.settings.feedback!r}, {self.events:,} events)"

    @property
    def peers(self) -> tuple[str, ...]:
        """Their names, in order."""
        return self._state.timeline.roster.names

    @property
    def settings(self) -> Settings:
        """As it was made with, and with any budget that was set since."""
        return self._state.settings

    @property
    def encoder(self) -> str | None:
        """Its name, or None while no encoder was named and no task has come."""
        identity = self._state.embedder.identity
        return identity.name if identity else None

    @property
    def events(self) -> int:
        """How many there have been."""
        return self._state.timeline.clock

    @property
    def pending(self) -> list[str]:
        """The decisions that have no label yet and can still take one, oldest first."""
        with self._lock:
            window = self._state.timeline.window
            waiting = (event for event in window if not (event.labels or event.is_void))
            return [event.id for event in waiting if not window.is_late(event)]

    # Deciding

    @_takes_tasks
    def route(
        self,
        task: Task,
        *,
        available: Iterable[str] | None = None,
        top: int = 1,
        costs: Costs | None = None,
        max_cost: float | None = None,
    ) -> Decision:
        """Choose whom to ask. Give the decision's `id` to `feedback` when the answer is graded.

        Args:
            task: text, chat messages, or your own vector.
            available: the peers that may be chosen; by default all.
            top: how many peers to name, best first. The others are fallbacks.
            costs: peer → what this request is expected to cost. Without it, a peer's usual cost
                is scaled by the task's length.
            max_cost: choose only a peer that is expected to cost no more than this.

        Example:
            decision = memory.route("What is 17 * 23?", top=2)
            print(decision.peer, decision.confidence, decision.peers)
        """
        if top != 1:
            checks.count("top", top)
        embedded = self._state.embedder.one(task)
        with self._lock:
            event = deciding.request(self._state, embedded, available, costs, max_cost)
            return deciding.route(self._state, event, top)

    @_takes_tasks
    def route_many(
        self, tasks: Iterable[Task], *, available: Iterable[str] | None = None, top: int = 1
    ) -> list[Decision]:
        """`route` for each task, with the texts encoded together.

        Args:
            tasks: a list of them.
            available: as in `route`, for every task.
            top: likewise.
        """
        checks.count("top", top)
        embedded = self._state.embedder(_listed("tasks", tasks))
        with self._lock:
            present = self._state.timeline.roster.serials(available)
            events = (deciding.new_event(self._state, task, present) for task in embedded)
            return [deciding.route(self._state, event, top) for event in events]

    @_takes_tasks
    def cascade(
        self,
        task: Task,
        answers: Mapping[str, Any] | None = None,
        *,
        join: str | None = None,
        wrong: Iterable[str] = (),
        confidence: float | None = None,
        available: Iterable[str] | None = None,
        costs: Costs | None = None,
    ) -> Step:
        """Say whom to ask next, or that the answers so far are enough. It asks up to six peers.

        It goes on while another answer is worth its cost, at the price that a budget sets.

        Args:
            task: text, chat messages, or your own vector.
            answers: peer → its final answer, or None if it gave none, for all asked so far.
            join: the id of the step before, or of a route on this task.
            wrong: the peers whose answers a verifier has rejected. They are not labels.
            confidence: go on until the answer is this likely to be right, whatever it costs.
            available: as in `route`. The first step settles it.
            costs: likewise.

        Example:
            step, answers = memory.cascade(task), {}
            while step.ask:
                answers[step.ask] = call(step.ask, task)
                step = memory.cascade(task, answers, join=step.id)
        """
        target = registry.cascade_target(confidence)
        embedded = self._state.embedder.one(task)
        wrong = listed(wrong)
        with self._lock:
            event = deciding.request(self._state, embedded, available, costs)
            given = {} if answers is None else answers
            return deciding.cascade(self._state, event, embedded.text, given, wrong, target, join)

    @_takes_tasks
    def vote(self, task: Task, answers: Mapping[str, Any], *, join: str | None = None) -> Vote:
        """Choose among the peers' answers.

        Args:
            task: text, chat messages, or your own vector.
            answers: peer → its final answer, or None if it gave none.
            join: the id of an ungraded decision on this task, so that both count as one event.

        Example:
            print(memory.vote("What is 17 * 23?", {"small": "381", "large": "391"}).answer)
        """
        embedded = self._state.embedder.one(task)
        with self._lock:
            grouped = GroupedAnswers.of(answers, self._state.timeline.roster, embedded.text)
            return deciding.vote(self._state, embedded, list(answers), grouped, join)

    @_takes_tasks
    def vote_many(self, tasks: Iterable[Task], answers: Iterable[Mapping[str, Any]]) -> list[Vote]:
        """`vote` for each task, with the texts encoded together.

        Args:
            tasks: a list of them.
            answers: for each, a dict as `vote` takes it.
        """
        embedded = self._state.embedder(_listed("tasks", tasks))
        given = _listed("answers", answers, len(embedded))
        with self._lock:
            roster = self._state.timeline.roster
            pairs = zip(given, embedded, strict=True)
            grouped = [GroupedAnswers.of(one, roster, task.text) for one, task in pairs]
            return [
                deciding.vote(self._state, task, list(one), grouped, None)
                for task, one, grouped in zip(embedded, given, grouped, strict=True)
            ]

    @_takes_tasks
    def select(
        self,
        task: Task,
        responses: Mapping[str, str | None] | None = None,
        *,
        answers: Mapping[str, Any] | None = None,
        scores: Mapping[str, float] | None = None,
        join: str | None = None,
    ) -> Selection:
        """Choose a response by a judge's scores, allowing for which peers tend to err together.

        Args:
            task: text, chat messages, or your own vector.
            responses: peer → its whole response, for this memory's judge to read.
            answers: peer → its final answer, which that judge also reads.
            scores: in place of those two, peer → a score from a judge of your own.
            join: as in `vote`.
        """
        embedded = self._state.embedder.one(task)
        request = selection.Request.of(self._state.lazy_judge, embedded, responses, answers, scores)
        return self._select(embedded, request, join)

    @_takes_tasks
    def select_many(
        self,
        tasks: Iterable[Task],
        responses: Iterable[Mapping[str, str | None]] | None = None,
        *,
        answers: Iterable[Mapping[str, Any]] | None = None,
        scores: Iterable[Mapping[str, float]] | None = None,
    ) -> list[Selection]:
        """`select` for each task, with the texts encoded together.

        Args:
            tasks: a list of them.
            responses: for each, a dict as `select` takes it.
            answers: likewise.
            scores: likewise.
        """
        embedded = self._state.embedder(_listed("tasks", tasks))
        columns = [
            [None] * len(embedded) if column is None else _listed(name, column, len(embedded))
            for name, column in (("responses", responses), ("answers", answers), ("scores", scores))
        ]
        requests = [
            selection.Request.of(self._state.lazy_judge, *row)
            for row in zip(embedded, *columns, strict=True)
        ]
        for request in requests:
            self._state.timeline.roster.serials(request.peers)
        return [self._select(*pair, None) for pair in zip(embedded, requests, strict=True)]

    def _select(self, task: Embedded, request: selection.Request, id: str | None) -> Selection:
        with self._lock:
            finish = deciding.start_selection(self._state, task, request, id)
        return finish()  # a judge is slow, so other threads go on meanwhile

    # Learning

    def worth_grading(self, id: str) -> Appraisal:
        """Whether to spend some of the label budget on this decision. Ask after any vote on it.

        Each decision that is asked about adds its share to the budget. Asking twice counts once.

        Args:
            id: the decision's.
        """
        with self._lock:
            return deciding.appraise(self._state, id)

    def feedback(
        self,
        id: str,
        labels: Labels | Label,
        *,
        costs: Costs | float | None = None,
        release: Iterable[str] | None = None,
        revise: bool = False,
        source: Literal["person", "judge"] = "person",
    ) -> int:
        """Grade one peer or many on a decision, now or later. Returns how many labels were new.

        The same label twice counts once. If anything is wrong with the call, none of it is learned.

        Args:
            id: the decision's.
            labels: peer → True, False, partial credit from 0 to 1, or None for not graded. A bare
                label grades the peer that was routed to, or all who gave the chosen answer.
            costs: peer → what its answer cost, or a bare cost. Each is charged to the budget.
            release: those of the route's peers that were never called. They are not paid for, and
                their expected costs do not change.
            revise: let a label replace a different one, or None take one back. Each counts as new.
            source: "judge" for a model's label. Any other label replaces that, and `summary` then
                says how often the two agree.

        Example:
            memory.feedback(decision.id, True)  # the peer that was routed to
            memory.feedback(decision.id, {"coder": 0.5}, costs={"coder": 0.002}, revise=True)
        """
        with self._lock:
            return grading.feedback(self._state, id, labels, costs, release, revise, source)

    def feedback_many(
        self, labels: Mapping[str, Labels], *, costs: Mapping[str, Costs] | None = None
    ) -> int:
        """`feedback` for each decision's id. If any is wrong, none is learned.

        Args:
            labels: decision's id → its labels.
            costs: decision's id → its costs.
        """
        given = validation.by_decision(labels, costs)
        with self._lock:
            checked = [
                grading.checked_feedback(self._state, id, *both) for id, both in given.items()
            ]
            for write in checked:
                grading.grade(self._state, write)
            return sum(len(write.labels) for write in checked)

    @_takes_tasks
    def record(
        self,
        task: Task,
        labels: Labels,
        *,
        answers: Mapping[str, Any] | None = None,
        costs: Costs | None = None,
    ) -> str:
        """Learn from an event that is already graded, and return its id.

        Args:
            task: text, chat messages, or your own vector.
            labels: as in `feedback`.
            answers: as in `vote`.
            costs: as in `feedback`.
        """
        embedded = self._state.embedder.one(task)
        with self._lock:
            return deciding.record(self._state, embedded, labels, answers, costs)

    @_takes_tasks
    def learn(
        self,
        events: Data,
        *,
        vectors: Float[ArrayLike, "events width"] | None = None,
        progress: Listener | None = None,
    ) -> None:
        """Learn from a log at replay speed, adding any peer that is new.

        Args:
            events: a `Stream`, or anything that `read_events` takes. If they have times, they are
                learned oldest first. If they have propensities, labels are weighted by those.
            vectors: your own embedding of each task, used in place of the encoder.
            progress: called with a `Progress` now and then.
        """
        stream, order = times.in_order(as_stream(events))
        source = self._state.embedder.of_stream(stream.tasks, vectors, order)
        with self._lock:
            warm_start.learn(self._state, stream, source, counter(progress, "replay", len(stream)))

    # The pool

    def add_peer(self, name: str, *, cost: float | None = None, lineage: str | None = None) -> None:
        """Add a peer with no record, even under the name of a peer that was removed.

        Args:
            name: the peer's.
            cost: its usual cost of a task.
            lineage: a name that it shares with the peers whose vote it shares.
        """
        peer = name, validation.listed_cost(name, cost), lineage
        with self._lock:
            self._state.regroup(self._state.timeline.roster.adding([peer], self.events))

    def remove_peer(self, name: str) -> None:
        """Forget a peer. Feedback for it on earlier decisions is then passed over.

        Args:
            name: the peer's.
        """
        with self._lock:
            self._state.remove_peer(name)

    def rename_peer(self, name: str, new_name: str) -> None:
        """The peer keeps its record, and its pending decisions take feedback under the new name.

        Args:
            name: what it is called now.
            new_name: one that no peer has.
        """
        with self._lock:
            self._state.rename_peer(name, new_name)

    def update_peer(
        self, name: str, *, cost: float | None = None, lineage: str | None = None
    ) -> None:
        """Change a peer's usual cost or its lineage.

        Args:
            name: the peer's.
            cost: its new usual cost, which counts at once. None keeps the old one.
            lineage: its new lineage. None keeps the old one.
        """
        usual = validation.listed_cost(name, cost)
        with self._lock:
            self._state.update_peer(name, usual, lineage)

    def set_budget(self, budget: float | None, *, give_up: float | None = None) -> None:
        """Replace the allowance for cost, and start its account afresh.

        Args:
            budget: the mean cost of a task to keep within, or None for no budget.
            give_up: instead of a budget, the accuracy to trade for cost.
        """
        with self._lock:
            self._state.set_budget(budget, give_up)
            self._state.warn_of_unpriced()

    def set_baseline(self, peer: str | None, *, max_loss: float = 0.01) -> None:
        """Replace the baseline. For another peer, its account and the reported gain start afresh.

        Args:
            peer: the one not to fall below, or None for no baseline.
            max_loss: how far accuracy from now on may fall below it.
        """
        with self._lock:
            self._state.set_baseline(peer, max_loss)

    # Looking, which changes nothing

    def summary(self) -> dict[str, Any]:
        """Its settings, standings, traffic, gain, saving and changes in peers, as plain data."""
        with self._lock:
            settled = self._state.timeline.settled()
            settings = self.settings
            found: dict[str, Any] = {
                "events": self.events,
                "peers": len(self.peers),
                "pending": len(self.pending),
                "encoder": self.encoder,
                "settings": asdict(settings),
                "by_peer": {name: s._asdict() for name, s in profile.standings(settled).items()},
            }
            head = settled.projector.head
            if head:
                found["head"] = head.summary()
            if self._state.rule:
                found["rule"] = given_rule.record_of(self._state.rule)
            if settings.weighs_costs:
                account = settled.engine.state.default.costs
                balance = found["balance"] = float(account.balance) - float(account.debt)
                if settings.budget is not None:
                    found["budget_state"] = monitoring.budget_state(
                        settled, settings.budget, balance
                    )
            compared, agreed = self._state.agreement
            if compared:
                found["judge"] = {"compared": compared, "agreement": agreed / compared}
            if settings.baseline:
                found |= monitoring.against_baseline(settled)
            return found | {
                "changes": monitoring.changes(settled),
                "recent": monitoring.traffic(settled),
            }

    def log(self) -> list[dict[str, Any]]:
        """The routes that still take feedback, as events with propensities, for `evaluate`."""
        with self._lock:
            return list(monitoring.log(self._state.timeline))

    def explain(
        self, task: Task, *, available: Iterable[str] | None = None
    ) -> Mapping[str, Estimate]:
        """The estimates that `route` would now have for this task, top score first.

        Args:
            task: text, chat messages, or your own vector.
            available: the peers that may be chosen; by default all.
        """
        embedded = self._state.embedder.copy().one(task)
        with self._lock:
            timeline = self._state.timeline
            present = timeline.roster.serials(available)
            reading = timeline.preview(deciding.new_event(self._state, embedded, present))
            return Estimates(timeline.roster, present, reading.terms, reading.ranking)

    def standings(self) -> dict[str, Standing]:
        """Each peer's accuracy, evidence and cost over all tasks."""
        with self._lock:
            return profile.standings(self._state.timeline.settled())

    def profile(self, peer: str) -> Profile:
        """What the peer is strong and weak at, with example tasks, and whom it errs with.

        Args:
            peer: its name.
        """
        with self._lock:
            timeline = self._state.timeline
            return profile.profile(timeline.settled(), timeline.roster[peer])

    def pool(self) -> Analysis:
        """Its specialists and near copies, from the graded events that still take feedback."""
        with self._lock:
            sample = profile.sample(self._state.timeline)
        return analysis.of_sample(sample)

    def competence(self) -> Competence:
        """Each peer's matrix M, in the order of `peers`, for the functions in `competence`.

        It is the default rule's long record, whatever rule decides. `direction` gives its φ.

        Example:
            scores = competence.read(memory.competence(), memory.direction("What is 17 * 23?"))
        """
        with self._lock:
            return profile.competence_of(self._state.timeline.settled())

    def direction(self, task: Task) -> Float[Array, " rank"]:
        """The direction φ at which `competence` is now read for this task.

        Args:
            task: text, chat messages, or your own vector.
        """
        embedded = self._state.embedder.copy().one(task)
        with self._lock:
            return profile.direction_of(self._state.timeline.settled(), embedded.vector)

    def relations(self) -> Relations:
        """Who errs with whom (G), in the order of `peers`, for the functions in `relations`.

        It is what `select` would use on the next event.
        """
        with self._lock:
            return selection.relations_of(self._state.timeline)

    # Storage

    def save(self, path: Folder, *, overwrite: bool = False) -> None:
        """Write everything to a folder. A save that fails or is killed leaves the last one whole.

        If another writer has saved there since this memory last loaded from it or saved to it, that
        is an error. A store that this memory has never loaded or saved is set aside whole, with a
        warning.

        Args:
            path: the folder.
            overwrite: replace what is there in either case.
        """

        def snapshot() -> Snapshot:
            with self._lock:
                return saving.snapshot(self._state)

        self._checkpointer.save(path, snapshot, overwrite)

    @classmethod
    def load(
        cls,
        path: Folder,
        *,
        encoder: str | Encoder | None = None,
        judge: str | None = None,
        module: Any = None,
        rule: Rule | None = None,
    ) -> Self:
        """The memory saved in a folder, with all that its journal has recorded since.

        Args:
            path: the folder.
            encoder: needed only if it is your own object, or has moved.
            judge: needed only if it has moved.
            module: needed only if its head was trained from a Flax module of your own.
            rule: needed only if it runs a rule of your own. Its floats may have changed since.
        """
        memory = cls.__new__(cls)
        checkpointer = Checkpointer(formats.MEMORY)
        with snapshots.locked(path):
            stored = checkpointer.load(path)
            state = saving.restore(stored, f"the memory in {path}", encoder, judge, module, rule)
            memory._start(state, checkpointer)
            checkpointer.replay(path, functools.partial(commands.replay, memory))
        old_routes.warn_if_unsure(path, checkpointer.position(path), memory.settings)
        if checkpointer.position(path).restored:
            memory._state.renew_ids()
        return memory

    @classmethod
    def load_or_create(cls, path: Folder, peers: Iterable[str] = (), **settings: Any) -> Self:
        """The memory saved in a folder, or else a new one, which is saved there at once.

        A saved memory keeps its own peers and settings, and a warning names those that differ from
        the ones given.

        Args:
            path: the folder.
            peers: the names of a new memory's peers.
            settings: the other arguments of `SigmaMem`.
        """
        peers = listed(peers)
        inspect.signature(cls).bind(peers, **settings)  # so that a misspelling always fails
        with snapshots.locked(path, create=True):
            if not snapshots.exists(path):
                memory = cls(peers, **settings)
                memory.save(path)
                return memory
            judge = settings.get("judge") if isinstance(settings.get("judge"), str) else None
            module = getattr(settings.get("head"), "module", None)
            given = {name: settings.get(name) for name in ("encoder", "rule")}
            memory = cls.load(path, judge=judge, module=module, **given)
        roster = memory._state.timeline.roster
        stored = asdict(memory.settings) | {
            "peers": set(memory.peers),
            "costs": {peer.name: peer.cost for peer in roster.peers if peer.cost is not None},
            "lineages": {peer.name: peer.lineage for peer in roster.peers if peer.lineage},
        }
        warn_of_differences(path, stored, settings | {"peers": set(peers) or None})
        return memory

    @classmethod
    @contextmanager
    def open(
        cls,
        path: Folder,
        *,
        encoder: str | Encoder | None = None,
        judge: str | None = None,
        module: Any = None,
        rule: Rule | None = None,
    ) -> Iterator[Self]:
        """Load, and save when the block ends without an error. Other writers wait their turn.

        A store that is being served is refused before the block begins.

        Args:
            path: the folder.
            encoder: as in `load`.
            judge: as in `load`.
            module: as in `load`.
            rule: as in `load`.
        """
        with taking_turn(path):
            memory = cls.load(path, encoder=encoder, judge=judge, module=module, rule=rule)
            yield memory
            memory.save(path)


def _listed(name: str, values: Iterable[Any], count: int | None = None) -> Sequence[Any]:
    if type(values) is not list:
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise InputError(f"the {name} are {excerpt(values)}. Give a list, one for each event.")
        values = list(values)
    if count not in (None, len(values)):
        raise InputError(f"there are {count:,} tasks and {len(values):,} {name}. Give one each.")
    return values
