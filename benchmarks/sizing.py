"""Calculate, from shapes alone, what a pool needs on any device. Nothing is timed."""

import measure

from sigmamem_jax._base.texts import rounded
from sigmamem_jax.kernels import packing
from sigmamem_jax.policies import registry
from sigmamem_jax.policies.rule import PERIOD
from sigmamem_jax.simulation import World, drawing, sizing


def row(name, peers, rank):
    rule = registry.RULES[name].make(registry.Options(chosen=False, rank=rank), [name])
    state = sizing.size_of(lambda: rule.init(peers))
    plan, _ = drawing.Plan.of(World(peers=peers), rank=rank)
    block = sizing.block_size(plan, 1)
    if name == "route":
        numbers = 2 * len(rule.forecaster.task_decays) * packing.packed_size(rank + 1)
    else:
        numbers = packing.packed_size(rank)
    # A chunk reads the state for its scores, and reads and writes it for the update.
    traffic = 3 * state / (PERIOD if rule.periodic else block)
    peak = sizing.peak_bytes(plan, block, [rule], 1)
    figures = state / 1e9, peak / 1e9, 4 * numbers * peers / 1e6, traffic / 1e6
    return [name, f"{peers:,}", rank, *map(rounded, figures)]


def main():
    parser = measure.options(__doc__)
    parser.add_argument("--peers", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--ranks", type=int, nargs="+", default=[16, 64])
    args = parser.parse_args()
    rows = [row(n, p, r) for n in ("paper_route", "route") for r in args.ranks for p in args.peers]
    header = ["state, GB", "peak, GB", "MFLOP an event", "memory traffic an event, MB"]
    measure.table("sizing", ["rule", "peers", "rank", *header], rows, args)


if __name__ == "__main__":
    main()
