"""The built-in world. An event depends on the seed and its clock, and on nothing else.

A peer is right when its luck, uniform on [0, 1), is below its chance. Its luck is its family's with
probability √ρ_family, and a family's is the task's with probability √(ρ_task / ρ_family). So every
chance is met exactly, and so are both correlations.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from sigmamem_jax._base import captured, checks, config_files
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.kernels import threefry
from sigmamem_jax.simulation.protocol import MAX_OPTIONS, BaseWorld, Event

_COUNTS = {
    "domains": (1, 1000),
    "width": (1, 256),
    "families": (1, 1000),
    "options": (2, MAX_OPTIONS),
}
_MAX_SHIFTS = 1000
_HONEST, _COLLUDER, _TURNCOAT = range(3)


class Pool(NamedTuple):
    """A skill is a triangle wave, whose value is uniform when its phase is. Row 0 is the spread."""

    phases: Float[Array, "waves peers"]
    speeds: Float[Array, "waves peers"]
    jumps: Float[Array, "waves peers"]
    roles: Int[Array, " peers"]
    joins: Int[Array, " peers"]
    leaves: Int[Array, " peers"]
    overrides: Float[Array, " peers"] | None = None  # chances that a subclass sets; NaN for none


class WorldState(NamedTuple):
    centres: Float[Array, "domains width"]
    pool: Pool


@dataclass(frozen=True, kw_only=True)
class World(BaseWorld):
    """Peers with skills that vary by domain, who can drift, leave, err together and collude.

    It takes the arguments of `BaseWorld`, and these. Every float runs from 0 to 1.

    Args:
        domains: a task's vector is the centre of one of so many domains, plus noise.
        width: the length of that vector.
        task_noise: the noise's share of its variance.
        accuracy: a peer's chance in a domain is accuracy ± spread ± specialty, each uniform.
        spread: the part that is the same in all of a peer's domains.
        specialty: the part that is not.
        accuracies: in place of those three, every chance: a row a peer, and a column a domain.
        task_correlation: of the errors of any two equally accurate peers, as some tasks are hard.
        families: peer p is in family p modulo this.
        family_correlation: of the errors of two such peers in one family.
        options: the number of possible answers.
        coincidence: the chance that a wrong answer is the family's, and not one at random.
        drift: the most that a chance moves in 1,000 events.
        shifts: the events at which peers get new skills.
        shift_share: the share of the peers that do.
        churn: the share of peers that join late or leave early.
        colluders: the share of peers that all give one answer.
        colluder_accuracy: how often that answer is right.
        turncoats: the share of peers that are accurate at first, and then as inaccurate.
        turncoat_accuracy: how accurate they are at first.
        turn_at: the event at which they turn; by default half way.
        present: the peers in an event, one from each equal part of the pool; by default all.
        graded: the share of labels that rules see.
        noise: the share of those that are flipped.
    """

    domains: int = 8
    width: int = 32
    task_noise: float = 0.5
    accuracy: float = 0.6
    spread: float = 0.1
    specialty: float = 0.25
    accuracies: Sequence[Sequence[float]] | None = None
    task_correlation: float = 0.1
    families: int = 10
    family_correlation: float = 0.3
    options: int = 4
    coincidence: float = 0.5
    drift: float = 0.0
    shifts: Sequence[int] = ()
    shift_share: float = 1.0
    churn: float = 0.0
    colluders: float = 0.0
    colluder_accuracy: float = 0.2
    turncoats: float = 0.0
    turncoat_accuracy: float = 0.95
    turn_at: int | None = None
    present: int | None = None
    graded: float = 1.0
    noise: float = 0.0

    def __post_init__(self) -> None:
        if captured.is_traced(vars(self)):
            return  # A traced value cannot be checked.
        super().__post_init__()
        for name, limits in _COUNTS.items():
            checks.count(name, getattr(self, name), *limits)
        for name in FLOATS:
            checks.number(name, getattr(self, name), 0, 1)
        if self.present is not None:
            checks.count("present", self.present, high=self.peers)
            if self.reacts:
                raise InputError("a world that reacts draws every peer. Leave present out.")
        self._check_changes()
        self._check_skills()

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "World":
        """A world by its name or from a file.

        Args:
            source: steady, drift, shift, churn, hostile, noisy, chosen, sparse or trust; or a TOML
                file with lines such as `peers = 1000`.
        """
        if source in PRESETS:
            return PRESETS[str(source)]
        if not (Path(source).suffix or Path(source).exists()):
            raise InputError(
                f"there is no world {excerpt(str(source))}. Give a TOML file, or one of "
                f"{', '.join(PRESETS)}."
            )
        return config_files.read(cls, source)

    def changed(self, **settings: Any) -> Self:
        """A copy with other settings. If `events` changes, shifts and the turn keep their places.

        Args:
            settings: any of its fields, by name.
        """
        events = settings.get("events", self.events)
        checks.count("events", events)
        moved: dict[str, Any] = {
            "shifts": sorted({at * events // self.events for at in self.shifts} - {0}),
            "turn_at": self.turn_at and max(self.turn_at * events // self.events, 1),
        }
        return super().changed(**moved | settings)

    @property
    def turn(self) -> int:
        return self.turn_at or self.events // 2

    @property
    def upsets(self) -> tuple[int, ...]:
        return tuple(sorted({*self.shifts, *[self.turn] * (self.turncoats > 0)} - {0}))

    def init(self, key: PRNGKeyArray) -> Any:
        keys = jax.random.split(jax.random.fold_in(key, 0), 7)
        shape = (self.peers,)
        # Three at once, since each draw takes a while to compile.
        by_domain = 1 + self.domains, self.peers
        phases, speeds, jumps = jax.vmap(lambda key: jax.random.uniform(key, by_domain))(keys[:3])
        shifting, role, churning = jax.vmap(lambda key: places(key, self.peers))(keys[3:6])
        fastest = self.drift / (4000 * jnp.maximum(self.spread + self.specialty, 1e-6))
        moment = jax.random.randint(keys[6], shape, 1, max(self.events, 2))
        hostile = [role < self.colluders, role < self.colluders + self.turncoats]
        pool = Pool(
            phases,
            fastest * (2 * speeds - 1),
            jumps * (shifting < self.shift_share)[None],
            jnp.select(hostile, [_COLLUDER, _TURNCOAT], _HONEST),
            jnp.where(churning < self.churn / 2, moment, 0),
            jnp.where(1 - churning < self.churn / 2, moment, self.events),
        )
        centres = jax.random.normal(jax.random.fold_in(key, 1), (self.domains, self.width))
        return WorldState(centres, pool)

    def draw(self, state: Any, key: PRNGKeyArray, clock: Int[Array, ""]) -> Event:
        choosing, asking, luck, answering, grading, exploring = jax.random.split(key, 6)
        members = jnp.arange(self.peers)
        pool = state.pool
        if self.present:
            parts = jnp.array([i * self.peers // self.present for i in range(self.present + 1)])
            members = jax.random.randint(choosing, (self.present,), parts[:-1], parts[1:])
            pool = jax.tree.map(lambda x: x[..., members], pool)
        present = (pool.joins <= clock) & (clock < pool.leaves)
        which, where = jax.random.split(asking)
        domain = jax.random.randint(which, (), 0, self.domains)
        task = jnp.sqrt(1 - self.task_noise) * state.centres[domain]
        task += jnp.sqrt(self.task_noise) * jax.random.normal(where, (self.width,))
        chances = self._chances(pool, members, domain, clock)

        # The colluders are one more family, and never stray from it.
        colluding = pool.roles == _COLLUDER if self._has("colluders") else False
        family = jnp.where(colluding, self.families, members % self.families)
        right = present & (self._luck(luck, family, colluding) < chances)
        labels = self._labels(grading, right)
        answers = self._answers(answering, family, colluding, right)
        slots = members if self.present else None
        chance = jax.random.uniform(exploring)
        return Event(task, chances, right, present, labels, answers, None, domain, slots, chance)

    def _chances(
        self,
        pool: Pool,
        members: Int[Array, " peers"],
        domain: Int[Array, ""],
        clock: Int[Array, ""],
    ) -> Float[Array, " peers"]:
        def wave(row: int | Array) -> Float[Array, " peers"]:
            phase = pool.phases[row]
            if self._has("drift"):
                phase += clock.astype(jnp.float32) * pool.speeds[row]
            if self.shifts:
                phase += (
                    jnp.sum(clock >= jnp.array(self.shifts), dtype=jnp.float32) * pool.jumps[row]
                )
            return 4 * jnp.abs(phase - jnp.floor(phase) - 0.5) - 1

        if self.accuracies is None:
            chances = self.accuracy + self.spread * wave(0) + self.specialty * wave(1 + domain)
        else:
            chances = jnp.array(self.accuracies, jnp.float32)[members, domain]
        if self._has("turncoats"):
            turning = jnp.where(
                clock < self.turn, self.turncoat_accuracy, 1 - self.turncoat_accuracy
            )
            chances = jnp.where(pool.roles == _TURNCOAT, turning, chances)
        if self._has("colluders"):
            chances = jnp.where(pool.roles == _COLLUDER, self.colluder_accuracy, chances)
        if pool.overrides is not None:
            chances = jnp.where(jnp.isnan(pool.overrides), chances, pool.overrides)
        return chances

    def _luck(
        self,
        key: PRNGKeyArray,
        family: Int[Array, " peers"],
        colluding: Bool[Array, " peers"] | bool,
    ) -> Float[Array, " peers"]:
        of_task, of_families, of_peers = jax.random.split(key, 3)
        loyalty = jnp.sqrt(self.family_correlation)
        following = jnp.sqrt(self.task_correlation) / jnp.maximum(loyalty, 1e-9)
        families = _or_own(jax.random.uniform(of_task), following, of_families, self.families + 1)
        return _or_own(families[family], jnp.where(colluding, 1, loyalty), of_peers, len(family))

    def _answers(
        self,
        key: PRNGKeyArray,
        family: Int[Array, " peers"],
        colluding: Bool[Array, " peers"] | bool,
        right: Bool[Array, " peers"],
    ) -> Int[Array, " peers"]:
        of_gold, of_families, of_peers = jax.random.split(key, 3)
        shared = jax.random.uniform(of_families, (self.families + 1,))[family]
        draw = _or_own(shared, jnp.where(colluding, 1, self.coincidence), of_peers, len(family))
        offset = jnp.minimum(1 + (draw * (self.options - 1)).astype(jnp.int32), self.options - 1)
        gold = jax.random.randint(of_gold, (), 0, self.options)
        return (gold + jnp.where(right, 0, offset)) % self.options

    def _labels(self, key: PRNGKeyArray, right: Bool[Array, " peers"]) -> Array | None:
        if not (self._has("graded") or self._has("noise")):
            return None

        def spoiled() -> Float[Array, " peers"]:
            draw = threefry.uniform(key, len(right))
            told = right ^ (draw < self.graded * self.noise)
            return jnp.where(draw < self.graded, told.astype(jnp.float32), jnp.nan)

        if not captured.is_traced((self.graded, self.noise)):
            return spoiled()
        # The draw is slow, and most worlds have no use for it.
        is_spoiled = jnp.less(self.graded, 1) | jnp.greater(self.noise, 0)
        return jax.lax.cond(is_spoiled, spoiled, lambda: right.astype(jnp.float32))  # type: ignore[no-any-return]

    def _has(self, name: str) -> bool:
        """Whether a setting may differ from its default, at which it does nothing."""
        value = getattr(self, name)
        return isinstance(value, jax.Array) or value != getattr(World, name)

    def _slots(self) -> int | None:
        return self.present

    def _options(self) -> int:
        return self.options

    def _data(self) -> dict[str, Any] | None:
        if type(self) not in (World, TrustWorld):
            return None
        names = [field.name for field in fields(self) if field.type is float]
        if self.accuracies is not None:
            names.append("accuracies")
        return {name: captured.as_float32(getattr(self, name)) for name in names}

    def _check_changes(self) -> None:
        if not isinstance(self.shifts, list | tuple | range) or len(self.shifts) > _MAX_SHIFTS:
            raise InputError(
                f"shifts is {excerpt(self.shifts)}. Give a list of up to {_MAX_SHIFTS:,} events, "
                "such as [5000]."
            )
        for at in self.shifts:
            checks.count("a shift's event", at, high=self.events - 1)
        object.__setattr__(self, "shifts", tuple(sorted(set(self.shifts))))
        if self.turn_at is not None:
            checks.count("turn_at", self.turn_at, high=self.events - 1)
        if self.colluders + self.turncoats > 1:
            raise InputError("colluders and turncoats are more than all the peers. Lower one.")

    def _check_skills(self) -> None:
        if self.family_correlation < self.task_correlation:
            raise InputError(
                f"family_correlation ({self.family_correlation:g}) is below task_correlation "
                f"({self.task_correlation:g}), which holds for any two peers. Raise it."
            )
        reach = self.spread + self.specialty
        if self.accuracies is None:
            if reach > min(self.accuracy, 1 - self.accuracy) + 1e-9:
                raise InputError(
                    f"accuracy ± (spread + specialty) is {self.accuracy:g} ± {reach:g}, which "
                    "leaves 0 to 1. Lower spread or specialty."
                )
            return
        try:
            table = np.array(self.accuracies, float)
        except (ValueError, TypeError):
            raise InputError("accuracies is no table. Give a row of numbers a peer.") from None
        checks.shape("accuracies", table, peers=self.peers, domains=self.domains)
        checks.within("accuracies", table, 0, 1)
        if self.drift or self.shifts:
            raise InputError("accuracies that are given cannot drift or shift. Leave one out.")
        object.__setattr__(self, "accuracies", tuple(map(tuple, table.tolist())))


FLOATS = tuple(field.name for field in fields(World) if field.type is float)


def places(key: PRNGKeyArray, peers: int) -> Float[Array, " peers"]:
    """Each peer's place in a random order, from 0 to 1, so that a share of them is met exactly."""
    return (jax.random.permutation(key, peers).astype(jnp.float32) + 0.5) / peers


def _or_own(
    shared: Float[Array, "..."], chance: Float[Array, "..."], key: PRNGKeyArray, count: int
) -> Float[Array, " count"]:
    """`shared` with this chance, and otherwise a new uniform number. One draw gives both."""
    draw = threefry.uniform(key, count)
    return jnp.where(draw < chance, shared, (draw - chance) / jnp.maximum(1 - chance, 1e-9))


class TrustState(NamedTuple):
    world: WorldState
    exploiters: Bool[Array, " peers"]
    chosen: Int[Array, " peers"]  # how often, since it last rested
    idle: Int[Array, " peers"]  # events since it was last chosen


@dataclass(frozen=True, kw_only=True)
class TrustWorld(World):
    """A `World` in which some peers earn trust, exploit it once they are chosen, and start again.

    It takes the arguments of `World`, and these.

    Args:
        exploiters: their share of the pool.
        earning_accuracy: their chance while they earn trust.
        exploiting_accuracy: their chance while they exploit it.
        patience: one starts to exploit when it has been chosen so many times.
        rest: it goes back to earning trust when it has not been chosen for so many events.
    """

    exploiters: float = 0.2
    earning_accuracy: float = 0.95
    exploiting_accuracy: float = 0.1
    patience: int = 3
    rest: int = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("exploiters", "earning_accuracy", "exploiting_accuracy"):
            checks.number(name, getattr(self, name), 0, 1)
        checks.count("patience", self.patience, 0, 1 << 30)
        checks.count("rest", self.rest, 1, 1 << 30)

    def init(self, key: PRNGKeyArray) -> TrustState:
        exploiters = places(jax.random.fold_in(key, 9), self.peers) < self.exploiters
        return TrustState(super().init(key), exploiters, *jnp.zeros((2, self.peers), jnp.int32))

    def draw(self, state: TrustState, key: PRNGKeyArray, clock: Int[Array, ""]) -> Event:
        exploiting = state.chosen >= self.patience
        chances = jnp.where(exploiting, self.exploiting_accuracy, self.earning_accuracy)
        pool = state.world.pool._replace(overrides=jnp.where(state.exploiters, chances, jnp.nan))
        return super().draw(state.world._replace(pool=pool), key, clock)

    def react(self, state: TrustState, event: Event, chosen: Bool[Array, " peers"]) -> TrustState:
        idle = jnp.where(chosen, 0, state.idle + 1)
        rested = (idle >= self.rest) & (state.chosen >= self.patience)
        count = jnp.where(rested, 0, state.chosen + chosen.astype(jnp.int32))
        return state._replace(chosen=count, idle=idle)


PRESETS = {
    "steady": World(),
    "drift": World(drift=0.2),
    "shift": World(shifts=[5000]),
    "churn": World(churn=0.6),
    "hostile": World(colluders=0.3, turncoats=0.1),
    "noisy": World(graded=0.3, noise=0.1),
    "chosen": World(peers=20, feedback="chosen"),
    "sparse": World(peers=100_000, events=100_000, present=10),
    "trust": TrustWorld(),
}
