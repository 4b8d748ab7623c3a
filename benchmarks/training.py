"""The judge beside transformers on PyTorch, and a head's training step beside the plain scan.

Needs the `reference` and `bench` extras.
"""

import jax
import measure
import numpy as np
import plain
import torch
import transformers

from sigmamem_jax import events
from sigmamem_jax.bench import timing, workloads
from sigmamem_jax.nn.judge.prompts import Candidate
from sigmamem_jax.nn.judge.scoring import Judge

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pytorch_judge(verdicts):
    """An event's prompts in one batch, steered by hooks, with the Yes and No logits alone."""
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    blocks, current = model.model.layers, {}
    for block in blocks[len(blocks) // 2 :]:
        block.register_forward_hook(lambda _, __, output: output + current["shifts"][:, None])

    @torch.inference_mode()
    def utilities(prompt, shifts):
        current["shifts"] = torch.from_numpy(shifts)
        rows = [torch.tensor(prompt.shared + ending) for ending in prompt.endings]
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        hidden = model.model(ids, use_cache=False).last_hidden_state
        logits = hidden[range(len(rows)), prompt.lengths - 1] @ model.lm_head.weight[verdicts].T
        return (logits[:, 0] - logits[:, 1]).numpy()

    return utilities


def judge_calls(count):
    judge, stream = Judge(MODEL, cache=False), events.demo_stream()
    theirs = pytorch_judge(judge.verdicts.tolist())
    shifts = 0.1 * np.random.default_rng(0).standard_normal((4, 576), np.float32)
    items = [
        (stream.tasks[t], [Candidate(*reply) for reply in stream.replies(t).values()])
        for t in range(count)
    ]
    calls = {
        "sigmamem": lambda: np.array([judge.utilities(*item, [shifts])[0] for item in items]),
        "PyTorch": lambda: np.array([theirs(judge.prompt(*item), shifts) for item in items]),
    }
    return calls, sum(judge.prompt(*item).lengths.sum() for item in items)


def head_calls(peers, events):
    size, losses = (
        workloads.Size(peers, 32, events),
        {"sigmamem": None, "plain scan": plain.window_loss},
    )
    steps = {name: workloads.training(size, loss).call for name, loss in losses.items()}
    return {name: lambda s=step: jax.block_until_ready(s())[0] for name, step in steps.items()}, 1


def compare(calls, work, unit_name, rounds):
    values = {name: np.asarray(call()) for name, call in calls.items()}
    times = timing.interleaved(calls, rounds)
    return {
        name: {
            unit_name: float(work / np.median(times[name])),
            "sigmamem's speed, ×": float(np.median(times[name] / times["sigmamem"])),
            "largest difference": float(np.abs(values[name] - values["sigmamem"]).max()),
        }
        for name in calls
    }


def main():
    parser = measure.options(__doc__, rounds=3)
    parser.add_argument("--events", type=int, default=5, help="that the judge reads")
    parser.add_argument("--peers", type=int, default=1024)
    parser.add_argument("--window", type=int, default=512)
    args = parser.parse_args()
    results = {
        "judge": compare(*judge_calls(args.events), "prompt tokens/s", args.rounds),
        "head": compare(*head_calls(args.peers, args.window), "steps/s", args.rounds),
    }
    for name, found in results.items():
        measure.figures(f"{name} speed", found, args)
    measure.write_json("training", results)


if __name__ == "__main__":
    main()
