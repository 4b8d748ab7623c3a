"""From seeds and a sweep to each run's settings, and to the runs that can share a program."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from sigmamem_jax._base import captured, checks
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.policies.own import Own
from sigmamem_jax.policies.registry import Entries, Entry
from sigmamem_jax.simulation.drawing import Plan
from sigmamem_jax.simulation.protocol import BaseWorld

MAX_RUNS = 10_000
OPTIONS = {"decay": float, "rank": int}  # of the built-in rules
_FIXED = ("events", "seed")  # fields of a world that no sweep sets
_NOT_SWEPT = ("accuracies.", "shifts.", "log.")  # and the insides of these

Sweep = Mapping[str, Iterable[float]] | Sequence[Mapping[str, float]]
Run = dict[str, Any]  # the swept settings and the seed


class Part(NamedTuple):
    """Rules and runs that share one compiled program."""

    rules: Entries
    runs: list[Run]  # without the settings that these rules do not read
    traced: list[str]  # the settings that may differ between those runs
    places: dict[int, int]  # from a run of the whole simulation to the one here that stands for it


def runs(seed: int, seeds: int, sweep: Sweep, world: BaseWorld, rules: Entries) -> list[Run]:
    """List the settings of each run. The seed changes fastest."""
    checks.count("seeds", seeds, high=MAX_RUNS)
    checks.count("seed", seed, 0, 2**31 - seeds)
    types = OPTIONS | _of_world(world)
    for name, entry in rules.items():
        own = captured.numbers(entry.rule)
        types = own | types | {f"{name}.{field}": kind for field, kind in own.items()}
    types.pop("seed", None)
    combinations = _grid(sweep, types) if isinstance(sweep, Mapping) else _listed(sweep, types)
    _require_few(len(combinations) * seeds)
    return [settings | {"seed": seed + i} for settings in combinations for i in range(seeds)]


def parts(world: BaseWorld, plan: Plan, rules: Entries, runs: list[Run]) -> list[Part]:
    """A rule runs once for all the values of a setting that it does not read."""
    first = runs[0]
    shared = dict[tuple[tuple[str, ...], str], dict[str, Entry]]()
    for name, entry in rules.items():
        its = {*of_world(world, first), *of_rule(world, rules, name, first), "seed"}
        key = tuple(setting for setting in first if setting in its), name * world.reacts
        shared.setdefault(key, {})[name] = entry
    if world.reacts:
        shared[(*of_world(world, first), "seed"), "ideal"] = {}
    found = []
    for (read, _), some in sorted(shared.items(), key=lambda item: -len(item[0][0])):
        traced = [name for name in read if _is_data(world, plan, some, name, first[name])]
        programs: dict[tuple[Any, ...], dict[tuple[Any, ...], list[int]]] = {}
        for i, run in enumerate(runs):
            distinct = programs.setdefault(tuple(run[n] for n in read if n not in traced), {})
            distinct.setdefault(tuple(run[name] for name in read), []).append(i)
        for distinct in programs.values():
            places = {i: place for place, same in enumerate(distinct.values()) for i in same}
            own = [dict(zip(read, values, strict=True)) for values in distinct]
            found.append(Part(some, own, traced, places))
    return found


def of_world(world: BaseWorld, run: Run) -> Run:
    return {name: value for name, value in run.items() if name in _of_world(world)}


def of_rule(world: BaseWorld, rules: Entries, name: str, run: Run) -> dict[str, str]:
    """From each setting that this rule reads to its field.

    A bare name is the world's if the world has it, or else the built-in rules' if one of those
    reads it. Only otherwise is it the field of a user's rule.
    """
    entry = rules[name]
    free = [setting for setting in run if setting not in (*_of_world(world), "seed")]
    if not entry.rule:
        return {setting: setting for setting in free if setting in _of_builtin(entry)}
    taken = {option for other in rules.values() for option in _of_builtin(other)}
    own = captured.numbers(entry.rule)
    settings = {field: field for field in own if field in free and field not in taken}
    settings |= {field: f"{name}.{field}" for field in own if f"{name}.{field}" in free}
    return {setting: field for field, setting in settings.items()}


def notes(world: BaseWorld, rules: Entries, run: Run) -> list[str]:
    """For each bare name that could be the field of a user's rule or another's, which it is."""
    found = []
    for name, entry in rules.items():
        read = of_rule(world, rules, name, run)
        for field in captured.numbers(entry.rule):
            if field == "seed" or field not in run or f"{name}.{field}" in run:
                continue
            if field not in read:
                owner = "the world's" if field in _of_world(world) else "the built-in rules'"
                found.append(
                    f"The sweep of {field} sets {owner}, and leaves that of {name} alone. To vary "
                    f"that too, sweep {name}.{field}."
                )
            elif field in OPTIONS:
                found.append(
                    f"No built-in rule here reads {field}, so its sweep sets that of {name}. "
                    f"To say so, sweep {name}.{field}."
                )
    return found


def described(settings: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {shown(value)}" for name, value in settings.items())


def shown(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:g}"


def _of_world(world: BaseWorld) -> dict[str, type]:
    numbers = captured.numbers(world).items()
    return {n: kind for n, kind in numbers if not n.startswith(_NOT_SWEPT) and n not in _FIXED}


def _of_builtin(entry: Entry) -> set[str]:
    return OPTIONS.keys() & entry.reads.split()


def _is_data(world: BaseWorld, plan: Plan, rules: Entries, setting: str, value: float) -> bool:
    """A float that Python code branches on is not: it is compiled in, once for each value."""
    if setting == "seed" or not isinstance(value, float):
        return setting == "seed"
    if setting in _of_world(world):
        return setting in plan.traced
    for name, entry in rules.items():
        field = of_rule(world, rules, name, {setting: value}).get(setting)
        if field and isinstance(entry.running, Own) and field not in entry.running.data:
            return False
    return True


def _grid(sweep: Mapping[str, Any], types: Mapping[str, type]) -> list[Run]:
    axes = [list(dict.fromkeys(_values(name, given, types))) for name, given in sweep.items()]
    _require_few(math.prod(map(len, axes)))
    return [dict(zip(sweep, values, strict=True)) for values in itertools.product(*axes)]


def _listed(sweep: Any, types: Mapping[str, type]) -> list[Run]:
    """Check a list of settings. One that is given twice runs once."""
    given = list(itertools.islice(sweep, MAX_RUNS + 1)) if np.iterable(sweep) else []
    if not given or not all(isinstance(settings, Mapping) for settings in given):
        raise InputError(
            f'sweep is {excerpt(sweep)}. Give a dict, as in {{"peers": [10, 100]}}, or a list of '
            f'them, as in [{{"peers": 10}}, {{"peers": 100}}].'
        )
    names = list(given[0])
    for place, settings in enumerate(given):
        if set(settings) != set(names):
            raise InputError(
                f"sweep[{place}] sets {excerpt(list(settings))}, and sweep[0] sets "
                f"{excerpt(names)}. Give each the same settings."
            )
    columns = [_values(name, [settings[name] for settings in given], types) for name in names]
    rows = dict.fromkeys(zip(*columns, strict=True)) or [()]
    return [dict(zip(names, values, strict=True)) for values in rows]


def _require_few(count: int) -> None:
    if count > MAX_RUNS:
        raise InputError(f"this sweep has {count:,} runs or more. Keep it to {MAX_RUNS:,}.")


def _values(name: str, given: Any, types: Mapping[str, type]) -> Sequence[Any]:
    if name not in types:
        raise InputError(
            f"{excerpt(name)} cannot be swept. Run once for each value, or choose from these "
            f"fields of the world's and the rules' dataclasses: {', '.join(types)}."
        )
    values = list(itertools.islice(given, MAX_RUNS + 1)) if np.iterable(given) else [given]
    values = [value.item() if getattr(value, "size", None) == 1 else value for value in values]
    if not values or not all(isinstance(value, Real) for value in values):
        raise InputError(f"the values of {name} are {excerpt(given)}. Give a list of numbers.")
    whole = types[name] is int and all(float(value).is_integer() for value in values)
    return list(map(int if whole else float, values))
