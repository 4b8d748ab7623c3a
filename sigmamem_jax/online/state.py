"""A memory's settings, and the parts that are built from them."""

import math
import secrets
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from sigmamem_jax._base import checks
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.online import event_rows, profile, spending
from sigmamem_jax.online.engine import Engine, Rules
from sigmamem_jax.online.roster import Roster
from sigmamem_jax.online.selection import LazyJudge
from sigmamem_jax.online.tasks import Embedder
from sigmamem_jax.online.timeline import Timeline
from sigmamem_jax.online.window import Window
from sigmamem_jax.policies import registry
from sigmamem_jax.policies.readout import Readout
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

    def rules(self, roster: Roster, head: "Head | None", steered: bool) -> Rules:
        families = {peer.name: peer.lineage for peer in roster.peers if peer.lineage}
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
            watches=True,
        )
        rule = registry.default(options, ["route", "vote"])
        return Rules(rule, Readout(head.decay, head.rank) if head and steered else None)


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

    @classmethod
    def empty(
        cls,
        settings: Settings,
        roster: Roster,
        embedder: Embedder,
        head: "Head | None",
        lazy_judge: LazyJudge | None,
    ) -> "MemoryState":
        rules = settings.rules(roster, head, steered=bool(lazy_judge and lazy_judge.steering))
        projector = Projector.for_rules(settings.rank, head)
        engine = Engine(rules, event_rows.layout(roster.capacity, projector.rank))
        window = Window(settings.max_pending, settings.pending_seconds)
        full = settings.feedback == "full"
        timeline = Timeline(engine, projector, roster, window, settings.seed, full)
        return cls(settings, embedder, timeline, lazy_judge)

    def renew_ids(self) -> None:
        """Make new ids differ from those of lost events, even at the same clock and task."""
        self.salt = secrets.randbits(32)

    def regroup(
        self, roster: Roster, settings: Settings | None = None, keeps_account: bool = True
    ) -> None:
        timeline, settings = self.timeline, settings or self.settings
        steered = timeline.engine.rules.readout is not None
        rules = settings.rules(roster, timeline.projector.head, steered)
        sources = roster.sources(timeline.roster)
        timeline.regroup(roster, timeline.engine.regrouped(rules, sources, keeps_account))
        self.settings = settings

    def rename_peer(self, name: str, new_name: str) -> None:
        baseline = new_name if name == self.settings.baseline else self.settings.baseline
        roster = self.timeline.roster.renaming(name, new_name)
        self.regroup(roster, replace(self.settings, baseline=baseline))

    def set_baseline(self, peer: str | None, max_loss: float) -> None:
        timeline = self.timeline
        registry.baseline(timeline.roster.names, peer, max_loss)
        timeline.settle()
        keeps = peer == self.settings.baseline
        self.regroup(
            timeline.roster, replace(self.settings, baseline=peer, max_loss=max_loss), keeps
        )
        if not keeps:
            timeline.window.expired_gain[:] = 0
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
        timeline.settle()  # while the open event's peers all have their columns
        self.regroup(roster)

    def update_peer(self, name: str, cost: float | None, lineage: str | None) -> None:
        roster = self.timeline.roster.updating(name, cost, lineage, self.timeline.clock)
        self.timeline.settle()  # so that what is already decided pays the old cost
        self.regroup(roster)
        if cost is not None:
            self.timeline.engine.reprice(roster.slot_of.item(roster[name].serial), cost)

    def set_budget(self, budget: float | None, give_up: float | None) -> None:
        self.settings = replace(self.settings, budget=budget, give_up=give_up)
        self.timeline.settle()
        self.regroup(self.timeline.roster)
        engine, roster, self.budget_since = (
            self.timeline.engine,
            self.timeline.roster,
            self.timeline.clock,
        )
        engine.clear_balance()
        for peer, cost in zip(
            roster.peers, engine.state.default.costs.costs.tolist(), strict=False
        ):
            if spending.is_absurd(cost, peer.cost, budget):
                engine.reprice(roster.slot_of.item(peer.serial), peer.cost or math.nan)

    def set_expiry(self, seconds: float) -> None:
        """Decisions that have no time yet count from now."""
        self.settings, window = (
            replace(self.settings, pending_seconds=seconds),
            self.timeline.window,
        )
        window.seconds = seconds
        for event in list(window):
            window.keep(event)

    def warn_of_unpriced(self) -> None:
        """Where some peers have a listed cost, the others' were probably forgotten."""
        if self.settings.weighs_costs and self.timeline.roster.lists_costs:
            standings = profile.standings(self.timeline.settled())
            spending.warn_of_unpriced([name for name, s in standings.items() if s.cost is None])
