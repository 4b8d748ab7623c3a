"""`simulate`: from settings to runs, and the loop on the host that reports and checkpoints."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from numbers import Real
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from sigmamem_jax import checks, config_files, rule_names
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.evaluation import applicable, lineup
from sigmamem_jax.policies.rule import MAX_RANK, Rule
from sigmamem_jax.policies.sparse import Sparse
from sigmamem_jax.progress import Listener, Progress, tell
from sigmamem_jax.rule_names import is_route
from sigmamem_jax.simulation import sizing
from sigmamem_jax.simulation.devices import Devices, mesh_of
from sigmamem_jax.simulation.generate import Plan
from sigmamem_jax.simulation.program import Program, Runs
from sigmamem_jax.simulation.result import Simulation
from sigmamem_jax.simulation.world import KNOBS, World
from sigmamem_jax.storage.snapshots import Folder

MAX_RUNS = 10_000

Rules = str | Iterable[str] | Mapping[str, Rule]
Sweep = Mapping[str, Iterable[float]]


def simulate(
    world: World | Folder = "steady",
    *,
    rules: Rules = "all",
    rank: int | None = None,
    decay: float | None = None,
    seed: int = 0,
    seeds: int = 1,
    sweep: Sweep | None = None,
    devices: Devices = None,
    out: Folder | None = None,
    checkpoint_every: int | None = None,
    progress: Listener | None = None,
) -> Simulation:
    """Run rules on a simulated pool. Each starts empty, and decides before it learns.

    Args:
        world: a `World`, a preset's name, or a TOML file.
        rules: names as in `evaluate`, or your own: from a decision's name to the `Rule` making it.
        rank: of every memory; by default as in `evaluate`.
        decay: of the published rules.
        seed: draws the pool and its events.
        seeds: how many to run, from `seed` on.
        sweep: from `decay`, or a float setting of the world, to its values. Every combination runs
            with every seed, all under one `vmap`.
        devices: how many, which ones, or a mesh; by default all. The peers are split among them.
        out: a folder for checkpoints. The same call resumes from it, on any devices.
        checkpoint_every: so many events; by default a tenth of them.
        progress: called with a `Progress` now and then.
    """
    world = world if isinstance(world, World) else World.load(world)
    settings = _settings(seed, seeds, sweep or {})
    every = max(world.events // 10, 1) if checkpoint_every is None else checkpoint_every
    checks.count("checkpoint_every", every)
    program, runs = prepare(world, rules, rank, decay, settings, devices, every if out else None)
    store = None
    if out is not None:
        from sigmamem_jax.simulation.checkpoints import Checkpoints  # loads Orbax

        identity = {"rules": program.names, "rank": rank, "decay": decay, "runs": settings}
        own = repr(rules) if isinstance(rules, Mapping) else None
        store = Checkpoints(out, asdict(world) | identity | {"own rules": own})

    clock = saved = resumed_from = store.clock if store else 0
    tell(progress, Progress("simulate", clock, world.events))
    pool, carry = program.start(runs)
    if store and clock:
        like, carry = jax.tree.map(_shape_of, carry), None  # so that two are never held
        carry = store.restore(like)
    while clock < world.events:
        carry = jax.block_until_ready(program.advance(runs, pool, carry, np.int32(clock)))  # type: ignore[no-untyped-call]
        clock = min(clock + program.block * program.blocks, world.events)
        if store and (clock // every > saved // every or clock == world.events):
            store.save(saved := clock, carry)
        tell(progress, Progress("simulate", clock, world.events))
    right, regret, by_peer = multihost_utils.process_allgather(carry.sums, tiled=True)
    best_fixed = None if world.present else by_peer.max(axis=1) / world.events
    right, regret = (
        {n: sums[n] for n in (*program.names, "ideal") if n in sums} for sums in (right, regret)
    )
    return Simulation(world, settings, program.spacing, right, regret, best_fixed, resumed_from)


def prepare(
    world: World,
    rules: Rules,
    rank: int | None,
    decay: float | None,
    settings: list[dict[str, Any]],
    devices: Devices,
    checkpoint_every: int | None = None,
) -> tuple[Program, Runs]:
    """Everything is checked, and nothing large is made."""
    mesh, names = mesh_of(devices), _names(rules, world)
    own = isinstance(rules, Mapping)
    applicable.require_used(() if own else names, decay=settings[0].get("decay", decay))
    worlds = [replace(world, **{k: v for k, v in run.items() if k in KNOBS}) for run in settings]
    lineups = [_rules(rules, names, world, rank, run.get("decay", decay)) for run in settings]
    widest = MAX_RANK if own else rank or 32
    plan = Plan.of(worlds, world.peers + -world.peers % mesh.size, widest)
    block = sizing.block_size(plan, len(settings))
    blocks = sizing.blocks_a_call(
        plan, len(settings), block, checkpoint_every or world.events + block
    )
    program = Program(plan, names, mesh, block, blocks)
    sizing.require_room(program, lineups[0], len(settings))

    each = [
        Runs(np.int32(run["seed"]), {name: float(getattr(one, name)) for name in KNOBS}, running)  # type: ignore[arg-type, misc]
        for run, one, running in zip(settings, worlds, lineups, strict=True)
    ]
    return program, jax.tree.map(lambda *leaves: np.stack(leaves), *each)


def _settings(seed: int, seeds: int, sweep: Sweep) -> list[dict[str, Any]]:
    """Each run's. The seed changes fastest."""
    config_files.require_known(sweep, ["decay", *KNOBS])
    checks.count("seeds", seeds, high=MAX_RUNS)
    checks.count("seed", seed, 0, 2**31 - seeds)
    axes = {name: _values(name, values) for name, values in sweep.items()}
    axes["seed"] = range(seed, seed + seeds)
    if (count := np.prod([*map(len, axes.values())], dtype=float)) > MAX_RUNS:
        raise InputError(f"this sweep has {count:,.0f} runs or more. Keep it to {MAX_RUNS:,}.")
    kinds = [int if name == "seed" else float for name in axes]
    return [
        {name: kind(value) for name, kind, value in zip(axes, kinds, values, strict=True)}
        for values in itertools.product(*axes.values())
    ]


def _values(name: str, given: Any) -> Sequence[Any]:
    values = list(itertools.islice(given, MAX_RUNS + 1)) if np.iterable(given) else [given]
    values = [value.item() if hasattr(value, "item") else value for value in values]
    if not values or not all(isinstance(value, Real) for value in values):
        raise InputError(f"the values of {name} are {excerpt(given)}. Give a list of numbers.")
    return list(dict.fromkeys(values))


def _names(rules: Rules, world: World) -> tuple[str, ...]:
    names = (
        list(rules)
        if isinstance(rules, Mapping)
        else rule_names.expanded(rules, rule_names.LEARNED)
    )
    if not (names := [name for name in names if world.feedback == "full" or is_route(name)]):
        raise InputError("none of these rules can run: votes need full feedback. Ask for a route.")
    return tuple(names)


def _rules(
    rules: Rules, names: Sequence[str], world: World, rank: int | None, decay: float | None
) -> list[Rule]:
    chosen = world.feedback == "chosen"
    if isinstance(rules, Mapping):
        made = list({id(rules[name]): rules[name] for name in names}.values())
    else:
        made = lineup.rules(names, chosen=chosen, decay=decay, rank=rank)
    if not world.present:
        return made
    if not all(rule.may_be_sparse for rule in made):
        raise InputError(
            "exploring depends on every peer's state, so route cannot take chosen-peer feedback "
            "in a world that sets present. Use full feedback, or the rules paper_route and beta."
        )
    return [Sparse(rule, chosen) for rule in made]


def _shape_of(array: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=array.sharding)  # type: ignore[no-untyped-call]
