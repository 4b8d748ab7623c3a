"""Count what each workload would do on an H100, from XLA's compiled program. It needs no GPU.

Run it with JAX_PLATFORMS=cpu, in an environment with `jax[cuda13]` 0.11.2.
"""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import offline_gpu
from flax import nnx

from sigmamem_jax import competence
from sigmamem_jax.bench import workloads
from sigmamem_jax.nn.decoder import Decoder
from sigmamem_jax.nn.decoder_config import DecoderConfig
from sigmamem_jax.nn.judge.scoring import Rows
from sigmamem_jax.nn.judge.steering import Maps
from sigmamem_jax.policies import Default, Explorer, Forecaster
from sigmamem_jax.policies.default.costs import Budget
from sigmamem_jax.policies.default.safeguards import Baseline
from sigmamem_jax.simulation import World, drawing, rolling, rollout
from sigmamem_jax.simulation.placing import Placing
from sigmamem_jax.training.steering import EventLoss, Example, Frozen

PEERS = 100_000
EVENTS = 4096
CELLS = PEERS * EVENTS
SEED = np.int32(0)
LIMITS = {"allowance": Budget(1.0), "baseline": Baseline(0, 0.01)}


def zeros(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def replay():
    run = partial(competence.replay, decay=workloads.LONG_DECAY)
    state = jax.eval_shape(partial(competence.init, PEERS, 32))
    return offline_gpu.counts(run, state, zeros(EVENTS, 32), zeros(EVENTS, PEERS))


def spectrum():
    state = jax.eval_shape(partial(competence.init, PEERS, 32))
    return offline_gpu.counts(partial(competence.spectrum, k=4), state)


def rule(rule, feedback="full"):
    world = World(peers=PEERS, events=EVENTS, feedback=feedback)
    return offline_gpu.counts(partial(rollout, world, rule), SEED)


def on_eight_devices():
    """The program of `simulate`, with the peers split among the devices."""
    world = World(peers=PEERS, events=EVENTS)
    program, inputs = rolling.program_of(*drawing.Plan.of(world), Default(), SEED, None)
    program = replace(program, placing=Placing(offline_gpu.mesh(8), PEERS, PEERS))

    def run(inputs):
        return program.advance(inputs, *program.start(inputs), jnp.int32(0))

    return offline_gpu.counts(run, inputs, devices=8)


def head_training():
    step, *arguments = workloads.training_step(workloads.Size(PEERS, 32, 512))
    return offline_gpu.counts(step, *arguments)


def steering_training():
    """The gradient through the upper half of Qwen3-0.6B, for four candidates of 1,024 tokens."""
    sizes = {"vocabulary": 151_936, "width": 1024, "inner": 3072, "blocks": 28, "context": 4096}
    heads = {"heads": 16, "key_heads": 8, "head_width": 128, "head_norm": True}
    biases = dict.fromkeys(("query_bias", "merge_bias", "inner_bias"), False)
    rest = {"epsilon": 1e-6, "frequencies": tuple(1e6 ** -(np.arange(64) / 64)), "tied": True}
    config = DecoderConfig(**sizes, **heads, **biases, **rest)
    model, maps = jax.eval_shape(
        lambda: (Decoder(config, jnp.float32, nnx.Rngs(0)), Maps(33, 1024))
    )
    rows = Rows(zeros(4, 1024, 1024), np.zeros(4, np.int32))
    given = Frozen(model, np.zeros(2, np.int32)), Example(rows, zeros(4, 33), zeros(4))
    return offline_gpu.counts(jax.grad(lambda *all: EventLoss(False)(*all, True)), maps, *given)


WORK = {  # Each has its events, and what its bytes and flops are divided by.
    "replay, rank 32": (replay, EVENTS, CELLS),
    "route": (partial(rule, "route"), EVENTS, CELLS),
    "vote": (partial(rule, "vote"), EVENTS, CELLS),
    "route, chosen feedback": (partial(rule, "route", "chosen"), EVENTS, CELLS),
    "route, budget and baseline": (partial(rule, Default(Forecaster(), **LIMITS)), EVENTS, CELLS),
    "the same, chosen": (partial(rule, Default(Explorer(), **LIMITS), "chosen"), EVENTS, CELLS),
    "route, on each of 8 devices": (on_eight_devices, EVENTS, CELLS / 8),
    "head training, 512 events": (head_training, 512, 512 * PEERS),
    "top-4 spectrum, a peer": (spectrum, 1, PEERS),
    "steering training, a token": (steering_training, 1, 4096),
}


def figures(name):
    work, events, cells = WORK[name]
    found = work()
    arithmetic = found["product_flops"] / offline_gpu.PRODUCT_FLOPS
    arithmetic += found["other_flops"] / offline_gpu.OTHER_FLOPS
    return {
        "bytes": found["bytes"] / cells,
        "flops": (found["product_flops"] + found["other_flops"]) / cells,
        "launches an event": found["launches"] / events,
        "host waits": found["host_waits"],
        "collectives": found["collectives"],
        "exchanged MB": found["exchanged_bytes"] / 1e6,
        "ms of memory": 1e3 * found["bytes"] / offline_gpu.BYTES_A_SECOND,
        "ms of arithmetic": 1e3 * arithmetic,
    }


def main():
    import measure

    parser = measure.options(__doc__)
    parser.add_argument("--only", nargs="+", default=WORK, choices=WORK, metavar="ROW")
    args = parser.parse_args()
    measure.figures("counts", {name: figures(name) for name in args.only}, args)


if __name__ == "__main__":
    main()
