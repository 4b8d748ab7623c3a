"""What a memory has gained and saved against its baseline, from terms that are summed over events.

Both estimates are doubly robust. Each event starts from what was expected of the baseline. Where
the baseline was drawn with probability s, its surprise is added, divided by s.
"""

import math
from typing import Any, NamedTuple

from sigmamem_jax._base import statistics
from sigmamem_jax.online.event import Event

_MIN_EVENTS = 30
_UNKNOWN = dict.fromkeys(statistics.Interval._fields)


class GainTerms(NamedTuple):
    """A store keeps their sums in this order, so only ever add to the end."""

    count: float = 0  # type: ignore[assignment]
    gain: float = 0
    square: float = 0
    surprise: float = 0  # the square of the label less the baseline's forecast
    spread: float = 0  # the variance of the gain, in units of that
    departures: float = 0


class SavingTerms(NamedTuple):
    """A store keeps their sums in this order, so only ever add to the end."""

    count: float = 0  # type: ignore[assignment]
    spent: float = 0
    baseline_cost: float = 0
    variance: float = 0  # of that, as its surprises show it
    spread: float = 0  # the same, in units of a relative surprise's square
    unseen: float = 0  # the expected cost, where the baseline had no chance and gave no cost
    reports: float = 0  # of the baseline's cost
    surprise: float = 0  # the square of such a cost less the expected one
    expectation: float = 0  # and the square of the expected one


def gain_terms(event: Event) -> GainTerms:
    choice = event.choice
    if not choice or choice.baseline is None or choice.answering not in event.labels:
        return GainTerms()
    label = event.labels[choice.answering]
    share = choice.baseline_propensity
    is_drawn = 0 < share < 1
    theirs = choice.baseline_probability
    if choice.peer == choice.baseline or not is_drawn:
        if choice.baseline not in event.labels:
            return GainTerms()
        theirs += (event.labels[choice.baseline] - theirs) / (share if is_drawn else 1)
    return GainTerms(
        count=1,
        gain=label - theirs,
        square=(label - theirs) ** 2,
        surprise=(label - choice.baseline_probability) ** 2,
        spread=(1 - share) / share if is_drawn else 0,
        departures=choice.answering != choice.baseline,
    )


def gain(sums: GainTerms) -> dict[str, Any]:
    """With too few labels, or none of a route that left the baseline, it is unknown."""
    found: dict[str, Any] = {"graded": int(sums.count)}
    if sums.count < _MIN_EVENTS or not sums.departures:
        return found | _UNKNOWN
    # Labels of the baseline are rare and heavy, so their variance is also taken from its model.
    expected = sums.spread * (sums.surprise + 1) / (sums.count + 4)
    interval = statistics.from_sums(sums.count, sums.gain, sums.square, max(expected, 2))
    return found | interval.within(-1, 1)._asdict()


def saving_terms(event: Event) -> SavingTerms:
    """An event counts once the cost of every call is reported or can be expected."""
    choice = event.choice
    if not choice or choice.baseline is None or not choice.expected or event.is_void:
        return SavingTerms()
    paid = _paid(event)
    reported = event.costs.get(choice.baseline)
    expected = reported if choice.baseline_cost is None else choice.baseline_cost
    if expected is None or None in paid:
        return SavingTerms()
    spent = sum(filter(None, paid)) + event.notes.overhead
    terms = SavingTerms(count=1, spent=spent, baseline_cost=expected)
    surprise = 0.0 if reported is None else reported - expected
    if reported is not None:
        terms = terms._replace(reports=1, surprise=surprise**2, expectation=expected**2)

    share = choice.baseline_propensity
    if 0 < share < 1:
        weighted = surprise / share if choice.peer == choice.baseline else 0.0
        return terms._replace(
            baseline_cost=expected + weighted,
            variance=weighted**2 * (1 - share),
            spread=expected**2 * (1 - share) / share,
        )
    if reported is None and choice.peer != choice.baseline:
        return terms._replace(spread=expected**2, unseen=expected)
    return terms._replace(baseline_cost=expected + surprise)


def saving(sums: SavingTerms) -> dict[str, Any]:
    """Give the share of what the baseline would have cost that was not spent."""
    if sums.count < _MIN_EVENTS or sums.baseline_cost <= 0:
        return _UNKNOWN | {"spent": None, "baseline_cost": None}
    relative = sums.surprise / sums.expectation if sums.expectation else 0.0
    modelled = relative * (sums.spread + sums.unseen**2 / max(sums.reports, 1))
    # The interval is even in the logarithm, since a sum of costs is skewed.
    error = statistics.Z * math.sqrt(max(sums.variance, modelled)) / sums.baseline_cost
    factor = math.exp(min(error, 10))
    ratio = sums.spent / sums.baseline_cost
    interval = statistics.Interval(1 - ratio, 1 - ratio * factor, 1 - ratio / factor)
    return interval._asdict() | {"spent": sums.spent, "baseline_cost": sums.baseline_cost}


def _paid(event: Event) -> list[float | None]:
    """List the cost of each call. A peer that was only graded, or was released, was not called."""
    assert event.choice is not None
    expected = dict(event.choice.expected)
    planned = [peer for peer in event.asked if peer in expected or peer in event.costs]
    # If the routed peer was replaced by another, that one is known by its cost alone.
    called = planned if event.choice.peer in event.asked else {*planned, *event.costs}
    return [event.costs.get(peer, expected.get(peer)) for peer in called]
