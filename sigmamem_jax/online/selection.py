"""A live selection: a judge's utilities, steered by the memory, and the relations G."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from sigmamem_jax import relations
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events import records
from sigmamem_jax.nn import models
from sigmamem_jax.online import validation, window
from sigmamem_jax.online.event import Event
from sigmamem_jax.online.results import Estimates, Selection
from sigmamem_jax.online.roster import Roster
from sigmamem_jax.online.tasks import Embedded
from sigmamem_jax.online.timeline import Timeline
from sigmamem_jax.policies import readout, select
from sigmamem_jax.relations import Relations

if TYPE_CHECKING:
    from sigmamem_jax.nn.judge.scoring import Judge, Shifts
    from sigmamem_jax.nn.judge.steering import Steering

Slots = Int[np.ndarray, " candidates"]


@dataclass
class LazyJudge:
    """The judge, which a restored memory loads only when it is first needed."""

    name: str
    max_tokens: int
    dtype: str
    steering: "Steering | None"
    loaded: "Judge | None" = None

    @classmethod
    def of(cls, judge: "Judge", steering: "Steering | None") -> "LazyJudge":
        return cls(judge.identity.name, judge.max_tokens, judge.dtype, steering, judge)

    @property
    def judge(self) -> "Judge":
        if self.loaded is None:
            settings = self.max_tokens, self.dtype
            self.loaded = models.load(None, self.name, self.steering, *settings, cache=False).judge
        assert self.loaded is not None
        return self.loaded

    def shifts(self, timeline: Timeline, event: Event, slots: Slots) -> "Shifts | None":
        if self.steering is None:
            return None
        state = timeline.engine.state.readout
        rate = self.steering.head.rate
        readouts = np.asarray(_readouts(state, timeline.coordinates(event), rate))
        return np.asarray(self.steering.maps(readouts[slots]))


class Request(NamedTuple):
    """A checked call of `select`, with the peers in the order of their names."""

    peers: list[str]
    utilities: Callable[["Shifts | None"], list[float]]
    lazy_judge: LazyJudge | None  # None if the scores are the user's

    @classmethod
    def of(
        cls,
        lazy_judge: LazyJudge | None,
        task: Embedded,
        responses: Mapping[str, Any] | None,
        answers: Mapping[str, Any] | None,
        scores: Mapping[str, float] | None,
    ) -> "Request":
        if scores is not None:
            peers = sorted(validation.by_peer("score", scores), key=str)
            values = [_score(name, scores[name]) for name in peers]
            return cls(peers, lambda _: values, None)
        if lazy_judge is None or task.text is None or not (responses or answers):
            raise InputError(
                "select needs your own scores, or else a memory with a judge, the task as text, "
                "and the responses. Give one or the other."
            )
        from sigmamem_jax.nn.judge.prompts import Candidate

        said = (
            validation.by_peer("response", responses or {}),
            validation.by_peer("answer", answers or {}),
        )
        peers = sorted({*said[0], *said[1]}, key=str)
        judge = lazy_judge.judge
        text = task.text
        candidates = [Candidate(*(records.answer_of(s.get(name)) for s in said)) for name in peers]
        judge.prompt(text, candidates)  # which refuses what is too long, before an event opens
        return cls(peers, lambda s: judge.utilities(text, candidates, [s])[0].tolist(), lazy_judge)

    def decide(
        self,
        id: str,
        earlier: Float[np.ndarray, "events slots"],
        slots: Slots,
        shifts: "Shifts | None",
        estimates: Estimates,
    ) -> Selection:
        utilities = self.utilities(shifts)
        chosen = select.select(earlier, slots, np.array(utilities))
        return Selection(
            id,
            self.peers[int(chosen.peer)],
            dict(zip(self.peers, utilities, strict=True)),
            dict(zip(self.peers, chosen.expectations.tolist(), strict=True)),
            estimates,
        )


def require_room(roster: Roster) -> None:
    if roster.capacity > relations.MAX_PEERS:
        raise InputError(
            f"select needs the relations G, which a pool of {len(roster.peers):,} peers is too "
            f"large for (under {relations.MAX_PEERS:,}). Route or vote, which need no G."
        )


def earlier_labels(timeline: Timeline) -> Float[np.ndarray, "events slots"]:
    """Return the labels of the events before the newest, with each late one in its place."""
    roster = timeline.roster
    labels = window.labels_of(timeline.window.recent_labels(skipped=1), roster.everyone.tolist())
    spare = roster.capacity - len(roster.peers)  # so that adding a peer compiles nothing
    return np.pad(labels, ((0, 0), (0, spare)), constant_values=np.nan)


def relations_of(timeline: Timeline) -> Relations:
    require_room(timeline.roster)
    recent = timeline.window.recent_labels(skipped=0)
    return select.relations_after(window.labels_of(recent, timeline.roster.everyone.tolist()))


def _score(name: str, score: Any) -> float:
    if isinstance(score, Real) and abs(float(score)) < 1e15:
        return float(score)
    raise InputError(
        f"the score of {excerpt(name)} is {excerpt(score)}. Give a finite number, or leave that "
        "peer out."
    )


_readouts = jax.jit(readout.read)
