"""Projection heads: a learned direction φ(x), decay and rate. They know nothing of any peer."""

import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from sigmamem_jax._base import checks
from sigmamem_jax._base.folders import Folder
from sigmamem_jax.kernels.precision import PRECISION, contract
from sigmamem_jax.nn.encoders.loading import Identity
from sigmamem_jax.storage import arrays, formats, snapshots
from sigmamem_jax.storage.snapshots import Snapshot

MAX_HORIZON = 20_000  # in float32, a count that never decays stops growing

# Adam moves every parameter at one pace, and a logarithm has much further to go than a weight.
_PACE = 10.0
_TEMPERATURE = 0.1


class Fitted(nnx.Variable[Array]):
    """Set from the training events, and then held fixed."""


class Provenance(NamedTuple):
    """What a head was trained on, and how it validated."""

    events: int
    peers: int
    domains: int
    start_validation_loss: float
    best_validation_loss: float


class Head(nnx.Module):
    """A learned map from an encoder's vectors to unit directions, with a decay and a rate."""

    form: ClassVar[str]

    def __init__(
        self, encoder: Identity, width: int, groups: int, rank: int, columns: int, seed: int
    ) -> None:
        self.encoder, self.width, self.groups, self.rank = encoder, width, groups, rank
        self.provenance: Provenance | None = None
        # Orthogonal where the rank allows, so that at first no group is mistaken for another.
        orthogonal = jax.nn.initializers.orthogonal()
        self.projection = nnx.Param(orthogonal(jax.random.key(seed), (groups, columns)))
        self.mean, self.scale = Fitted(jnp.zeros(width)), Fitted(jnp.ones(width))
        self.log_horizon, self.log_rate = nnx.Param(jnp.zeros(())), nnx.Param(jnp.zeros(()))

    @property
    def decay(self) -> Float[Array, ""]:
        """γ, which only the published rules and steering use."""
        return jnp.exp(-jnp.exp(-_PACE * self.log_horizon[...]) - 1 / MAX_HORIZON)

    @property
    def rate(self) -> Float[Array, ""]:
        """η, likewise."""
        return jnp.exp(_PACE * self.log_rate[...])

    def start_at(self, horizon: float, rate: float) -> None:
        """A decay that remembers about `horizon` events."""
        self.log_horizon[...] = jnp.float32(math.log(horizon) / _PACE)
        self.log_rate[...] = jnp.float32(math.log(rate) / _PACE)

    def __call__(self, vectors: Float[Array, "tasks width"]) -> Float[Array, "tasks rank"]:
        return unit(self.project(self.standardise(vectors)))

    def standardise(self, vectors: Float[Array, "tasks width"]) -> Float[Array, "tasks width"]:
        """An empty task, whose vector is 0, counts as the mean task."""
        standard = (vectors - self.mean[...][None]) / self.scale[...][None]
        return jnp.where(vectors.any(axis=1)[:, None], standard, 0)

    def group_logits(self, standard: Float[Array, "tasks width"]) -> Float[Array, "tasks groups"]:
        raise NotImplementedError

    def project(self, standard: Float[Array, "tasks width"]) -> Float[Array, "tasks columns"]:
        shares = jax.nn.softmax(self.group_logits(standard))
        return contract("tk,kr->tr", shares, self.projection[...])

    def directions(
        self, vectors: Float[np.ndarray, "tasks width"]
    ) -> Float[np.ndarray, "tasks rank"]:
        """A unit row for each of its encoder's vectors.

        Args:
            vectors: a row a task.
        """
        checks.shape("the vectors given to the head", vectors, tasks=None, width=self.width)
        size = 1 << (len(vectors) - 1).bit_length()
        padded = np.pad(vectors, ((0, size - len(vectors)), (0, 0)))
        return np.asarray(_apply(self, padded))[: len(vectors)]

    def summary(self) -> dict[str, Any]:
        """What it is and what it was trained on, as plain data."""
        found = {"form": self.form, "encoder": self.encoder.name, "rank": self.rank}
        found |= {"decay": float(self.decay), "rate": float(self.rate)}
        return found | (self.provenance._asdict() if self.provenance else {})

    def __repr__(self) -> str:
        return f"Head({self.form}, rank {self.rank}, for {self.encoder.name})"

    def snapshot(self) -> Snapshot:
        sizes = {"width": self.width, "groups": self.groups, "rank": self.rank}
        details = {"form": self.form, "encoder": self.encoder._asdict(), "sizes": sizes}
        if self.provenance:
            details["provenance"] = self.provenance._asdict()
        return Snapshot(details, weights_of(self, "head"))

    def save(self, path: Folder, *, overwrite: bool = False) -> None:
        """Write it to a folder, which is all that anyone else needs.

        Args:
            path: the folder.
            overwrite: replace a head that is there, which is otherwise set aside with a warning.
        """
        snapshots.save(path, formats.HEAD, self.snapshot(), overwrite)

    @staticmethod
    def load(path: Folder) -> "Head":
        """The head that training or `save` left in this folder.

        Args:
            path: the folder.
        """
        return from_snapshot(snapshots.load(path, formats.HEAD))


class GeneralHead(Head):
    """A constant, beside a blend of principal components and a soft choice among learned groups.

    The blend starts at the components alone, which gives the untrained directions.
    """

    form = "general"

    def __init__(
        self, encoder: Identity, width: int, groups: int, rank: int, seed: int = 0
    ) -> None:
        super().__init__(encoder, width, groups, rank, rank - 1, seed)
        self.components = Fitted(jnp.zeros((width, rank - 1)))
        self.anchor, self.blend = nnx.Param(jnp.zeros(())), nnx.Param(jnp.zeros(()))
        self.gate = nnx.Linear(width, groups, precision=PRECISION, rngs=nnx.Rngs(seed))

    def group_logits(self, standard: Float[Array, "tasks width"]) -> Float[Array, "tasks groups"]:
        return self.gate(standard)

    def project(self, standard: Float[Array, "tasks width"]) -> Float[Array, "tasks rank"]:
        principal = unit(contract("tw,wr->tr", standard, self.components[...]))
        angle = _PACE * self.blend[...]  # so that it can leave the components in either direction
        mixed = jnp.cos(angle) * principal + jnp.sin(angle) * super().project(standard)
        return jnp.concatenate([jnp.full_like(mixed[:, :1], self.anchor[...]), unit(mixed)], axis=1)


class CentroidHead(Head):
    """As published: φ = normalise(W_φ softmax(cos(h, C_k) / 0.1)), with a centroid a domain."""

    form = "centroids"

    def __init__(
        self, encoder: Identity, width: int, groups: int, rank: int, seed: int = 0
    ) -> None:
        super().__init__(encoder, width, groups, rank, rank, seed)
        self.centroids = Fitted(jnp.zeros((groups, width)))

    def group_logits(self, standard: Float[Array, "tasks width"]) -> Float[Array, "tasks groups"]:
        return contract("tw,kw->tk", unit(standard), unit(self.centroids[...])) / _TEMPERATURE


FORMS = {kind.form: kind for kind in (GeneralHead, CentroidHead)}


def from_snapshot(snapshot: Snapshot) -> Head:
    kind, encoder = FORMS[snapshot.details["form"]], Identity(**snapshot.details["encoder"])
    head: Head = nnx.eval_shape(lambda: kind(encoder, **snapshot.details["sizes"]))
    set_weights(head, snapshot.arrays, "head")
    if known := snapshot.details.get("provenance"):
        head.provenance = Provenance(**known)
    return head


def weights_of(module: nnx.Module, prefix: str) -> arrays.Arrays:
    return arrays.flatten(nnx.to_pure_dict(nnx.state(module)), prefix)


def set_weights(module: nnx.Module, stored: arrays.Arrays, prefix: str) -> None:
    restored: Any = arrays.restore(nnx.to_pure_dict(nnx.state(module)), stored, prefix)
    nnx.update(module, jax.device_put(restored))


def unit(rows: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    return rows * jax.lax.rsqrt(jnp.sum(rows**2, axis=1, keepdims=True) + 1e-12)


@jax.jit
def _apply(head: Head, vectors: Float[Array, "tasks width"]) -> Float[Array, "tasks rank"]:
    return head(vectors)
