"""Projection heads: a learned direction φ(x), decay and rate. They know nothing of any peer."""

import math
import warnings
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from sigmamem_jax._base import checks
from sigmamem_jax._base.folders import Folder
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.kernels.precision import PRECISION, contract
from sigmamem_jax.nn.encoders.loading import Identity
from sigmamem_jax.storage import arrays, formats, snapshots
from sigmamem_jax.storage.snapshots import Snapshot

MAX_HORIZON = 20_000  # in float32, a count that never decays stops growing

# Adam moves every parameter at one pace, and a logarithm has much further to go than a weight.
_PACE = 10.0
_TEMPERATURE = 0.1
_PROBES = 16
_PROBE_TOLERANCE = 1e-3  # in a coordinate of a unit direction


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
        self.encoder = encoder
        self.width = width
        self.groups = groups
        self.rank = rank
        self.provenance: Provenance | None = None
        # Orthogonal where the rank allows, so that at first no group is mistaken for another.
        orthogonal = jax.nn.initializers.orthogonal()
        self.projection = nnx.Param(orthogonal(jax.random.key(seed), (groups, columns)))
        self.mean = Fitted(jnp.zeros(width))
        self.scale = Fitted(jnp.ones(width))
        self.log_horizon = nnx.Param(jnp.zeros(()))
        self.log_rate = nnx.Param(jnp.zeros(()))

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
        """A unit row for each of its encoder's vectors. It works under `jit`, `vmap` and `grad`.

        Args:
            vectors: a row a task.
        """
        traced = isinstance(vectors, jax.core.Tracer)
        if traced and vectors.ndim == 1:
            return self.directions(vectors[None])[0]  # type: ignore[no-any-return]
        checks.shape("the vectors given to the head", vectors, tasks=None, width=self.width)
        spare = (1 << (len(vectors) - 1).bit_length()) - len(vectors)  # so that few sizes compile
        found = _apply(self, vectors if traced else np.pad(vectors, ((0, spare), (0, 0))))
        return (found if isinstance(found, jax.core.Tracer) else np.asarray(found))[: len(vectors)]  # type: ignore[return-value]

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
    def load(path: Folder, module: nnx.Module | None = None) -> "Head":
        """The head that training or `save` left in this folder.

        Args:
            path: the folder.
            module: if it was trained from a module of your own, the same network. A copy of
                that is given the stored weights, and is refused if it then computes something else.
        """
        return from_snapshot(snapshots.load(path, formats.HEAD), module)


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
        self.anchor = nnx.Param(jnp.zeros(()))
        self.blend = nnx.Param(jnp.zeros(()))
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


class OwnHead(Head):
    """A user's module, from a batch of vectors to a batch of rows, which are then normalised."""

    form = "own"

    def __init__(self, encoder: Identity, width: int, module: nnx.Module) -> None:
        if not isinstance(module, nnx.Module):
            raise InputError(f"the module is {excerpt(module)}. Give a Flax NNX module.")
        module, probe = in_mode(module, None), jax.ShapeDtypeStruct((3, width), jnp.float32)  # type: ignore[no-untyped-call]
        remedy = f"It must map [tasks, {width}] to [tasks, rank], with a rank from 2 to 256."
        try:
            shape = jax.eval_shape(lambda x: nnx.clone(module)(x), probe).shape
        except (TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"the module fails on the tasks' vectors ({error}). {remedy}"
            ) from error
        if len(shape) != 2 or shape[0] != 3 or not 2 <= shape[1] <= 256:
            raise InputError(f"the module gives the shape {shape} for 3 tasks. {remedy}")
        super().__init__(encoder, width, 1, shape[1], 1, 0)
        self.module = module

    def group_logits(self, standard: Float[Array, "tasks width"]) -> Float[Array, "tasks groups"]:
        return jnp.zeros_like(standard[:, :1])

    def project(self, standard: Float[Array, "tasks width"]) -> Float[Array, "tasks rank"]:
        return self.module(standard).astype(jnp.float32)  # type: ignore[no-any-return]

    def snapshot(self) -> Snapshot:
        """The module's code is not stored, so what it gives for a few vectors stands for that."""
        details, weights = super().snapshot()
        vectors = np.random.default_rng(0).standard_normal((_PROBES, self.width), np.float32)
        vectors[::2] /= math.sqrt(self.width)  # an encoder's vectors may have unit length
        probe = {"probe.vectors": vectors, "probe.directions": self._probed(vectors)}
        return Snapshot(details, weights | probe)

    def require_same_network(self, stored: arrays.Arrays) -> None:
        """With the stored weights, it must give what the module that was trained gave."""
        if "probe.vectors" not in stored:
            warnings.warn(
                "This head was saved before its module's outputs were recorded, so only the shapes "
                "of the module that you gave could be checked. Saving it again records them.",
                stacklevel=1,
            )
            return
        vectors = stored["probe.vectors"]
        dtype = jax.eval_shape(lambda x: nnx.clone(self.module)(x), vectors).dtype
        tolerance = max(_PROBE_TOLERANCE, 8 * float(jnp.finfo(dtype).eps))  # type: ignore[no-untyped-call]
        found = self._probed(vectors)
        if not np.allclose(found, stored["probe.directions"], 0, tolerance, equal_nan=True):
            raise InputError(
                "the module differs from the one that was trained: with the same weights, it gives "
                "other directions, as another activation would. Give the same module."
            )

    def _probed(self, vectors: Float[np.ndarray, "tasks width"]) -> Float[np.ndarray, "tasks rank"]:
        with jax.default_matmul_precision("highest"):  # so that every device agrees
            return self.directions(vectors)


def in_mode(module: Any, seed: Int[Array, ""] | None) -> Any:
    """A copy, with dropout off or else drawn from this seed. Batch statistics stay as they are."""
    module = nnx.clone(module)
    for _, part in nnx.iter_graph(module):
        if isinstance(part, nnx.RngKey) and seed is not None:
            part[...] = jax.random.fold_in(part[...], seed)
        elif isinstance(part, nnx.Module):
            for name, value in (("deterministic", seed is None), ("use_running_average", True)):
                if hasattr(part, name):
                    setattr(part, name, value)
    return module


FORMS = {kind.form: kind for kind in (GeneralHead, CentroidHead)}


def from_snapshot(snapshot: Snapshot, module: nnx.Module | None = None) -> Head:
    form = snapshot.details["form"]
    sizes = snapshot.details["sizes"]
    encoder = Identity(**snapshot.details["encoder"])
    if form != OwnHead.form:
        head: Head = nnx.eval_shape(lambda: FORMS[form](encoder, **sizes))
    elif module is None:
        raise InputError(
            "this head was trained from a module of your own, whose code is not stored. Load it "
            "from Python, and give that module as module=."
        )
    else:
        head = OwnHead(encoder, sizes["width"], module)
        given, stored = (
            {name: array.shape for name, array in of.items() if name.startswith("head.")}
            for of in (weights_of(head, "head"), snapshot.arrays)
        )
        odd = sorted(name for name in given | stored if given.get(name) != stored.get(name))
        if odd:
            raise InputError(
                f"the module differs from the one that was trained: {odd[0]} has the shape "
                f"{given.get(odd[0])}, and was stored with {stored.get(odd[0])}. Give the same."
            )
    set_weights(head, snapshot.arrays, "head")
    if isinstance(head, OwnHead):
        head.require_same_network(snapshot.arrays)
    known = snapshot.details.get("provenance")
    if known:
        head.provenance = Provenance(**known)
    return head


def _weights(module: nnx.Module) -> dict[str, Any]:
    return nnx.to_pure_dict(nnx.state(module, nnx.Not(nnx.RngState)))


def weights_of(module: nnx.Module, prefix: str) -> arrays.Arrays:
    return arrays.flatten(_weights(module), prefix)


def set_weights(module: nnx.Module, stored: arrays.Arrays, prefix: str) -> None:
    restored: Any = arrays.restore(_weights(module), stored, prefix)
    nnx.update(module, jax.device_put(restored))


def unit(rows: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    return rows * jax.lax.rsqrt(jnp.sum(rows**2, axis=1, keepdims=True) + 1e-12)


@jax.jit
def _apply(head: Head, vectors: Float[Array, "tasks width"]) -> Float[Array, "tasks rank"]:
    return head(vectors)
