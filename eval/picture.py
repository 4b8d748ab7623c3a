"""The README's picture: three rules in a pool whose skills change midway."""

import publish

from sigmamem_jax.simulation import World, simulate

if __name__ == "__main__":
    world = World(peers=1000, events=4000, shifts=[2000])
    result = simulate(world, rules="route,paper_route,beta")
    publish.figure("simulation", result.plot(), publish.options(__doc__, orders=1))
