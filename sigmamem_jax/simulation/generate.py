"""Drawing a world on the device. An event depends on the seed and its clock, and on nothing else.

A peer is right when its luck, uniform on [0, 1), is below its chance. Its luck is its family's with
probability √ρ_family, and a family's is the task's with probability √(ρ_task / ρ_family). So every
chance is met exactly, and so are both correlations.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from sigmamem_jax.policies.directions import Tasks
from sigmamem_jax.policies.rule import Batch
from sigmamem_jax.simulation.world import FLOATS, World

Floats = dict[str, Float[Array, ""]]

_HONEST, _COLLUDER, _TURNCOAT = range(3)


class Plan(NamedTuple):
    """What the worlds of a sweep share, and is compiled in."""

    world: World  # with every float at its default
    moved: frozenset[str]  # the floats that some run has away from it
    padded: int  # peers, rounded up to divide among the devices
    rank: int  # the coordinates that rules read; any beyond the world's width are 0

    @classmethod
    def of(cls, worlds: list[World], padded: int, rank: int) -> "Plan":
        defaults = {name: getattr(World, name) for name in FLOATS}
        moved = {k for k, v in defaults.items() for world in worlds if getattr(world, k) != v}
        return cls(worlds[0].changed(**defaults), frozenset(moved), padded, rank)


class Skills(NamedTuple):
    """Each is a triangle wave, whose value is uniform when its phase is. Row 0 is the spread's."""

    phases: Float[Array, "waves peers"]
    speeds: Float[Array, "waves peers"]
    jumps: Float[Array, "waves peers"]


class Pool(NamedTuple):
    """The last axis of every array runs over the peers."""

    skills: Skills
    roles: Int[Array, " peers"]
    joins: Int[Array, " peers"]
    leaves: Int[Array, " peers"]


class Truth(NamedTuple):
    """What no rule sees."""

    right: Bool[Array, "events peers"]
    chances: Float[Array, "events peers"]
    domains: Int[Array, " events"]


def pool(plan: Plan, floats: Floats, seed: Int[Array, ""]) -> Pool:
    world, keys = plan.world, iter(jax.random.split(_key(seed, 0), 7))
    phases, speeds, jumps = (
        jax.random.uniform(next(keys), (1 + world.domains, world.peers)) for _ in range(3)
    )
    # A peer's place in a random order, so that a share of the peers is met exactly.
    shifting, role, churning = (
        (jax.random.permutation(next(keys), world.peers).astype(jnp.float32) + 0.5) / world.peers
        for _ in range(3)
    )
    fastest = floats["drift"] / (4000 * jnp.maximum(floats["spread"] + floats["specialty"], 1e-6))
    moment = jax.random.randint(next(keys), (world.peers,), 1, max(world.events, 2))
    made = Pool(
        Skills(
            phases, fastest * (2 * speeds - 1), jumps * (shifting < floats["shift_share"])[None]
        ),
        jnp.select(
            [role < floats["colluders"], role < floats["colluders"] + floats["turncoats"]],
            [_COLLUDER, _TURNCOAT],
            _HONEST,
        ),
        jnp.where(churning < floats["churn"] / 2, moment, 0),
        jnp.where(1 - churning < floats["churn"] / 2, moment, world.events),
    )
    padding = (0, plan.padded - world.peers)  # of peers that leave at event 0
    return jax.tree.map(lambda x: jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [padding]), made)  # type: ignore[no-any-return]


def events(
    plan: Plan, floats: Floats, seed: Int[Array, ""], peers: Pool, clocks: Int[Array, " events"]
) -> tuple[Batch, Truth]:
    """The events at these clocks. Past the world's end they are padding."""
    centres = jax.random.normal(_key(seed, 1), (plan.world.domains, plan.world.width))

    def event(clock: Int[Array, ""]) -> tuple[Batch, Truth]:
        return _event(plan, floats, jax.random.fold_in(_key(seed, 2), clock), centres, peers, clock)

    return jax.vmap(event)(clocks)


def _key(seed: Int[Array, ""], purpose: int) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), purpose)


def _event(
    plan: Plan,
    floats: Floats,
    key: PRNGKeyArray,
    centres: Float[Array, "domains width"],
    peers: Pool,
    clock: Int[Array, ""],
) -> tuple[Batch, Truth]:
    world, (choosing, asking, luck, answering, grading, exploring) = (
        plan.world,
        jax.random.split(key, 6),
    )
    members = jnp.arange(plan.padded)
    if world.present:
        members = _sample(world.peers, world.present, choosing)
        peers = jax.tree.map(lambda x: x[..., members], peers)
    present = (peers.joins <= clock) & (clock < peers.leaves)
    domain, task = _task(plan, floats, asking, centres)
    chances = _chances(plan, floats, peers, members, domain, clock)

    # The colluders are one more family, and never stray from it.
    colluding = peers.roles == _COLLUDER if "colluders" in plan.moved else False
    family = jnp.where(colluding, world.families, members % world.families)
    right = present & (_luck(world, floats, luck, family, colluding) < chances)
    answers = _answers(world, floats, answering, family, colluding, right)
    batch = Batch(
        clock=clock,
        tasks=Tasks(task, jnp.ones_like(task)),
        present=present,
        labels=_labels(plan, floats, grading, right, present),
        costs=jnp.full(present.shape, jnp.nan, jnp.float32),
        groups=_speakers(jnp.where(present, answers, world.options), world.options),
        kinds=answers,
        chance=jax.random.uniform(exploring),
        members=members if world.present else None,
    )
    return batch, Truth(right, chances, domain)


def _sample(peers: int, count: int, key: PRNGKeyArray) -> Int[Array, " count"]:
    """One from each of `count` equal parts of the pool: distinct, in order, and cheap."""
    bounds = jnp.array([part * peers // count for part in range(count + 1)])
    return jax.random.randint(key, (count,), bounds[:-1], bounds[1:])


def _task(
    plan: Plan, floats: Floats, key: PRNGKeyArray, centres: Float[Array, "domains width"]
) -> tuple[Int[Array, ""], Float[Array, " rank"]]:
    which, where = jax.random.split(key)
    domain, share = jax.random.randint(which, (), 0, len(centres)), floats["task_noise"]
    noise = jax.random.normal(where, centres.shape[1:])
    task = jnp.sqrt(1 - share) * centres[domain] + jnp.sqrt(share) * noise
    return domain, jnp.pad(task, (0, max(plan.rank - len(task), 0)))


def _chances(
    plan: Plan,
    floats: Floats,
    peers: Pool,
    members: Int[Array, " peers"],
    domain: Int[Array, ""],
    clock: Int[Array, ""],
) -> Float[Array, " peers"]:
    world, (phases, speeds, jumps) = plan.world, peers.skills

    def wave(row: int | Array) -> Float[Array, " peers"]:
        phase = phases[row]
        if "drift" in plan.moved:
            phase += clock.astype(jnp.float32) * speeds[row]
        if world.shifts:
            phase += jnp.sum(clock >= jnp.array(world.shifts), dtype=jnp.float32) * jumps[row]
        return 4 * jnp.abs(phase - jnp.floor(phase) - 0.5) - 1

    if world.accuracies is None:
        chances = floats["accuracy"] + floats["spread"] * wave(0)
        chances += floats["specialty"] * wave(1 + domain)
    else:
        chances = jnp.array(world.accuracies, jnp.float32)[members, domain]
    if "turncoats" in plan.moved:
        before = floats["turncoat_accuracy"]
        turning = jnp.where(clock < world.turn, before, 1 - before)
        chances = jnp.where(peers.roles == _TURNCOAT, turning, chances)
    if "colluders" in plan.moved:
        chances = jnp.where(peers.roles == _COLLUDER, floats["colluder_accuracy"], chances)
    return chances


def _luck(
    world: World,
    floats: Floats,
    key: PRNGKeyArray,
    family: Int[Array, " peers"],
    colluding: Bool[Array, " peers"] | bool,
) -> Float[Array, " peers"]:
    of_task, of_families, of_peers = jax.random.split(key, 3)
    loyalty = jnp.sqrt(floats["family_correlation"])
    following = jnp.sqrt(floats["task_correlation"]) / jnp.maximum(loyalty, 1e-9)
    families = _or_own(jax.random.uniform(of_task), following, of_families, world.families + 1)
    return _or_own(families[family], jnp.where(colluding, 1, loyalty), of_peers, len(family))


def _or_own(
    shared: Float[Array, "..."], chance: Float[Array, "..."], key: PRNGKeyArray, count: int
) -> Float[Array, " count"]:
    """`shared` with this chance, and otherwise a new uniform number. One draw gives both."""
    draw = jax.random.uniform(key, (count,))
    return jnp.where(draw < chance, shared, (draw - chance) / jnp.maximum(1 - chance, 1e-9))


def _answers(
    world: World,
    floats: Floats,
    key: PRNGKeyArray,
    family: Int[Array, " peers"],
    colluding: Bool[Array, " peers"] | bool,
    right: Bool[Array, " peers"],
) -> Int[Array, " peers"]:
    of_gold, of_families, of_peers = jax.random.split(key, 3)
    shared = jax.random.uniform(of_families, (world.families + 1,))[family]
    draw = _or_own(shared, jnp.where(colluding, 1, floats["coincidence"]), of_peers, len(family))
    offset = jnp.minimum(1 + (draw * (world.options - 1)).astype(jnp.int32), world.options - 1)
    gold = jax.random.randint(of_gold, (), 0, world.options)
    return (gold + jnp.where(right, 0, offset)) % world.options


def _speakers(answers: Int[Array, " peers"], options: int) -> Int[Array, " peers"]:
    """The first peer to give each one's answer. An answer of `options` is none."""
    first = jax.ops.segment_min(jnp.arange(len(answers)), answers, options + 1)
    return first.at[options].set(-1)[answers]


def _labels(
    plan: Plan,
    floats: Floats,
    key: PRNGKeyArray,
    right: Bool[Array, " peers"],
    seen: Shaped[Array, " peers"],
) -> Float[Array, " peers"]:
    if plan.moved & {"graded", "noise"}:
        draw = jax.random.uniform(key, right.shape)
        seen &= draw < floats["graded"]
        right ^= draw < floats["graded"] * floats["noise"]
    return jnp.where(seen, right.astype(jnp.float32), jnp.nan)
