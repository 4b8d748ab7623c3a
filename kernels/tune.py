"""Find the fastest form and chunk size of `competence.replay` on this machine's default device."""

import argparse

from sigmamem_jax.cli.bench import bench

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--peers", type=int, nargs="+", default=[64, 4096])
parser.add_argument("--ranks", type=int, nargs="+", default=[16, 64])
parser.add_argument("--events", type=int, default=2048)
parser.add_argument("--rounds", type=int, default=3)
args = parser.parse_args()
bench(peers=args.peers, rank=args.ranks, events=[args.events], rounds=args.rounds, tune=True)
