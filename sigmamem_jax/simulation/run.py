"""`simulate`: from settings to compiled programs, and from their sums to a result."""

import warnings
from typing import TYPE_CHECKING, Any

from sigmamem_jax._base import captured, checks
from sigmamem_jax._base.folders import Folder, local
from sigmamem_jax._base.progress import Listener, counter
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.kernels import dispatch
from sigmamem_jax.kernels.precision import in_32_bits
from sigmamem_jax.policies import programs, registry
from sigmamem_jax.policies.default.safeguards import Baseline
from sigmamem_jax.policies.registry import Entries, Options, Rules
from sigmamem_jax.simulation import drawing, jobs, loop, sweeps, totals
from sigmamem_jax.simulation.devices import Devices, mesh_of, name_of
from sigmamem_jax.simulation.drawing import Plan
from sigmamem_jax.simulation.jobs import Job, Metrics
from sigmamem_jax.simulation.protocol import BaseWorld
from sigmamem_jax.simulation.result import Simulation
from sigmamem_jax.simulation.sweeps import Part, Run, Sweep
from sigmamem_jax.simulation.world import World

if TYPE_CHECKING:
    from sigmamem_jax.simulation.checkpoints import Checkpoints

_ALWAYS = ("best_fixed", "ideal")  # reported, whatever is asked for
_FOLDERS = ("checkpoints", "checkpoints-of-others")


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
            is theirs alone. Or give a list of dicts, each with one value for the same settings.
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
    plan, data = Plan.of(world)
    drawing.check_first_event(plan, data)
    running, notes = entries(rules, plan)
    settings = sweeps.runs(seed, seeds, {} if sweep is None else sweep, world, running)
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
    options = Options(
        chosen=world.feedback == "chosen",
        decay=decay,
        rank=rank,
        baseline=held,
        new_peer_share=new_peer_share,
        confidence=confidence,
    )

    identity = world._plain() | {"rules": list(running), "rank": rank, "decay": decay}
    identity |= guards | {"baseline": held, "keep_states": bool(keep_states) or None}
    cascades = bool(registry.name_of("cascade", running))
    saving = 1 if keep_states else every if out else None  # The last call must end exactly.
    parts = sweeps.parts(world, plan, running, settings)
    ready = []
    for i, part in enumerate(parts):
        work = jobs.prepare(world, part, options, metrics or {}, devices, saving, cascades)
        folder = out and local(out) / (_FOLDERS[i] if i < 2 else f"checkpoints-{i}")
        store = _checkpoints(folder, identity, world, part, work, rules) if folder else None
        ready.append((work, store))
    doubts = registry.doubts(running, world.peers)
    for doubt in doubts.values():
        warnings.warn(doubt, stacklevel=3)
        notes.append(doubt)

    clocks = [store.clock if store else 0 for _, store in ready]
    advance = counter(progress, "simulate", len(ready) * world.events, sum(clocks))
    outcomes: list[dict[str, loop.Outcome]] = [{} for _ in settings]
    left = (world.events - min(clocks)) * len(settings)
    speed = loop.Speed(name_of(mesh_of(devices)), dispatch.backend(), left)
    for part, (work, store) in zip(parts, ready, strict=True):
        found, speed = loop.run(work, store, every, advance, keep_states, speed)
        for i, place in part.places.items():
            outcomes[i] |= found[place]
    spacing = totals.spacing(world)
    return Simulation(
        world, settings, spacing, running, outcomes, speed, min(clocks), notes, [*doubts]
    )


def entries(rules: Rules, plan: Plan) -> tuple[Entries, list[str]]:
    """Return the rules that can run in this world, and notes on the others."""
    world = plan.world
    asked = registry.entries(rules, world.peers, _ALWAYS, ())
    for name, entry in asked.items():
        if (name in _ALWAYS or entry.builtin in _ALWAYS) and name != entry.builtin:
            raise InputError(
                f"best_fixed and ideal are always reported, under those names. Leave out "
                f"{excerpt(name)}, or give a rule of your own another name."
            )
    asked = {name: entry for name, entry in asked.items() if name not in _ALWAYS}
    chosen = world.feedback == "chosen"
    running, notes = registry.runnable(asked, plan.gives_answers, chosen)
    if not running:
        raise InputError(
            "none of these rules can run: votes need full feedback and a world with answers, and "
            "best_fixed and ideal only accompany others. Ask for a route."
        )
    return running, notes


def _checkpoints(
    folder: Any,
    identity: dict[str, Any],
    world: BaseWorld,
    part: Part,
    work: list[Job],
    given: Rules,
) -> "Checkpoints":
    from sigmamem_jax.simulation.checkpoints import Checkpoints  # loads Orbax

    program = work[0].program
    code = {f"the metric {name}": metric.digest for name, metric in program.counting.metrics}
    settings = {name: dict[str, str]() for name in code}
    for name, entry in part.rules.items():
        if entry.rule:
            rule = jobs.given_rule(world, part, name, part.runs[0])
            swept = jobs.swept_floats(world, part, name)
            digest = programs.identity(rule, program.plan.world.peers, swept)
            code[f"the rule {name}"] = f"{entry.output} {digest}"
            settings[f"the rule {name}"] = captured.settings_of(rule)
        elif name != entry.output:
            code[f"the rule {name}"] = entry.output
    if type(world) is not World:
        code["the world"] = drawing.identity(program.plan.world)
        settings["the world"] = captured.settings_of(world)
    return Checkpoints(folder, identity | {"runs": part.runs}, code, settings, repr(given))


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
