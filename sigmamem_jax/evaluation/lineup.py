"""From the user's settings to the rules that will run."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from sigmamem_jax import checks
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.evaluation import scoring
from sigmamem_jax.evaluation.models import Models
from sigmamem_jax.evaluation.scan import JUDGED
from sigmamem_jax.events import Stream
from sigmamem_jax.policies.baselines import Beta, Majority
from sigmamem_jax.policies.default import Default
from sigmamem_jax.policies.explorer import Explorer
from sigmamem_jax.policies.forecast import Forecaster
from sigmamem_jax.policies.paper import Paper
from sigmamem_jax.policies.priced import LabelBudget, Priced
from sigmamem_jax.policies.route import Allowance, Budget, GiveUp
from sigmamem_jax.policies.rule import MAX_RANK, Rule, is_route
from sigmamem_jax.policies.vote import Voter

if TYPE_CHECKING:
    from sigmamem_jax.nn.head import Head

NAMES = ("route", "vote", "paper_route", "paper_vote", "majority", "beta", "best_fixed", "oracle")
PRESETS = {"all": NAMES, "paper": NAMES[2:]}


def names(stream: Stream, asked: str | Iterable[str], chosen: bool, models: Models) -> list[str]:
    """Those of the rules asked for that can run on this stream."""
    possible = JUDGED if models.steering else JUDGED[:1] if models.judge else ()
    asked = _listed(asked)
    for name in set(asked) & set(JUDGED) - set(possible):
        raise InputError(
            f"{name} needs a {'judge' if name == 'judge' else 'trained steering'}. Give one."
        )
    wanted = set(expanded(asked, (*NAMES, *JUDGED)))
    if set(asked) & set(PRESETS):
        wanted.update(possible[:3])
    if chosen and wanted & set(JUDGED):
        raise InputError("a judge reads every peer's response. Use it with feedback on all peers.")
    if chosen or not np.any(stream.entries.answer >= 0):
        wanted = set(filter(is_route, wanted))
    if scoring.best_fixed_peer(stream) is None:
        wanted.discard("best_fixed")
    if not wanted:
        raise InputError(
            "none of these rules can run: votes need answers and feedback on all peers, and "
            "best_fixed needs a peer that saw half the events. Ask for other rules."
        )
    return [name for name in (*NAMES, *JUDGED) if name in wanted]


def expanded(asked: str | Iterable[str], known: Sequence[str]) -> list[str]:
    """The known names that are asked for, by themselves or by a preset."""
    wanted: set[str] = set()
    for name in _listed(asked):
        if name not in (*known, *PRESETS):
            options = ", ".join((*known, *PRESETS))
            raise InputError(f"there is no rule {excerpt(name)}. Choose from {options}.")
        wanted.update(PRESETS.get(name, [name]))
    return [name for name in known if name in wanted]


def _listed(asked: str | Iterable[str]) -> list[str]:
    return [str(name).strip() for name in (asked.split(",") if isinstance(asked, str) else asked)]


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
        checks.within("decay", decay, 0, 1)
        paper = replace(paper, decay=float(decay))

    def ranked(part: Any) -> Any:
        return part if rank is None else replace(part, rank=rank)

    # A head has its own constant coordinate. The explorer's stands for a peer's level, and stays.
    forecaster = ranked(Explorer() if chosen else Forecaster(anchor=0.0) if head else Forecaster())
    voter = ranked(Voter()) if "vote" in wanted else None
    default = Default(forecaster, voter, allowance, lineages)
    makers: dict[tuple[str, ...], Rule] = {
        ("route", "vote"): Priced(default, labels) if labels else default,
        ("paper_route", "paper_vote"): ranked(paper),
        ("majority",): Majority(),
        ("beta",): Beta(),
    }
    return [rule for made, rule in makers.items() if set(made) & set(wanted)]


def allowance(budget: float | None, give_up: float | None) -> Allowance | None:
    if budget is not None and give_up is not None:
        raise InputError("a budget and an accuracy to give up were both given. Give one.")
    if budget is not None:
        checks.within("budget", budget, 0, math.inf)
        return Budget(min(float(budget), 1e30))
    if give_up is not None:
        checks.within("give_up", give_up, 0, 1, ", such as 0.02 for two points")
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


def require_costs(stream: Stream) -> None:
    """A peer with no cost would look free, and take all the traffic."""
    priced = stream.entries.peer[~np.isnan(stream.entries.cost)]
    if len(missing := np.setdiff1d(stream.entries.peer, priced)):
        raise InputError(
            f"peer {excerpt(stream.peers[missing[0]])} has no cost in any event, and routing by "
            'cost needs one for every peer. Add "cost" beside "correct"; 0 means free.'
        )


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
