"""Independent labels drawn from the published accuracies of the paper's three peers."""

import numpy as np

from sigmamem_jax import events

DOMAINS = {
    "maths": (1216, [0.9153, 0.1842, 0.5181]),
    "retrieval": (1075, [0.2698, 0.9321, 0.3721]),
    "code": (394, [0.2335, 0.0863, 0.6853]),
}


def simulate(seed):
    rng = np.random.default_rng(seed)
    return events.from_records(
        {"domain": domain, "peers": {f"peer{p}": {"correct": y} for p, y in enumerate(row)}}
        for domain, (count, chances) in DOMAINS.items()
        for row in rng.random((count, 3)) < chances
    )
