"""What each event is charged to a budget, and warnings about prices that cannot be right."""

import warnings
from collections.abc import Collection, Sequence

import numpy as np

from sigmamem_jax._base.texts import money
from sigmamem_jax.errors import NoPeerError, excerpt
from sigmamem_jax.online.event import Event, PeerValues
from sigmamem_jax.online.results import Estimates
from sigmamem_jax.online.roster import Roster, Serials
from sigmamem_jax.online.timeline import Timeline
from sigmamem_jax.policies.default import costs as pricing

_BUDGETS = 10 * pricing.OUTLIER  # a task that costs so many budgets is probably a mistake


def first_charges(
    roster: Roster, event: Event, names: Sequence[str], estimates: Estimates, budget: float
) -> PeerValues:
    """Charge each peer its quote, its list price or its expected cost, until one is reported."""

    def charge(name: str) -> float:
        cost = event.quotes.get(roster[name].serial, roster[name].cost)
        cost = estimates[name].cost if cost is None else cost
        return pricing.unpriced_cost(estimates.highest_cost(), budget) if cost is None else cost

    return {roster[name].serial: charge(name) for name in names}


def affordable(timeline: Timeline, event: Event, max_cost: float) -> Serials:
    """Return the event's peers that are expected to cost no more. An unpriced one is left out."""
    roster = timeline.roster
    slots = timeline.roster.slot_of[event.present]
    learned, factor = timeline.engine.expected_costs(event.length)
    expected = np.where(np.isnan(learned), max(factor, 1) * roster.listed_costs, learned)
    expected[roster.slot_of[list(event.quotes)]] = list(event.quotes.values())
    within = expected[slots] <= np.float32(max_cost)
    if not within.any():
        known = expected[slots][~np.isnan(expected[slots])]
        least = f"The cheapest is {money(known.min())}" if len(known) else "No cost is known"
        raise NoPeerError(
            f"no peer is expected to cost {money(max_cost)} or less on this task. {least}. Raise "
            "max_cost, or give this request's costs."
        )
    return event.present if within.all() else event.present[within]


def replaced(event: Event, costs: PeerValues) -> list[int]:
    """If another peer was paid for, the routed peers of which nothing is known were not called."""
    if costs.keys() <= set(event.asked):
        return []
    answered = () if event.answers is None else event.answers[0].tolist()
    return [p for p in event.asked if p not in {*event.labels, *event.costs, *answered}]


def recharge(event: Event, costs: PeerValues, released: Collection[int], budget: float) -> float:
    """Update the event's charges, and return how much more it owes. Any charge earns one budget."""

    def owed() -> float:
        return sum(event.charged.values()) - budget if event.charged else 0.0

    before = owed()
    event.charged = {p: cost for p, cost in event.charged.items() if p not in released} | costs
    return owed() - before


def is_absurd(cost: float, listed: float | None, budget: float | None) -> bool:
    usual = pricing.OUTLIER * listed if listed else _BUDGETS * (budget or 0)
    return 0 < usual < cost


def warn_of_absurd(roster: Roster, costs: PeerValues, budget: float) -> None:
    for serial, cost in costs.items():
        peer = roster.peers[roster.slot_of[serial]]
        if cost > _BUDGETS * budget and is_absurd(cost, peer.cost, budget):
            warnings.warn(
                f"peer {excerpt(peer.name)} is reported to have cost {money(cost)}, against a "
                f"budget of {money(budget)} a task. It is charged, so routes will be the cheapest "
                "until it is repaid. If it is a mistake, set the budget again, which clears "
                "the account.",
                stacklevel=4,
            )


def warn_of_unpriced(names: Sequence[str]) -> None:
    if names:
        warnings.warn(
            f"no cost is known for {excerpt(list(names), 200)}. Once asked, such a peer is taken "
            "to cost the most, and more than any budget. List its cost (0 is free) with costs= or "
            "update_peer, or report costs with feedback.",
            stacklevel=4,
        )
