"""From settings to rules: the one place where replay, simulation and the live memory get theirs."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jaxtyping import Array, Int

from sigmamem_jax._base import checks
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.policies.baselines import Beta, Majority
from sigmamem_jax.policies.default.exploring import Explorer
from sigmamem_jax.policies.default.forecast import Forecaster
from sigmamem_jax.policies.default.priced import LabelBudget, Priced
from sigmamem_jax.policies.default.routing import Allowance, Budget, Default, GiveUp
from sigmamem_jax.policies.default.voting import Voter
from sigmamem_jax.policies.paper import Paper
from sigmamem_jax.policies.rule import MAX_RANK, Rule
from sigmamem_jax.rule_names import DEFAULTS, PUBLISHED

if TYPE_CHECKING:
    from sigmamem_jax.nn.head import Head


def rules(
    wanted: Sequence[str],
    *,
    chosen: bool,
    decay: float | None = None,
    rank: int | None = None,
    allowance: Allowance | None = None,
    lineages: Int[Array, " peers"] | None = None,
    head: "Head | None" = None,
    labels: LabelBudget | None = None,
) -> list[Rule]:
    """The rules that make the decisions of these names."""
    if head and rank not in (None, head.rank):
        raise InputError(f"the head has rank {head.rank}, not {rank}. Leave the rank out.")
    rank = head.rank if head else rank
    if rank is not None:
        checks.count("rank", rank, high=MAX_RANK)
    paper = Paper(float(head.decay), float(head.rate)) if head else Paper()
    if decay is not None:
        checks.number("decay", decay, 0, 1)
        paper = replace(paper, decay=float(decay))

    def ranked(part: Any) -> Any:
        return part if rank is None else replace(part, rank=rank)

    # A head has its own constant coordinate. The explorer's stands for a peer's level, and stays.
    forecaster = ranked(Explorer() if chosen else Forecaster(anchor=0.0) if head else Forecaster())
    voter = ranked(Voter()) if "vote" in wanted else None
    default = Default(forecaster, voter, allowance, lineages)
    makers: dict[tuple[str, ...], Rule] = {
        DEFAULTS: Priced(default, labels) if labels else default,
        PUBLISHED: ranked(paper),
        ("majority",): Majority(),
        ("beta",): Beta(),
    }
    return [rule for made, rule in makers.items() if set(made) & set(wanted)]


def allowance(budget: float | None, give_up: float | None) -> Allowance | None:
    if budget is not None and give_up is not None:
        raise InputError("a budget and an accuracy to give up were both given. Give one.")
    if budget is not None:
        checks.number("budget", budget, 0, math.inf)
        return Budget(min(float(budget), 1e30))
    if give_up is not None:
        checks.number("give_up", give_up, 0, 1, ", such as 0.02 for two points")
        return GiveUp(float(give_up))
    return None


def label_budget(fraction: float | None, horizon: int | None) -> LabelBudget | None:
    if horizon is not None:
        checks.count("label_horizon", horizon, high=1 << 30)
        if fraction is None:
            raise InputError("a label horizon is the length of a label budget. Give that too.")
    if fraction is None:
        return None
    checks.number("label_budget", fraction, 0, 1)
    return LabelBudget(float(fraction), float(horizon or 0))


def lineages(
    peers: Sequence[str], families: Mapping[str, str] | None
) -> Int[Array, " peers"] | None:
    """For each peer, the index of the first peer of its lineage."""
    if not families:
        return None
    if unknown := sorted(set(families) - set(peers)):
        raise InputError(
            f"a lineage names {excerpt(unknown[0])}, which is no peer of this stream. "
            f"The peers are {excerpt(list(peers), 400)}."
        )
    roots: dict[str, int] = {}
    return jnp.array(
        [roots.setdefault(families[p], i) if p in families else i for i, p in enumerate(peers)]
    )


_USED_BY = {
    "budget": ("route",),
    "give_up": ("route",),
    "keep_estimates": ("route",),
    "lineages": ("vote",),
    "abstain_below": DEFAULTS,
    "label_budget": DEFAULTS,
    "decay": PUBLISHED,
}


def require_used(running: Collection[str], **settings: object) -> None:
    """A setting that is not None, and that no running rule reads, would be silently lost."""
    for setting, value in settings.items():
        users = _USED_BY[setting]
        if value is not None and not set(users) & set(running):
            needs = " A vote needs answers, and feedback on all peers." * (users == ("vote",))
            raise InputError(
                f"{setting} is for {' or '.join(users)}, which is not running.{needs} Add "
                f"{users[0]} to the rules, or leave {setting} out."
            )
