"""Events come in periods of 32, and a rule is refreshed at the end of each."""

from collections.abc import Callable
from typing import Any

import jax

from sigmamem_jax._base import pytrees
from sigmamem_jax.policies.rule import PERIOD

Run = Callable[[Any, Any], tuple[Any, Any]]  # from a state and some rows of events


def is_due(events: Any) -> Any:
    """Whether a rule is refreshed after so many events."""
    return events % PERIOD == 0


def by_periods(refresh: Callable[[Any], Any], run: Run, state: Any, rows: Any) -> tuple[Any, Any]:
    """Call `run` on each period of the rows, and refresh after each whole one.

    The rows begin a period, and may end within one.
    """

    def period(state: Any, rows: Any) -> tuple[Any, Any]:
        state, decided = run(state, rows)
        return refresh(state), decided

    count = len(jax.tree.leaves(rows)[0])
    whole = count - count % PERIOD
    if not whole:
        return run(state, rows)
    if count == PERIOD:
        return period(state, rows)
    state, decided = pytrees.scan_groups(PERIOD, period, state, pytrees.rows(rows, slice(whole)))
    if whole == count:
        return state, decided
    state, rest = run(state, pytrees.rows(rows, slice(whole, None)))
    return state, pytrees.joined(decided, rest)
