"""`simulate`: from settings to compiled programs, and from their sums to a result."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from sigmamem_jax import rule_names
from sigmamem_jax._base import checks
from sigmamem_jax._base.folders import Folder, local
from sigmamem_jax._base.progress import Listener, counter
from sigmamem_jax.errors import InputError
from sigmamem_jax.kernels.precision import in_32_bits
from sigmamem_jax.policies import registry
from sigmamem_jax.policies.rule import MAX_RANK, Rule
from sigmamem_jax.rule_names import PUBLISHED, is_route
from sigmamem_jax.runtime.sparse import Sparse
from sigmamem_jax.simulation import loop, sizing, sweeps
from sigmamem_jax.simulation.devices import Devices, mesh_of
from sigmamem_jax.simulation.generate import Plan
from sigmamem_jax.simulation.program import Program, Runs
from sigmamem_jax.simulation.result import Simulation
from sigmamem_jax.simulation.sweeps import Run, Sweep
from sigmamem_jax.simulation.world import FLOATS, World

if TYPE_CHECKING:
    from sigmamem_jax.simulation.checkpoints import Checkpoints

_ALWAYS = ("best_fixed", "ideal")  # reported, whatever is asked for

Rules = str | Iterable[str] | Mapping[str, Rule]


class _Part(NamedTuple):
    """Rules that share one compiled program."""

    folder: str  # of its checkpoints
    rules: Rules
    settings: list[Run]
    places: list[int]  # for each run of the whole simulation, the one here that stands for it


@in_32_bits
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
        rules: names as in `evaluate`, where `ideal` stands for `oracle`. Or your own: from a
            decision's name to the `Rule` that makes it.
        rank: of every memory; by default as in `evaluate`.
        decay: of the published rules.
        seed: draws the pool and its events.
        seeds: how many to run, from `seed` on.
        sweep: from `decay`, or a float setting of the world, to its values. Every combination runs
            with every seed, under `vmap`.
        devices: how many, which ones, or a mesh; by default all. The peers are split among them.
        out: a folder for checkpoints. The same call resumes from it, on any devices.
        checkpoint_every: so many events; by default a tenth of them.
        progress: called with a `Progress` now and then.
    """
    world = world if isinstance(world, World) else World.load(world)
    settings, names = sweeps.runs(seed, seeds, sweep or {}), _names(rules, world)
    _check_decay(decay, settings[0], () if isinstance(rules, Mapping) else names)
    every = max(world.events // 10, 1) if checkpoint_every is None else checkpoint_every
    checks.count("checkpoint_every", every)

    own = repr(rules) if isinstance(rules, Mapping) else None
    identity = asdict(world) | {"rules": names, "rank": rank, "decay": decay, "own rules": own}
    ready = []
    for part in _state(rules, names, settings):
        saving = every if out else None
        program, runs = prepare(world, part.rules, rank, decay, part.settings, devices, saving)
        ready.append((program, runs, _checkpoints(out, part, identity), part.places))

    clocks = [store.clock if store else 0 for _, _, store, _ in ready]
    advance = counter(progress, "simulate", len(ready) * world.events, sum(clocks))
    right, regret = dict[str, Any](), dict[str, Any]()
    for program, runs, store, places in ready:
        sums = jax.tree.map(itemgetter(places), loop.run(program, runs, store, every, advance))
        right |= sums.right
        regret |= sums.regret
    right, regret = ({n: of[n] for n in (*names, "ideal") if n in of} for of in (right, regret))
    best_fixed = None if world.present else sums.by_peer.max(axis=1) / world.events
    return Simulation(world, settings, program.spacing, right, regret, best_fixed, min(clocks))


def prepare(
    world: World,
    rules: Rules,
    rank: int | None,
    decay: float | None,
    settings: list[Run],
    devices: Devices,
    checkpoint_every: int | None = None,
) -> tuple[Program, Runs]:
    """Everything is checked, and nothing large is made."""
    mesh, names = mesh_of(devices), _names(rules, world)
    worlds = [replace(world, **{k: v for k, v in run.items() if k in FLOATS}) for run in settings]
    lineups = [_rules(rules, names, world, rank, run.get("decay", decay)) for run in settings]
    widest = MAX_RANK if isinstance(rules, Mapping) else rank or 32
    plan = Plan.of(worlds, world.peers + -world.peers % mesh.size, widest)
    block = sizing.block_size(plan, len(settings))
    blocks = sizing.blocks_a_call(
        plan, len(settings), block, checkpoint_every or world.events + block
    )
    program = Program(plan, names, mesh, block, blocks)
    sizing.require_room(program, lineups[0], len(settings))

    each = [
        Runs(np.int32(run["seed"]), one.floats, running)  # type: ignore[arg-type]
        for run, one, running in zip(settings, worlds, lineups, strict=True)
    ]
    return program, jax.tree.map(lambda *leaves: np.stack(leaves), *each)


def _state(rules: Rules, names: Sequence[str], settings: list[Run]) -> list[_Part]:
    """Rules that do not read the decay run once for all its values."""
    whole = _Part("checkpoints", rules, settings, list(range(len(settings))))
    if "decay" not in settings[0] or not (others := [n for n in names if n not in PUBLISHED]):
        return [whole]
    return [
        whole._replace(rules=[name for name in names if name in PUBLISHED]),
        _Part("checkpoints-of-others", others, *sweeps.without_decay(settings)),
    ]


def _checkpoints(out: Folder | None, part: _Part, identity: dict[str, Any]) -> "Checkpoints | None":
    if out is None:
        return None
    from sigmamem_jax.simulation.checkpoints import Checkpoints  # loads Orbax

    return Checkpoints(local(out) / part.folder, identity | {"runs": part.settings})


def _check_decay(decay: float | None, run: Run, names: Sequence[str]) -> None:
    if decay is not None:
        checks.number("decay", decay, 0, 1, ', or several as sweep={"decay": [0.9, 0.99]}')
        if "decay" in run:
            raise InputError("decay is both given and swept. Leave one out.")
    registry.require_used(names, decay=run.get("decay", decay))


def _names(rules: Rules, world: World) -> tuple[str, ...]:
    if isinstance(rules, Mapping):
        names = list(rules)
    else:
        asked = rule_names.expanded(rules, (*rule_names.LEARNED, *_ALWAYS))
        names = [name for name in asked if name not in _ALWAYS]
    if not (names := [name for name in names if world.feedback == "full" or is_route(name)]):
        raise InputError(
            "none of these rules can run: votes need full feedback, and best_fixed and ideal "
            "only accompany others. Ask for a route."
        )
    return tuple(names)


def _rules(
    rules: Rules, names: Sequence[str], world: World, rank: int | None, decay: float | None
) -> list[Rule]:
    chosen = world.feedback == "chosen"
    if isinstance(rules, Mapping):
        made = list({id(rules[name]): rules[name] for name in names}.values())
    else:
        made = registry.rules(names, chosen=chosen, decay=decay, rank=rank)
    if not world.present:
        return made
    if isinstance(rules, Mapping) and not all(rule.may_be_sparse for rule in made):
        raise InputError("a rule of your own needs a column for each peer. Leave present out.")
    if not all(rule.may_be_sparse for rule in made):
        raise InputError(
            "exploring depends on every peer's state, so route cannot take chosen-peer feedback "
            "in a world that sets present. Use full feedback, or the rules paper_route and beta."
        )
    return [Sparse(rule, chosen) for rule in made]
