"""From any world to batches of events on the device."""

import functools
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from sigmamem_jax._base import captured, checks
from sigmamem_jax._base.captured import Captured
from sigmamem_jax._base.folders import Folder
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events import Stream, from_records
from sigmamem_jax.kernels.precision import in_32_bits
from sigmamem_jax.policies import choice
from sigmamem_jax.policies.choice import FEW_ANSWERS
from sigmamem_jax.policies.directions import Tasks, padded
from sigmamem_jax.policies.rule import MAX_RANK, Batch
from sigmamem_jax.simulation import devices
from sigmamem_jax.simulation.protocol import BaseWorld, Event
from sigmamem_jax.simulation.world import World

Floats = Mapping[str, Any]

CELL_BYTES = 40  # for an event and a peer, from XLA's accounting of the compiled programs
_SAMPLED_PEERS, _SAMPLED_EVENTS, _SAMPLED_CELLS, _AT_ONCE = 20, 4096, 1 << 28, 16
_EVENT, _RIGHT, _CHANCE = 2, 3, 4  # streams of keys; a world's `init` may use 0 and 1


class Plan(NamedTuple):
    """What the worlds of a sweep share, and is compiled in."""

    code: Captured
    padded: int  # peers, rounded up to divide among the devices
    rank: int  # the coordinates that rules read; any beyond the task's are 0

    @classmethod
    def of(
        cls,
        worlds: Sequence[BaseWorld],
        swept: Sequence[str] = (),
        multiple: int = 1,
        rank: int = 1,
    ) -> tuple["Plan", dict[str, Float[np.ndarray, " runs"]]]:
        """Also the fields that are traced, with a value for each world."""
        first = worlds[0]
        names = dict.fromkeys([*first._always_traced(worlds), *swept])
        floats = {n: np.array([getattr(w, n) for w in worlds], np.float32) for n in names}
        fixed = {name: value for name, value in first._plain().items() if name not in names}
        digest = "" if type(first) is World else code_of(first, {n: floats[n][0] for n in names})
        code = Captured(f"{type(first).__name__} {digest} {fixed}", first)
        return cls(code, first.peers + -first.peers % multiple, rank), floats

    @property
    def world(self) -> BaseWorld:
        """Its traced fields are those of any one run."""
        return self.code.value  # type: ignore[no-any-return]

    def bound(self, floats: Floats) -> BaseWorld:
        return captured.changed(self.world, floats)  # type: ignore[no-any-return]

    def batch(self, events: Event, clocks: Int[Array, " events"]) -> tuple[Batch, Event]:
        """What the rules see, and the events with the same columns."""
        if events.members is None and (extra := self.padded - self.world.peers):
            fill: dict[str, Any] = {"chances": 0, "right": False, "present": False, "answers": -1}
            fill |= {"labels": jnp.nan, "costs": jnp.nan}
            wider = partial(jnp.pad, pad_width=((0, 0), (0, extra)))
            columns = {k: wider(getattr(events, k), constant_values=v) for k, v in fill.items()}
            events = events._replace(**columns)
        found: Any = events  # in which no field is None
        tasks = padded(events.task, self.rank)
        groups, speakers = jax.vmap(partial(_grouped, options=self.world._options()))(found.answers)
        seen = found.present, found.labels, found.costs, groups, found.answers.clip(0), found.chance
        return Batch(
            clocks,
            Tasks(tasks, jnp.ones_like(tasks)),
            *seen,
            members=events.members,
            speakers=speakers,
        ), events


def as_world(world: object) -> BaseWorld:
    if isinstance(world, type) and issubclass(world, BaseWorld):
        raise InputError(f"the world is the class {world.__name__}. Give {world.__name__}().")
    if not isinstance(world, BaseWorld | str | os.PathLike):
        raise InputError(
            f"the world is {excerpt(world)}. Give a World, an object of a subclass of BaseWorld, "
            "a preset's name or a TOML file."
        )
    found = world if isinstance(world, BaseWorld) else World.load(world)
    BaseWorld.__post_init__(found)
    return found


def start(world: BaseWorld, seed: Int[ArrayLike, ""]) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), world.init(_key(seed)))


def event(world: BaseWorld, state: Any, seed: Int[Array, ""], clock: Int[Array, ""]) -> Event:
    """With every field filled in. Past the world's end it is padding."""
    drawn = _checked(world, world.draw(state, _key(seed, _EVENT, clock), clock))

    def given(name: str, default: Any, dtype: type) -> Array:
        value = getattr(drawn, name)
        return jnp.asarray(default if value is None else value).astype(dtype)

    chances = given("chances", None, np.float32)
    present = given("present", jnp.ones(chances.shape), np.bool_) & (clock < world.events)
    luck = jax.random.uniform(_key(seed, _RIGHT, clock), chances.shape)
    right = present & given("right", luck < chances, np.bool_)
    return Event(
        given("task", None, np.float32),
        chances,
        right,
        present,
        jnp.where(present, given("labels", right, np.float32), jnp.nan),
        jnp.where(present, given("answers", -1, np.int32), -1),
        jnp.where(present, given("costs", jnp.nan, np.float32), jnp.nan),
        given("domain", 0, np.int32),
        drawn.members,
        given("chance", jax.random.uniform(_key(seed, _CHANCE, clock)), np.float32),
    )


def events(
    world: BaseWorld, state: Any, seed: Int[Array, ""], clocks: Int[Array, " events"]
) -> Event:
    return jax.vmap(partial(event, world, state, seed))(clocks)


def first_event(world: BaseWorld, seed: Any = 0) -> Event:
    return event(world, start(world, seed), seed, jnp.int32(0))


def code_of(world: BaseWorld, floats: Floats) -> str:
    """A digest of all that it computes, with these fields traced."""

    def use(world: BaseWorld, seed: Array, clock: Array) -> Any:
        drawn = event(world, state := start(world, seed), seed, clock)
        after = world.react(state, drawn, drawn.chances > 0)
        captured.require_same_types(f"{type(world).__name__}.react", state, after)
        return drawn, after

    return captured.capture(world, floats, use, np.int32(0), np.int32(0)).digest


def gives_answers(world: BaseWorld) -> bool:
    """A world that is not ours also has its first event checked."""
    if type(world) is World:
        return True
    drawn = jax.jit(lambda: _checked(world, world.draw(start(world, 0), _key(0), jnp.int32(0))))()
    name = type(world).__name__
    checks.within(f"the task of {name}", drawn.task, -np.inf, np.inf)
    if drawn.labels is not None:
        checks.within(f"the labels of {name}", np.nan_to_num(drawn.labels), 0, 1)
    if drawn.answers is not None:
        checks.within(f"the answers of {name}", drawn.answers, -1, world._options() - 1)
    return drawn.answers is not None


def _key(seed: Any, *path: Any) -> PRNGKeyArray:
    return functools.reduce(jax.random.fold_in, path, jax.random.key(seed, impl="threefry2x32"))


def _checked(world: BaseWorld, drawn: Event) -> Event:
    name = f"{type(world).__name__}.draw"
    if not isinstance(drawn, Event):
        raise InputError(f"{name} returned {type(drawn).__name__}. Return Event(task, chances).")
    checks.shape(f"the task from {name}", drawn.task, width=None)
    checks.count(f"the length of the task from {name}", len(drawn.task), high=MAX_RANK)
    if drawn.answers is not None and drawn.right is None:
        raise InputError(f"{name} gives answers, and not which are right. Give right= too.")
    for field in ("chances", "right", "present", "labels", "answers", "costs"):
        if (value := getattr(drawn, field)) is not None or field == "chances":
            checks.shape(f"{field} from {name}", value, peers=world._slots() or world.peers)
    return drawn


def _grouped(
    answers: Int[Array, " peers"], options: int
) -> tuple[Int[Array, " peers"], Int[Array, " options"] | None]:
    """The first peer to give each one's answer; and if there are few answers, those peers."""
    peers, nobody = jnp.arange(len(answers)), len(answers)
    answers = jnp.where((answers >= 0) & (answers < options), answers, options)
    if options <= FEW_ANSWERS:
        gave = answers[None] == jnp.arange(options)[:, None]
        first = jnp.where(
            answers[choice.first(gave)] == jnp.arange(options), choice.first(gave), nobody
        )
    else:
        first = jax.ops.segment_min(peers, answers, options)
    speakers = jnp.where(jnp.sort(first) < nobody, jnp.sort(first), -1)
    return jnp.append(first, -1)[answers], speakers if options <= FEW_ANSWERS else None


class Events(NamedTuple):
    """A world's events, a row each.

    Attributes:
        directions: each task as a unit vector, as `competence.replay` takes them.
        outcomes: each peer's label as it takes them: 1 right, −1 wrong, and 0 not graded.
        present: who can be chosen.
        right: who was right in truth, which no rule sees.
        chances: each peer's true probability of that.
        domains: each task's.
    """

    directions: Float[Array, "events rank"]
    outcomes: Float[Array, "events peers"]
    present: Bool[Array, "events peers"]
    right: Bool[Array, "events peers"]
    chances: Float[Array, "events peers"]
    domains: Int[Array, " events"]


@in_32_bits
def draw(
    world: BaseWorld | Folder = "steady",
    *,
    rank: int = 16,
    seed: int = 0,
    start: int = 0,
    stop: int | None = None,
) -> Events:
    """The very events that `simulate` runs on, with every peer's outcome whatever the feedback.

    Args:
        world: as in `simulate`, but not one that reacts or sets `present`.
        rank: the length of a direction.
        seed: as in `simulate`.
        start: the first event.
        stop: the one after the last; by default the world's end.

    Example:
        events = draw(World(peers=7, events=700), rank=4)
        competence.replay(competence.init(7, 4), events.directions, events.outcomes)
    """
    world = as_world(world)
    stop = world.events if stop is None else stop
    checks.count("rank", rank, high=MAX_RANK)
    checks.count("seed", seed, 0, 2**31 - 1)
    checks.count("stop", stop, high=world.events)
    checks.count("start", start, 0, stop - 1)
    if world._slots():
        raise InputError("a world that sets present has no column for each peer. Leave that out.")
    if world.reacts:
        raise InputError("the events of a world that reacts depend on a rule. Use simulate.")
    needed = CELL_BYTES * (stop - start) * world.peers
    if needed > devices.free_bytes(devices.mesh_of(jax.local_devices()[:1])):
        raise InputError(
            f"these events need about {needed / 1e9:,.1f} GB, which is more than is free. Draw "
            "them in parts, with start and stop."
        )
    batch, truth = drawn(*Plan.of([world], rank=rank), seed, jnp.arange(start, stop))
    seen = batch.tasks.directions(rank), batch.outcomes, batch.present
    return Events(*seen, truth.right, truth.chances, truth.domain)


@partial(jax.jit, static_argnums=(0, 4))
def drawn(
    plan: Plan, floats: Floats, seed: Any, clocks: Int[Array, " events"], peers: int | None = None
) -> tuple[Batch, Event]:
    """Of the first run; with `peers`, of that many alone, though each event is drawn whole."""
    world = plan.bound({name: values[0] for name, values in floats.items()})
    state = start(world, seed)

    def one(clock: Int[Array, ""]) -> Event:
        found = event(world, state, seed, clock)
        return jax.tree.map(lambda x: x[:peers] if x.ndim else x, found)._replace(task=found.task)  # type: ignore[no-any-return]

    return plan.batch(
        jax.lax.map(one, clocks, batch_size=_AT_ONCE if peers else len(clocks)), clocks
    )


@in_32_bits
def sample(
    world: BaseWorld, seed: int
) -> tuple[Stream, Float[np.ndarray, "events width"], Int[np.ndarray, " events"]] | None:
    """For a report: a few peers on some events, with their vectors and clocks.

    None if a peer is seldom seen, or if what it does depends on the rule.
    """
    if world._slots() or world.reacts:
        return None
    count = min(world.events, _SAMPLED_EVENTS, max(_SAMPLED_CELLS // world.peers, _AT_ONCE))
    clocks = np.arange(count, dtype=np.int64) * world.events // count
    _, found = jax.device_get(drawn(*Plan.of([world]), seed, np.int32(clocks), _SAMPLED_PEERS))
    if not len(kept := np.flatnonzero(found.present.any(axis=1))):
        return None
    records = (
        {
            "task": f"a task of domain {found.domain[t]}",
            "domain": f"domain {found.domain[t]}",
            "peers": {
                f"peer {p}": {"correct": bool(found.right[t, p])}
                for p in found.present[t].nonzero()[0]
            },
        }
        for t in kept
    )
    return from_records(records), found.task[kept], clocks[kept]
