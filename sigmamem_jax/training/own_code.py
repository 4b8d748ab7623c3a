"""Digests of a user's module, loss and optimiser, by which a run knows that one has changed.

A digest is of the traced program. That also changes with the libraries and the kernel, so two
digests can be compared only if they have the same `TRACER`, which is a digest of those.
"""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
import optax

from sigmamem_jax._base.captured import capture
from sigmamem_jax.nn.head import Head, OwnHead, in_mode
from sigmamem_jax.training.losses import forecast_loss
from sigmamem_jax.training.parallel import params_of

TRACER = "tracer"


def digests(
    head: Head,
    loss: Callable[..., Any] | None,
    optimizer: optax.GradientTransformation | None,
    window: tuple[int, int],
) -> dict[str, str]:
    """By part, for the parts that the user wrote. A window has so many events and peers."""
    vectors = _shaped(window[0], head.width)
    labels = _shaped(*window)
    seed = np.int32(0)

    def project(module: Any, vectors: Any, seed: Any) -> Any:
        return in_mode(module, seed)(vectors)

    def measure(loss: Any, vectors: Any, labels: Any, seed: Any) -> Any:
        return loss(in_mode(head, seed), vectors, labels)

    def update(optimizer: Any, params: Any) -> Any:
        start = optimizer.init(params)
        return start, optimizer.update(params, start, params)

    found = {}
    if isinstance(head, OwnHead):
        found["module"] = capture(head.module, {}, project, vectors, seed).digest
    if loss:
        found["loss"] = capture(loss, {}, measure, vectors, labels, seed).digest
    if optimizer:
        found["optimizer"] = capture(optimizer, {}, update, params_of(head)).digest
    return found and found | {TRACER: _tracer()}


def _tracer() -> str:
    ours = capture(
        forecast_loss, {}, lambda loss, *window: loss(*window), _shaped(8, 2), _shaped(8, 2)
    )
    return " ".join([*map(version, ("jax", "flax", "optax")), ours.digest])


def _shaped(*shape: int) -> Any:
    return jax.ShapeDtypeStruct(shape, np.float32)  # type: ignore[no-untyped-call]
