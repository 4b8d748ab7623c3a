"""`analyse`, and its result."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from sigmamem_jax._base import checks
from sigmamem_jax._base.progress import Listener
from sigmamem_jax._base.texts import money, points, shortened
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.readers.reading import Data, as_stream
from sigmamem_jax.nn.encoders.loading import Encoder
from sigmamem_jax.pool import choosing, copies, specialists
from sigmamem_jax.pool.choosing import Shortlist
from sigmamem_jax.pool.sample import Sample
from sigmamem_jax.pool.specialists import Specialty
from sigmamem_jax.runtime.blocks import stream_blocks


@dataclass(frozen=True, repr=False)
class Analysis:
    """What a pool's labels say of it.

    Attributes:
        specialists: peer → its `Specialty`s, for the peers that have any.
        copies: groups of near copies, the largest first.
        shortlist: the peers to keep; None if that was not asked, or cannot be told.
        unknown: for "specialists", "copies" or "chosen", why the data cannot tell.
    """

    specialists: dict[str, tuple[Specialty, ...]]
    copies: list[list[str]]
    shortlist: Shortlist | None
    unknown: dict[str, str]
    sample: Sample = field(compare=False)

    def __repr__(self) -> str:
        counts = f"{len(self.specialists):,} specialists, {len(self.copies):,} groups of copies"
        return f"Analysis({counts}, chosen={self.chosen})"

    @property
    def chosen(self) -> list[str]:
        """The names of the peers to keep."""
        return list(self.shortlist.peers) if self.shortlist else []

    def summary(self) -> dict[str, Any]:
        """As plain data."""
        return {
            "events": len(self.sample.labels),
            "peers": len(self.sample.peers),
            "specialists": {
                name: [specialty._asdict() for specialty in own]
                for name, own in self.specialists.items()
            },
            "copies": self.copies,
            "chosen": self.chosen,
            "shortlist": self.shortlist and self.shortlist.summary(),
            "unknown": self.unknown,
        }

    def verdict(self) -> str:
        """A sentence on how the chosen peers compare with the most accurate ones."""
        found = self.shortlist
        if found is None:
            return self.unknown.get("chosen", "")
        scored = f"On {found.events:,} events that the choice did not see"
        if set(found.peers) == set(found.most_accurate):
            right = f"{scored}, they are {found.accuracies[-1]:.1%} right."
            return f"{right} They are the most accurate, which no other set clearly beat."
        plain = shortened(", ".join(found.most_accurate), 200)
        is_noise = found.lead.low <= 0 <= found.lead.high
        return (
            f"{scored}, they stand at {points(found.lead.value)} points against the most accurate "
            f"({plain}). That is {'within' if is_noise else 'more than'} noise: the 95% interval "
            f"runs from {points(found.lead.low)} to {points(found.lead.high)}."
        )


def analyse(
    events: Data,
    size: int = 3,
    *,
    rule: str = "route",
    budget: float | None = None,
    encoder: str | Encoder | None = None,
    vectors: Float[ArrayLike, "events width"] | None = None,
    progress: Listener | None = None,
) -> Analysis:
    """Find a pool's specialists, its near copies, and the few peers to keep.

    It reads at most 16,384 events, spread over the log, and the 4,096 peers with the most labels.

    Args:
        events: a `Stream`, or anything that `read_events` takes.
        size: how many peers to keep, at most 16.
        rule: what they are kept for: "route" or "vote".
        budget: the mean cost of a task that they have to keep within.
        encoder: as in `evaluate`.
        vectors: as in `evaluate`.
        progress: called with a `Progress` now and then.

    Example:
        found = analyse(demo_stream(), size=2)
        print(found.chosen, found.copies, list(found.specialists))
    """
    checks.count("size", size, 1, choosing.MAX_SIZE)
    if rule not in ("route", "vote"):
        raise InputError(f"rule is {excerpt(rule)}. Give route or vote.")
    stream = as_stream(events)
    blocks = stream_blocks(stream, encoder, vectors, progress=progress)
    sample = Sample.of(stream, blocks.vectors)
    if budget is not None:
        _require_within_reach(sample, rule, budget)
    if stream.origin.doubts:
        reason = "The reading of the log is in doubt. Give one of the flags that settle it."
        return Analysis(
            {}, [], None, dict.fromkeys(("specialists", "copies", "chosen"), reason), sample
        )
    return of_sample(sample, size, rule, budget)


def of_sample(
    sample: Sample, size: int | None = None, rule: str = "route", budget: float | None = None
) -> Analysis:
    """With no size, no peers are chosen."""
    unknown = {
        "specialists": _why_no_specialists(sample),
        "copies": _why_no_copies(sample),
        "chosen": size and _why_no_choice(sample, rule),
    }
    can_choose = size and not unknown["chosen"]
    return Analysis(
        specialists=specialists.specialties(sample, range(len(sample.peers))),
        copies=copies.groups(sample) if copies.can_tell(sample) else [],
        shortlist=choosing.choose(sample, size, rule, budget) if size and can_choose else None,
        unknown={question: reason for question, reason in unknown.items() if reason},
        sample=sample,
    )


def _why_no_specialists(sample: Sample) -> str:
    most = sample.graded.sum(axis=0).max(initial=0)
    if len(sample.peers) < 2:
        return "One peer has no pool to be compared with."
    if most < specialists.MIN_LABELS:
        return (
            f"The log is too small to tell. A peer needs {specialists.MIN_LABELS} labels, and the "
            f"most that one has is {most:,}."
        )
    return "" if sample.vectors.any() else "No event has task text, so tasks cannot be told apart."


def _why_no_copies(sample: Sample) -> str:
    if copies.can_tell(sample):
        return ""
    return (
        f"The log is too small to tell. Two peers need labels on {copies.MIN_SHARED} shared events."
    )


def _why_no_choice(sample: Sample, rule: str) -> str:
    if len(sample.labels) < choosing.MIN_EVENTS:
        return f"The log is too small to tell. It needs {choosing.MIN_EVENTS} events."
    if len(choosing.eligible(sample, rule)) < 2:
        what = "answers and labels" if rule == "vote" else "labels"
        return f"The log cannot tell. Two peers or more need {what} on half its events."
    return ""


def _require_within_reach(sample: Sample, rule: str, budget: float) -> None:
    checks.number("budget", budget, 0, 1e12)
    assert sample.costs is not None
    costs = sample.costs[choosing.eligible(sample, rule)]
    if np.isnan(costs).any():
        raise InputError("a budget needs every peer's cost. Add costs, or leave the budget out.")
    if len(costs) and costs.min() > budget:
        raise InputError(
            f"the budget is {money(budget)}, and the cheapest peer costs {money(costs.min())}. "
            "Raise it."
        )
