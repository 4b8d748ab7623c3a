import runpy

import numpy as np
import pytest

from sigmamem_jax.errors import InputError
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.events import counterfactual
from tests import worlds
from tests.paths import ROOT

PAPER_POOL = ROOT / "eval" / "paper_pool.py"
SOURCE = worlds.stream(*worlds.specialists(800))


def swapped(ratio):
    stream = counterfactual(SOURCE, ratio)
    before = SOURCE.take(np.array([int(name[1:]) for name in stream.ids])).table()
    return stream, before, stream.table()


def test_nine_tenths_of_each_domain_are_eligible():
    stream, before, after = swapped(0)
    np.testing.assert_array_equal(before.labels, after.labels)
    for d in range(4):
        source = SOURCE.table().labels[np.array(SOURCE.domains) == f"d{d}"]
        kept = after.labels[np.array(stream.domains) == f"d{d}"]
        eligible = [np.sum((x[:, d] == 1) & (x.min(axis=1) == 0)) for x in (source, kept)]
        assert eligible[0] == eligible[1]
        assert len(kept) == min(len(source), int(eligible[0] / 0.9 + 1e-9))


def test_swaps_are_nested_balanced_and_move_the_answer_with_the_label():
    earlier = np.zeros(1, bool)
    for ratio in [0.5, 0.7, 0.9]:
        stream, before, after = swapped(ratio)
        changed = before.labels != after.labels
        assert stream.ids == counterfactual(SOURCE, 0).ids
        assert changed.any(axis=1).mean() == pytest.approx(ratio, abs=0.005)
        assert np.all(changed | ~earlier)
        earlier = changed
        right = np.array(stream.answers)[after.answers] == np.array(stream.golds)[:, None]
        np.testing.assert_array_equal(right, after.labels == 1)
        first = changed[np.array(stream.domains) == "d0"].sum(axis=0)
        assert first[0] == first[1:].sum()
        assert np.ptp(first[1:]) <= 3


def test_beta_lands_within_three_points_of_the_published_row_on_simulated_streams():
    published = {0: 0.5143, 0.5: 0.5818, 0.7: 0.6726, 0.9: 0.7523}
    sources = [runpy.run_path(PAPER_POOL)["simulate"](seed) for seed in range(3)]
    for ratio, figure in published.items():
        streams = [counterfactual(source, ratio) for source in sources]
        found = [evaluate(s, rules="beta", vectors=np.ones((len(s), 1))).accuracy for s in streams]
        assert np.mean([run["beta"] for run in found]) == pytest.approx(figure, abs=0.03)


def test_impossible_requests_are_named():
    with pytest.raises(InputError, match="for CF@50"):
        counterfactual(SOURCE, 50)
    with pytest.raises(InputError, match="nothing to swap"):
        counterfactual(worlds.stream(worlds.steady(5, [1, 1])), 0.5)
