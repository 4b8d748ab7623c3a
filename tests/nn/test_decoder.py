import json
import shutil

import jax
import numpy as np
import pytest

from sigmamem_jax.errors import InputError
from sigmamem_jax.nn import load_encoder
from sigmamem_jax.nn.decoder import Layout
from sigmamem_jax.nn.decoder_weights import load_decoder
from sigmamem_jax.nn.model_files import ModelFiles
from tests.paths import FIXTURES

STORED = json.loads((FIXTURES / "decoder_values.json").read_text())
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@jax.jit
def plain_and_shifted(model, ids):
    layout, blocks = Layout.causal(ids.shape[1]), model.config.blocks
    middle = model.run(model.embed(ids), layout, range(model.middle))
    shift = jax.numpy.sin(np.arange(model.config.width, dtype=np.float32))[None]
    shifted = model.logits(model.run(middle, layout, range(model.middle, blocks), shift))
    return model(ids)[0], shifted[0, -1]


def assert_matches(name, expected, dtype="float32", tolerance=1e-3):
    logits, shifted = plain_and_shifted(load_decoder(name, dtype), np.array([expected["ids"]]))
    stride = expected["stride"]
    np.testing.assert_allclose(logits[:, ::stride], expected["logits"], atol=tolerance)
    np.testing.assert_allclose(shifted[::stride], expected["shifted"], atol=tolerance)


def altered(tmp_path, name="tiny-qwen2", **changes):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("name", ["tiny-llama", "tiny-qwen2", "tiny-qwen3"])
def test_logits_match_transformers_with_and_without_a_hook(name, strict):
    assert_matches(str(FIXTURES / name), STORED[name])


@pytest.mark.slow
def test_the_real_smollm2_matches_transformers():
    try:
        ModelFiles(SMOLLM).require("model.safetensors")
    except InputError as error:
        pytest.skip(str(error))
    assert_matches(SMOLLM, STORED[SMOLLM])


def test_bfloat16_halves_the_weights_and_stays_near():
    name = str(FIXTURES / "tiny-qwen2")
    assert load_decoder(name, "bfloat16").blocks.up.kernel.dtype == "bfloat16"
    assert_matches(name, STORED["tiny-qwen2"], "bfloat16", tolerance=0.15)


def test_rope_settings_are_read_from_the_older_config_too(tmp_path):
    older = {"rope_theta": 1000.0, "rope_scaling": {"type": "linear", "factor": 2.0}}
    folder = altered(tmp_path, rope_parameters=None, **older)
    assert_matches(str(folder), STORED["tiny-qwen2"])


def test_the_encoder_is_the_middle_layers_mean_whatever_shares_its_batch():
    encoder = load_encoder(str(FIXTURES / "tiny-qwen3"))
    vectors = encoder.encode(["a longer text " * 9, STORED["text"], ""])
    np.testing.assert_allclose(vectors[1], STORED["tiny-qwen3"]["middle"], atol=1e-4)
    assert np.isfinite(vectors).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gemma2"}, "architecture is 'gemma2'"),
        ({"architectures": ["Qwen2ForSequenceClassification"]}, "ForSequenceClassification"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 4}}, "RoPE scaling is 'yarn'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 4}}, "RoPE scaling is 'dynamic'"),
        ({"use_sliding_window": True}, "sliding-window"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"hidden_size": "wide"}, "bad value"),
        ({"intermediate_size": 25}, r"has shape \(16, 24\), not \(16, 25\)"),
        ({"num_hidden_layers": 3}, "lack model.layers.2"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        load_decoder(str(altered(tmp_path, **changes)))


def test_a_missing_shard_is_named_and_none_is_read_from_outside(tmp_path):
    folder = altered(tmp_path)
    shard = sorted(folder.glob("model-*"))[-1]
    shard.unlink()
    with pytest.raises(InputError, match=shard.name):
        load_decoder(str(folder))
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../x"}}')
    with pytest.raises(InputError, match="in the same folder"):
        load_decoder(str(folder))
