"""A problem's loss and gradient, with the examples of a step shared among the devices."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, PyTree

Params = dict[str, Any]
Loss = Callable[..., Float[Array, ""]]


class Problem(Protocol):
    """What to train. An example is any key that `stack` can turn into arrays."""

    @property
    def model(self) -> nnx.Module:
        """At the start. Its `nnx.Param`s are trained."""

    @property
    def frozen(self) -> PyTree: ...

    @property
    def loss(self) -> Loss:
        """`loss(model, frozen, example, training)`."""

    @property
    def validation(self) -> Sequence[Any]: ...

    def draw(self, step: int) -> Sequence[Any]:
        """A step's examples. They depend on nothing but the step, so that a run can resume."""

    def stack(self, examples: Sequence[Any]) -> PyTree:
        """Arrays with a leading axis of examples."""


class Objective:
    """Each device takes one example at a time, so their number changes nothing but rounding."""

    def __init__(self, problem: Problem, batch: int) -> None:
        mesh = Mesh(np.array(jax.local_devices()[:batch]), ("examples",))
        self.devices = mesh.size
        self.replicate, self._shard = (
            partial(jax.device_put, device=NamedSharding(mesh, PartitionSpec(*axes)))  # type: ignore[no-untyped-call]
            for axes in ((), ("examples",))
        )
        self._problem = problem
        self._fixed = self.replicate((problem.model, problem.frozen))

    def value(self, params: Params, examples: Sequence[Any]) -> float:
        return sum(
            float(_value(params, *self._fixed, *one, self._problem.loss, False))
            for one in self._rounds(examples)
        )

    def gradient(self, params: Params, examples: Sequence[Any]) -> tuple[Float[Array, ""], Params]:
        """The mean training loss, and its gradient."""
        rounds = [
            _gradient(params, *self._fixed, *one, self._problem.loss, True)
            for one in self._rounds(examples)
        ]
        return _sum(rounds)  # type: ignore[no-any-return]

    def _rounds(self, examples: Sequence[Any]) -> Iterator[tuple[PyTree, Float[Array, " devices"]]]:
        """A short last round is filled with repeats, of weight 0."""
        for start in range(0, len(examples), self.devices):
            places = start + np.arange(self.devices)
            taken = [examples[place] for place in places.clip(max=len(examples) - 1).tolist()]
            weights = np.where(places < len(examples), 1 / len(examples), 0).astype(np.float32)
            yield self._shard((self._problem.stack(taken), weights))


def params_of(model: nnx.Module) -> Params:
    return nnx.to_pure_dict(nnx.state(model, nnx.Param))


def with_params(model: Any, params: Params) -> Any:
    """A copy of the model."""
    copy = nnx.clone(model)
    nnx.update(copy, params)
    return copy


def _weighted_loss(
    params: Params,
    model: nnx.Module,
    frozen: PyTree,
    examples: PyTree,
    weights: Float[Array, " devices"],
    loss: Loss,
    training: bool,
) -> Float[Array, ""]:
    model = with_params(model, params)
    return jnp.sum(weights * jax.vmap(lambda one: loss(model, frozen, one, training))(examples))


_value = jax.jit(_weighted_loss, static_argnums=(5, 6))
_gradient = jax.jit(jax.value_and_grad(_weighted_loss), static_argnums=(5, 6))
_sum = jax.jit(lambda trees: jax.tree.map(lambda *leaves: sum(leaves), *trees))
