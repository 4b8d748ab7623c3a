"""The names under which rules are asked for and reported."""

from collections.abc import Iterable, Mapping, Sequence

from sigmamem_jax.errors import InputError, excerpt

DEFAULTS, PUBLISHED = ("route", "vote"), ("paper_route", "paper_vote")
BASELINES = ("majority", "beta")
LEARNED = (*DEFAULTS, *PUBLISHED, *BASELINES)
HINDSIGHT = ("best_fixed", "oracle")
JUDGED = ("judge", "steered", "steered_with_g", "shuffled")
CONTROL = "shuffled"  # runs only when it is asked for by name
PRESETS = {"all": (*LEARNED, *HINDSIGHT), "paper": (*PUBLISHED, *BASELINES, *HINDSIGHT)}

MEANINGS = {
    "route": "asks one peer, chosen by the memory",
    "vote": "asks every peer, and weighs the answers by the memory",
    "paper_route": "routes as the Σ-Mem paper does",
    "paper_vote": "votes as the Σ-Mem paper does",
    "majority": "takes the commonest answer",
    "beta": "asks the peer with the best recent record",
    "best_fixed": "always asks the peer that was best in hindsight",
    "oracle": "is right if any peer is",
    "ideal": "knows each peer's true chance",
    "judge": "lets the judge choose a response",
    "steered": "lets the steered judge choose",
    "steered_with_g": "adds who errs with whom",
    "shuffled": "is a control, steered by other peers' records",
}


def is_route(name: str) -> bool:
    """Whether the decisions of this name choose a peer, and not an answer."""
    return not name.endswith(("vote", "majority"))


def listed(asked: str | Iterable[str]) -> list[str]:
    """From a list, or from one text with commas."""
    return [str(name).strip() for name in (asked.split(",") if isinstance(asked, str) else asked)]


def expanded(
    asked: str | Iterable[str],
    known: Sequence[str],
    presets: Mapping[str, Sequence[str]] = PRESETS,
) -> list[str]:
    """The known names that are asked for, by themselves or by a preset, in the order of `known`."""
    wanted: set[str] = set()
    for name in listed(asked) or [""]:
        if name not in (*known, *presets):
            options = ", ".join((*known, *presets))
            raise InputError(f"there is no rule {excerpt(name)}. Choose from {options}.")
        wanted.update(presets.get(name, [name]))
    return [name for name in known if name in wanted]


def titled(names: Iterable[str]) -> dict[str, str]:
    """The rules that a headline speaks of, by their titles."""
    ran = list(names)
    kinds = {"routing": ("route", "paper_route"), "voting": ("vote", "paper_vote")}
    found = {title: next((n for n in of if n in ran), "") for title, of in kinds.items()}
    return {title: name for title, name in found.items() if name} or {name: name for name in ran}
