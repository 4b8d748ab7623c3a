"""Top-k eigen-readouts of a whole pool beside batched `eigh`, on a simulated stream's state."""

import jax
import jax.numpy as jnp
import measure
import numpy as np

from sigmamem_jax import competence
from sigmamem_jax.bench import timing, workloads


def compare(state, k, rounds):
    matrices = competence.matrices(state)
    eigh = jax.jit(lambda matrices: jnp.linalg.eigh(matrices, symmetrize_input=False))
    calls = {"sigmamem": lambda: competence.spectrum(state, k), "eigh": lambda: eigh(matrices)}
    compiling = timing.interleaved(calls, 1)["sigmamem"][0]
    times, found = timing.interleaved(calls, rounds), calls["sigmamem"]()
    exact = np.sort(np.abs(np.linalg.eigvalsh(np.float64(matrices))))[:, ::-1][:, :k]
    return {
        "seconds": np.median(times["sigmamem"]),
        "first call": compiling,
        "× eigh": np.median(times["eigh"] / times["sigmamem"]),
        "eigenvalue error": (np.abs(np.abs(found.values) - exact) / exact[:, :1]).max(),
        "residual": float(found.residual.max()),
    }


def main():
    parser = measure.options(__doc__, rounds=7)
    parser.add_argument("--peers", type=int, default=4096)
    parser.add_argument("--rank", type=int, default=64)
    parser.add_argument("--k", type=int, default=4)
    args = parser.parse_args()
    size = workloads.Size(args.peers, args.rank, 2048)
    results = {
        name: compare(workloads.simulated_state(size, task_noise=noise), args.k, args.rounds)
        for name, noise in (("eight domains", 0.5), ("no structure", 1.0))
    }
    measure.figures("spectrum", results, args)
    measure.write_json("spectrum", results)


if __name__ == "__main__":
    main()
