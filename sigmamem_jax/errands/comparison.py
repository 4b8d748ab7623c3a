"""Every policy at every cap: each baseline is tuned on some seeds, and all are scored on others."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sigmamem_jax import checks
from sigmamem_jax.errands import baselines, episode, worlds
from sigmamem_jax.errands.episode import Policy
from sigmamem_jax.errands.errand import Errand
from sigmamem_jax.errands.worlds import Draw, World
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.evaluation import metrics
from sigmamem_jax.revalidation.budget import WINDOW

CAPS = (6.0, 12.0, 24.0, math.inf)
POLICIES = ("errand", *baselines.NAMES)
ABLATIONS = {f"no_{field.name}": Errand(**{field.name: False}) for field in fields(Errand)}
TUNING_SEEDS = range(10)
FIRST_SEED = 1000  # ERRAND's own constants were chosen on seeds below this
_MAX_CELLS = 1 << 29  # seeds × steps × items

Runs = Float[np.ndarray, " seeds"]


class Scores(NamedTuple):
    """Over the steps after the warm-up."""

    success: Runs  # of the steps that needed an item: intention to treat
    success_when_served: Runs
    stale_use: Runs  # the share of those steps that were served a stale item
    spend: Runs  # actions in 100 steps


@dataclass(frozen=True, repr=False)
class Comparison:
    world: World
    scores: dict[float, dict[str, Scores]]  # by cap, and then by policy
    settings: dict[float, dict[str, dict[str, float]]]  # each baseline's best

    def summary(self) -> dict[str, Any]:
        """As plain data, with 95% intervals over the seeds. The lead is paired by seed."""
        world = {name: getattr(self.world, name) for name in ("schedule", "items", "steps", "gap")}
        results = [
            {"cap": None if cap == math.inf else cap, "policy": name}
            | {key: _estimate(runs) for key, runs in found._asdict().items()}
            | (
                {"errand_leads_by": _estimate(row["errand"].success - found.success)}
                if "errand" in row
                else {}
            )
            | {"setting": self.settings[cap].get(name, {})}
            for cap, row in self.scores.items()
            for name, found in row.items()
        ]
        seeds = len(next(iter(next(iter(self.scores.values())).values())).success)
        return {"world": world, "seeds": seeds, "results": results}


def compare(
    world: World | str = "steady",
    *,
    caps: Iterable[float] = CAPS,
    policies: Iterable[str] = POLICIES,
    seeds: int = 100,
    first_seed: int = FIRST_SEED,
    progress: Callable[[int, int], None] | None = None,
) -> Comparison:
    """Run policies in a world.

    Args:
        world: a `World`, or a schedule's name.
        caps: actions in every window of 100 steps; `math.inf` for none.
        policies: errand, the baselines' names, and ablations such as no_gate.
        seeds: how many to score, from `first_seed`. Baselines are tuned on seeds 0 to 9.
        progress: called with the runs done, and their total.
    """
    world = World(world) if isinstance(world, str) else world
    caps, names = [*dict.fromkeys(map(float, caps))], [*dict.fromkeys(policies)]
    _check(world, caps, names, seeds, first_seed)
    tuning, scored = (
        _drawn(world, TUNING_SEEDS),
        _drawn(world, range(first_seed, first_seed + seeds)),
    )
    result, report = (
        Comparison(world, {c: {} for c in caps}, {c: {} for c in caps}),
        progress or (lambda *_: None),
    )
    for done, (cap, name) in enumerate((cap, name) for cap in caps for name in names):
        report(done, len(caps) * len(names))
        policy: Policy = ABLATIONS.get(name, Errand())
        if name in baselines.NAMES:
            options = baselines.settings(name)
            success = [_scores(one, tuning, cap, world.warm_up).success for one in options]
            policy = options[int(np.mean(success, axis=1).argmax())]
            result.settings[cap][name] = _varied(policy, options)
        result.scores[cap][name] = jax.device_get(_scores(policy, scored, cap, world.warm_up))
    return result


@partial(jax.jit, static_argnames="warm_up")
def _scores(policy: Policy, draws: Draw, cap: Float[Array, ""], warm_up: int) -> Any:
    traces = jax.vmap(episode.run, (None, 0, None))(policy, draws, cap)
    needed, served, stale, success, spent = (trace[:, warm_up:] for trace in traces)

    def share(of: Array, among: Array) -> Any:
        return (of * among).sum(axis=1) / jnp.maximum(among.sum(axis=1), 1)

    return Scores(
        share(success, needed),
        share(success, served),
        share(stale, needed),
        WINDOW * share(spent, jnp.ones_like(needed)),
    )


def _drawn(world: World, seeds: Sequence[int]) -> Draw:
    draws = [worlds.draw(world, seed, episode.ROUNDS) for seed in seeds]
    return jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *draws))  # type: ignore[no-any-return]


def _varied(best: Any, options: Sequence[Any]) -> dict[str, float]:
    """The settings that had more than one value to choose from."""
    return {k: v for k, v in asdict(best).items() if any(getattr(o, k) != v for o in options)}


def _estimate(runs: Runs) -> dict[str, float]:
    return metrics.mean(runs.astype(np.float64))._asdict()


def _check(world: World, caps: list[float], names: list[str], seeds: int, first: int) -> None:
    checks.count("seeds", seeds, 2, min(_MAX_CELLS // (world.steps * world.items), 100_000))
    checks.count("the first seed", first, len(TUNING_SEEDS))
    if not caps or not all(cap >= 0 for cap in caps):
        raise InputError(f"the caps are {excerpt(caps)}. Give actions in 100 steps, from 0.")
    known = (*POLICIES, *ABLATIONS)
    for name in [name for name in names if name not in known] if names else [""]:
        raise InputError(f"there is no policy {excerpt(name)}. Choose from {', '.join(known)}.")
