"""Check every kernel on a GPU or a TPU, and time it beside a plain scan and PyTorch.

It runs from a checkout, with nothing installed but jax, jaxtyping, flax, optax, orbax and the usual
scientific packages. On a CPU it takes smaller sizes, as a rehearsal.
"""

import os
import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too

import jax
import jax.numpy as jnp
import measure
import numpy as np
import plain

from sigmamem_jax import competence
from sigmamem_jax.bench import run, timing, workloads
from sigmamem_jax.bench.workloads import LONG_DECAY, Size

SCANNED = 64  # events, since the plain scan is slow


def pytorch_replay(directions, outcomes, chunk, tf32):
    """The chunked form of kernels/README.md, from an empty state, on whole chunks."""
    import torch

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    directions, outcomes = (
        torch.tensor(np.asarray(x), device=device) for x in (directions, outcomes)
    )
    rows, columns = torch.triu_indices(*2 * directions.shape[1:], device=device)
    scale, index = torch.where(rows == columns, 1, 2**0.5), torch.arange(chunk, device=device)
    powers = LONG_DECAY ** index[:, None]
    between = (LONG_DECAY ** (index[:, None] - index - 1).clamp(min=0)).tril(-1)

    def call():
        torch.set_float32_matmul_precision("high" if tf32 else "highest")
        state, scores = outcomes.new_zeros(len(rows), outcomes.shape[1]), torch.empty_like(outcomes)
        for tasks, labels, out in zip(
            *(x.split(chunk) for x in (directions, outcomes, scores)), strict=True
        ):
            outers = tasks[:, rows] * tasks[:, columns] * scale
            torch.mm(outers * powers, state, out=out).addmm_(
                (tasks @ tasks.T) ** 2 * between, labels
            )
            state.addmm_((outers * powers.flip(0)).T, labels, beta=LONG_DECAY**chunk)
        return scores[-1].cpu().numpy()

    return call


def replay(size, rounds):
    """Errors are in the last event's scores, against a float64 closed form."""
    directions, outcomes = given = workloads.random_events(size.events, size.peers, size.rank)
    ours = partial(competence.replay, competence.init(size.peers, size.rank), *given, LONG_DECAY)

    def in_float32():
        with jax.default_matmul_precision("highest"):
            return ours()[1][-1]

    full = jnp.zeros((size.peers, size.rank, size.rank))
    scan = partial(plain.scan, full, directions[:SCANNED], outcomes[:SCANNED], LONG_DECAY, 1.0)
    calls = {"sigmamem": lambda: ours()[1][-1], "sigmamem, full float32": in_float32}
    for chunk in (128, 256, 512):
        calls[f"sigmamem, XLA, chunks of {chunk}"] = lambda c=chunk: ours(chunk_size=c)[1][-1]
        if find_spec("torch"):
            calls[f"PyTorch, chunks of {chunk}"] = pytorch_replay(*given, chunk, tf32=False)
    if find_spec("torch"):
        calls["PyTorch, TF32, chunks of 256"] = pytorch_replay(*given, 256, tf32=True)
    calls["plain scan"], limits = lambda: scan()[1][-1], timing.limits()
    last = {name: np.asarray(call()) for name, call in calls.items()}
    times = timing.interleaved(calls | {name: one.call for name, one in limits.items()}, rounds)

    def row(name):
        events = SCANNED if name == "plain scan" else size.events
        tasks, rate = np.float64(directions[:events]), events / np.median(times[name])
        weights = (tasks[:-1] @ tasks[-1]) ** 2 * LONG_DECAY ** np.arange(events - 2, -1, -1)
        exact = weights @ np.float64(outcomes[: events - 1, :1000])
        return {
            "events/s": rate,
            "sigmamem's speed, ×": size.events / np.median(times["sigmamem"]) / rate,
            "share of the product rate": workloads.replay_flops(size._replace(events=rate))
            / timing.rates(limits, times)[0],
            "error": float(np.abs(last[name][:1000] - exact).max() / np.abs(exact).max()),
        }

    return {name: row(name) for name in calls}


def training(size, rounds):
    steps = {"sigmamem": None, "plain scan": plain.window_loss}
    calls = {name: workloads.training(size, loss).call for name, loss in steps.items()}
    losses, times = (
        {n: float(call()[0]) for n, call in calls.items()},
        timing.interleaved(calls, rounds),
    )
    return {name: {"steps/s": 1 / np.median(times[name]), "loss": losses[name]} for name in calls}


def workload(name, size, rounds):
    rank = 16 if name == "chosen" else size.rank  # These are the defaults.
    sizes = {"peers": [size.peers], "rank": [rank], "events": [size.events]}
    [result] = run.run([name], sizes, rounds)["results"]
    shown = "rate", "share_of_limit", "compile_seconds", "peak_megabytes"
    return {name: {key: result[key] for key in shown}}


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--peers", type=int, default=4096 if jax.default_backend() == "cpu" else 100_000
    )
    args = parser.parse_args()
    size = Size(args.peers, 32, 4096)
    results = run.run(["check"], {}, 1)
    failed = [check for check in results["checks"] if not check["passed"]]
    print(f"{len(results['checks'])} checks of the kernels. Those that failed: {failed or 'none'}")
    measure.write_json("accelerator", results)
    parts = {
        name: partial(workload, name, size._replace(events=2048), args.rounds)
        for name in (*workloads.SIMULATED, "spectrum")
    }
    parts["replay"] = partial(replay, size, args.rounds)
    parts["training"] = partial(training, Size(min(size.peers // 16, 1024), 32, 512), args.rounds)
    for name, part in parts.items():
        results[name] = part()
        measure.figures(name, results[name], Namespace(write=False))
        measure.write_json("accelerator", results)  # so that a later failure loses nothing
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
