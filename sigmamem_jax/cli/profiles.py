"""What `inspect` and the store commands show, as tables or as JSON."""

import json
from collections.abc import Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from rich.padding import Padding

from sigmamem_jax._base import columns
from sigmamem_jax._base.texts import money, printable, shortened
from sigmamem_jax.cli import tables, terminal

if TYPE_CHECKING:
    from sigmamem_jax import SigmaMem
    from sigmamem_jax.online import Estimate, Profile

_MAX_ROWS = 60


def print_store(memory: "SigmaMem", as_json: bool) -> None:
    found = memory.summary()
    if as_json:
        print(json.dumps(found))
        return
    out = terminal.console()
    peers = found["by_peer"]
    encoder = printable(memory.encoder or "not yet set")
    out.print(
        f"{found['events']:,} events, {found['pending']:,} waiting for feedback. Feedback is "
        f"{memory.settings.feedback}, and the encoder {encoder}."
    )
    if "rule" in found:
        out.print(printable(f"It decides by the rule {found['rule']['name']}."))
    head = found.get("head")
    if head:
        out.print(f"Directions come from a head ({head['form']}, rank {head['rank']}).")
    gain = columns.against_baseline(found)
    for line in (*columns.allowances(found), *gain, *map(columns.change, found["changes"])):
        out.print(printable(line), soft_wrap=True)
    out.print()
    made = tables.table("peer", "  accuracy", "  evidence", "  cost")
    for name in sorted(peers, key=lambda name: -(peers[name]["accuracy"] or 0))[:_MAX_ROWS]:
        accuracy, labels, cost, _ = peers[name].values()
        made.add_row(printable(name), _figure(accuracy, ".1%"), f"{labels:,.0f}", _figure(cost))
    out.print(made)
    _note_rest(len(peers))
    if any(one["evidence"] for one in peers.values()):
        print("\nEvidence is labels, weighted by their age.")


def print_estimates(found: Mapping[str, "Estimate"], as_json: bool) -> None:
    if as_json:
        print(json.dumps({"estimates": {name: one.summary() for name, one in found.items()}}))
        return
    headers = ("score", "probability", "bonus", "charge", "cost", "evidence", "propensity")
    made = tables.table("peer", *(f"  {header}" for header in headers))
    for name, one in islice(found.items(), _MAX_ROWS):
        terms = [f"{term:.3f}" for term in (one.score, one.probability, one.bonus, one.charge)]
        rest = _figure(one.cost), f"{one.evidence:,.1f}", _figure(one.propensity, ".3f")
        made.add_row(printable(name), *terms, *rest)
    terminal.console().print(made)
    _note_rest(len(found))
    print("\nscore = probability + bonus for exploring - charge for cost")


def print_profile(profile: "Profile", keeps_text: bool, as_json: bool) -> None:
    sides = {"strengths": profile.strengths, "weaknesses": profile.weaknesses}
    if as_json:
        print(json.dumps(profile.summary()))
        return
    out = terminal.console()
    (accuracy, labels, _, _) = profile.standing
    record = (
        "no labels yet" if accuracy is None else f"{accuracy:.1%} right on {labels:,.0f} labels"
    )
    out.print(f"{printable(profile.peer)}: {record}.")
    out.print("\nSpecialties, against the pool", style="bold")
    for specialty in profile.specialties:
        out.print(f"  {columns.specialty(specialty._asdict())}")
        for example in specialty.examples:
            out.print(f"    {shortened(example, 200)}")
    if not profile.specialties:
        out.print("  None stands out from noise on the recent events.")
    for side, found in sides.items():
        out.print(f"\n{side.capitalize()}, which others may share", style="bold")
        for trait in found:
            like = ", on tasks like:" if trait.examples else "."
            out.print(f"  {trait.accuracy:.0%} right, from {trait.evidence:,.0f} labels{like}")
            for example in trait.examples:
                out.print(Padding(printable(" ".join(example.split())), (0, 0, 0, 4), expand=False))
        if not found:
            out.print("  None stands out from noise yet.")
    out.print("\nErrs with", style="bold")
    for name, correlation in profile.errs_with.items():
        out.print(f"  {printable(name)}, correlation {correlation:.2f}")
    if not profile.errs_with:
        out.print("  Nobody, on the recent events where it was graded beside others.")
    if not keeps_text:
        out.print("\nThis store keeps no task text, so there are no examples.")


def print_trained(name: str, summary: dict[str, Any], as_json: bool) -> None:
    """Of a head or a steering."""
    if as_json:
        print(json.dumps({name: summary}))
        return
    made = tables.table(name, "")
    for key, value in summary.items():
        if key != "head":
            text = f"{value:.5g}" if isinstance(value, float) else printable(str(value))
            made.add_row(key.replace("_", " "), f"  {text}")
    terminal.console().print(made)
    if "head" in summary:
        print()
        print_trained("head", summary["head"], as_json)


def _figure(value: float | None, style: str = "") -> str:
    return "" if value is None else format(value, style) if style else money(value)


def _note_rest(count: int) -> None:
    if count > _MAX_ROWS:
        print(f"The first {_MAX_ROWS} of {count:,} peers are shown; --json has them all.")
