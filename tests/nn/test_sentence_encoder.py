"""The Flax sentence encoder against outputs stored from transformers, and its cache."""

import json
import shutil

import httpx
import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from sigmamem_jax import SigmaMem
from sigmamem_jax.errors import InputError
from sigmamem_jax.nn import EncoderAdapter, load_encoder
from sigmamem_jax.nn.encoders import sentence
from sigmamem_jax.nn.encoders.loading import Identity, identify
from sigmamem_jax.nn.encoders.vector_cache import VectorCache
from tests.paths import FIXTURES
from tests.sentence_folders import CASES, folder_of

STORED = json.loads((FIXTURES / "sentence_vectors.json").read_text())
TEXTS = STORED["texts"]
FOLDERS = json.loads((FIXTURES / "sentence_folders.json").read_text())


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("SIGMAMEM_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(FIXTURES / "tiny-bert", tmp_path / "model")


def rewrite_weights(model, change):
    path = model / "model.safetensors"
    save_file(change(load_file(path)), path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["all-MiniLM-L6-v2", "intfloat/e5-small-v2#query: ", "sentence-transformers/all-mpnet-base-v2"],
)
def test_real_models_match_their_library(name):
    try:
        vectors = load_encoder(name).encode(TEXTS)
    except InputError as error:
        if "could not be fetched" not in str(error):
            raise
        pytest.skip(str(error))
    expected = np.array(FOLDERS.get(name.partition("#")[0], STORED["minilm"]))
    np.testing.assert_allclose(vectors[:, : expected.shape[1]], expected, atol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_a_folder_is_followed_as_sentence_transformers_does(case, tmp_path):
    folder = folder_of(CASES[case], tmp_path / "a#b")
    encoder = load_encoder(str(folder), prompt=CASES[case].get("prompt"))
    np.testing.assert_allclose(encoder.encode(TEXTS), FOLDERS[case], atol=1e-4)
    assert load_encoder(encoder.name).fingerprint == encoder.fingerprint


@pytest.mark.parametrize("case", ["unscaled", "default prompt", "decoder"])
def test_version_1_stores_keep_the_vectors_that_they_were_made_with(case, tmp_path):
    released = json.loads((FIXTURES / "sentence_folders-v1.json").read_text())[case]
    name = str(folder_of(CASES[case], tmp_path / "model"))
    assert load_encoder(name).fingerprint != released["fingerprint"]
    for given in (None, name):
        encoder = Identity(name, released["fingerprint"], True).load(given, "the memory")
        np.testing.assert_allclose(encoder.encode(TEXTS), released["vectors"], atol=1e-4)


def test_an_adapter_tells_models_and_their_options_apart(tmp_path):
    class Model:
        def encode(self, texts, scale=1):
            return [[scale * len(text), 1.0] for text in texts]

    doubled = EncoderAdapter(Model(), "lengths", scale=2)
    assert doubled.encode(("abc",)).tolist() == [[6, 1]]
    assert not identify(doubled).loadable
    memory = SigmaMem(["a", "b"], encoder=doubled)
    memory.route("abc")
    memory.save(tmp_path / "store")
    with pytest.raises(InputError, match="scale=2"):
        SigmaMem.load(tmp_path / "store", encoder=EncoderAdapter(Model(), "lengths"))


def test_two_texts_are_not_padded_to_an_accelerators_batch(model):
    encoder = load_encoder(str(model))
    encoder._batch_tokens = 32768
    assert [ids.shape for _, ids, _ in encoder._batches(["a", "b c"])] == [(2, 16)]


def hub_that_raises(monkeypatch, error, cached=None):
    def download(*_):
        raise error

    def from_cache(_, name):
        return str(cached / name) if cached and (cached / name).exists() else None

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", from_cache)


def test_a_model_downloaded_beforehand_loads_offline(model, monkeypatch):
    hub_that_raises(monkeypatch, huggingface_hub.errors.LocalEntryNotFoundError("offline"), model)
    with pytest.warns(UserWarning, match="cannot be reached"):
        np.testing.assert_allclose(load_encoder("a/b").encode(TEXTS), STORED["tiny"], atol=1e-4)


def test_a_dropped_download_and_a_gated_model_get_one_message(monkeypatch):
    hub_that_raises(monkeypatch, httpx.ReadError("connection reset"))
    with pytest.raises(InputError, match=r"connection reset.*try again"):
        load_encoder("a/b")
    refusal = httpx.Response(403, request=httpx.Request("GET", "http://127.0.0.1"))
    hub_that_raises(monkeypatch, huggingface_hub.errors.GatedRepoError("no", response=refusal))
    with pytest.raises(InputError, match=r"gated.*HF_TOKEN"):
        load_encoder("a/b")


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
        ("config.json", '{"model_type": "t5"}', "model_type is 't5'"),
        ("config.json", "{", "config.json: the file is damaged"),
        ("modules.json", '[{"type": "sentence_transformers.models.Dense"}]', "a Dense module"),
        ("1_Pooling/config.json", '{"pooling_mode": ["mean", "median"]}', "median"),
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
