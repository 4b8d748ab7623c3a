"""A memory's settings, and the parts that are built from them."""

import math
import secrets
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from sigmamem_jax._base import checks
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.online import event_rows, given_rule, profile, spending
from sigmamem_jax.online.engine import Engine
from sigmamem_jax.online.engine_calls import Rules
from sigmamem_jax.online.own_engine import OwnEngine
from sigmamem_jax.online.roster import Roster
from sigmamem_jax.online.selection import LazyJudge
from sigmamem_jax.online.tasks import Embedder
from sigmamem_jax.online.timeline import Timeline
from sigmamem_jax.online.window import Window
from sigmamem_jax.policies import programs, registry
from sigmamem_jax.policies.readout import Readout
from sigmamem_jax.policies.rule import Rule
from sigmamem_jax.runtime import label_budget
from sigmamem_jax.runtime.projector import Projector

if TYPE_CHECKING:
    from sigmamem_jax.nn.head import Head


@dataclass(frozen=True)
class Settings:
    """The arguments of `SigmaMem` that have these names, as they were given."""

    feedback: Literal["chosen", "full"]
    seed: int
    rank: int | None
    budget: float | None
    give_up: float | None
    keep_text: bool
    max_pending: int
    label_budget: float | None
    label_horizon: int | None
    baseline: str | None = None
    max_loss: float = 0.01
    new_peer_share: float | None = None
    pending_seconds: float | None = None
    trials: float | None = None

    def __post_init__(self) -> None:
        if self.feedback not in ("chosen", "full"):
            raise InputError(
                f"feedback is {excerpt(self.feedback)}. Give chosen, if only the peer that is "
                "asked gets graded, or full."
            )
        checks.count("seed", self.seed, low=0)
        checks.count("max_pending", self.max_pending)
        if self.pending_seconds is not None:
            checks.number("pending_seconds", self.pending_seconds, 1e-3, 1e9)
        registry.allowance(self.budget, self.give_up)
        label_budget.checked(self.label_budget, self.label_horizon)
        for name, value in vars(self).items():  # NumPy's numbers could not be saved as JSON
            object.__setattr__(self, name, value.item() if hasattr(value, "item") else value)

    @property
    def weighs_costs(self) -> bool:
        return self.budget is not None or self.give_up is not None

    def rules(
        self, roster: Roster, head: "Head | None", steered: bool, given: Rule | None
    ) -> Rules:
        families = {peer.name: peer.lineage for peer in roster.peers if peer.lineage}
        given_rule.require_supported(given, self, bool(families))
        slots = roster.names + ("",) * (roster.capacity - len(roster.names))
        options = registry.Options(
            chosen=self.feedback == "chosen",
            rank=self.rank,
            allowance=registry.allowance(self.budget, self.give_up),
            lineages=registry.lineages(slots, families),
            head=head,
            baseline=registry.baseline(slots, self.baseline, self.max_loss),
            new_peer_share=self.new_peer_share,
            subsets=True,
            live=True,
            trials=self.trials,
        )
        rule = registry.default(options, ["route", "vote"])
        tuned = given_rule.as_default(given)
        if tuned:
            rule = given_rule.with_parts_of(tuned, rule)
        readout = Readout(head.decay, head.rank) if head and steered else None
        return Rules(programs.with_float32(rule), readout)  # type: ignore[arg-type]


@dataclass
class MemoryState:
    settings: Settings
    embedder: Embedder
    timeline: Timeline
    lazy_judge: LazyJudge | None
    label_state: label_budget.LabelBudgetState = field(
        default_factory=label_budget.LabelBudgetState
    )
    budget_since: int = 0  # the clock at which the account was last cleared
    salt: int = 0  # of the ids of new events
    rule: Rule | None = None  # if the user gave one
    # How many labels both a judge and a person have given, and on how many they agreed.
    agreement: list[int] = field(default_factory=lambda: [0, 0])
    retired: set[str] = field(default_factory=set)  # names that peers have had, and none has now

    @classmethod
    def empty(
        cls,
        settings: Settings,
        roster: Roster,
        embedder: Embedder,
        head: "Head | None",
        lazy_judge: LazyJudge | None,
        rule: Rule | None,
    ) -> "MemoryState":
        rules = settings.rules(roster, head, bool(lazy_judge and lazy_judge.steering), rule)
        projector = Projector.for_rules(settings.rank, head)
        layout = event_rows.layout(roster.capacity, projector.rank)
        own = given_rule.as_own(rule)
        engine = Engine(
            rules, layout, own=OwnEngine(own, len(roster.peers), layout) if own else None
        )
        window = Window(settings.max_pending, settings.pending_seconds)
        full = settings.feedback == "full"
        timeline = Timeline(engine, projector, roster, window, settings.seed, full)
        return cls(settings, embedder, timeline, lazy_judge, rule=rule)

    def renew_ids(self) -> None:
        """Make new ids differ from those of lost events, even at the same clock and task."""
        self.salt = secrets.randbits(32)

    def regroup(
        self,
        roster: Roster,
        settings: Settings | None = None,
        keeps_account: bool = True,
        settles: bool = False,
    ) -> None:
        """Change the peers or the settings, after writing all that waits if it `settles`.

        A change that the rule cannot take is refused before anything has happened.
        """
        timeline = self.timeline
        settings = settings or self.settings
        steered = timeline.engine.rules.readout is not None
        rules = settings.rules(roster, timeline.projector.head, steered, self.rule)
        sources = roster.sources(timeline.roster)
        peers = len(roster.peers)
        if settles:
            if timeline.engine.own:
                timeline.engine.regrouped(rules, sources, peers)
            timeline.settle()
        engine = timeline.engine.regrouped(rules, sources, peers, keeps_account)
        self.retired = self.retired.union(timeline.roster.names).difference(roster.names)
        timeline.regroup(roster, engine)
        self.settings = settings

    def rename_peer(self, name: str, new_name: str) -> None:
        baseline = new_name if name == self.settings.baseline else self.settings.baseline
        roster = self.timeline.roster.renaming(name, new_name)
        self.regroup(roster, replace(self.settings, baseline=baseline))

    def set_baseline(self, peer: str | None, max_loss: float) -> None:
        timeline = self.timeline
        registry.baseline(timeline.roster.names, peer, max_loss)
        keeps = peer == self.settings.baseline
        settings = replace(self.settings, baseline=peer, max_loss=max_loss)
        self.regroup(timeline.roster, settings, keeps, settles=True)
        if not keeps:
            timeline.window.expired_gain[:] = 0
            timeline.window.expired_saving[:] = 0
            for event in timeline.window:
                event.choice = event.choice and event.choice._replace(baseline=None)

    def remove_peer(self, name: str) -> None:
        timeline = self.timeline
        if name == self.settings.baseline:
            raise InputError(
                f"peer {excerpt(name)} is the baseline. First choose another, or none, with "
                "set_baseline or sigmamem baseline."
            )
        roster = timeline.roster.without(name, timeline.clock, timeline.window.oldest)
        self.regroup(roster, settles=True)  # while the open event's peers all have their columns

    def update_peer(self, name: str, cost: float | None, lineage: str | None) -> None:
        roster = self.timeline.roster.updating(name, cost, lineage, self.timeline.clock)
        self.regroup(roster, settles=True)  # so that what is already decided pays the old cost
        if cost is not None:
            self.timeline.engine.reprice(roster.slot_of.item(roster[name].serial), cost)

    def set_budget(self, budget: float | None, give_up: float | None) -> None:
        roster = self.timeline.roster
        self.regroup(roster, replace(self.settings, budget=budget, give_up=give_up), settles=True)
        self.budget_since = self.timeline.clock
        engine = self.timeline.engine
        engine.clear_balance()
        learned = engine.state.default.costs.costs.tolist()
        for peer, cost in zip(roster.peers, learned, strict=False):
            if spending.is_absurd(cost, peer.cost, budget):
                engine.reprice(roster.slot_of.item(peer.serial), peer.cost or math.nan)

    def set_expiry(self, seconds: float) -> None:
        """Decisions that have no time yet count from now."""
        self.settings = replace(self.settings, pending_seconds=seconds)
        window = self.timeline.window
        window.seconds = seconds
        for event in list(window):
            window.keep(event)

    def warn_of_unpriced(self) -> None:
        """Where some peers have a listed cost, the others' were probably forgotten."""
        if self.settings.weighs_costs and self.timeline.roster.lists_costs:
            standings = profile.standings(self.timeline.settled())
            spending.warn_of_unpriced([name for name, s in standings.items() if s.cost is None])
