"""From a part of a simulation to its compiled programs and their inputs.

The built-in rules that were named share one program. Each rule that was given as an object has its
own, so that editing it compiles no other rule again.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from sigmamem_jax._base import captured, checks
from sigmamem_jax._base.captured import Captured
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.policies import programs, registry
from sigmamem_jax.policies.registry import Entries, Lineup, Options
from sigmamem_jax.policies.rule import Decisions, Rule
from sigmamem_jax.runtime.projector import COMPONENTS
from sigmamem_jax.runtime.sparse import Dense, Sparse
from sigmamem_jax.simulation import drawing, sizing, sweeps
from sigmamem_jax.simulation.batching import Runs
from sigmamem_jax.simulation.devices import Devices, mesh_of
from sigmamem_jax.simulation.drawing import Plan
from sigmamem_jax.simulation.placing import Placing
from sigmamem_jax.simulation.program import Inputs, Program, key_of
from sigmamem_jax.simulation.protocol import BaseWorld, Event
from sigmamem_jax.simulation.sweeps import Part, Run
from sigmamem_jax.simulation.totals import Counting

Metrics = Mapping[str, Callable[[Event, Decisions], Any]]


class Job(NamedTuple):
    program: Program
    runs: Runs
    sources: dict[str, tuple[int, str]]  # for each name, its rule's place here and its decision

    @property
    def keys(self) -> dict[str, str]:
        """For each name, its key in the program's totals."""
        return {name: key_of(*source) for name, source in self.sources.items()}


def prepare(
    world: BaseWorld,
    part: Part,
    options: Options,
    metrics: Metrics,
    devices: Devices,
    checkpoint_every: int | None = None,
    counts_calls: bool = False,
) -> list[Job]:
    """Check everything, and make nothing large."""
    mesh = mesh_of(devices)
    worlds = [captured.changed(world, sweeps.of_world(world, run)) for run in part.runs]
    rank = part.runs[0].get("rank", options.rank)
    plan, _ = Plan.of(worlds[0], mesh.size, rank or COMPONENTS)
    world_data = [plan.data_of(one) for one in worlds]
    lineups = _lineups(world, part, replace(options, rank=rank), worlds[0].peers)
    rules = [[in_slots(rule, plan.world) for rule in lineup.rules] for lineup in lineups]
    for name, place, _ in lineups[0].sources:
        if isinstance(rules[0][place], Dense) and not part.rules[name].rule:
            raise dense_builtin()

    block = sizing.block_size(plan, len(part.runs))
    longest = checkpoint_every or world.events + block
    blocks = sizing.blocks_a_call(plan, len(part.runs), block, longest)
    sizing.require_room(plan, mesh, block, rules[0], len(part.runs))
    measures = _captured(metrics, worlds[0])
    placing = Placing(mesh, plan.world.peers, plan.padded)
    jobs = []
    for places in _groups(lineups[0], part.rules):
        sources = {
            name: (places.index(place), output)
            for name, place, output in lineups[0].sources
            if place in places
        }
        kinds = {key_of(*source): part.rules[name].kind for name, source in sources.items()}
        counting = Counting(tuple(sorted(kinds.items())), measures, counts_calls)  # type: ignore[arg-type]
        inputs = [
            Inputs(np.int32(run["seed"]), data, [of_run[place] for place in places])
            for run, data, of_run in zip(part.runs, world_data, rules, strict=True)
        ]
        jobs.append(Job(Program(plan, counting, placing, block, blocks), Runs.of(inputs), sources))
    return jobs


def in_slots(rule: Rule, world: BaseWorld) -> Rule:
    """Adapt the rule to a world whose events have a column for each slot, if this one's do."""
    if not world._slots():
        return rule
    chosen = world.feedback == "chosen"
    return Sparse(rule, chosen) if rule.may_be_sparse else Dense(rule, chosen, world.peers)


def dense_builtin() -> InputError:
    return InputError(
        "exploring, a baseline and a cascade depend on every peer's state, so they cannot run "
        "in a world that sets present. Use full feedback, or the rules paper_route and beta."
    )


def given_rule(world: BaseWorld, part: Part, name: str, run: Run) -> Rule:
    """Return a rule that was given as an object, with this run's settings."""
    return captured.changed(part.rules[name].rule, _changes(world, part, name, run))  # type: ignore[no-any-return]


def swept_floats(world: BaseWorld, part: Part, name: str) -> dict[str, float]:
    """Return the fields of a rule that may differ between the part's runs, as in the first."""
    read = sweeps.of_rule(world, part.rules, name, part.runs[0])
    return {field: part.runs[0][key] for key, field in read.items() if key in part.traced}


def _changes(world: BaseWorld, part: Part, name: str, run: Run) -> dict[str, Any]:
    read = sweeps.of_rule(world, part.rules, name, run)
    return {field: run[setting] for setting, field in read.items()}


def _lineups(world: BaseWorld, part: Part, options: Options, peers: int) -> list[Lineup]:
    """Make each run's rules, which so check their values. A user's code is traced at most once."""
    given = [name for name, entry in part.rules.items() if entry.rule]
    first = {}
    for name in given:
        rule = given_rule(world, part, name, part.runs[0])
        entry = part.rules[name]
        is_traced = peers == world.peers and rule is entry.rule
        first[name] = entry.running if is_traced else programs.runnable(rule, peers)
    apart = [name for name in given if _changes(world, part, name, part.runs[0])]

    def lineup(run: Run) -> Lineup:
        entries = dict(part.rules)
        of_builtins: dict[str, Any] = {}
        for name in part.rules:
            if name in given:
                running = programs.with_data_of(first[name], given_rule(world, part, name, run))  # type: ignore[arg-type]
                entries[name] = entries[name]._replace(running=running)
            else:
                of_builtins |= _changes(world, part, name, run)
        return registry.lineup(entries, replace(options, **of_builtins), apart)

    return [lineup(run) for run in part.runs]


def _groups(lineup: Lineup, entries: Entries) -> list[list[int]]:
    """Return the places of the rules in each program. With no rule, one program runs `ideal`."""
    named = sorted({place for name, place, _ in lineup.sources if not entries[name].rule})
    given = [[place] for place in range(len(named), len(lineup.rules))]
    return [named, *given] if named or not given else given


def _captured(metrics: Metrics, world: BaseWorld) -> tuple[tuple[str, Captured], ...]:
    def use(metric: Any, name: str, event: Event) -> Any:
        value = metric(event, Decisions(event.domain, event.chance))  # type: ignore[arg-type]
        checks.shape(f"what the metric {excerpt(name)} returns", value)
        return value

    if not isinstance(metrics, Mapping) or not all(
        isinstance(name, str) and callable(metric) for name, metric in metrics.items()
    ):
        raise InputError(
            f"metrics is {excerpt(metrics)}. Give a dict, from a name to a function of an event "
            "and a decision."
        )
    event = jax.eval_shape(lambda: drawing.first_event(world)) if metrics else None
    return tuple(
        (name, captured.capture(metric, {}, lambda m, e, name=name: use(m, name, e), event))
        for name, metric in metrics.items()
    )
