"""ERRAND: which remembered facts are worth checking again. Pure functions, vectorised over items.

An item rests on atoms, which go stale unannounced. `tick` lets a step pass, `next_errand` says what
to do about it, and `observe` and `repair` take the results. `Revalidator` puts names on all this.
"""

from sigmamem_jax.revalidation.index import PROXY, REPAIR, RETEST, Terms
from sigmamem_jax.revalidation.scheduler import (
    Errand,
    State,
    in_service,
    init,
    next_errand,
    observe,
    pay,
    repair,
    staleness,
    tick,
    touch,
    wait,
)

__all__ = [
    "PROXY",
    "REPAIR",
    "RETEST",
    "Errand",
    "State",
    "Terms",
    "in_service",
    "init",
    "next_errand",
    "observe",
    "pay",
    "repair",
    "staleness",
    "tick",
    "touch",
    "wait",
]
