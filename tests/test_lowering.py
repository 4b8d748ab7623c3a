"""Every kernel lowers for a GPU and a TPU, with full precision on each matrix product.

This needs no device, and proves lowering only. `kernels/check.py` checks results on a real one.
"""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sigmamem_jax import competence, relations
from sigmamem_jax.kernels import dispatch, spectral
from sigmamem_jax.policies import registry
from sigmamem_jax.policies.default.routing import Budget
from sigmamem_jax.runtime import periods
from sigmamem_jax.runtime.blocks import stream_blocks
from tests import worlds

STATE, G = competence.init(4, 8), relations.init(4)
DIRECTIONS, OUTCOMES = np.zeros((70, 8), np.float32), np.zeros((70, 4), np.float32)


def replay_gradient(state, directions, outcomes, form):
    def loss(state, directions, decay):
        state, scores = competence.replay(state, directions, outcomes, decay, form=form)
        return jnp.sum(scores**2) + state.packed.sum()

    return jax.value_and_grad(loss, (0, 1, 2))(state, directions, 0.9)


KERNELS = {
    form: (partial(replay_gradient, form=form), STATE, DIRECTIONS, OUTCOMES)
    for form in dispatch.FORMS
} | {
    "read": (competence.read, STATE, DIRECTIONS[0]),
    "readouts": (competence.readouts, STATE, DIRECTIONS[0]),
    "write": (competence.write, STATE, DIRECTIONS[0], OUTCOMES[0]),
    "rebase": (competence.rebase, STATE, DIRECTIONS[:8]),
    "spectrum": (partial(competence.spectrum, k=2), STATE),
    "tiled": (partial(spectral.tiled, k=2), STATE.packed),
    "relations": (relations.replay, G, OUTCOMES),
    "exact": (partial(relations.select, exact=True), G, OUTCOMES[0]),
    "mean field": (partial(relations.select, exact=False), G, OUTCOMES[0]),
}


def precisions(platform, function, *arguments):
    """Whether each matrix product in the lowered program asks for full precision."""
    exported = jax.export.export(jax.jit(function), platforms=[platform])(*arguments)
    assert exported.platforms == (platform,)
    products = re.findall(r"stablehlo\.dot_general.*", exported.mlir_module())
    return ["[HIGHEST, HIGHEST]" in product for product in products]


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("name", KERNELS)
def test_kernels(name, platform):
    found = precisions(platform, *KERNELS[name])
    assert all(found)
    assert found or name in ("write", "tiled")


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("chosen", [False, True])
def test_rules(chosen, platform):
    block = next(iter(stream_blocks(worlds.stream(worlds.steady(5, [0.5] * 4)))))
    options = registry.Options(chosen, allowance=Budget(1.0))
    rule = registry.default(options, ["route"] if chosen else ["vote"])
    state = jax.eval_shape(lambda: rule.init(4))
    found = precisions(platform, partial(periods.run, chosen=chosen), rule, state, block.batch)
    assert found and all(found)


def test_a_product_at_default_precision_would_be_noticed():
    assert precisions("tpu", jnp.matmul, DIRECTIONS.T, OUTCOMES) == [False]
