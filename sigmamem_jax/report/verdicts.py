"""The first thing that a page says: is it better than the alternative, and beyond noise?"""

from collections.abc import Mapping

from sigmamem_jax.evaluation.metrics import Interval
from sigmamem_jax.report.page import Answer

# What the page answers for: the first of each that ran.
CANDIDATES = {"Routing": ("route", "paper_route"), "Voting": ("vote", "paper_vote")}
_STAND_INS = {"Routing": ("beta", "the best recent record"), "Voting": ("majority", "the majority")}


def comparisons(accuracy: Mapping[str, float], best: str) -> list[tuple[str, str, str, str]]:
    """A title, its rule, the rule to beat, and that one in words."""
    found = []
    for title, rules in CANDIDATES.items():
        rival = ("best_fixed", best) if "best_fixed" in accuracy else _STAND_INS[title]
        if (ran := [rule for rule in rules if rule in accuracy]) and rival[0] in accuracy:
            found.append((title, ran[0], *rival))
    return found


def answer(
    title: str, gap: Interval, own: float, other: float, rival: str, more: str = ""
) -> Answer:
    verdict = "better" if gap.low > 0 else "worse" if gap.high < 0 else "level"
    noise = "within noise" if verdict == "level" else "more than noise"
    detail = (
        f"{own:.1%} against {other:.1%} for {rival}. That is {noise}: the 95% interval runs from "
        f"{points(gap.low)} to {points(gap.high)}. {more}"
    )
    return Answer(title, f"{points(gap.value)} points", verdict, detail.strip())


def headline(answers: list[Answer], rival: str) -> str:
    def having(verdict: str) -> list[str]:
        return [one.title.lower() for one in answers if one.verdict == verdict]

    if not answers:
        return "The rules that ran have nothing to be compared with."
    if won := having("better"):
        return f"Yes: {' and '.join(won)} beat{'s' * (len(won) == 1)} {rival}, by more than noise."
    if level := having("level"):
        verb = "is" if len(level) == 1 else "are"
        return f"Not clearly: {' and '.join(level)} {verb} within noise of {rival}."
    lost = having("worse")
    return f"No: {' and '.join(lost)} do{'es' * (len(lost) == 1)} worse than {rival}."


def points(fraction: float) -> str:
    return f"{100 * fraction:+.1f}".replace("-", "−")
