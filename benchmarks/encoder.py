"""The Flax sentence encoder beside transformers on PyTorch. Needs the `reference` extra."""

import measure
import numpy as np
import torch
import transformers

from sigmamem_jax import events
from sigmamem_jax.bench import timing
from sigmamem_jax.nn.encoders.sentence import SentenceEncoder

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def pytorch_encoder():
    model = transformers.AutoModel.from_pretrained(MODEL).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)

    @torch.inference_mode()
    def encode(texts, size):
        lengths = [len(ids) for ids in tokenizer(texts, truncation=True, max_length=128).input_ids]
        order, vectors = np.argsort(lengths), np.empty((len(texts), 384), np.float32)
        for start in range(0, len(texts), size):
            rows = order[start : start + size]
            batch = [texts[i] for i in rows]
            batch = tokenizer(
                batch, padding=True, truncation=True, max_length=128, return_tensors="pt"
            )
            pooled = (model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1)
            vectors[rows] = torch.nn.functional.normalize(pooled).numpy()
        return vectors

    return encode


def main():
    parser = measure.options(__doc__, rounds=3)
    parser.add_argument(
        "file", nargs="?", help="events whose tasks to encode; by default the demo's"
    )
    parser.add_argument("--texts", type=int, default=192)
    args = parser.parse_args()
    texts = (events.read_events(args.file) if args.file else events.demo_stream()).tasks[
        : args.texts
    ]
    ours, theirs = SentenceEncoder(MODEL, cache=False), pytorch_encoder()
    calls = {
        "sigmamem": lambda: ours.encode(texts),
        "PyTorch, batches of 8": lambda: theirs(texts, 8),
        "PyTorch, batches of 32": lambda: theirs(texts, 32),
    }
    vectors = {name: call() for name, call in calls.items()}
    times = timing.interleaved(calls, args.rounds)
    results = {
        name: {
            "texts/s": len(texts) / np.median(times[name]),
            "sigmamem's speed, ×": np.median(times[name] / times["sigmamem"]),
            "largest difference": float(np.abs(vectors[name] - vectors["sigmamem"]).max()),
        }
        for name in calls
    }
    measure.figures("encoder", results, args)
    measure.write_json("encoder", results)


if __name__ == "__main__":
    main()
