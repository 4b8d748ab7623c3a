"""Every rule at every budget. Baselines are tuned on some seeds, and all are scored on others."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sigmamem_jax._base import checks, statistics
from sigmamem_jax._base.progress import Listener, counter
from sigmamem_jax._base.texts import expanded
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.kernels.precision import in_32_bits
from sigmamem_jax.revalidation.simulated import baselines, episode, worlds
from sigmamem_jax.revalidation.simulated.episode import Policy
from sigmamem_jax.revalidation.simulated.scheduled import Scheduled
from sigmamem_jax.revalidation.simulated.worlds import Draw, World
from sigmamem_jax.revalidation.wages import WINDOW

BUDGETS = (6.0, 12.0, 24.0, math.inf)
RULES = ("errand", *(name for name in baselines.NAMES if name != "on_touch"))
ABLATIONS = {
    f"{'no' if field.default else 'with'}_{field.name}": Scheduled(
        **{field.name: not field.default}
    )
    for field in fields(Scheduled)
}
# The last two name parts that are off already.
_KNOWN = (*RULES, "on_touch", *ABLATIONS, "no_proxies", "no_bursts")
METRICS = ("success", "reward_per_action")
TUNING_SEEDS = range(10)
FIRST_SEED = 1000  # ERRAND's own constants were chosen on seeds below this
_MAX_CELLS = 1 << 29  # seeds × steps × items

Runs = Float[np.ndarray, " seeds"]


class Scores(NamedTuple):
    """A rule's figures over the steps after the warm-up, with a value for each seed.

    Attributes:
        success: the share of the steps that needed an item on which the agent succeeded.
        success_when_served: the same, of the steps on which the item was served.
        stale_use: the share of the steps that needed an item and were served a stale one.
        spend: the actions spent on checks in 100 steps.
        reward_per_action: successes ÷ (the steps that needed an item + the actions on checks).
    """

    success: Runs
    success_when_served: Runs
    stale_use: Runs
    spend: Runs
    reward_per_action: Runs


@dataclass(frozen=True, repr=False)
class Comparison:
    """Each rule's scores at each budget, a value a seed. `summary()` averages them.

    Attributes:
        world: the one that was simulated.
        seeds: those that were scored.
        scores: budget → rule → its `Scores`.
        settings: budget → baseline → the settings at which it did best.
        metric: the one for which the baselines were tuned, and in which the lead is given.
    """

    world: World
    seeds: range
    scores: dict[float, dict[str, Scores]]
    settings: dict[float, dict[str, dict[str, float]]]
    metric: str = "success"

    def summary(self) -> dict[str, Any]:
        """As plain data, with 95% intervals over the seeds. The lead is paired by seed."""
        settings = "schedule", "items", "steps", "gap", "matter"
        world = {name: getattr(self.world, name) for name in settings}
        results = [
            self._result(budget, name) for budget, row in self.scores.items() for name in row
        ]
        return {
            "world": world,
            "seeds": list(self.seeds),
            "metric": self.metric,
            "results": results,
        }

    def _result(self, budget: float, name: str) -> dict[str, Any]:
        row = self.scores[budget]
        figures = row[name]._asdict()
        if "errand" in row:
            figures["errand_leads_by"] = getattr(row["errand"], self.metric) - figures[self.metric]
        return {
            "budget": None if budget == math.inf else budget,
            "rule": name,
            "settings": self.settings[budget].get(name, {}),
            **{key: statistics.mean(runs.astype(float))._asdict() for key, runs in figures.items()},
        }


@in_32_bits
def compare(
    world: World | str = "steady",
    *,
    rules: str | Iterable[str] | Mapping[str, Policy | str] = "all",
    budgets: Iterable[float] = BUDGETS,
    seed: int = FIRST_SEED,
    seeds: int = 100,
    metric: str = "success",
    progress: Listener | None = None,
) -> Comparison:
    """Run ERRAND and other rules for maintaining a briefing, in a simulated world.

    Args:
        world: a `World`, or a schedule's name.
        rules: names such as errand, eager or no_gate; or "all", or "ablations"; or a mapping from
            the names that you choose to those names and your own `Policy`s.
        budgets: the most actions in any 100 steps; `math.inf` for no limit.
        seed: the first to score. Baselines are tuned on seeds 0 to 9.
        seeds: how many to score, from `seed` on.
        metric: "success" or "reward_per_action". Each baseline gets its best setting for it.
        progress: called with a `Progress` after each rule and budget.

    Example:
        print(compare("mixed", rules="errand,eager", budgets=[12], seeds=10).summary())
    """
    world = World(world) if isinstance(world, str) else world
    names = _named(rules, world)
    if metric not in METRICS:
        raise InputError(f"there is no metric {excerpt(metric)}. Give {' or '.join(METRICS)}.")
    caps = [*dict.fromkeys(map(float, budgets))]
    _check(world, caps, seed, seeds)
    result = Comparison(
        world, range(seed, seed + seeds), {c: {} for c in caps}, {c: {} for c in caps}, metric
    )
    tuning = _drawn(world, TUNING_SEEDS)
    scored = _drawn(world, result.seeds)
    advance = counter(progress, "simulate", len(caps) * len(names))
    advance(0)
    for cap, (name, rule) in itertools.product(caps, names.items()):
        policy = ABLATIONS.get(rule, Scheduled()) if isinstance(rule, str) else rule
        setting = cap, rule == "oracle", world.warm_up
        if rule in baselines.NAMES:
            options = baselines.settings(str(rule))
            tried = [getattr(_scores(one, tuning, *setting), metric) for one in options]
            policy = options[int(np.mean(tried, axis=1).argmax())]
            result.settings[cap][name] = _varied(policy, options)
        result.scores[cap][name] = _scores(policy, scored, *setting)
        advance(1)
    return result


def _named(
    rules: str | Iterable[str] | Mapping[str, Policy | str], world: World
) -> dict[str, Policy | str]:
    if not isinstance(rules, Mapping):
        rivals = RULES if world.matter is None else (*RULES, "on_touch")
        presets = {"all": rivals, "ablations": ("errand", *ABLATIONS)}
        return {name: name for name in expanded(rules, _KNOWN, presets)}
    for name, rule in rules.items():
        if not isinstance(rule, Policy) and rule not in _KNOWN:
            raise InputError(
                f"the rule {excerpt(name)} is {excerpt(rule)}. Give an instance of a subclass of "
                f"Policy, or one of {', '.join(_KNOWN)}."
            )
    return dict(rules)


def _scores(policy: Policy, *arguments: Any) -> Scores:
    if jax.tree_util.all_leaves([policy]):  # no pytree, so it is compiled as a constant
        run: Any = jax.jit(partial(_figures, policy), static_argnames="warm_up")
    else:
        run = partial(_figures_of_pytree, policy)
    return Scores(*jax.device_get(run(*arguments)))


def _figures(policy: Policy, draws: Draw, cap: Float[Array, ""], oracle: bool, warm_up: int) -> Any:
    traces = jax.vmap(lambda drawn: episode.run(policy, drawn, cap, oracle))(draws)
    needed, served, stale, success, spent = (trace[:, warm_up:] for trace in traces)

    def share(of: Array, among: Array) -> Any:
        return (of * among).sum(axis=1) / jnp.maximum(among.sum(axis=1), 1)

    return (
        share(success, needed),
        share(success, served),
        share(stale, needed),
        WINDOW * share(spent, jnp.ones_like(needed)),
        success.sum(axis=1) / jnp.maximum((needed + spent).sum(axis=1), 1),
    )


_figures_of_pytree = jax.jit(_figures, static_argnames="warm_up")


def _drawn(world: World, seeds: Sequence[int]) -> Draw:
    draws = [worlds.draw(world, seed, episode.ROUNDS) for seed in seeds]
    return jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *draws))  # type: ignore[no-any-return]


def _varied(best: Any, options: Sequence[Any]) -> dict[str, float]:
    """The settings that had more than one value to choose from."""
    return {k: v for k, v in asdict(best).items() if any(getattr(o, k) != v for o in options)}


def _check(world: World, caps: list[float], seed: int, seeds: int) -> None:
    checks.count("seeds", seeds, 2, min(_MAX_CELLS // (world.steps * world.items), 100_000))
    checks.count("seed", seed, len(TUNING_SEEDS))
    if not caps or not all(cap >= 0 for cap in caps):
        raise InputError(f"the budgets are {excerpt(caps)}. Give actions in 100 steps, from 0.")
