"""From named sources, or a memory's vote, to whether a claim is admitted."""

import itertools
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from sigmamem_jax._base import checks
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.online import Vote
from sigmamem_jax.revalidation import admission

_KEPT_TEXTS, _KEPT_SOURCES = 16, 256  # of one item, and of one text
_FADED = 0.505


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


class Statement(NamedTuple):
    source: Source
    age: int  # the briefing's, when it was made
    outdated: bool = False  # by a later version, or by a finding that the item is stale


class Incumbent(NamedTuple):
    """The version that a claim would replace."""

    text: str
    validity: float


@dataclass
class Claims:
    """All that sources have said of one item: text → source's name → its last statement."""

    by_text: dict[str, dict[str, Statement]] = field(default_factory=dict)

    def outdate(self, texts: Iterable[str]) -> None:
        for said in (self.by_text.get(text, {}) for text in texts):
            said |= {
                n: one._replace(outdated=True) for n, one in said.items() if one.source.asserts
            }

    def standing(self, text: str, age: int, drift: float) -> list[Source]:
        """A statement fades toward even odds as fast as a fact is expected to drift."""
        faded = (
            source._replace(
                reliability=0.5 + (source.reliability - 0.5) * (1 - drift) ** (age - made)
            )
            for source, made, outdated in self.by_text.get(text, {}).values()
            if not outdated
        )
        return [source for source in faded if source.reliability > _FADED]

    def news(
        self,
        text: str,
        sources: list[Source],
        incumbent: Incumbent | None,
        trusted: Collection[str],
    ) -> list[Source]:
        """Those that are not repeating what has since been superseded."""
        if incumbent is None:
            return sources
        said = self.by_text.get(text, {})
        backers = self.by_text.get(incumbent.text, {})

        def is_news(one: Source) -> bool:
            if not (one.asserts and one.name in said and said[one.name].outdated):
                return True
            if text == incumbent.text:
                return one.kind in trusted
            changed_its_mind = one.name in backers and backers[one.name].source.asserts
            return changed_its_mind or incumbent.validity < 0.5

        return list(filter(is_news, sources))

    def hear(self, text: str, sources: list[Source], age: int, trusted: Collection[str]) -> None:
        """A trusted source's word replaces the contrary words that came before it."""
        said = self.by_text[text] = self.by_text.pop(text, {})
        for one in sources:
            said.pop(one.name, None)
            if one.kind in trusted:
                said |= {
                    n: s._replace(outdated=True)
                    for n, s in said.items()
                    if s.source.asserts != one.asserts
                }
            for other in self.by_text.values():
                if one.asserts and one.name in other and other[one.name].source.asserts:
                    other[one.name] = other[one.name]._replace(outdated=True)
        said |= {s.name: Statement(s, age) for s in sources if s.asserts or s.kind in trusted}
        keep_last(said, _KEPT_SOURCES)
        keep_last(self.by_text, _KEPT_TEXTS)


def keep_last(mapping: dict[str, Any], count: int) -> None:
    for key in list(itertools.islice(mapping, max(len(mapping) - count, 0))):
        del mapping[key]


def judged(
    new: list[Source], earlier: list[Source], trusted: Collection[str], bar: float
) -> Admission:
    """On its support alone. Only a trusted source that speaks now can vouch for it."""
    sources = [*new, *earlier]
    confidence, lineages = weighed(sources)
    denial = next((s for s in sources if not s.asserts and s.kind in trusted), None)
    if denial:
        return Admission(False, confidence, lineages, f"A trusted {denial.kind} denies it.")
    vouched = [one for one in new if one.kind in trusted]
    if vouched:
        # Even odds are no evidence, and must not raise it.
        confidence = max([confidence * (confidence > 0.5), *(s.reliability for s in vouched)])
        return Admission(True, confidence, lineages, f"Its source {vouched[0].kind} is trusted.")
    why = (
        f"Independent sources: {lineages}, of {admission.MIN_LINEAGES} needed. Confidence: "
        f"{confidence:.0%}, of {bar:.0%} needed."
    )
    return Admission(
        bool(admission.admits(confidence, lineages, False, bar)), confidence, lineages, why
    )


def sources_of(given: Vote | Iterable[Source], trusted: Collection[str]) -> list[Source]:
    """A vote's lineages share its log-odds equally. A peer's kind is its name or its lineage."""
    if isinstance(given, Vote):
        if given.confidence is None:
            raise InputError(
                "this vote has no confidence, since its rule gave none. Give its sources instead."
            )
        kind = next(
            (name for name in (*given.supporters, *given.lineages) if name in trusted), None
        )
        odds = (given.confidence / max(1 - given.confidence, 1e-9)) ** (
            1 / max(len(given.lineages), 1)
        )
        return [Source(name, odds / (1 + odds), name, kind) for name in given.lineages]
    sources = list(given) if isinstance(given, Iterable) else [given]
    for one in sources:
        if not isinstance(one, Source):
            raise InputError(f"a source is {excerpt(one)}. Give a Vote, or a list of Source.")
        checks.number(f"the reliability of {excerpt(one.name)}", one.reliability, 0, 1)
    return [
        one._replace(
            name=str(one.name), reliability=float(one.reliability), asserts=bool(one.asserts)
        )
        for one in sources
    ]


def weighed(sources: list[Source]) -> tuple[float, int]:
    size = max(8, 1 << len(sources).bit_length())
    roots = dict[str, int]()
    stances, reliabilities = np.zeros((2, 1, size), np.float32)
    lineages = np.zeros(size, np.int32)
    for i, one in enumerate(sources):
        stances[0, i] = 1 if one.asserts else -1
        reliabilities[0, i] = one.reliability
        lineages[i] = roots.setdefault(one.lineage or one.name, len(roots))
    confidence, count = admission.support(*jax.device_put((stances, reliabilities, lineages)))
    return confidence.item(), count.item()
