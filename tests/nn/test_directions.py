"""The hashed encoder and the running principal components."""

import numpy as np
import pytest

from sigmamem_jax.nn import basis, load_encoder
from sigmamem_jax.nn.encoders import hashed


@pytest.mark.parametrize(
    "texts",
    [
        ["What is the capital of France?", "what is the CAPITAL of Peru?", "Sort this list"],
        ["法国的首都是哪里", "秘鲁的首都是哪里", "请把这个列表排序"],
        ["เมืองหลวงของฝรั่งเศส", "เมืองหลวงของเปรู", "จัดรายการนี้"],
        ["Какая столица Франции", "какая столица Перу", "Отсортируй этот список"],
        ["फ्रांस की राजधानी क्या है", "पेरू की राजधानी क्या है", "इस सूची को छाँटें"],
    ],
)
def test_like_texts_are_close_in_any_script(texts):
    first, like, unlike = load_encoder().encode(texts)
    assert np.linalg.norm(first) == pytest.approx(1)
    assert first @ like > 0.5 > 0.3 > first @ unlike


def test_tokens():
    assert hashed.tokens("f(x)=17") == ["f", "(", "x", ")", "=", "17"]
    assert hashed.tokens("用GPU计算") == ["用", "gpu", "计", "算", "计算"]
    assert hashed.tokens("राजधानी") == ["राजधानी"]


def test_a_word_has_the_same_bucket_everywhere_and_odd_text_is_finite():
    vectors = load_encoder().encode(["123456789", "", " \n", "\ud800"])
    # CRC-32's check value is 0xCBF43926, and 0x926 falls in the negative half.
    assert vectors[0, 0x926 - hashed.WIDTH] == -1
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), [1, 0, 0, 1])


def fitted(vectors, rank):
    fit = basis.init(vectors.shape[1], rank)
    while fit.tasks < len(vectors):
        fit = basis.refit(fit, vectors[fit.tasks : basis.next_refit(fit.tasks)])
    return fit


def test_refits_match_one_svd_of_all_the_tasks():
    rng = np.random.default_rng(0)
    vectors = (3 + rng.standard_normal((2048, 100)) * 0.8 ** np.arange(100)).astype(np.float32)
    fit = fitted(vectors, 4)
    _, values, components = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    np.testing.assert_allclose(fit.mean, vectors.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(fit.variances[:4], values[:4] ** 2 / 2048, rtol=1e-3)
    np.testing.assert_allclose(np.abs(fit.components[:4] @ components[:4].T), np.eye(4), atol=1e-2)


def test_the_change_of_basis_takes_old_coordinates_to_new_ones():
    vectors = np.random.default_rng(0).standard_normal((64, 3)).astype(np.float32)
    old, new = fitted(vectors[:32], 5), fitted(vectors, 5)
    before, after = (basis.project(b, vectors, 5) for b in (old, new))
    rotation, shift = basis.change(old, new, 5)
    np.testing.assert_allclose(before @ rotation.T + shift, after, atol=1e-5)
    np.testing.assert_allclose(basis.variances(old, 5), before[:32].var(axis=0), atol=1e-5)


@pytest.mark.parametrize("value", [0, 1])
def test_tasks_that_are_all_alike_give_zeros_and_later_ones_are_still_fitted(value):
    same = np.full((32, 50), value, np.float32)
    fit = basis.refit(basis.init(50, 4), same)
    np.testing.assert_allclose(basis.project(fit, same, 4), 0, atol=1e-6)
    varied = same + np.outer(np.resize([1, -1], 32), np.eye(50)[7]).astype(np.float32)
    assert abs(basis.refit(fit, varied).components[0, 7]) == pytest.approx(1, abs=1e-4)


def test_every_tracked_component_fills_although_the_first_fit_has_too_few_tasks():
    vectors = np.random.default_rng(0).standard_normal((128, 100)).astype(np.float32)
    components = fitted(vectors, 32).components
    np.testing.assert_allclose(components @ components.T, np.eye(64), atol=1e-4)


def test_the_schedule():
    counts = [0, 31, 32, 100, 511, 512, 1024, 1600]
    assert [basis.next_refit(n) for n in counts] == [32, 32, 64, 128, 512, 1024, 1536, 2048]
