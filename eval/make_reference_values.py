"""Store what transformers computes, so that the encoder's tests need no PyTorch.

Needs the `reference` extra.
"""

import json
import string
from pathlib import Path

import tokenizers
import torch
import transformers

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "What is 17 * 23?",
    "",
    "Élise asked: 法国的首都是哪里? 🙂",
    "def area(r):\n    return 3.14 * r ** 2",
    " ".join(f"Clause {n} binds the tenant." for n in range(60)),
]


def tiny_bert(folder):
    """Random weights of a size at which every layer matters, pooled on the first token."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *string.ascii_lowercase, *string.digits]
    words += [f"##{letter}" for letter in string.ascii_lowercase]
    tokenizer = tokenizers.BertWordPieceTokenizer({word: i for i, word in enumerate(words)})
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=12,
        intermediate_size=20,
        num_hidden_layers=2,
        num_attention_heads=3,
        max_position_embeddings=40,
    )
    model = transformers.BertModel(config, add_pooling_layer=False).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling" / "config.json").write_text('{"pooling_mode_cls_token": true}\n')
    return model, tokenizer


def embed(model, ids, pool):
    with torch.inference_mode():
        pooled = pool(model(torch.tensor([ids])).last_hidden_state[0])
    return [round(value, 7) for value in (pooled / pooled.norm()).tolist()]


def main():
    tiny, tiny_tokenizer = tiny_bert(FIXTURES / "tiny-bert")
    tiny_tokenizer.enable_truncation(40)
    model = transformers.AutoModel.from_pretrained(MINILM).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    ids = tokenizer(TEXTS, truncation=True, max_length=128).input_ids
    values = {
        "transformers": transformers.__version__,
        "texts": TEXTS,
        "minilm": [embed(model, row, lambda hidden: hidden.mean(0)) for row in ids],
        "tiny": [
            embed(tiny, tiny_tokenizer.encode(t).ids, lambda hidden: hidden[0]) for t in TEXTS
        ],
    }
    (FIXTURES / "sentence_vectors.json").write_text(json.dumps(values) + "\n")


if __name__ == "__main__":
    main()
