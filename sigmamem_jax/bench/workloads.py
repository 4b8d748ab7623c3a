"""The work that is timed: replay, a spectrum, three simulations and a step of a head's training."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from sigmamem_jax import competence
from sigmamem_jax.bench.timing import Call
from sigmamem_jax.kernels import dispatch, packing, precision
from sigmamem_jax.policies import Default, Forecaster
from sigmamem_jax.policies.default.costs import Budget
from sigmamem_jax.simulation import Event, World, devices, draw, simulate

LONG_DECAY = float(np.float32(0.9999))  # too long for the window form to skip any arithmetic
_WIDTH = 384  # of a task's vector, as all-MiniLM-L6-v2 gives it


class Size(NamedTuple):
    peers: int
    rank: int
    events: int


class Workload(NamedTuple):
    """Compiled and warm."""

    call: Call
    units: int  # in one call
    unit: str
    flops: float  # of the state's products, in one call
    compile_seconds: float
    peak_bytes: int  # inputs, outputs and temporaries, by XLA's accounting
    backend: str


def random_events(
    events: int, peers: int, rank: int
) -> tuple[Float[Array, "events rank"], Float[Array, "events peers"]]:
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((events, rank), np.float32)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    outcomes = 2 * rng.integers(2, size=(events, peers), dtype=np.int8) - 1
    return jnp.asarray(directions), jnp.asarray(outcomes).astype(jnp.float32)


def replay_flops(size: Size) -> float:
    return 4.0 * packing.packed_size(size.rank) * size.peers * size.events


def compiled(function: Callable[..., Any], *arguments: Any) -> tuple[Call, float, int]:
    """The call, its seconds to compile, and its peak bytes."""
    start = time.perf_counter()
    program = jax.jit(function).lower(*arguments).compile()
    return partial(program, *arguments), time.perf_counter() - start, devices.peak_bytes(program)


def replay(size: Size) -> Workload:
    state = competence.init(size.peers, size.rank)
    arguments = state, *random_events(size.events, size.peers, size.rank), LONG_DECAY
    _, *costs = compiled(competence.replay, *arguments)
    call = partial(competence.replay, *arguments)  # as users call it, with its checks
    return Workload(call, size.events, "events", replay_flops(size), *costs, dispatch.backend())  # type: ignore[call-arg, arg-type]


def simulated_state(size: Size, **settings: Any) -> competence.Competence:
    world = World(peers=size.peers, events=size.events, width=size.rank, **settings)
    directions, outcomes, *_ = draw(world, rank=size.rank)
    return competence.replay(competence.init(size.peers, size.rank), directions, outcomes, 0.999)[0]


def spectrum(size: Size) -> Workload:
    top = partial(competence.spectrum, k=min(4, size.rank))
    call = partial(top, state := simulated_state(size))
    _, seconds, peak = compiled(top, state)
    flops = 4 / 3 * size.rank**3 * size.peers  # of the reduction to a tridiagonal form
    return Workload(call, size.peers, "peers", flops, seconds, peak, "xla")


@dataclass(frozen=True, kw_only=True)
class _PricedWorld(World):
    """Its peers cost from 1 to 10 a call."""

    def draw(self, state: Any, key: PRNGKeyArray, clock: Int[Array, ""]) -> Event:
        return super().draw(state, key, clock)._replace(costs=jnp.linspace(1, 10, self.peers))


def simulation(size: Size) -> Workload:
    """The default router with full feedback, with drawing the world included."""
    return _with_every_label(World(peers=size.peers, events=size.events), size, None)


def budget(size: Size) -> Workload:
    """The same under a budget, which makes each route depend on the one before."""
    return _with_every_label(_PricedWorld(peers=size.peers, events=size.events), size, Budget(3.0))


def chosen(size: Size) -> Workload:
    """The default router when only its choice is graded."""
    world = World(peers=size.peers, events=size.events, feedback="chosen")
    call = partial(simulate, world, rules="route", rank=size.rank, devices=1)
    speed = call().speed
    flops = replay_flops(size._replace(rank=size.rank + 1)) / 2  # It reads, and hardly writes.
    return Workload(
        call, size.events, "events", flops, speed.compile_seconds, speed.peak_bytes, "xla"
    )


def _with_every_label(world: World, size: Size, allowance: Budget | None) -> Workload:
    rule = Default(Forecaster(rank=size.rank), allowance=allowance)
    call = partial(simulate, world, rules={"route": rule}, devices=1)
    speed = call().speed
    planes = 2 if speed.backend == "xla" else 1  # The CPU kernel shares the counts of labels.
    columns = planes * len(Forecaster().task_decays) * size.peers
    flops = replay_flops(Size(columns, size.rank + 1, size.events))
    costs = speed.compile_seconds, speed.peak_bytes, speed.backend
    return Workload(call, size.events, "events", flops, *costs)


def training(size: Size, loss: Callable[..., Array] | None = None) -> Workload:
    call, seconds, peak = compiled(*training_step(size, loss))
    # Labels have no gradient, so going back takes three products where going forward takes two.
    flops = 2.5 * replay_flops(Size(2 * size.peers, max(size.rank, 2), size.events))
    return Workload(call, 1, "steps", flops, seconds, peak, "xla")


def training_step(size: Size, loss: Callable[..., Array] | None = None) -> tuple[Any, ...]:
    """Return a step of the choice objective, which gives the loss first, and its arguments."""
    import optax

    from sigmamem_jax.nn.encoders.loading import OWN_VECTORS
    from sigmamem_jax.nn.head import GeneralHead
    from sigmamem_jax.training.head import Regularisation, Window, window_loss
    from sigmamem_jax.training.parallel import params_of, with_params

    rng = np.random.default_rng(0)
    rank = max(size.rank, 2)
    head = GeneralHead(OWN_VECTORS, _WIDTH, groups=16, rank=rank)
    head.components[...] = jnp.asarray(rng.standard_normal((_WIDTH, rank - 1), np.float32))
    head.start_at(horizon=1000, rate=6)
    vectors, outcomes = random_events(size.events, size.peers, _WIDTH)
    domains = jnp.full(size.events, -1, jnp.int32)
    window = Window(vectors, (outcomes + 1) / 2, domains, 1.0, jnp.zeros(vectors.shape, jnp.uint8))
    optimiser = optax.adamw(1e-3)
    loss = loss or window_loss

    def step(params: Any, state: Any, window: Window) -> Any:
        def of(params: Any) -> Array:
            return loss(with_params(head, params), Regularisation(0, 0), window, False)

        value, gradient = jax.value_and_grad(of)(params)
        updates, state = optimiser.update(gradient, state, params)
        return value, optax.apply_updates(params, updates), state

    return step, params_of(head), optimiser.init(params_of(head)), window


_MAKERS = {
    maker.__name__: maker for maker in (replay, spectrum, simulation, chosen, budget, training)
}
NAMES = tuple(_MAKERS)
SIMULATED = "simulation", "chosen", "budget"


@precision.in_32_bits
def make(name: str, size: Size) -> Workload:
    return _MAKERS[name](size)


def default_sizes(name: str) -> list[Size]:
    on_cpu = {
        "replay": [Size(4096, 16, 4096), Size(4096, 64, 2048)],
        "spectrum": [Size(4096, 64, 1024)],
        "simulation": [Size(16_384, 16, 1024)],
        "chosen": [Size(16_384, 16, 512)],
        "budget": [Size(16_384, 16, 512)],
        "training": [Size(1024, 32, 512)],
    }[name]
    scale = 1 if jax.default_backend() == "cpu" else 8
    return [size._replace(peers=scale * size.peers) for size in on_cpu]
