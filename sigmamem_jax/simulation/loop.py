"""The loop on the host, which advances a compiled simulation, reports and checkpoints."""

import time
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import Float, Int

from sigmamem_jax._base import pytrees
from sigmamem_jax._base.progress import Advance
from sigmamem_jax._base.texts import rounded
from sigmamem_jax.errors import InputError
from sigmamem_jax.policies.peer_axes import PeerAxes
from sigmamem_jax.policies.rule import Memory, Rule
from sigmamem_jax.runtime.sparse import Dense, Sparse
from sigmamem_jax.simulation import batching, devices, totals
from sigmamem_jax.simulation.jobs import Job
from sigmamem_jax.simulation.placing import Placing
from sigmamem_jax.simulation.program import Carry
from sigmamem_jax.simulation.totals import Totals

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
    jobs: list[Job],
    store: "Checkpoints | None",
    every: int,
    advance: Advance,
    keep_states: bool,
    speed: Speed,
) -> tuple[list[dict[str, Outcome]], Speed]:
    """Run from the checkpoint, if there is one, to the world's end, and add the times to `speed`.

    The jobs take turns on the same events, and share one checkpoint.
    """
    events = jobs[0].program.plan.world.events
    size = jobs[0].program.block * jobs[0].program.blocks
    clock = store.clock if store else 0
    advance(0)
    started = time.perf_counter()
    pools, carries = _start(jobs)
    compiling = time.perf_counter() - started
    running = 0.0
    peaks = [0] * len(jobs)
    if store and clock:
        like = jax.tree.map(_shape_of, _joined(jobs, carries))
        carries.clear()  # so that two sets of states are never held
        carries = _parted(jobs, store.restore(like))

    while clock < events:
        for i, job in enumerate(jobs):
            program = job.program
            if keep_states and events - clock < size:
                # Padding would decay the states, so the last call is compiled apart.
                program = replace(program, block=events - clock, blocks=1)
            started = time.perf_counter()
            compiled, call = batching.compiled_advance(program, job.runs, pools[i], carries[i])
            ready = time.perf_counter()
            carries[i] = jax.block_until_ready(call(carries[i], clock))  # type: ignore[no-untyped-call]
            compiling += ready - started
            running += time.perf_counter() - ready
            peaks[i] = peaks[i] or devices.peak_bytes(compiled)
        before = clock
        clock = min(clock + size, events)
        if store and (clock // every > before // every or clock == events):
            store.save(clock, _joined(jobs, carries))
        advance(clock - before)

    outcomes: list[dict[str, Outcome]] = [{} for _ in range(len(jobs[0].runs))]
    for job, carry in zip(jobs, carries, strict=True):
        kept = _on_this_host(Carry(carry.states if keep_states else [], carry.sums, None))
        for i, found in enumerate(outcomes):
            found |= _outcomes(job, job.runs[i].rules, pytrees.rows(kept, i))
    return outcomes, speed._replace(
        seconds=speed.seconds + running,
        compile_seconds=speed.compile_seconds + compiling,
        peak_bytes=max(speed.peak_bytes, sum(peaks)),
    )


def _start(jobs: list[Job]) -> tuple[list[Any], list[Carry]]:
    started = [batching.start(job.program, job.runs) for job in jobs]
    jax.block_until_ready(started)  # type: ignore[no-untyped-call]
    return [pool for pool, _ in started], [carry for _, carry in started]


def _joined(jobs: list[Job], carries: list[Carry]) -> Carry:
    """Join the jobs' carries as a checkpoint stores them, with the sums under the user's names."""
    sums = [carry.sums.renamed(job.keys) for job, carry in zip(jobs, carries, strict=True)]
    states = [state for carry in carries for state in carry.states]
    return Carry(states, reduce(Totals.beside, sums), carries[0].world)


def _parted(jobs: list[Job], joined: Carry) -> list[Carry]:
    """Undo `_joined`. Each job gets its own copy of the sums, since a call consumes them."""
    states = iter(joined.states)
    return [
        Carry(
            states=[next(states) for _ in job.runs[0].rules],
            sums=jax.tree.map(jnp.copy, joined.sums.renamed({k: n for n, k in job.keys.items()})),
            world=joined.world,
        )
        for job in jobs
    ]


def _on_this_host(carry: Carry) -> Carry:
    if jax.process_count() > 1:
        carry = multihost_utils.process_allgather(carry, tiled=True)
    return carry._replace(sums=jax.device_get(carry.sums))


def _outcomes(job: Job, rules: list[Rule], carry: Carry) -> dict[str, Outcome]:
    world = job.program.plan.world
    sums: Any = carry.sums
    top = sums.right["ideal"]
    if np.isnan(top).any():
        raise InputError(
            f"the chances of {type(world).__name__} leave 0 to 1 by event "
            f"{(np.isnan(top).argmax() + 1) * totals.spacing(world):,}. Clip them in its draw."
        )
    pairs = zip(rules, carry.states, strict=False)
    finals = [_final(rule, state, job.program.placing) for rule, state in pairs]
    found = {}
    for name, (place, _) in job.sources.items():
        key = job.keys[name]
        state, memory = finals[place] if finals else (None, None)
        found[name] = Outcome(
            right=sums.right[key],
            regret=sums.regret.get(key),
            choices=sums.choices[key],
            metrics={metric: curves[key] for metric, curves in sums.metrics.items()},
            state=state,
            memory=memory,
            top=top,
        )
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
