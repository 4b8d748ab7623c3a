"""`simulate`: from settings to compiled programs, and from their sums to a result."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from sigmamem_jax._base import captured, checks
from sigmamem_jax._base.captured import Captured
from sigmamem_jax._base.folders import Folder, local
from sigmamem_jax._base.progress import Listener, counter
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.kernels import dispatch
from sigmamem_jax.kernels.precision import in_32_bits
from sigmamem_jax.policies import registry
from sigmamem_jax.policies.default.safeguards import Baseline
from sigmamem_jax.policies.own import Own
from sigmamem_jax.policies.paper import Paper
from sigmamem_jax.policies.registry import Entries, Lineup, Options, Rules
from sigmamem_jax.policies.rule import Decisions, Rule
from sigmamem_jax.runtime.projector import COMPONENTS
from sigmamem_jax.runtime.sparse import Dense, Sparse
from sigmamem_jax.simulation import drawing, loop, sizing, sweeps
from sigmamem_jax.simulation.devices import Devices, mesh_of, name_of
from sigmamem_jax.simulation.drawing import Plan
from sigmamem_jax.simulation.program import Program, Runs
from sigmamem_jax.simulation.protocol import BaseWorld, Event
from sigmamem_jax.simulation.result import Simulation
from sigmamem_jax.simulation.sweeps import Part, Run, Sweep
from sigmamem_jax.simulation.world import World

if TYPE_CHECKING:
    from sigmamem_jax.simulation.checkpoints import Checkpoints

_ALWAYS = ("best_fixed", "ideal")  # reported, whatever is asked for
_FOLDERS = ("checkpoints", "checkpoints-of-others")

Metrics = Mapping[str, Callable[[Event, Decisions], Any]]


@in_32_bits
def simulate(
    world: BaseWorld | Folder = "steady",
    *,
    rules: Rules = "all",
    rank: int | None = None,
    decay: float | None = None,
    baseline: int | None = None,
    max_loss: float = 0.01,
    new_peer_share: float | None = None,
    confidence: float | None = None,
    seed: int = 0,
    seeds: int = 1,
    sweep: Sweep | None = None,
    metrics: Metrics | None = None,
    keep_states: bool = False,
    devices: Devices = None,
    out: Folder | None = None,
    checkpoint_every: int | None = None,
    progress: Listener | None = None,
) -> Simulation:
    """Run rules on a simulated pool. Each starts empty, and decides before it learns.

    Args:
        world: a `World` or any other `BaseWorld`, a preset's name, or a TOML file.
        rules: as in `evaluate`, where `ideal` stands for `oracle`.
        rank: of every built-in rule; by default as in `evaluate`.
        decay: of the published rules.
        baseline: as in `evaluate`, by the peer's index.
        max_loss: as in `evaluate`.
        new_peer_share: as in `evaluate`.
        confidence: as in `evaluate`.
        seed: draws the pool and its events.
        seeds: how many to run, from `seed` on.
        sweep: from a setting to its values. A setting is `decay`, `rank`, a number among the
            world's fields such as `peers`, or a field of your own rule such as `mine.rate`. Every
            combination runs with every seed. A bare name that the world or a built-in rule reads
            is theirs alone.
        metrics: from a name to a JAX function of one `Event` and one rule's `Decisions` on it,
            which returns a number. An event on which nobody was chosen counts as 0.
        keep_states: keep each rule's final state, for `Simulation.states` and `spectrum`.
        devices: how many, which ones, or a mesh; by default all. The peers are split among them.
        out: a folder for checkpoints. The same call resumes from it, on any devices.
        checkpoint_every: so many events; by default a tenth of them.
        progress: called with a `Progress` now and then.

    Example:
        world = World(peers=1000, events=2000, drift=0.2)
        print(simulate(world, rules="paper_route", sweep={"decay": [0.9, 0.999]}))
    """
    world = drawing.as_world(world)
    running, notes = entries(rules, world)
    settings = sweeps.runs(seed, seeds, sweep or {}, world, running)
    _check_options(world, running, settings[0], decay, rank)
    notes += sweeps.notes(world, running, settings[0])
    every = max(world.events // 10, 1) if checkpoint_every is None else checkpoint_every
    checks.count("checkpoint_every", every)
    guards = {"baseline": baseline, "new_peer_share": new_peer_share, "confidence": confidence}
    registry.require_used(running, **guards)
    checks.number("max_loss", max_loss, 0, 1)
    if baseline is not None:
        checks.count(
            "baseline", baseline, 0, min(run.get("peers", world.peers) for run in settings) - 1
        )
    held = None if baseline is None else Baseline(baseline, float(max_loss))
    options = Options(world.feedback == "chosen", decay, rank)
    options = replace(options, baseline=held, new_peer_share=new_peer_share, confidence=confidence)

    identity = world._plain() | {"rules": list(running), "rank": rank, "decay": decay}
    identity |= guards | {"baseline": held, "keep_states": bool(keep_states) or None}
    cascades = bool(registry.name_of("cascade", running))
    parts, ready = sweeps.parts(world, running, settings), []
    for i, part in enumerate(parts):
        saving = 1 if keep_states else every if out else None  # the last call must end exactly
        program, runs = prepare(world, part, options, metrics or {}, devices, saving, cascades)
        folder = out and local(out) / (_FOLDERS[i] if i < 2 else f"checkpoints-{i}")
        ready.append((program, runs, _checkpoints(folder, identity, part, program, runs, rules)))
    doubts = registry.doubts(running, world.peers)
    for doubt in doubts.values():
        warnings.warn(doubt, stacklevel=3)
        notes.append(doubt)

    clocks = [store.clock if store else 0 for _, _, store in ready]
    advance = counter(progress, "simulate", len(ready) * world.events, sum(clocks))
    outcomes: list[dict[str, loop.Outcome]] = [{} for _ in settings]
    left = (world.events - min(clocks)) * len(settings)
    speed = loop.Speed(name_of(program.mesh), dispatch.backend(), left)
    for part, (program, runs, store) in zip(parts, ready, strict=True):
        found, speed = loop.run(program, runs, store, every, advance, keep_states, speed)
        for i, place in part.places.items():
            outcomes[i] |= found[place]
    return Simulation(
        world, settings, program.spacing, running, outcomes, speed, min(clocks), notes, [*doubts]
    )


def entries(rules: Rules, world: BaseWorld) -> tuple[Entries, list[str]]:
    """The rules that can run in this world, and notes on the others."""
    asked = registry.entries(rules, world.peers, _ALWAYS, ())
    for name, entry in asked.items():
        if (name in _ALWAYS or entry.builtin in _ALWAYS) and name != entry.builtin:
            raise InputError(
                f"best_fixed and ideal are always reported, under those names. Leave out "
                f"{excerpt(name)}, or give a rule of your own another name."
            )
    asked = {name: entry for name, entry in asked.items() if name not in _ALWAYS}
    chosen = world.feedback == "chosen"
    running, notes = registry.runnable(asked, drawing.gives_answers(world), chosen)
    if not running:
        raise InputError(
            "none of these rules can run: votes need full feedback and a world with answers, and "
            "best_fixed and ideal only accompany others. Ask for a route."
        )
    return running, notes


def prepare(
    world: BaseWorld,
    part: Part,
    options: Options,
    metrics: Metrics,
    devices: Devices,
    checkpoint_every: int | None = None,
    counts_calls: bool = False,
) -> tuple[Program, Runs]:
    """Everything is checked, and nothing large is made."""
    mesh, count = mesh_of(devices), len(part.runs)
    worlds = [captured.changed(world, sweeps.of_world(world, run)) for run in part.runs]
    swept = [name for name in sweeps.of_world(world, part.runs[0]) if name in part.traced]
    rank = part.runs[0].get("rank", options.rank)
    plan, floats = Plan.of(worlds, swept, mesh.size, rank or COMPONENTS)
    lineup = _lineup(worlds[0], part, replace(options, rank=rank))
    if world._slots():
        lineup = replace(lineup, rules=[_in_slots(rule, plan) for rule in lineup.rules])

    block = sizing.block_size(plan, count)
    blocks = sizing.blocks_a_call(plan, count, block, checkpoint_every or world.events + block)
    routes = tuple(name for name, entry in part.rules.items() if entry.kind == "route")
    program = Program(
        plan, routes, _captured(metrics, worlds[0]), mesh, block, blocks, counts_calls
    )
    sizing.require_room(program, jax.tree.map(lambda x: x[0], lineup.rules), count)
    seeds: Any = np.array([run["seed"] for run in part.runs], np.int32)
    return program, Runs(seeds, floats, lineup)


def _lineup(world: BaseWorld, part: Part, options: Options) -> Lineup:
    """Every leaf has a leading axis of runs."""
    running, values = dict(part.rules), dict[str, Any]()
    for name, entry in part.rules.items():
        read = sweeps.of_rule(world, part.rules, name, part.runs[0])
        traced = {field: setting for setting, field in read.items() if setting in part.traced}
        values[name] = {
            f: np.array([r[s] for r in part.runs], np.float32) for f, s in traced.items()
        }
        for run in reversed(part.runs):  # each is made, so that it checks its values
            changes = {field: run[setting] for setting, field in read.items()}
            made = captured.changed(entry.rule or options, changes)
        if entry.rule:
            running[name] = entry._replace(rule=made)
    lineup = registry.lineup(running, options, world.peers, jax.tree.map(lambda x: x[0], values))
    lineup = jax.tree.map(lambda leaf: np.stack([leaf] * len(part.runs)), lineup)
    for name, place, _ in lineup.sources:
        if isinstance(rule := lineup.rules[place], Own | Paper) and values[name]:
            fields = {"floats": values[name]} if isinstance(rule, Own) else values[name]
            lineup.rules[place] = replace(rule, **fields)
    return lineup  # type: ignore[no-any-return]


def _in_slots(rule: Rule, plan: Plan) -> Rule:
    chosen = plan.world.feedback == "chosen"
    if rule.may_be_sparse:
        return Sparse(rule, chosen)
    if isinstance(rule, Own):
        return Dense(rule, chosen, plan.world.peers)
    raise InputError(
        "exploring, a baseline and a cascade depend on every peer's state, so they cannot run "
        "in a world that sets present. Use full feedback, or the rules paper_route and beta."
    )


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


def _checkpoints(
    folder: Any, identity: dict[str, Any], part: Part, program: Program, runs: Runs, given: Rules
) -> "Checkpoints | None":
    if not folder:
        return None
    from sigmamem_jax.simulation.checkpoints import Checkpoints  # loads Orbax

    code = {f"the metric {name}": metric.digest for name, metric in program.metrics}
    for name, place, output in runs.lineup.sources:
        rule = runs.lineup.rules[place]
        if isinstance(rule := rule.rule if isinstance(rule, Sparse | Dense) else rule, Own):
            code[f"the rule {name}"] = f"{output} {rule.code.digest}"
        elif name != output:
            code[f"the rule {name}"] = output
    if type(program.plan.world) is not World:
        code["the world"] = drawing.code_of(program.plan.world, {})
    return Checkpoints(folder, identity | {"runs": part.runs}, code, repr(given))


def _check_options(
    world: BaseWorld, running: Entries, run: Run, decay: float | None, rank: int | None
) -> None:
    if decay is not None:
        checks.number("decay", decay, 0, 1, ', or several as sweep={"decay": [0.9, 0.99]}')
    registry.require_used(running, decay=decay)
    read = {setting for name in running for setting in sweeps.of_rule(world, running, name, run)}
    for name, given in (("decay", decay), ("rank", rank)):
        if name in run and given is not None:
            raise InputError(f"{name} is both given and swept. Leave one out.")
        if name not in (*read, *sweeps.of_world(world, run)):
            registry.require_used(running, **{name: run.get(name)})
