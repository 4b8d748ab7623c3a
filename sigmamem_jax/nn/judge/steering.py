"""The steering maps, δ_p = g · W r_p, and what they were trained with."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float

from sigmamem_jax._base.folders import Folder
from sigmamem_jax.errors import InputError
from sigmamem_jax.kernels.precision import contract
from sigmamem_jax.nn import head as heads
from sigmamem_jax.nn.encoders.loading import Identity
from sigmamem_jax.nn.judge.scoring import Judge
from sigmamem_jax.storage import formats, snapshots
from sigmamem_jax.storage.snapshots import Snapshot


class Maps(nnx.Module):
    """The gain starts at 0, so that training starts from the judge alone."""

    def __init__(self, rank: int, width: int, seed: int = 0) -> None:
        self.weights = nnx.Param(
            1e-3 * jax.random.normal(jax.random.key(seed), (rank, width), jnp.float32)
        )
        self.gain = nnx.Param(jnp.zeros((), jnp.float32))

    def __call__(self, readouts: Float[ArrayLike, "peers rank"]) -> Float[Array, "peers width"]:
        return self.gain[...] * contract(
            "pr,rw->pw", jnp.asarray(readouts, jnp.float32), self.weights[...]
        )


@dataclass(frozen=True, eq=False)
class Steering:
    """Trained maps that steer one judge.

    Attributes:
        head: the one whose readouts they were trained on.
    """

    maps: Maps
    head: heads.Head
    judge: Identity
    max_tokens: int

    def require(self, judge: Judge) -> None:
        if judge.identity.fingerprint != self.judge.fingerprint:
            raise InputError(
                f"the steering was trained on {self.judge.name}, and the judge "
                f"{judge.identity.name} has other files. Use that judge, or train on this one."
            )

    def summary(self) -> dict[str, Any]:
        """Its judge, its gain and its head, as plain data."""
        gain = float(self.maps.gain[...])
        found = {"judge": self.judge.name, "max_tokens": self.max_tokens, "gain": gain}
        return found | {"head": self.head.summary()}

    def snapshot(self) -> Snapshot:
        head = self.head.snapshot()
        details = {
            "head": head.details,
            "judge": self.judge._asdict(),
            "width": self.maps.weights.shape[1],
            "max_tokens": self.max_tokens,
        }
        return Snapshot(details, head.arrays | heads.weights_of(self.maps, "maps"))

    def save(self, path: Folder, *, overwrite: bool = False) -> None:
        """Write it to a folder, with its head and the name of its judge.

        Args:
            path: the folder.
            overwrite: replace a steering that is there, which is otherwise set aside with a
                warning.
        """
        snapshots.save(path, formats.STEERING, self.snapshot(), overwrite)

    @staticmethod
    def load(path: Folder) -> "Steering":
        """The steering that training or `save` left in this folder.

        Args:
            path: the folder.
        """
        return from_snapshot(snapshots.load(path, formats.STEERING))


def from_snapshot(snapshot: Snapshot) -> Steering:
    details = snapshot.details
    head = heads.from_snapshot(Snapshot(details["head"], snapshot.arrays))
    maps = nnx.eval_shape(lambda: Maps(head.rank, details["width"]))
    heads.set_weights(maps, snapshot.arrays, "maps")
    return Steering(maps, head, Identity(**details["judge"]), details["max_tokens"])
