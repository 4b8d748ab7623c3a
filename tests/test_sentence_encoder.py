"""The Flax sentence encoder against outputs stored from transformers, and its cache."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from sigmamem_jax.errors import InputError
from sigmamem_jax.nn import load_encoder
from sigmamem_jax.nn.encoders import sentence
from sigmamem_jax.nn.encoders.vector_cache import VectorCache

FIXTURES = Path(__file__).parent / "fixtures"
STORED = json.loads((FIXTURES / "sentence_vectors.json").read_text())
TEXTS = STORED["texts"]


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("SIGMAMEM_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(FIXTURES / "tiny-bert", tmp_path / "model")


def rewrite_weights(model, change):
    path = model / "model.safetensors"
    save_file(change(load_file(path)), path)


@pytest.mark.slow
def test_minilm_matches_transformers():
    try:
        encoder = load_encoder("all-MiniLM-L6-v2")
    except InputError as error:
        if "could not be fetched" not in str(error):
            raise
        pytest.skip(str(error))
    np.testing.assert_allclose(encoder.encode(TEXTS), STORED["minilm"], atol=1e-4)


def test_a_folder_matches_transformers_in_any_batch(model):
    encoder, done = sentence.SentenceEncoder(str(model), cache=False), []
    np.testing.assert_allclose(
        encoder.encode(TEXTS * 2, done.append), STORED["tiny"] * 2, atol=1e-4
    )
    np.testing.assert_allclose(encoder.encode(TEXTS[:1]), STORED["tiny"][:1], atol=1e-4)
    assert sum(done) == 10
    assert encoder.encode([]).shape == (0, 12)


def test_a_text_is_encoded_once_for_each_set_of_weights(model, monkeypatch):
    first = load_encoder(str(model)).encode(TEXTS)
    with monkeypatch.context() as patch:
        patch.setattr(sentence, "_embed", None)
        np.testing.assert_array_equal(load_encoder(str(model)).encode(TEXTS), first)
    rewrite_weights(model, lambda weights: {name: -array for name, array in weights.items()})
    assert not np.allclose(load_encoder(str(model)).encode(TEXTS), first)


@pytest.mark.parametrize("damage", ["file", "folder"])
def test_a_broken_cache_warns_and_is_passed_over(model, tmp_path, damage):
    load_encoder(str(model)).encode(TEXTS)
    [path] = (tmp_path / "cache").rglob("*.sqlite")
    path.write_text("not a database" * 20)
    if damage == "folder":
        shutil.rmtree(tmp_path / "cache")
        (tmp_path / "cache").touch()
    with pytest.warns(UserWarning, match="cannot be used"):
        np.testing.assert_allclose(
            load_encoder(str(model)).encode(TEXTS), STORED["tiny"], atol=1e-4
        )


def test_a_version_1_cache_opens(tmp_path):
    shutil.copytree(FIXTURES / "embeddings-v1", tmp_path / "embeddings-v1")
    found = VectorCache(tmp_path, "fixture").get(["hello", "missing"])
    assert {text: vector.tolist() for text, vector in found.items()} == {"hello": [0.5, -2.0]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", '{"model_type": "mpnet"}', "model_type is 'mpnet'"),
        ("config.json", "{", "config.json: the file is damaged"),
        ("modules.json", '[{"type": "sentence_transformers.models.Dense"}]', "a Dense module"),
        ("1_Pooling/config.json", '{"pooling_mode_max_tokens": true}', "max_tokens"),
        ("tokenizer.json", "{}", "tokenizer.json: the file is damaged"),
        ("model.safetensors", "junk", "model.safetensors: the file is damaged"),
    ],
)
def test_what_cannot_be_loaded_is_refused_by_name(model, name, content, message):
    (model / name).write_text(content)
    with pytest.raises(InputError, match=message):
        load_encoder(str(model))


def test_a_missing_weight_is_named(model):
    rewrite_weights(
        model, lambda weights: {n: a for n, a in weights.items() if "1.output" not in n}
    )
    with pytest.raises(InputError, match=r"lack encoder\.layer\.1\.output"):
        load_encoder(str(model))
