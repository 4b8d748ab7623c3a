"""Does a rule beat the best single peer? Only events that can tell are counted.

Those are the events on which that peer and another were graded, each task at its first appearance.
"""

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from sigmamem_jax._base import statistics
from sigmamem_jax._base.statistics import Interval
from sigmamem_jax._base.texts import joined, points, shortened
from sigmamem_jax.evaluation import scoring
from sigmamem_jax.events import Stream
from sigmamem_jax.events.origin import counted

_MIN_EVENTS = 20
_MIN_SHARE = 0.1  # of the events, that a peer must have seen, or that must be first appearances
_CLEARLY = 0.02
_MAX_UNGRADED = 0.2  # of a rule's choices

Mask = Bool[np.ndarray, " events"]
Credit = Float[np.ndarray, " events"]  # NaN where it is not known


class Comparison(NamedTuple):
    """A rule against a rival, paired by event."""

    verdict: str  # better, level, worse or unknown
    reason: str
    rival: str = ""
    events: int = 0
    accuracy: float | None = None
    rival_accuracy: float | None = None
    gap: Interval | None = None

    def doubted(self, reason: str) -> "Comparison":
        return self._replace(verdict="unknown", reason=reason)

    def summary(self) -> dict[str, object]:
        figures = {name: getattr(self, name) for name in ("events", "accuracy", "rival_accuracy")}
        found = {"rival": self.rival} | figures | self.gap._asdict() if self.gap else {}
        return found | {"reason": self.reason}


def comparison(
    gap: Interval, own: float, other: float, rival: str, events: int, more: str = ""
) -> Comparison:
    verdict = "better" if gap.low > 0 else "worse" if gap.high < 0 else "level"
    reason = (
        f"{own:.1%} against {other:.1%} for {shortened(rival, 60)}{more}. That is "
        f"{'within' if verdict == 'level' else 'more than'} noise: the 95% interval runs from "
        f"{points(gap.low)} to {points(gap.high)}."
    )
    return Comparison(verdict, reason, rival, events, own, other, gap)


def headline(verdicts: Mapping[str, str], rival: str) -> str:
    """From a title, such as routing, to its verdict."""

    def having(verdict: str, one: str, several: str) -> str:
        titles = [title for title, found in verdicts.items() if found == verdict]
        return f"{joined(titles)} {several if titles[1:] else one}" if titles else ""

    won = having("better", "beats", "beat")
    if won:
        return f"Yes: {won} {rival}, by more than noise."
    unknown = having("unknown", "beats", "beat")
    if unknown:
        return f"Unknown: this cannot tell whether {unknown} {rival}."
    level = having("level", "is", "are")
    if level:
        return f"Not clearly: {level} within noise of {rival}."
    lost = having("worse", "does", "do")
    return f"No: {lost} worse than {rival}." if lost else "No rule ran that could be compared."


def first_appearances(keys: Iterable[Hashable]) -> Mask:
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(key, t) == t for t, key in enumerate(keys)])


class Comparer:
    """Compares each event's credit with that of one stream's peers."""

    def __init__(self, stream: Stream, firsts: Mask) -> None:
        self._stream = stream
        self.firsts = firsts
        self._events = stream.event_of_entries()
        self._graded = ~np.isnan(stream.entries.label)
        self._counts = np.bincount(self._events, self._graded, len(stream))

    def verdict(self, credit: Credit) -> Comparison:
        """To be better, it must also beat a strong peer that saw fewer of the events."""
        if not self._rivals:
            return Comparison("unknown", self._why_no_rival())
        found = [self.against_peer(credit, peer) for peer in self._rivals]
        return found[-1] if found[0].verdict == "better" != found[-1].verdict else found[0]

    def against_peer(self, credit: Credit, peer: int) -> Comparison:
        return self.against(credit, self.of_peer(peer, "label"), self._stream.peers[peer])

    def against(self, credit: Credit, theirs: Credit, rival: str) -> Comparison:
        shared = self._shared(theirs)
        judged = self.judged(credit, theirs)
        found = self._on(judged, credit, theirs, rival)
        if np.isnan(credit[shared]).sum() > _MAX_UNGRADED * shared.sum():
            return found.doubted(
                f"{np.isnan(credit[shared]).mean():.0%} of its decisions have no label, so the "
                "rest are no fair sample. Grade every peer on some tasks, and evaluate those."
            )
        if judged.sum() < max(_MIN_EVENTS, _MIN_SHARE * shared.sum()) and found.verdict != "better":
            # Repeats can only flatter a rule, so they can show that it is no better.
            every = self._on(shared & ~np.isnan(credit), credit, theirs, rival)
            if every.verdict == "level" and every.events >= _MIN_EVENTS:
                return every
            if every.events >= _MIN_EVENTS:
                return found.doubted(
                    f"Only {judged.sum():,} of {every.events:,} events are a task's first "
                    "appearance, and repeats can be memorised. If each is a new trial, as when the "
                    "task is a place or a topic, add --count-repeats."
                )
        if found.events < _MIN_EVENTS:
            return found.doubted(
                f"Only {counted(found.events, 'event')} can be compared. Add more."
            )
        return found

    def judged(self, credit: Credit, theirs: Credit) -> Mask:
        return self._shared(theirs) & self.firsts & ~np.isnan(credit)  # type: ignore[no-any-return]

    def of_peer(self, peer: int, field: str) -> Float[np.ndarray, " events"]:
        """Its label or its cost on each event."""
        its = self._stream.entries.peer == peer
        found = np.full(len(self._stream), np.nan)
        found[self._events[its]] = getattr(self._stream.entries, field)[its]
        return found

    def _shared(self, theirs: Credit) -> Mask:
        return ~np.isnan(theirs) & (self._counts > 1)  # type: ignore[no-any-return]

    def _on(self, events: Mask, credit: Credit, theirs: Credit, rival: str) -> Comparison:
        if not events.any():
            return Comparison("unknown", "", rival)
        own = credit[events]
        other = theirs[events]
        total = len(events)
        kinds = [
            "it and another peer were graded" * (not self._shared(theirs).all()),
            "the decision has a label" * bool(np.isnan(credit[self._shared(theirs)]).any()),
            "the task is new" * bool(self.firsts[events].all() and not self.firsts.all()),
        ]
        which = (
            f", on the {len(own):,} of {total:,} events where {' and '.join(filter(None, kinds))}"
        )
        gap = statistics.difference(own, other)
        means = (float(own.mean()), float(other.mean()))
        return comparison(gap, *means, rival, len(own), which * (len(own) < total))

    @cached_property
    def _rivals(self) -> list[int]:
        """The best of the peers that saw half the events, and then the best of any that saw many.

        A peer is measured by its lead over the others on its own events, which may be easy ones.
        """
        (peer, label, *_) = self._stream.entries
        size = len(self._stream.peers)
        sums = np.bincount(self._events, np.nan_to_num(label))
        counts = self._counts
        used = self._graded & (counts > 1)[self._events]
        leads = label - (sums[self._events] - label) / np.maximum(counts - 1, 1)[self._events]
        seen = np.bincount(peer[used], minlength=size)
        lead = np.bincount(peer[used], leads[used], size) / seen.clip(1) - seen.clip(1) ** -0.5
        # The peer that best_fixed names is the first rival, unless another is clearly stronger.
        usual = lead + _CLEARLY * (np.arange(size) == scoring.best_fixed_peer(self._stream))
        pools = (seen >= max(share * np.sum(counts > 1), 1) for share in (0.5, _MIN_SHARE))
        ranked = zip(pools, (usual, lead), strict=True)
        best = (int(np.where(pool, of, -np.inf).argmax()) for pool, of in ranked if pool.any())
        return list(dict.fromkeys(best))

    def _why_no_rival(self) -> str:
        if (self._counts > 1).any():
            return "No peer was graded on a tenth of the events, so none is the one to beat."
        return (
            "No event has labels for two peers, so the log does not show what another choice would "
            "have earned. Have two or more peers answer the same tasks."
        )
