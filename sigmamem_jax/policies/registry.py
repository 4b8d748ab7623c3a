"""Every rule by its name, and how settings make it. A new built-in rule is one line of `RULES`."""

import math
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int

from sigmamem_jax._base import checks
from sigmamem_jax._base.texts import expanded, listed
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.policies import checking, programs
from sigmamem_jax.policies.baselines import Beta, Majority
from sigmamem_jax.policies.default.cascade import Cascade
from sigmamem_jax.policies.default.costs import Allowance, Budget, GiveUp
from sigmamem_jax.policies.default.exploring import Explorer
from sigmamem_jax.policies.default.forecast import Forecaster
from sigmamem_jax.policies.default.rule import Default
from sigmamem_jax.policies.default.safeguards import Baseline
from sigmamem_jax.policies.default.voting import Voter
from sigmamem_jax.policies.own import Own
from sigmamem_jax.policies.paper import Paper
from sigmamem_jax.policies.rule import MAX_RANK, Decided, Rule

if TYPE_CHECKING:
    from sigmamem_jax.nn.head import Head

Rules = str | Rule | Iterable[str | Rule] | Mapping[str, str | Rule]

_LONGEST_NAME = 60


@dataclass(frozen=True)
class Options:
    """What the built-in rules are made from."""

    chosen: bool
    decay: Any = None  # as the user gave them, until they are checked
    rank: Any = None
    allowance: Allowance | None = None
    lineages: Int[Array, " peers"] | None = None
    head: "Head | None" = None
    baseline: Baseline | None = None
    new_peer_share: Any = None
    confidence: Any = None  # for a cascade to reach
    subsets: bool = False  # whether votes among a few of the peers need their own confidence
    logged: bool = False  # whether the labels come from another router's choices
    live: bool = False  # whether it follows costs and watches for changes, to report them
    trials: Any = None

    def __post_init__(self) -> None:
        if self.head and self.rank not in (None, self.head.rank):
            raise InputError(
                f"the head has rank {self.head.rank}, not {self.rank}. Leave the rank out."
            )
        if self.rank is not None:
            checks.count("rank", self.rank, high=MAX_RANK)
        for name in ("decay", "new_peer_share", "trials"):
            value = getattr(self, name)
            if value is not None:
                checks.number(name, value, 0, 1)
        if self.trials is not None and not self.chosen:
            raise InputError(
                "trials ask more peers where only the chosen one is graded, and here the labels do "
                "not depend on the route. Leave trials out, or use chosen feedback."
            )

    def ranked(self, part: Any) -> Any:
        rank = self.head.rank if self.head else self.rank
        return part if rank is None else replace(part, rank=rank)


def default(options: Options, wanted: Collection[str]) -> Default:
    # A head has its own constant coordinate. The explorer's stands for a peer's level, and stays.
    full = Forecaster(anchor=0.0 if options.head else Forecaster.anchor, watches=options.live)
    exploring = Explorer(explores=not options.logged)
    return Default(
        forecaster=options.ranked(exploring if options.chosen or options.logged else full),
        voter=options.ranked(Voter()) if "vote" in wanted else None,
        allowance=options.allowance,
        lineages=options.lineages,
        baseline=options.baseline,
        new_peer_share=None if options.new_peer_share is None else float(options.new_peer_share),
        cascade=options.ranked(Cascade()) if "vote" in wanted and options.subsets else None,
        follows_costs=options.live,
        trials=None if options.trials is None else float(options.trials),
    )


def cascade(options: Options, _: Collection[str]) -> Default:
    """It keeps to a budget, or to an accuracy to give up that is measured from a baseline."""
    saves = options.baseline is not None and isinstance(options.allowance, GiveUp)
    limited = saves or isinstance(options.allowance, Budget)
    return Default(
        default(options, ()).forecaster,
        allowance=options.allowance if limited else None,
        baseline=options.baseline if saves else None,
        cascade=options.ranked(Cascade()),
        target=cascade_target(options.confidence),
    )


def warn_of_unkept_limit() -> None:
    """A cascade asks the baseline mostly on hard tasks, so its labels alone understate it."""
    warnings.warn(
        "with chosen feedback, a cascade can lose several times what give_up allows against the "
        "baseline. Grade every peer, or use route.",
        stacklevel=4,
    )


def cascade_target(confidence: Any) -> float:
    """Return the confidence to stop at, where 1 stands for none."""
    if confidence is not None:
        checks.number("confidence", confidence, 0, 1, ", such as 0.9")
    return 1.0 if confidence is None else min(float(confidence), 1 - 1e-6)


def _paper(options: Options, _: Collection[str]) -> Any:
    head = options.head
    paper = Paper(float(head.decay), float(head.rate)) if head else Paper()
    decay = paper.decay if options.decay is None else float(options.decay)
    return options.ranked(replace(paper, decay=decay))


class Entry(NamedTuple):
    """What a name in a table stands for. Entries with one `make` share one rule and its state."""

    kind: Literal["route", "vote", "judge", "hindsight"]
    meaning: str
    make: Callable[[Options, Collection[str]], Rule] | None = None
    reads: str = ""  # the settings that change its result
    builtin: str = ""  # its name in `RULES`, or else
    rule: Rule | None = None  # the user's, and
    output: str = ""  # which of that rule's decisions
    running: Rule | None = None  # that rule as `programs.runnable` gives it


_EITHER = "rank abstain_below label_budget"
_ROUTE = f"{_EITHER} budget give_up keep_estimates baseline new_peer_share trials"
_VOTE = f"{_EITHER} lineages"
_CASCADE = f"{_EITHER} budget confidence baseline give_up"

RULES = {
    "route": Entry("route", "asks one peer, chosen by the memory", default, _ROUTE),
    "vote": Entry("vote", "asks every peer, and weighs the answers by the memory", default, _VOTE),
    "cascade": Entry("vote", "asks peers in turn, until it is sure enough", cascade, _CASCADE),
    "paper_route": Entry("route", "routes as the Σ-Mem paper does", _paper, "rank decay"),
    "paper_vote": Entry("vote", "votes as the Σ-Mem paper does", _paper, "rank decay"),
    "majority": Entry("vote", "takes the commonest answer", lambda *_: Majority()),
    "beta": Entry("route", "asks the peer with the best recent record", lambda *_: Beta()),
    "best_fixed": Entry("hindsight", "always asks the peer that was best in hindsight"),
    "oracle": Entry("hindsight", "is right if any peer is"),
    "ideal": Entry("hindsight", "knows each peer's true chance"),
    "judge": Entry("judge", "lets the judge choose a response"),
    "judge_with_g": Entry("judge", "weighs the log's judge scores by who errs with whom"),
    "steered": Entry("judge", "lets the steered judge choose"),
    "steered_with_g": Entry("judge", "adds who errs with whom"),
    "shuffled": Entry("judge", "is a control, steered by other peers' records"),
}
RULES = {name: entry._replace(builtin=name, output=name) for name, entry in RULES.items()}
LEARNED = tuple(name for name, entry in RULES.items() if entry.make)
_USUAL = tuple(name for name in LEARNED if name != "cascade")  # which is slower, and runs if named
LEADING = ("route", "vote", "cascade", "")  # the defaults and the user's, which tables stress
PRESETS = {"all": _USUAL, "paper": tuple(name for name in _USUAL if RULES[name].make != default)}

Entries = Mapping[str, Entry]


def entries(
    rules: object, peers: int, others: Sequence[str], unasked: Sequence[str]
) -> dict[str, Entry]:
    """Read `rules` as a user gives it.

    A driver offers `others` beside the rules that learn, and adds `unasked` to each preset.
    """
    offered = (*LEARNED, *others)
    found = dict[str, Entry]()
    presets = {preset: (*names, *unasked) for preset, names in PRESETS.items()}
    for name, rule in _named(rules, offered, presets).items():
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= _LONGEST_NAME):
            raise InputError(
                f"a rule is named {excerpt(name)}. Give text of up to {_LONGEST_NAME} characters."
            )
        if isinstance(rule, str) and rule == name:
            found |= {one: RULES[one] for one in expanded([rule], offered, presets)}
        elif isinstance(rule, str):
            found[name] = RULES[known(rule, offered)]
        else:
            checking.require_rule(rule, f"rule {excerpt(name)}")
            found[name] = entry_of(name, rule, peers)
    return found


def _named(rules: Any, known: Sequence[str], presets: Mapping[str, Sequence[str]]) -> Any:
    if isinstance(rules, Mapping):
        return rules or expanded([], known, presets)  # which says what there is to choose from
    given = listed(rules) if isinstance(rules, str) else rules
    given = list(given) if isinstance(given, Iterable) else [given]
    found: dict[str, Any] = {}
    for rule in (rule for rule in given if not isinstance(rule, str)):
        name = type(rule).__name__
        if found.setdefault(name, rule) is not rule:
            raise InputError(f'two rules would be named {name}. Give a dict, as in {{"a": rule}}.')
    names = [name for name in given if isinstance(name, str)]
    if names or not found:
        found |= {name: name for name in expanded(names, known, presets)}
    return found


def entry_of(name: str, rule: Rule, peers: int) -> Entry:
    """Return the entry of a rule that was given as an object."""
    running = programs.runnable(rule, peers)
    made = running.outputs
    of_its_kind = [output for output, kind in made.items() if kind == rule.kind or len(made) == 1]
    fitting = [name] if name in made else of_its_kind
    if len(fitting) != 1:
        raise InputError(
            f"rule {excerpt(name)} makes several decisions, and none has that name. Use the names "
            f"that its step returns: {', '.join(made)}."
        )
    [output] = fitting
    return Entry(made[output], "is a rule of your own", rule=rule, output=output, running=running)


def runnable(asked: Entries, answers: bool, chosen: bool) -> tuple[dict[str, Entry], list[str]]:
    """Drop the votes if they cannot run, and return a note for each that the user named."""
    running = {
        name: entry
        for name, entry in asked.items()
        if entry.kind != "vote" or (answers and (not chosen or entry.builtin == "cascade"))
    }
    lost = [name for name in asked if name not in running and name not in _USUAL]
    return running, [f"{n} did not run: a vote needs answers, and full feedback." for n in lost]


def name_of(builtin: str, running: Entries) -> str:
    """Return what this built-in rule is called here, or a blank if it is not running."""
    return next((name for name, entry in running.items() if entry.builtin == builtin), "")


def known(name: str, names: Collection[str]) -> str:
    if name not in names:
        raise InputError(f"there is no rule {excerpt(name)}. Choose from {', '.join(names)}.")
    return name


def compared(running: Entries) -> list[str]:
    """Say whether a table sets each rule against the first, as it does for a user's rule."""
    names = [name for name, entry in running.items() if entry.kind != "hindsight"]
    return names if any(entry.rule for entry in running.values()) else []


def titles(running: Entries) -> dict[str, str]:
    """Return the rules that a headline speaks of by their titles: the user's, and our best."""
    found = {name: name for name, entry in running.items() if entry.rule}
    for title, kind in (("routing", "route"), ("voting", "vote"), ("the cascade", "cascade")):
        name = name_of(kind, running) or name_of(f"paper_{kind}", running)
        if name:
            found[title if name == running[name].builtin and title not in found else name] = name
    return found or {name: name for name, entry in running.items() if entry.kind != "hindsight"}


@dataclass(frozen=True)
class Lineup:
    """Rules that run side by side. `sources` has each name, its rule's place and its decision."""

    rules: list[Rule]
    sources: tuple[tuple[str, int, str], ...]

    def named(self, decided: Sequence[Decided]) -> Decided:
        return {name: decided[place][output] for name, place, output in self.sources}


def lineup(running: Entries, options: Options, apart: Collection[str] = ()) -> Lineup:
    """Make the rules, with the built-in ones first. Entries that can share a state do.

    The user's entries that are named in `apart` share with no other.
    """
    sharing: dict[object, list[str]] = {entry.make: [] for entry in RULES.values() if entry.make}
    for name, entry in running.items():
        # A rule that sees only its own choice's label cannot share its state with another.
        alone = options.chosen or name in apart
        if entry.rule or entry.make:
            sharing.setdefault(entry.make or (name if alone else id(entry.rule)), []).append(name)
    rules: list[Any] = []
    sources = []
    for names in filter(None, sharing.values()):
        first = running[names[0]]
        wanted = [running[name].output for name in names]
        sources += [(name, len(rules), running[name].output) for name in names]
        if first.make:
            rules.append(programs.with_float32(first.make(options, wanted)))
        else:
            is_own = isinstance(first.running, Own)
            rules.append(first.running.only(wanted) if is_own else first.running)  # type: ignore[union-attr]
    return Lineup(rules, tuple(sources))


def doubts(running: Entries, peers: int) -> dict[str, str]:
    """Say, for each rule of the user's that fails `check_rule`, why it does."""
    theirs = {name: e.running for name, e in running.items() if isinstance(e.running, Own)}
    found = {name: checking.doubt(rule, peers) for name, rule in theirs.items()}
    return {n: f"The figures of {n} cannot be trusted. {why}" for n, why in found.items() if why}


def invalid_choices(name: str, count: int) -> str:
    return (
        f"{name} had a score of NaN, or chose a peer that was absent, gave no answer or does not "
        f"exist, on {count:,} events. They count as wrong."
    )


def allowance(budget: Any, give_up: Any) -> Allowance | None:
    if budget is not None and give_up is not None:
        raise InputError("a budget and an accuracy to give up were both given. Give one.")
    if budget is not None:
        checks.number("budget", budget, 0, math.inf)
        return Budget(min(float(budget), 1e30))
    if give_up is not None:
        checks.number("give_up", give_up, 0, 1, ", such as 0.02 for two points")
        return GiveUp(float(give_up))
    return None


def baseline(peers: Sequence[str], name: object, max_loss: Any) -> Baseline | None:
    checks.number("max_loss", max_loss, 0, 1, ", such as 0.01 for one point")
    if name is None:
        return None
    if not name or name not in peers:
        raise InputError(
            f"the baseline is {excerpt(name)}, which is no peer. Choose from "
            f"{excerpt([peer for peer in peers if peer], 400)}."
        )
    return Baseline(peers.index(name), float(max_loss))


def lineages(
    peers: Sequence[str], families: Mapping[str, str] | None
) -> Int[Array, " peers"] | None:
    """Return for each peer the index of the first peer of its lineage."""
    if not families:
        return None
    unknown = sorted(set(families) - set(peers))
    if unknown:
        raise InputError(
            f"a lineage names {excerpt(unknown[0])}, which is no peer of this stream. "
            f"The peers are {excerpt(list(peers), 400)}."
        )
    roots: dict[str, int] = {}
    return jnp.array(
        [roots.setdefault(families[p], i) if p in families else i for i, p in enumerate(peers)]
    )


def require_used(running: Entries, **settings: object) -> None:
    """Refuse a setting that no running rule reads, since it would be silently lost."""
    for setting, value in settings.items():
        users = [name for name, entry in RULES.items() if setting in entry.reads.split()]
        if value is not None and not any(name_of(name, running) for name in users):
            needs = " A vote needs answers, and feedback on all peers." * (users == ["vote"])
            raise InputError(
                f"{setting} is for {' or '.join(users)}, which is not running.{needs} Add "
                f"{users[0]} to the rules, or leave {setting} out."
            )
