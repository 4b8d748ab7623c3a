"""From named sources, or a memory's vote, to whether a claim is admitted."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import jax
import numpy as np

from sigmamem_jax._base import checks
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.online import Vote
from sigmamem_jax.revalidation import admission


class Source(NamedTuple):
    """Someone who asserts a claim, or denies it.

    Args:
        name: who it is.
        reliability: the probability that what it says is so.
        lineage: sources that have the same one count once.
        kind: such as "test run", which a `Revalidator` may trust.
        asserts: False if it denies the claim.
    """

    name: str
    reliability: float
    lineage: str | None = None
    kind: str | None = None
    asserts: bool = True


class Admission(NamedTuple):
    """What `admit` found. It is true if the claim was admitted.

    Attributes:
        admitted: that same answer.
        confidence: the probability that the claim is true.
        lineages: how many independent sources assert it.
        why: the reason, as a sentence.
    """

    admitted: bool
    confidence: float
    lineages: int
    why: str

    def __bool__(self) -> bool:
        return self.admitted


def judged(support: Vote | Iterable[Source], trusted: Collection[str], bar: float) -> Admission:
    """In a vote, a peer's kind is its name or its lineage."""
    if isinstance(support, Vote):
        confidence, lineages = support.confidence, len(support.lineages)
        vouching = [name for name in (*support.supporters, *support.lineages) if name in trusted]
    else:
        sources = _checked(support)
        confidence, lineages = _weighed(sources)
        vouched = [one for one in sources if one.asserts and one.kind in trusted]
        if denial := next((s for s in sources if not s.asserts and s.kind in trusted), None):
            return Admission(False, confidence, lineages, f"A trusted {denial.kind} denies it.")
        if vouched:  # even odds are no evidence, and must not raise it
            confidence = max([confidence * (confidence > 0.5), *(s.reliability for s in vouched)])
        vouching = [str(one.kind) for one in vouched]
    admitted = bool(admission.admits(confidence, lineages, bool(vouching), bar))
    why = (
        f"Its source {vouching[0]} is trusted."
        if vouching
        else f"Independent sources: {lineages}, of {admission.MIN_LINEAGES} needed. Confidence: "
        f"{confidence:.0%}, of {bar:.0%} needed."
    )
    return Admission(admitted, confidence, lineages, why)


def _checked(given: Iterable[Source]) -> list[Source]:
    sources = list(given) if isinstance(given, Iterable) else [given]
    for one in sources:
        if not isinstance(one, Source):
            raise InputError(f"a source is {excerpt(one)}. Give a Vote, or a list of Source.")
        checks.number(f"the reliability of {excerpt(one.name)}", one.reliability, 0, 1)
    return sources


def _weighed(sources: list[Source]) -> tuple[float, int]:
    size, roots = max(8, 1 << len(sources).bit_length()), dict[str, int]()
    stances, reliabilities = np.zeros((2, 1, size), np.float32)
    lineages = np.zeros(size, np.int32)
    for i, one in enumerate(sources):
        stances[0, i], reliabilities[0, i] = 1 if one.asserts else -1, one.reliability
        lineages[i] = roots.setdefault(one.lineage or one.name, len(roots))
    confidence, count = admission.support(*jax.device_put((stances, reliabilities, lineages)))
    return float(confidence[0]), int(count[0])
