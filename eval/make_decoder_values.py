"""Store tiny decoders and what transformers computes, so that the tests need no PyTorch.

Needs the `reference` extra.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "Question: What is 17 * 23?\nResponse 1: 391\nIs response 1 (391) correct, Yes or No?"
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# Between them: shards, bfloat16, biases, tied and untied logits, and each kind of RoPE.
TINY = {
    "llama": {
        "num_hidden_layers": 3,
        "head_dim": 8,
        "attention_bias": True,
        "mlp_bias": True,
        "rope_parameters": LLAMA3 | {"original_max_position_embeddings": 64, "rope_theta": 100.0},
    },
    "qwen2": {
        "num_hidden_layers": 2,
        "num_key_value_heads": 1,
        "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1000.0},
    },
    "qwen3": {
        "num_hidden_layers": 4,
        "num_key_value_heads": 2,
        "head_dim": 6,
        "tie_word_embeddings": True,
    },
}


def tiny_tokenizer():
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    words = [TEXT, " Yes No Response (final answer: the step"]
    tokenizer.train_from_iterator(words, 330, 1, show_progress=False, special_tokens=["<|end|>"])
    return tokenizer


def tiny_model(kind, tokenizer):
    """Weights large enough that every layer matters, read back as they were saved."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=tokenizer.get_vocab_size(), **SIZES, **TINY[kind]
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=float("norm" in name), std=0.3)
    folder = FIXTURES / f"tiny-{kind}"
    shutil.rmtree(folder, ignore_errors=True)
    dtype, shard = (torch.float32, "1MB") if kind == "qwen3" else (torch.bfloat16, "16KB")
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    (folder / "generation_config.json").unlink()
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@torch.inference_mode()
def values(model, ids, stride):
    """Every `stride`-th logit, plain and with a shift hooked onto the upper blocks' outputs."""
    blocks, width = model.model.layers, model.config.hidden_size
    plain = model(torch.tensor([ids]), output_hidden_states=True)
    shift = torch.tensor(np.sin(np.arange(width)), dtype=torch.float32)
    for block in blocks[len(blocks) // 2 :]:
        block.register_forward_hook(lambda _, __, output: output + shift)
    found = {
        "logits": plain.logits[0, :, ::stride],
        "shifted": model(torch.tensor([ids])).logits[0, -1, ::stride],
        "middle": plain.hidden_states[len(blocks) // 2][0].mean(0),
    }
    rounded = {key: array.double().numpy().round(5).tolist() for key, array in found.items()}
    return {"ids": ids, "stride": stride} | rounded


def main():
    tokenizer = tiny_tokenizer()
    ids = tokenizer.encode(TEXT).ids
    stored = {f"tiny-{kind}": values(tiny_model(kind, tokenizer), ids, 23) for kind in TINY}
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    stored[SMOLLM] = values(
        model, transformers.AutoTokenizer.from_pretrained(SMOLLM)(TEXT).input_ids, 997
    )
    stored |= {"transformers": transformers.__version__, "text": TEXT}
    (FIXTURES / "decoder_values.json").write_text(json.dumps(stored, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
