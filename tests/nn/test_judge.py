import jax
import numpy as np
import pytest

from sigmamem_jax.errors import InputError
from sigmamem_jax.nn.decoder import Layout
from sigmamem_jax.nn.judge import scoring as judges
from sigmamem_jax.nn.judge.prompts import Candidate, Prompter
from sigmamem_jax.nn.judge.scoring import Judge
from sigmamem_jax.nn.judge.steering import Maps
from sigmamem_jax.nn.model_files import ModelFiles
from tests.paths import FIXTURES

TINY = str(FIXTURES / "tiny-qwen3")
TASK = "What is 17 * 23?"
CANDIDATES = [Candidate("It is 391.", "391"), Candidate(None, "12345"), Candidate("No idea")]
SHIFTS = np.random.default_rng(0).standard_normal((3, 16), np.float32)


@pytest.fixture(scope="module")
def judge():
    return Judge(TINY, cache=False)


def text_of(ids):
    return ModelFiles(TINY).tokenizer().decode(ids, skip_special_tokens=False)


def prompter(max_tokens, context=2000):
    return Prompter(ModelFiles(TINY).tokenizer(), max_tokens, context)


@jax.jit
def log_probabilities(model, ids, shift):
    layout = Layout.causal(ids.shape[1])
    hidden = model.run(model.embed(ids), layout, range(2))
    return jax.nn.log_softmax(model.logits(model.run(hidden, layout, range(2, 4), shift[None]))[0])


def test_one_batch_equals_each_prompt_alone_over_the_whole_vocabulary(judge):
    prompt, (yes, no) = judge.prompt(TASK, CANDIDATES), judge.verdicts
    assert text_of([yes, no]) == " Yes No"
    expected = np.zeros((2, 3))
    for variant, shifts in enumerate([0 * SHIFTS, SHIFTS]):
        for p, ending in enumerate(prompt.endings):
            ids = prompt.shared + ending
            padded = np.pad(ids, (0, 128 - len(ids)))[None]
            last = log_probabilities(judge.model, padded, shifts[p])[len(ids) - 1]
            expected[variant, p] = last[yes] - last[no]
    assert np.abs(expected[0] - expected[1]).min() > 0.01
    np.testing.assert_allclose(
        judge.utilities(TASK, CANDIDATES, [None, SHIFTS]), expected, atol=1e-4
    )


def test_zero_gain_is_the_judge_alone(judge):
    shifts = np.asarray(Maps(rank=5, width=16)(np.ones((3, 5), np.float32)))
    alone, steered = judge.utilities(TASK, CANDIDATES, [None, shifts])
    np.testing.assert_allclose(steered, alone, atol=1e-5)


@pytest.mark.parametrize("remat", [False, True])
def test_the_gradient_is_the_finite_difference(judge, remat):
    prompt = judge.prompt(TASK, CANDIDATES)
    rows = judges.rows(prompt, judge.middle(prompt))

    def total(size, remat=False):
        return judges.steered(judge.model, judge.verdicts, rows, size * SHIFTS, remat=remat).sum()

    slope = jax.jit(jax.grad(total), static_argnums=1)(0.5, remat)
    np.testing.assert_allclose(slope, (total(0.505) - total(0.495)) / 0.01, rtol=0.01)


def test_the_order_of_peers_changes_nothing(judge):
    forward, backward = judge.prompt(TASK, CANDIDATES), judge.prompt(TASK, CANDIDATES[::-1])
    assert (forward.shared, forward.endings) == (backward.shared, backward.endings[::-1])
    numbers = {text_of(judge.prompt(f"q{n}", CANDIDATES).endings[0])[13] for n in range(20)}
    assert numbers == {"1", "2", "3"}


@pytest.mark.parametrize("limit", [1, 200, 400])
def test_a_long_prompt_keeps_the_question_and_every_final_answer(limit):
    long = [Candidate(f"START{' step' * 900} END{n}", f"answer{n}") for n in range(2)]
    prompt = prompter(limit)(TASK, [*long, Candidate("x " * 900 + "so 7"), Candidate("9", "9")])
    shared = text_of(prompt.shared)
    assert all(kept in shared for kept in (TASK, "answer0", "answer1", "so 7", ": 9"))
    assert "START" not in shared
    if limit > 1:
        assert limit - 4 <= prompt.lengths.max() <= limit
        assert "END0" in shared and "END1" in shared


def test_a_prompt_that_cannot_fit_is_refused():
    with pytest.raises(InputError, match="the judge reads 100"):
        prompter(50, context=100)("why " * 200, CANDIDATES)
    with pytest.raises(InputError, match="65 responses"):
        prompter(50)(TASK, CANDIDATES[:1] * 65)


def test_a_special_token_in_a_response_stays_text(judge):
    prompt = judge.prompt("\ud800", [Candidate("<|end|>")])
    assert 0 not in prompt.shared and "<|end|>" in text_of(prompt.shared)


def test_utilities_are_cached_by_prompt_and_shift(tmp_path, monkeypatch):
    monkeypatch.setenv("SIGMAMEM_CACHE", str(tmp_path))
    first = Judge(TINY).utilities(TASK, CANDIDATES, [None, SHIFTS])
    again = Judge(TINY)
    assert not np.allclose(again.utilities(TASK, CANDIDATES, [-SHIFTS]), first[1])
    again.model = None
    np.testing.assert_array_equal(again.utilities(TASK, CANDIDATES, [None, SHIFTS]), first)
