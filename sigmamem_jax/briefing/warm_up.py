"""Compiling a briefing's programs ahead, on a scratch briefing of the same shape."""

import functools

from sigmamem_jax.briefing.claims import Source
from sigmamem_jax.briefing.revalidator import Revalidator
from sigmamem_jax.briefing.scheduler_arrays import SchedulerArrays, Shape, blank


@functools.cache
def warm_up(shape: Shape) -> None:
    """Any thread may call it, since it touches no briefing but its own."""
    scratch = Revalidator(step_seconds=1)
    registry = scratch._registry
    registry.arrays = SchedulerArrays(blank(*shape))
    scratch.add("first", "A fact.")
    scratch.add("second", "Another.")
    scratch.next_task(["first"])
    scratch.touched("first")
    scratch.receipt("first", stale=True)
    registry.aged_at -= 1
    for _ in range(50):  # Use makes the repair worth its cost.
        scratch.use("first")
        scratch.step(1.0)
    check = scratch.next_check()
    if check:
        scratch.release(check)
    scratch.repair("first", "A new fact.")
    scratch.admit("second", "Another.", [Source("one", 0.9)])
    scratch.summary()
