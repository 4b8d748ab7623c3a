"""Have four small open models answer the demo tasks, grade them, and write the bundled stream.

Needs the `reference` extra (PyTorch and transformers).
"""

import argparse
import gzip
import json
from pathlib import Path

import demo_tasks
import torch
import transformers
from rich.progress import track

MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "google/flan-t5-small",
    "google/flan-t5-base",
]
NEW_TOKENS = 6
BATCH = 64
# The chat models get their reply started for them, so that the answer comes within a few tokens.
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\nThe answer is"


def respond(name: str, texts: list[str]) -> list[tuple[str, float]]:
    """Each text's greedy response, and its cost in GFLOPs (2 x parameters x tokens)."""
    chat = not transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    loader = transformers.AutoModelForCausalLM if chat else transformers.AutoModelForSeq2SeqLM
    model = loader.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        name, padding_side="left" if chat else "right"
    )
    prompts = [CHAT.format(text) if chat else text for text in texts]
    lengths = [len(ids) for ids in tokenizer(prompts).input_ids]
    order = sorted(range(len(prompts)), key=lengths.__getitem__)
    results = {}
    for start in track(range(0, len(order), BATCH), name):
        rows = order[start : start + BATCH]
        batch = tokenizer([prompts[i] for i in rows], return_tensors="pt", padding=True)
        with torch.inference_mode():
            output = model.generate(**batch, max_new_tokens=NEW_TOKENS, do_sample=False)
        for i, new in zip(rows, output[:, batch.input_ids.shape[1] if chat else 1 :], strict=True):
            tokens = lengths[i] + int((new != tokenizer.pad_token_id).sum())
            response = tokenizer.decode(new, skip_special_tokens=True).strip()
            results[i] = (response, round(2e-9 * model.num_parameters() * tokens, 2))
    return [results[i] for i in range(len(prompts))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("sigmamem_jax/data/demo.jsonl.gz"))
    args = parser.parse_args()

    tasks = demo_tasks.generate(args.tasks, args.seed)
    responses = {name: respond(name, [task.text for _, task in tasks]) for name in MODELS}
    lines = []
    for i, (domain, task) in enumerate(tasks):
        peers = {}
        for name in MODELS:
            response, cost = responses[name][i]
            answer = task.extract(response)
            peers[name.split("/")[1]] = {
                "correct": answer == task.gold,
                "answer": answer,
                "response": response,
                "cost": cost,
            }
        event = {"id": f"demo/{i}", "task": task.text, "domain": domain, "gold": task.gold}
        lines.append(json.dumps(event | {"peers": peers}, separators=(",", ":")) + "\n")
    args.out.write_bytes(gzip.compress("".join(lines).encode(), mtime=0))


if __name__ == "__main__":
    main()
