"""How far a fast form is from the float64 loop, on the current device."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from sigmamem_jax.kernels import dispatch, packing, reference

TOLERANCE = 1e-4


class Case(NamedTuple):
    events: int
    peers: int
    rank: int
    decay: float = 0.9
    observed: float = 0.7  # the share of outcomes that are not 0
    seed: int = 0


def errors(
    case: Case, form: str | None, chunk_size: int | None = None, window_size: int | None = None
) -> dict[str, float]:
    """The largest error in the scores, the state and each gradient, over its largest entry."""
    inputs, weights = _draw(case)
    loop = inputs[0], inputs[1], inputs[2], float(inputs[3]), float(inputs[4])
    matrices, scores = reference.replay(*loop)
    gradients = reference.gradients(*loop, *weights)
    expected = {"state": matrices, "scores": scores}
    expected |= {f"d {name}": gradient for name, gradient in gradients._asdict().items()}
    found = _run(inputs, weights, (form, chunk_size, window_size))
    return {
        name: float(np.abs(np.asarray(f) - e).max(initial=0) / np.abs(e).max(initial=1e-30))
        for (name, e), f in zip(expected.items(), found, strict=True)
    }


def _draw(case: Case) -> tuple[tuple[Any, ...], tuple[Any, Any]]:
    rng = np.random.default_rng(case.seed)
    start = rng.standard_normal((case.peers, case.rank, case.rank)) / case.rank
    directions = rng.standard_normal((case.events, case.rank))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    shape = case.events, case.peers
    outcomes = rng.choice([-1, 0.5, 1], shape) * (rng.random(shape) < case.observed)
    # Weights that lean one way keep the scalar gradients from cancelling to nearly nothing.
    weights = rng.random(start.shape) + np.eye(case.rank), rng.random(shape)
    inputs = start + start.swapaxes(1, 2), directions, outcomes, case.decay, 0.42
    return jax.tree.map(lambda x: np.asarray(x, np.float32), (inputs, weights))  # type: ignore[no-any-return]


@partial(jax.jit, static_argnames="schedule")
def _run(
    inputs: tuple[Array, ...],
    weights: tuple[Array, Array],
    schedule: tuple[Any, ...],
) -> tuple[Array, ...]:
    def replay(matrices: Float[Array, "peers rank rank"], *rest: Array) -> tuple[Array, Array]:
        state, scores = dispatch.replay(packing.pack(matrices), *rest, *schedule)
        return packing.unpack(state), scores

    # The results come from a call of their own, since under `vjp` XLA stands in for the CPU kernel.
    return *replay(*inputs), *jax.vjp(replay, *inputs)[1](weights)
