"""The CPU kernel, the window form and the other fast paths, each against a plainer one."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sigmamem_jax
from sigmamem_jax import competence
from sigmamem_jax.errors import InputError
from sigmamem_jax.kernels import (
    agreement,
    dispatch,
    fused,
    inverse,
    moments,
    packing,
    reference,
    spectral,
    threefry,
    window,
)
from sigmamem_jax.kernels.agreement import TOLERANCE, Case
from sigmamem_jax.policies import choice
from tests.kernels.test_kernels import events
from tests.marks import slow
from tests.paths import ROOT

SETS = fused.instruction_sets()  # the widest first
every_instruction_set = pytest.mark.parametrize("instructions", SETS)
widest_unless_slow = pytest.mark.parametrize("instructions", [*SETS[:1], *slow(*SETS[1:])])

BACKEND = """
import numpy as np
from sigmamem_jax import competence
from sigmamem_jax.kernels import dispatch

scores = competence.replay(competence.init(9, 1), np.ones((3, 1)), np.ones((3, 9)), 0.5)[1]
print(dispatch.backend(), scores[-1, 0])
"""

SHARDED = """
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from sigmamem_jax.kernels import dispatch, fused, reference
from tests.kernels.test_kernels import events

directions, outcomes = events(300, 40, 16)
expected = reference.replay(np.zeros((40, 16, 16)), directions, outcomes, 0.877, 1.0)[1]
mesh, by_peer = Mesh(np.array(jax.devices()), "peers"), PartitionSpec(None, "peers")
given = jax.device_put((np.zeros((136, 40), "f4"), outcomes), NamedSharding(mesh, by_peer))
kernels = [(name, None) for name in fused.instruction_sets()]
for form, window in [(None, None), (None, 128), *kernels]:
    def run(state, outcomes):
        terms = np.float32(0.877), np.float32(1)
        return dispatch.replay(state, directions, outcomes, *terms, form, None, window)
    mapped = jax.shard_map(run, mesh=mesh, in_specs=by_peer, out_specs=by_peer, check_vma=False)
    for call in (run, mapped):
        np.testing.assert_allclose(jax.jit(call)(*given)[1], expected, atol=1e-5)
"""


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=TOLERANCE * np.abs(expected).max(initial=0))


def backend_of(folder=None, **environment):
    """What a new process runs, and each reason that it gives for going without the kernel."""
    command = [sys.executable, "-W", "always", "-c", BACKEND]
    environment = os.environ | {"SIGMAMEM_KERNEL": ""} | environment
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
    reasons = re.findall(r"The CPU kernel is not used.*?: it (\w+ not \w+)", done.stderr)
    return ", ".join([done.stdout.strip(), *reasons])


@every_instruction_set
@pytest.mark.parametrize(
    "shape", [(1, 9, 2), (97, 33, 5), (49, 7, 17), (300, 70, 1), (130, 257, 16), (200, 8, 45)]
)
def test_the_cpu_kernel_matches_the_float64_loop(instructions, shape):
    for seed, decay in enumerate([0, 0.877, 1]):
        errors = agreement.errors(Case(*shape, decay, seed=seed), instructions)
        assert all(error < TOLERANCE for error in errors.values()), errors


@widest_unless_slow
@pytest.mark.parametrize(
    ("count", "peers", "rank"), [(70, 3, 6), (70, 37, 6), (5, 4100, 1), (600, 17, 64)]
)
def test_it_takes_horizons_planes_and_a_batch(instructions, count, peers, rank):
    directions, outcomes = events(count, 4 * peers, rank)
    planes, decays = outcomes.reshape(count, 2, 2, peers), jnp.array([0.5, 0.999])
    empty = jnp.zeros((2, packing.packed_size(rank), 2 * peers))
    run = partial(fused.replay, decays=decays, rates=jnp.ones(2), instructions=instructions)
    states, scores = jax.jit(jax.vmap(run, (None, None, 1)))(empty, directions, planes)
    for batch, horizon, plane in np.ndindex(2, 2, 2):
        start, given = np.zeros((peers, rank, rank)), planes[:, batch, plane]
        after, expected = reference.replay(start, directions, given, float(decays[horizon]), 1.0)
        assert_close(scores[batch, :, horizon, plane], expected)
        assert_close(packing.unpack(states[batch, horizon, :, plane::2]), after)


@every_instruction_set
@pytest.mark.parametrize("odd_one", ["none", "outcome", "state"])
def test_a_plane_that_all_peers_share_gives_what_any_other_does(instructions, odd_one):
    directions, outcomes = events(100, 300, 6)
    planes = np.stack([outcomes, np.broadcast_to(outcomes[:, :1], outcomes.shape)], axis=1)
    start = np.zeros((2, 300, 6, 6), np.float32) + np.eye(6, dtype=np.float32)
    planes[99, 1, 299] += odd_one == "outcome"
    start[1, 17, 5, 5] += odd_one == "state"
    packed = packing.pack(jnp.asarray(start.swapaxes(0, 1).reshape(600, 6, 6)))[None]
    given = map(jnp.asarray, (packed, directions, planes, [0.99], [1.0]))
    states, scores = fused.replay(*given, instructions)
    for plane in (0, 1):
        after, expected = reference.replay(start[plane], directions, planes[:, plane], 0.99, 1.0)
        assert_close(scores[:, 0, plane], expected)
        assert_close(packing.unpack(states[0, :, plane::2]), after)


@pytest.mark.parametrize(
    ("form", "size"), [*((f, None) for f in fused.instruction_sets()), (None, 128)]
)
@pytest.mark.parametrize("peers", [3, 40])
def test_no_score_sees_its_own_label_or_a_later_one(form, size, peers):
    directions, outcomes = events(300, peers, 16)
    changed = np.concatenate([outcomes[:211], 1 - np.abs(outcomes[211:])])
    terms = np.float32(0.877), np.float32(1), form, None, size
    first, second = (
        dispatch.replay(competence.init(peers, 16).packed, directions, given, *terms)[1]
        for given in (outcomes, changed)
    )
    np.testing.assert_array_equal(first[:212], second[:212])
    assert np.all(first[212] != second[212])


@pytest.mark.slow
def test_every_back_end_gives_the_same_on_two_devices():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    root = ROOT
    subprocess.run([sys.executable, "-c", SHARDED], env=environment, cwd=root, check=True)


@pytest.mark.slow
def test_xla_runs_when_the_kernel_is_off_absent_or_does_not_load(tmp_path):
    assert backend_of(SIGMAMEM_KERNEL="xla") == "xla 1.5"
    if fused.instruction_sets():
        assert backend_of(SIGMAMEM_KERNEL="portable") == "fused, portable 1.5"
    copy = shutil.copytree(Path(sigmamem_jax.__file__).parent, tmp_path / "sigmamem_jax")
    (copy / "kernels" / "_fused.abi3.so").write_bytes(b"built for something else")
    assert backend_of(tmp_path) == "xla 1.5, does not load"
    (copy / "kernels" / "_fused.abi3.so").unlink()
    assert backend_of(tmp_path) == "xla 1.5, was not built"


def test_an_unknown_setting_is_named(monkeypatch):
    monkeypatch.setenv("SIGMAMEM_KERNEL", "fast")
    with pytest.raises(InputError, match="give xla or avx512"):
        fused._loaded.__wrapped__()


@pytest.mark.parametrize("decay", [0.0, 0.5, 0.877])
@pytest.mark.parametrize("length", [192, 333])
def test_the_window_form_matches_the_float64_loop(decay, length):
    errors = agreement.errors(Case(length, 9, 6, decay), None, None, int(window.horizon(decay)))
    assert all(error < TOLERANCE for error in errors.values()), errors


def test_replay_takes_the_window_form_only_where_it_pays(monkeypatch):
    taken, real = [], window.replay
    monkeypatch.setattr(window, "replay", lambda *given: taken.append(given[-1]) or real(*given))
    directions, outcomes = events(1024, 9, 32)
    for decay in (0.877, 0.9999):
        run = jax.vmap(
            lambda c, d=decay: competence.replay(competence.init(9, 32), directions, c, d)
        )
        expected = reference.replay(np.zeros((9, 32, 32)), directions, outcomes, decay, 1.0)[1]
        assert_close(jax.jit(run)(outcomes[None])[1][0], expected)
    assert taken == [128]


def test_three_bfloat16_passes_stay_within_the_tolerance_and_one_does_not(monkeypatch):
    def parts(x):
        high = jax.lax.reduce_precision(x, 8, 7)
        return high, jax.lax.reduce_precision(x - high, 8, 7)

    def three(left, right):
        (a, b), (c, d) = parts(left), parts(right)
        return a @ c + a @ d + b @ c

    directions, outcomes = events(4096, 9, 16)
    expected = reference.replay(np.zeros((9, 16, 16)), directions, outcomes, 0.999, 1.0)[1]

    def error(product):
        monkeypatch.setattr(dispatch.chunked, "product", product)
        start, terms = jnp.zeros((136, 9)), (jnp.float32(0.999), jnp.float32(1))
        scores = dispatch.chunked.replay(
            start, *map(jnp.asarray, (directions, outcomes)), *terms, 128
        )[1]
        return np.abs(scores - expected).max() / np.abs(expected).max()

    assert error(three) < TOLERANCE / 5
    assert error(lambda left, right: parts(left)[0] @ parts(right)[0]) > TOLERANCE


@pytest.mark.parametrize("count", [5, 1024, 5001])
def test_uniform_numbers_are_jax_s_own(count):
    key = jax.random.key(count)
    np.testing.assert_array_equal(threefry.uniform(key, count), jax.random.uniform(key, (count,)))


def test_inverses_and_solutions_match_numpy():
    factors = np.random.default_rng(0).standard_normal((6, 17, 40))
    matrices = factors @ factors.swapaxes(1, 2) + np.eye(17)
    found = inverse.of_packed(packing.pack(jnp.float32(matrices)))
    assert_close(packing.unpack(found), np.linalg.inv(matrices))
    matrix, vector = matrices[0], factors[1, :, 0]
    assert_close(
        inverse.solve(*map(jnp.float32, (matrix, vector))), np.linalg.solve(matrix, vector)
    )


def in_three_passes(product, left, right):
    """XLA truncates each factor to bfloat16, and rounds what is left over."""

    def parts(x):
        bits = jax.lax.bitcast_convert_type(x, jnp.uint32) & jnp.uint32(0xFFFF0000)
        high = jax.lax.bitcast_convert_type(bits, jnp.float32)
        return high, jax.lax.reduce_precision(x - high, 8, 7)

    (a, b), (c, d) = parts(left), parts(right)
    return product(b, c) + product(a, d) + product(a, c)


@pytest.mark.slow
def test_a_gpus_forms_match_float64(monkeypatch):
    def as_on_a_gpu(*arguments, default, **forms):
        return in_three_passes(default, *arguments) if "cuda" in forms else default(*arguments)

    jax.clear_caches()
    monkeypatch.setattr(jax.lax, "platform_dependent", as_on_a_gpu)
    try:
        for count, rank in (4096, 16), (32, 1):
            check_horizons(count, rank)
        test_inverses_and_solutions_match_numpy()
        test_moments_match_numpy(300)
        test_a_large_pool_draws_and_breaks_ties_as_a_small_one_does()
        state, _ = competence.replay(competence.init(8, 16), *events(200, 8, 16))
        exact = np.linalg.eigvalsh(np.float64(competence.matrices(state)))
        found = spectral.tiled(state.packed, 4)
        assert_close(np.abs(found.values), np.sort(np.abs(exact))[:, :-5:-1])
        assert found.residual.max() < TOLERANCE
    finally:
        jax.clear_caches()


def check_horizons(count, rank):
    directions, outcomes = events(count, 18, rank)
    planes = outcomes.reshape(count, 2, 9)
    start = np.random.default_rng(0).random((2, 18, 1, 1), np.float32) * np.eye(rank, dtype="f4")
    packed = jax.vmap(packing.pack)(jnp.asarray(start))
    decays = jnp.array([0.5, 0.999])
    states, scores = dispatch.replay_horizons(
        packed, *map(jnp.asarray, (directions, planes)), decays
    )
    for horizon, plane in np.ndindex(2, 2):
        given = start[horizon, plane::2], directions, planes[:, plane]
        after, expected = reference.replay(*given, float(decays[horizon]), 1.0)
        assert_close(scores[:, horizon, plane], expected)
        assert_close(packing.unpack(states[horizon, :, plane::2]), after)


def test_xlas_form_for_rank_1_matches_the_float64_loop(monkeypatch):
    monkeypatch.setattr(fused, "usable", lambda: None)
    check_horizons(32, 1)


@pytest.mark.parametrize("peers", [5, 300])
def test_moments_match_numpy(peers):
    *signals, weights, target = np.random.default_rng(0).random((5, 4, peers), np.float32)
    centres = np.random.default_rng(1).random((4, 3), np.float32)
    terms = np.float64([*(signals - centres.T[:, :, None]), np.ones((4, peers))])
    seconds, firsts = jax.jit(moments.of)(signals, centres, weights, target)
    assert_close(seconds, np.einsum("ftp,gtp,tp->tfg", terms, terms, weights))
    assert_close(firsts, np.einsum("ftp,tp->tf", terms, target))


@every_instruction_set
def test_the_cpu_kernels_moments_match_numpy_under_vmap(instructions):
    weights, target, signal = np.random.default_rng(0).random((3, 2, 4, 777), np.float32)
    run = partial(fused.moments, instructions=instructions)
    seconds, firsts = jax.vmap(run)(weights, target, jnp.full((2, 4, 1), 0.5), signal)
    terms = np.float64([signal - 0.5, np.ones_like(signal)])
    assert_close(seconds, np.einsum("fbtp,gbtp,btp->btfg", terms, terms, weights))
    assert_close(firsts, np.einsum("fbtp,btp->btf", terms, target))


def test_a_large_pool_draws_and_breaks_ties_as_a_small_one_does():
    rng = np.random.default_rng(0)
    weights, chance = rng.integers(-5, 4, (200, 1500)).clip(0), rng.random(200, np.float32)
    totals = weights.cumsum(axis=1)
    expected = (totals >= chance[:, None] * np.float32(totals[:, -1:])).argmax(axis=1)
    np.testing.assert_array_equal(choice.draw(*map(jnp.float32, (weights, chance))), expected)
    np.testing.assert_array_equal(
        choice.first(jnp.asarray(weights == 3)), (weights == 3).argmax(axis=1)
    )
    turns = choice.best(jnp.zeros((200, 1500)), jnp.asarray(weights > 0), 7 * jnp.arange(200))
    eligible = [np.flatnonzero(row) for row in weights]
    assert turns.tolist() == [row[7 * t % len(row)] for t, row in enumerate(eligible)]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1.5])
@pytest.mark.parametrize(
    ("count", "peers", "rank", "decay"),
    [(300, 4096, 2, 0.0), (300, 4096, 1, 1.0), (400_000, 3, 2, 0.9), (4096, 300, 24, 0.5)],
    ids=["strips", "rank 1", "few peers", "window"],
)
def test_one_bad_outcome_among_a_million_is_found(bad, count, peers, rank, decay):
    directions, outcomes = events(count, peers, rank)
    outcomes[170, 2] = bad
    with pytest.raises(InputError, match=r"outcomes\[170, 2\]"):
        competence.replay(competence.init(peers, rank), directions, outcomes, decay)
