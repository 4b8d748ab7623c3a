"""The loop on the host, which advances a compiled simulation, reports and checkpoints."""

import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import Float, Int

from sigmamem_jax._base.progress import Advance
from sigmamem_jax._base.texts import rounded
from sigmamem_jax.errors import InputError
from sigmamem_jax.policies.peer_axes import PeerAxes
from sigmamem_jax.policies.rule import Memory, Rule
from sigmamem_jax.runtime.sparse import Dense, Sparse
from sigmamem_jax.simulation import devices
from sigmamem_jax.simulation.placing import Placing
from sigmamem_jax.simulation.program import Carry, Program, Runs

if TYPE_CHECKING:
    from sigmamem_jax.simulation.checkpoints import Checkpoints


class Outcome(NamedTuple):
    """What one rule did in one run."""

    right: Float[np.ndarray, " points"]
    regret: Float[np.ndarray, " points"] | None = None
    choices: Int[np.ndarray, " choices"] | None = None  # as in `Totals`
    metrics: dict[str, Float[np.ndarray, " points"]] | None = None
    state: Any = None
    memory: Memory | None = None
    top: Float[np.ndarray, " points"] | None = None  # the top chances in the world that it met


class Speed(NamedTuple):
    """How fast a simulation ran, and on what.

    Attributes:
        device: its kind, and how many if there were several.
        backend: what ran the competence kernel: "xla", or "fused" and an instruction set.
        events: those that this call simulated, in all runs together.
        seconds: spent on them, without compiling and checkpoints.
        compile_seconds: spent on compiling, and on making the pool.
        peak_bytes: on each device, by XLA's accounting.
    """

    device: str
    backend: str
    events: int
    seconds: float = 0.0
    compile_seconds: float = 0.0
    peak_bytes: int = 0

    def __str__(self) -> str:
        if not self.events:
            return "No events were left to simulate."
        return (
            f"{rounded(self.events / self.seconds)} events a second on {self.device} "
            f"({self.backend}), after {self.compile_seconds:.1f} s of compiling."
        )


def run(
    program: Program,
    runs: Runs,
    store: "Checkpoints | None",
    every: int,
    advance: Advance,
    keep_states: bool,
    speed: Speed,
) -> tuple[list[dict[str, Outcome]], Speed]:
    """From the checkpoint, if there is one, to the world's end. Its times are added to `speed`."""
    events, size = program.plan.world.events, program.block * program.blocks
    clock = store.clock if store else 0
    advance(0)
    started = time.perf_counter()
    pool, carry = jax.block_until_ready(program.start(runs))  # type: ignore[no-untyped-call]
    seconds, compiling, peak = (
        speed.seconds,
        speed.compile_seconds + time.perf_counter() - started,
        0,
    )
    if store and clock:
        like, carry = jax.tree.map(_shape_of, carry), None  # so that two are never held
        carry = store.restore(like)
    while clock < events:
        # Padding would decay the states, so the last call is compiled apart if they are wanted.
        short = keep_states and events - clock < size
        call = replace(program, block=events - clock, blocks=1) if short else program
        started, structure = time.perf_counter(), jax.tree.structure((runs, pool, carry))
        arguments = jax.tree.leaves((runs, pool)), jax.tree.leaves(carry), np.int32(clock)
        compiled = _advance.lower(call, structure, *arguments).compile()  # JAX keeps it
        ready, peak = time.perf_counter(), peak or devices.peak_bytes(compiled)
        carry = jax.block_until_ready(compiled(*arguments))  # type: ignore[no-untyped-call]
        seconds, compiling = seconds + time.perf_counter() - ready, compiling + ready - started
        before, clock = clock, min(clock + size, events)
        if store and (clock // every > before // every or clock == events):
            store.save(clock, carry)
        advance(clock - before)
    kept = Carry(carry.states if keep_states else [], carry.sums, None)
    kept = multihost_utils.process_allgather(kept, tiled=True) if jax.process_count() > 1 else kept
    kept = kept._replace(sums=jax.device_get(kept.sums))
    each = (jax.tree.map(lambda x, i=i: x[i], (runs, kept)) for i in range(len(runs.seeds)))
    peak = max(peak, speed.peak_bytes)
    speed = speed._replace(seconds=seconds, compile_seconds=compiling, peak_bytes=peak)
    return [_outcomes(program, *one) for one in each], speed


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=3)
def _advance(program: Program, structure: Any, fixed: Any, carried: Any, clock: Any) -> Any:
    """On leaves, since lowering would otherwise fill a user's own classes with placeholders."""
    return program.advance(*jax.tree.unflatten(structure, fixed + carried), clock)


def _outcomes(program: Program, run: Runs, carry: Carry) -> dict[str, Outcome]:
    world, sums, found = program.plan.world, carry.sums, {}
    if len(points := np.flatnonzero(np.isnan(sums.right["ideal"]))):
        raise InputError(
            f"the chances of {type(world).__name__} leave 0 to 1 by event "
            f"{(points[0] + 1) * program.spacing:,}. Clip them in its draw."
        )
    top = np.asarray(sums.right["ideal"])
    pairs = zip(run.lineup.rules, carry.states, strict=False)
    finals = [_final(rule, state, program.placing) for rule, state in pairs]
    for name, place, _ in run.lineup.sources:
        metrics = {metric: curves[name] for metric, curves in sums.metrics.items()}
        state, memory = finals[place] if finals else (None, None)
        figures: Any = sums.right[name], sums.regret.get(name), sums.choices[name], metrics
        found[name] = Outcome(*figures)._replace(state=state, memory=memory, top=top)
    if not (world.reacts and found):
        found["ideal"] = Outcome(top)
    if not (world.reacts or world._slots()):
        found["best_fixed"] = Outcome(np.max(sums.by_peer, keepdims=True))
    return found


def _final(rule: Rule, state: Any, placing: Placing) -> tuple[Any, Memory | None]:
    state = placing.at_work(rule, state)
    is_padded = placing.pool_of(rule) > placing.peers
    if isinstance(rule, Sparse | Dense):
        state = _whole(rule, state)
        rule = rule.rule
    if is_padded:
        state = PeerAxes(rule.init).take(state, np.arange(placing.peers))
    return state, rule.memory(state)


@jax.jit
def _whole(rule: Sparse | Dense, state: Any) -> Any:
    return rule.whole(state)


def _shape_of(array: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=array.sharding)  # type: ignore[no-untyped-call]
