"""Store what sentence-transformers computes for each way that a folder can be set up.

Needs the `reference` extra. The tiny models have random weights and tiny-bert's tokenizer.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import sentence_transformers
import torch
import transformers
from make_reference_values import FIXTURES, TEXTS

sys.path.append(str(FIXTURES.parent))
from sentence_folders import CASES, folder_of

REAL = {  # each with its prompt
    "sentence-transformers/all-mpnet-base-v2": None,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": None,
    "intfloat/e5-small-v2": "query: ",
}


def tiny(kind):
    torch.manual_seed(0)
    sizes = json.loads((FIXTURES / "tiny-bert/config.json").read_text())
    shared = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads"
    config = transformers.AutoConfig.for_model(
        kind, max_position_embeddings=132, **{key: sizes[key] for key in shared.split()}
    )
    model = transformers.AutoModel.from_config(config, add_pooling_layer=False)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    model.save_pretrained(FIXTURES / f"tiny-{kind}")
    shutil.copy(FIXTURES / "tiny-bert/tokenizer.json", FIXTURES / f"tiny-{kind}")


def encoded(name, prompt):
    model = sentence_transformers.SentenceTransformer(name, model_kwargs={"dtype": "float32"})
    model.max_seq_length = min(model.max_seq_length, 128)
    vectors = model.encode(TEXTS, batch_size=1, prompt=model.prompts.get(prompt, prompt))
    return [[round(value, 6) for value in row[:48].tolist()] for row in vectors]


def main():
    for kind in ("mpnet", "xlm-roberta"):
        tiny(kind)
    values = {"sentence-transformers": sentence_transformers.__version__}
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            values[name] = encoded(str(folder_of(case, Path(scratch, "m"))), case.get("prompt"))
    values |= {name: encoded(name, prompt) for name, prompt in REAL.items()}
    (FIXTURES / "sentence_folders.json").write_text(json.dumps(values) + "\n")


if __name__ == "__main__":
    main()
