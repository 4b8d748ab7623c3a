"""The loop on the host, which advances a compiled simulation, reports and checkpoints."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import Float, Int

from sigmamem_jax._base.progress import Advance
from sigmamem_jax.policies.peer_axes import PeerAxes
from sigmamem_jax.policies.rule import Memory, Rule
from sigmamem_jax.runtime.sparse import Dense, Sparse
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


def run(
    program: Program,
    runs: Runs,
    store: "Checkpoints | None",
    every: int,
    advance: Advance,
    keep_states: bool,
) -> list[dict[str, Outcome]]:
    """From the checkpoint, if there is one, to the world's end. The outcomes are on the host."""
    events, size = program.plan.world.events, program.block * program.blocks
    clock = store.clock if store else 0
    advance(0)
    pool, carry = program.start(runs)
    if store and clock:
        like, carry = jax.tree.map(_shape_of, carry), None  # so that two are never held
        carry = store.restore(like)
    while clock < events:
        # Padding would decay the states, so the last call is compiled apart if they are wanted.
        short = keep_states and events - clock < size
        call = replace(program, block=events - clock, blocks=1) if short else program
        carry = jax.block_until_ready(call.advance(runs, pool, carry, np.int32(clock)))  # type: ignore[no-untyped-call]
        before, clock = clock, min(clock + size, events)
        if store and (clock // every > before // every or clock == events):
            store.save(clock, carry)
        advance(clock - before)
    kept = Carry(carry.states if keep_states else [], carry.sums, None)
    kept = multihost_utils.process_allgather(kept, tiled=True) if jax.process_count() > 1 else kept
    kept = kept._replace(sums=jax.device_get(kept.sums))
    each = (jax.tree.map(lambda x, i=i: x[i], (runs, kept)) for i in range(len(runs.seeds)))
    return [_outcomes(program, *one) for one in each]


def _outcomes(program: Program, run: Runs, carry: Carry) -> dict[str, Outcome]:
    world, sums, found = program.plan.world, carry.sums, {}
    pairs = zip(run.lineup.rules, carry.states, strict=False)
    finals = [_final(rule, state, program.plan.padded, world.peers) for rule, state in pairs]
    for name, place, _ in run.lineup.sources:
        metrics = {metric: curves[name] for metric, curves in sums.metrics.items()}
        figures: Any = sums.right[name], sums.regret.get(name), sums.choices[name], metrics
        found[name] = Outcome(*figures, *(finals[place] if finals else ()))
    if not (world.reacts and found):
        found["ideal"] = Outcome(np.asarray(sums.right["ideal"]))
    if not (world.reacts or world._slots()):
        found["best_fixed"] = Outcome(np.max(sums.by_peer, keepdims=True))
    return found


def _final(rule: Rule, state: Any, padded: int, peers: int) -> tuple[Any, Memory | None]:
    if isinstance(rule, Sparse | Dense):
        rule, state = rule.rule, _whole(rule, state)
    if padded > peers:
        state = PeerAxes(rule.init).take(state, np.arange(peers))
    return state, rule.memory(state)


@jax.jit
def _whole(rule: Sparse | Dense, state: Any) -> Any:
    return rule.whole(state)


def _shape_of(array: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=array.sharding)  # type: ignore[no-untyped-call]
