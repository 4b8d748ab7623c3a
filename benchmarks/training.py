"""The judge beside transformers on PyTorch, and a head's training step beside the plain scan.

Needs the `reference` and `bench` extras.
"""

import baselines
import jax
import jax.numpy as jnp
import measure
import numpy as np
import optax
import torch
import transformers

from sigmamem_jax import events
from sigmamem_jax.nn.encoders.loading import OWN_VECTORS
from sigmamem_jax.nn.head import GeneralHead, unit
from sigmamem_jax.nn.judge.prompts import Candidate
from sigmamem_jax.nn.judge.scoring import Judge
from sigmamem_jax.policies import readout, tally
from sigmamem_jax.training.head import Regularisation, Window, window_loss
from sigmamem_jax.training.losses import choice_loss
from sigmamem_jax.training.parallel import params_of, with_params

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


def scanned_loss(head, _, window, __):
    """`window_loss` without dropout, with each event in turn on full matrices."""
    directions, labels = unit(head.project(head.standardise(window.vectors))), window.labels
    written = jnp.concatenate([2 * labels - 1, jnp.ones_like(labels)], axis=1)
    empty = jnp.zeros((written.shape[1], head.rank, head.rank))
    _, scores = baselines.plain_scan(empty, directions, written, head.decay, 1.0)
    sums = tally.Sums(*jnp.split(scores[None], 2, axis=2))
    return choice_loss(readout.scores(sums, head.rate), labels)


def head_calls(peers, size, width=384):
    rng = np.random.default_rng(0)
    head = GeneralHead(OWN_VECTORS, width, groups=16, rank=32)
    head.components[...] = jnp.asarray(rng.standard_normal((width, 31), np.float32))
    head.start_at(horizon=1000, rate=6)
    vectors, labels = rng.standard_normal((size, width)), rng.random((size, peers)) < 0.6
    window = Window(np.float32(vectors), np.float32(labels), np.full(size, -1), 1.0, np.uint8(0))
    params, optimiser = params_of(head), optax.adamw(1e-3)

    def stepper(loss):
        @jax.jit
        def step(params, state, window):
            value, gradient = jax.value_and_grad(
                lambda params: loss(with_params(head, params), Regularisation(0, 0), window, False)
            )(params)
            updates, state = optimiser.update(gradient, state, params)
            return value, optax.apply_updates(params, updates), state

        return lambda: jax.block_until_ready(step(params, optimiser.init(params), window))[0]

    return {"sigmamem": stepper(window_loss), "plain scan": stepper(scanned_loss)}, 1


def compare(calls, work, unit_name, rounds):
    values = {name: np.asarray(call()) for name, call in calls.items()}
    times = measure.interleaved(calls, rounds)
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
