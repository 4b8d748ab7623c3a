"""From any world to batches of events on the device."""

import functools
import os
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from sigmamem_jax._base import captured, checks
from sigmamem_jax._base.captured import Captured, Data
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

CELL_BYTES = 40  # for an event and a peer, from XLA's accounting of the compiled programs
_SAMPLED_PEERS = 20
_SAMPLED_EVENTS = 4096
_SAMPLED_CELLS = 1 << 28
_AT_ONCE = 16
_EVENT, _RIGHT, _CHANCE = 2, 3, 4  # streams of keys; a world's `init` may use 0 and 1


class Plan(NamedTuple):
    """What is compiled in of a world. Its floats and arrays are not."""

    code: Captured
    traced: tuple[str, ...]  # the fields that are data
    gives_answers: bool
    padded: int  # peers, rounded up to divide among the devices
    rank: int  # the coordinates that rules read; any beyond the task's are 0

    @classmethod
    def of(cls, world: BaseWorld, multiple: int = 1, rank: int = 1) -> tuple["Plan", Data]:
        """Return the plan of a world, and its data."""
        answers = []

        def exercise(world: BaseWorld, seed: Array, clock: Array) -> Any:
            answers.append(_drawn(world, start(world, seed), seed, clock).answers is not None)
            return _exercise(world, seed, clock)

        data = world._data()
        if data is None:
            code, data = captured.split(world, exercise, np.int32(0), np.int32(0))
        else:
            code = Captured("", captured.without_tracers(world, data))
        traced = {name.partition(".")[0] for name in data}
        fixed = {name: value for name, value in code.value._plain().items() if name not in traced}
        code = replace(code, digest=f"{type(world).__name__} {code.digest} {fixed}")
        padded = world.peers + -world.peers % multiple
        return cls(code, tuple(data), all(answers), padded, rank), data

    @property
    def world(self) -> BaseWorld:
        """The world, whose traced fields are not to be read."""
        return self.code.value  # type: ignore[no-any-return]

    def bound(self, data: Data) -> BaseWorld:
        return captured.changed(self.world, data)  # type: ignore[no-any-return]

    def data_of(self, world: BaseWorld) -> Data:
        """Return the data of a world that differs from this one only in data."""
        data = world._data() or captured.data_of(world)
        return {name: data[name] for name in self.traced}

    def batch(self, events: Event, clocks: Int[Array, " events"]) -> tuple[Batch, Event]:
        """Return what the rules see, and the events with the same columns."""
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


def event(
    world: BaseWorld,
    state: Any,
    seed: Int[ArrayLike, ""],
    clock: Int[Array, ""],
    softness: Float[Array, ""] | None = None,
) -> Event:
    """Draw one event, with every field filled in. Past the world's end it is padding."""
    drawn = _drawn(world, state, seed, clock)

    def given(name: str, default: Any, dtype: type) -> Array:
        value = getattr(drawn, name)
        return jnp.asarray(default if value is None else value).astype(dtype)

    chances = given("chances", None, np.float32)
    present = given("present", jnp.ones(chances.shape), np.bool_) & (clock < world.events)
    luck = jax.random.uniform(_key(seed, _RIGHT, clock), chances.shape)
    right = present & given("right", luck < chances, np.bool_)
    is_soft = softness is not None and drawn.right is None
    labels = _soft_labels(chances, luck, softness) if is_soft else right  # type: ignore[arg-type]
    return Event(
        given("task", None, np.float32),
        chances,
        right,
        present,
        jnp.where(present, given("labels", labels, np.float32), jnp.nan),
        jnp.where(present, given("answers", -1, np.int32), -1),
        jnp.where(present, given("costs", jnp.nan, np.float32), jnp.nan),
        given("domain", 0, np.int32),
        drawn.members,
        given("chance", jax.random.uniform(_key(seed, _CHANCE, clock)), np.float32),
    )


def events(
    world: BaseWorld, state: Any, seed: Int[ArrayLike, ""], clocks: Int[Array, " events"]
) -> Event:
    return jax.vmap(partial(event, world, state, seed))(clocks)


def first_event(world: BaseWorld, seed: Any = 0) -> Event:
    return event(world, start(world, seed), seed, jnp.int32(0))


def identity(world: BaseWorld) -> str:
    """Digest all that the world computes, its data included. Checkpoints store this."""
    return captured.capture(world, {}, _exercise, np.int32(0), np.int32(0)).digest


def check_first_event(plan: Plan, data: Data) -> None:
    """Check the values that a user's world draws, which no traced program can."""
    world = plan.world
    if world._data() is not None:
        return
    drawn = _first_drawn(plan, data)
    name = type(world).__name__
    checks.within(f"the task of {name}", drawn.task, -np.inf, np.inf)
    if drawn.labels is not None:
        checks.within(f"the labels of {name}", np.nan_to_num(drawn.labels), 0, 1)
    if drawn.answers is not None:
        checks.within(f"the answers of {name}", drawn.answers, -1, world._options() - 1)


@partial(jax.jit, static_argnums=0)
def _first_drawn(plan: Plan, data: Data) -> Event:
    world = plan.bound(data)
    return _drawn(world, start(world, 0), 0, jnp.int32(0))


def _exercise(world: BaseWorld, seed: Array, clock: Array) -> Any:
    """Call all of the world's code that a run can reach."""
    state = start(world, seed)
    drawn = event(world, state, seed, clock)
    after = world.react(state, drawn, drawn.chances > 0)
    captured.require_same_types(f"{type(world).__name__}.react", state, after)
    return drawn, after


def _soft_labels(
    chances: Float[Array, " peers"], luck: Float[Array, " peers"], softness: Float[Array, ""]
) -> Float[Array, " peers"]:
    """Spread each peer's luck over an interval, and return the share of it that is lucky.

    A label then moves smoothly with its chance. The interval wraps at 1, which keeps its mean.
    """
    width = jnp.minimum(softness, 1)
    wrapped = jnp.maximum(jnp.minimum(chances, luck + width - 1), 0)
    return (jnp.clip(chances - luck, 0, width) + wrapped) / width


def _key(seed: Any, *path: Any) -> PRNGKeyArray:
    return functools.reduce(jax.random.fold_in, path, jax.random.key(seed, impl="threefry2x32"))


def _drawn(world: BaseWorld, state: Any, seed: Any, clock: Int[Array, ""]) -> Event:
    """Return the event as the world draws it, once its shapes have been checked."""
    drawn = world.draw(state, _key(seed, _EVENT, clock), clock)
    name = f"{type(world).__name__}.draw"
    if not isinstance(drawn, Event):
        raise InputError(f"{name} returned {type(drawn).__name__}. Return Event(task, chances).")
    checks.shape(f"the task from {name}", drawn.task, width=None)
    checks.count(f"the length of the task from {name}", len(drawn.task), high=MAX_RANK)
    if drawn.answers is not None and drawn.right is None:
        raise InputError(f"{name} gives answers, and not which are right. Give right= too.")
    for field in ("chances", "right", "present", "labels", "answers", "costs"):
        value = getattr(drawn, field)
        if value is not None or field == "chances":
            checks.shape(f"{field} from {name}", value, peers=world._slots() or world.peers)
    return drawn


def _grouped(
    answers: Int[Array, " peers"], options: int
) -> tuple[Int[Array, " peers"], Int[Array, " options"] | None]:
    """The first peer to give each one's answer; and if there are few answers, those peers."""
    peers = jnp.arange(len(answers))
    nobody = len(answers)
    answers = jnp.where((answers >= 0) & (answers < options), answers, options)
    if options <= FEW_ANSWERS:
        gave = answers[None] == jnp.arange(options)[:, None]
        first = jnp.where(
            answers[choice.first(gave)] == jnp.arange(options), choice.first(gave), nobody
        )
    else:
        first = jax.ops.segment_min(peers, answers, options)
    speakers = jnp.where(jnp.sort(first) < nobody, jnp.sort(first), -1)
    gave_one = answers < options
    groups = choice.of_answer(first[None], jnp.where(gave_one, answers, -1)[None])[0]
    return jnp.where(gave_one, groups, -1), speakers if options <= FEW_ANSWERS else None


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
    batch, truth = drawn(*Plan.of(world, rank=rank), seed, jnp.arange(start, stop))
    seen = batch.tasks.directions(rank), batch.outcomes, batch.present
    return Events(*seen, truth.right, truth.chances, truth.domain)


@partial(jax.jit, static_argnums=(0, 4))
def drawn(
    plan: Plan, data: Data, seed: Any, clocks: Int[Array, " events"], peers: int | None = None
) -> tuple[Batch, Event]:
    """Draw these events. With `peers`, only so many columns are kept of each."""
    world = plan.bound(data)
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
    _, found = jax.device_get(drawn(*Plan.of(world), seed, np.int32(clocks), _SAMPLED_PEERS))
    kept = np.flatnonzero(found.present.any(axis=1))
    if not len(kept):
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
