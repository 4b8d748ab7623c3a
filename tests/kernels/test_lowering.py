"""Every kernel lowers for a GPU and a TPU, with each product in float32 or three bfloat16 passes.

This needs no device, and proves lowering only. `sigmamem bench` checks results on a real one.
"""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sigmamem_jax import competence, relations
from sigmamem_jax.kernels import dispatch, spectral
from sigmamem_jax.policies import Default, Forecaster, Voter, registry
from sigmamem_jax.policies.default.costs import Budget
from sigmamem_jax.policies.rule import PERIOD
from sigmamem_jax.runtime import periods
from sigmamem_jax.runtime.blocks import stream_blocks
from sigmamem_jax.simulation import World, rollout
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
    "default": (
        partial(replay_gradient, form=None),
        competence.init(9, 8),
        DIRECTIONS,
        np.zeros((70, 9), "f4"),
    ),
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


def lowered(platform, function, *arguments):
    exported = jax.export.export(jax.jit(function), platforms=[platform])(*arguments)
    assert exported.platforms == (platform,)
    return exported.mlir_module()


def precisions(platform, function, *arguments):
    """Of each matrix product in the lowered program."""
    products = re.findall(r"stablehlo\.dot_general.*", lowered(platform, function, *arguments))
    names = {"[HIGHEST, HIGHEST]": "full", "num_primitive_operations = 3": "split"}
    return {next((n for mark, n in names.items() if mark in one), "lossy") for one in products}


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("name", KERNELS)
def test_kernels(name, platform):
    found = precisions(platform, *KERNELS[name])
    assert "lossy" not in found and (found or name in ("write", "tiled"))
    assert ("split" in found) == (name in ("chunked", "default"))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_full_float32_is_an_option(platform):
    with jax.default_matmul_precision("highest"):
        assert precisions(platform, *KERNELS["default"]) == {"full"}


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("chosen", [False, True])
def test_rules(chosen, platform):
    block = next(iter(stream_blocks(worlds.stream(worlds.steady(5, [0.5] * 4)))))
    options = registry.Options(chosen, allowance=Budget(1.0))
    rule = registry.default(options, ["route"] if chosen else ["vote"])
    state = jax.eval_shape(lambda: rule.init(4))
    found = precisions(platform, partial(periods.run, chosen=chosen), rule, state, block.batch)
    assert found == {"full", "split"}


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_simulation_with_full_feedback_stays_on_the_device_and_adds_in_a_fixed_order(platform):
    world = World(peers=5000, events=256)
    rollout_of = jax.jit(
        lambda seed: rollout(world, Default(Forecaster(rank=4), Voter(rank=4)), seed)
    )
    text = rollout_of.trace(np.int32(0)).lower(lowering_platforms=(platform,)).as_text()
    assert not re.search("callback|infeed|outfeed|stablehlo.send|sigmamem_replay", text)
    assert not unordered_sums(text)
    # A loop over events would have a period's length at least.
    trips = re.findall(r"cond \{\s+\S+ = stablehlo\.constant dense<(\d+)>", text)
    assert trips and max(map(int, trips)) < PERIOD


def unordered_sums(text):
    scatters = re.findall(r'"stablehlo\.scatter".*?stablehlo\.return.*?\n', text, re.DOTALL)
    floats = [s for s in scatters if re.search(r"stablehlo\.add .*f32", s)]
    return [s for s in floats if "unique_indices = true" not in s]


def test_a_sum_in_no_fixed_order_would_be_noticed():
    summed = partial(jax.ops.segment_sum, num_segments=3)
    assert unordered_sums(lowered("cuda", summed, OUTCOMES[0], np.zeros(4, np.int32)))


def test_a_product_at_default_precision_would_be_noticed():
    assert precisions("tpu", jnp.matmul, DIRECTIONS.T, OUTCOMES) == {"lossy"}
