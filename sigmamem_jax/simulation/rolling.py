"""`rollout`: a whole simulation as one pure function."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from sigmamem_jax._base import checks
from sigmamem_jax._base.captured import Data
from sigmamem_jax._base.folders import Folder
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events import Stream
from sigmamem_jax.kernels.precision import in_32_bits
from sigmamem_jax.policies import checking, registry
from sigmamem_jax.policies.registry import LEARNED, RULES, Entry, Options
from sigmamem_jax.policies.rule import PERIOD, Rule
from sigmamem_jax.runtime.projector import COMPONENTS
from sigmamem_jax.runtime.softened import Temperature
from sigmamem_jax.runtime.sparse import Dense, Sparse
from sigmamem_jax.simulation import drawing, jobs, recording, sizing
from sigmamem_jax.simulation.drawing import Plan
from sigmamem_jax.simulation.placing import Placing
from sigmamem_jax.simulation.program import Inputs, Program, key_of
from sigmamem_jax.simulation.protocol import BaseWorld
from sigmamem_jax.simulation.recording import Recording
from sigmamem_jax.simulation.totals import Counting


class Rollout(NamedTuple):
    """One run of one rule. With a temperature, each choice counts by its softened shares.

    Attributes:
        accuracy: the share of the events that it got right. On a log, that is of the events on
            which its choice was graded, with any repeats of a task.
        regret: in right answers, over the whole run. For a route it is as in `Simulation`. For a
            vote it is how far its right answers trail the top chances, and may be negative. On a
            log it is how far they trail each event's best label.
        state: the rule's, after the last event.
    """

    accuracy: Float[Array, ""]
    regret: Float[Array, ""]
    state: Any


def rollout(
    world: BaseWorld | Recording | Stream | Folder,
    rule: Rule | str,
    seed: Int[ArrayLike, ""] = 0,
    temperature: Float[ArrayLike, ""] | None = None,
) -> Rollout:
    """Run one rule from empty through a world or a log, as a pure function.

    It works under `jit`, `vmap` and `grad`. The seed, the temperature, and the floats and arrays of
    the rule and the world may be traced, and new values of them compile nothing.

    Args:
        world: as in `simulate`; or a real log, as a `Recording` or a `Stream`.
        rule: a `Rule`, or the name of a built-in one.
        seed: draws the pool and its events. On a log it draws only the rule's random numbers.
        temperature: softens each choice into softmax(scores / temperature), so that the figures
            have a gradient. It is in the units of the scores, which for ours are probabilities.

    Example:
        def regret(rule):
            return rollout(World(peers=7, events=512), rule, temperature=0.05).regret

        slopes = jax.grad(regret)(Paper(decay=0.9))
    """
    _require_whole_seed(seed)
    if temperature is not None:
        checks.number("temperature", temperature, 1e-6, 1e6, ", or None for hard choices")
        temperature = jnp.asarray(temperature, np.float32)
    seed = jnp.asarray(seed, np.int32)
    if isinstance(world, Stream):
        with jax.ensure_compile_time_eval():
            world = Recording.of(world)
    if isinstance(world, Recording):
        return _on_a_log(world, rule, seed, temperature)
    return _in_a_world(drawing.as_world(world), rule, seed, temperature)


def _require_whole_seed(seed: Any) -> None:
    """A traced seed has no value yet, but its type shows a key or a misplaced temperature."""
    if isinstance(seed, jax.Array | np.ndarray):
        if seed.shape or not jnp.issubdtype(seed.dtype, jnp.integer):
            raise InputError(
                f"seed is an array of {seed.dtype}{list(seed.shape)}. Give one whole number, and "
                "no key. For many seeds, vmap over jnp.arange."
            )
        if isinstance(seed, jax.core.Tracer):
            return
        seed = seed.item()
    checks.count("seed", seed, 0, 2**31 - 1)


@in_32_bits
def _on_a_log(log: Recording, rule: Rule | str, seed: Array, temperature: Temperature) -> Rollout:
    entry, running = _prepared(rule, len(log.peers), log.feedback, temperature)
    _require_vote_can_run(entry, log.has_answers, log.feedback)
    return Rollout(*_replay(log, running, entry.output, seed, temperature))


_replay = jax.jit(recording.replay, static_argnames="output")


@in_32_bits
def _in_a_world(
    world: BaseWorld, rule: Rule | str, seed: Array, temperature: Temperature
) -> Rollout:
    plan, data = Plan.of(world, rank=COMPONENTS)
    return _simulate(*program_of(plan, data, rule, seed, temperature))  # type: ignore[no-any-return]


def program_of(
    plan: Plan, data: Data, rule: Rule | str, seed: Array, temperature: Temperature
) -> tuple[Program, Inputs]:
    world = plan.world
    entry, running = _prepared(rule, world.peers, world.feedback, temperature)
    _require_vote_can_run(entry, plan.gives_answers, world.feedback)
    running = jobs.in_slots(running, world)
    if isinstance(running, Dense) and entry.builtin:
        raise jobs.dense_builtin()
    if temperature is not None and world._slots() and world.feedback == "chosen":
        raise InputError(
            "chosen feedback cannot be softened in a world that sets present. Leave present out, "
            "or the temperature."
        )
    block = sizing.dividing_block_size(plan)
    counting = Counting(((key_of(0, entry.output), entry.kind),))  # type: ignore[arg-type]
    placing = Placing(None, world.peers, world.peers)
    program = Program(plan, counting, placing, block, world.events // block)
    return program, Inputs(seed, data, [running], temperature)


@partial(jax.jit, static_argnums=0)
def _simulate(program: Program, inputs: Inputs) -> Rollout:
    events = program.plan.world.events
    pool, carry = program.start(inputs)
    done = program.block * program.blocks
    if done:
        carry = program.advance(inputs, pool, carry, jnp.int32(0))
    # The last events are run apart, since padding them to a block would decay the state.
    rest = events - done
    lengths = (rest - rest % PERIOD, rest % PERIOD)
    for length in filter(None, lengths):
        carry = replace(program, block=length, blocks=1).advance(
            inputs, pool, carry, jnp.int32(done)
        )
        done += length

    [(key, kind)] = program.counting.kinds
    right = carry.sums.right[key].sum()
    behind_ideal = carry.sums.right["ideal"].sum() - right
    [rule] = inputs.rules
    [state] = carry.states
    return Rollout(
        accuracy=right / events,
        regret=carry.sums.regret[key].sum() if kind == "route" else behind_ideal,
        state=rule.whole(state) if isinstance(rule, Sparse) else state,
    )


def _prepared(
    rule: Rule | str, peers: int, feedback: str, temperature: Temperature
) -> tuple[Entry, Rule]:
    """Return the rule's entry, and the rule as a program takes it."""
    if isinstance(rule, str):
        entry = RULES[registry.known(rule, LEARNED)]
    else:
        checking.require_rule(rule, "the rule")
        entry = registry.entry_of(type(rule).__name__, rule, peers)
    if entry.builtin == "cascade" and temperature is not None:
        raise InputError("a cascade's choices cannot be softened. Leave the temperature out.")
    [running] = registry.lineup({"rule": entry}, Options(chosen=feedback == "chosen")).rules
    return entry, running


def _require_vote_can_run(entry: Entry, has_answers: bool, feedback: str) -> None:
    running, _ = registry.runnable({"rule": entry}, has_answers, feedback == "chosen")
    if not running:
        name = entry.builtin or type(entry.rule).__name__
        raise InputError(
            f"{excerpt(name)} is a vote, which needs answers and full feedback. Give those, or a "
            "rule that routes."
        )
