"""From seeds and a sweep to each run's settings."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from sigmamem_jax._base import checks
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.simulation.world import FLOATS

MAX_RUNS = 10_000
SWEEPABLE = ("decay", *FLOATS)
Sweep = Mapping[str, Iterable[float]]
Run = dict[str, Any]  # the swept settings and the seed


def runs(seed: int, seeds: int, sweep: Sweep) -> list[Run]:
    """Every combination. The seed changes fastest."""
    checks.count("seeds", seeds, high=MAX_RUNS)
    checks.count("seed", seed, 0, 2**31 - seeds)
    axes = {name: _values(name, values) for name, values in sweep.items()}
    axes["seed"] = range(seed, seed + seeds)
    if (count := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise InputError(f"this sweep has {count:,} runs or more. Keep it to {MAX_RUNS:,}.")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def without_decay(runs: list[Run]) -> tuple[list[Run], list[int]]:
    """The runs that still differ, and the place of each given run among them."""
    distinct: dict[tuple[tuple[str, Any], ...], int] = {}
    keys = (tuple(item for item in run.items() if item[0] != "decay") for run in runs)
    places = [distinct.setdefault(key, len(distinct)) for key in keys]
    return list(map(dict, distinct)), places


def described(settings: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {value:g}" for name, value in settings.items())


def _values(name: str, given: Any) -> Sequence[Any]:
    if name not in SWEEPABLE:
        raise InputError(
            f"{excerpt(name)} cannot be swept. Run once for each value, or choose from "
            f"{', '.join(SWEEPABLE)}."
        )
    values = list(itertools.islice(given, MAX_RUNS + 1)) if np.iterable(given) else [given]
    values = [value.item() if hasattr(value, "item") else value for value in values]
    if not values or not all(isinstance(value, Real) for value in values):
        raise InputError(f"the values of {name} are {excerpt(given)}. Give a list of numbers.")
    return list(dict.fromkeys(map(float, values)))
