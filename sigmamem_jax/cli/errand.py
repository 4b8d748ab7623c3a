"""`sigmamem errand simulate`."""

import json
import math
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from sigmamem_jax._base.texts import printable
from sigmamem_jax.cli import arguments, briefing, process, tables, terminal
from sigmamem_jax.cli.options import AsJson
from sigmamem_jax.errors import InputError

app = typer.Typer(no_args_is_help=True, help="Decide which remembered facts to check again.")
_COMMANDS = "init add admit repair retire task report release touched receipt next use step"
for _name in (*_COMMANDS.split(), "budget", "show", "mcp"):
    app.command(rich_help_panel="A briefing in a store folder")(getattr(briefing, _name))

_WORLDS = "steady, mixed, bursts, use, sharp, or a CSV file of real changes: step, item, event."
_SHARES = {
    "success": "success",
    "success_when_served": "served",
    "stale_use": "stale use",
    "reward_per_action": "per action",
}


@app.command()
def simulate(
    world: Annotated[str, Argument(metavar="WORLD", help=_WORLDS)] = "steady",
    budgets: Annotated[
        str, Option(metavar="X,Y", help="Actions in any 100 steps; none for no limit.")
    ] = "6,12,24,none",
    rules: Annotated[
        str, Option(metavar="NAMES", help="With commas; or all, or ablations.")
    ] = "all",
    gap: Annotated[
        float, Option(metavar="X", help="The share of items that work never shows.")
    ] = 0.5,
    matter: Annotated[
        float | None, Option(metavar="X", help="Announce changes as touches; this share matters.")
    ] = None,
    items: Annotated[int | None, Option(metavar="N", help="Default: 26.")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Default: 2,000.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The first. 0 to 9 tune the baselines.")] = 1000,
    seeds: Annotated[int, Option(metavar="N", help="How many to average.")] = 100,
    metric: Annotated[
        str, Option(metavar="NAME", help="To tune for: success or reward_per_action.")
    ] = "success",
    as_json: AsJson = False,
) -> None:
    """Compare ways to keep a drifting briefing true, for a scripted agent."""
    limits = [arguments.limit("a budget", text) for text in arguments.names([budgets])]
    amounts = [math.inf if limit is None else limit for limit in limits]
    sizes = {name: size for name, size in (("items", items), ("steps", steps)) if size is not None}
    process.prepare()
    from sigmamem_jax import errands
    from sigmamem_jax.revalidation.simulated.worlds import SCHEDULES

    if world in SCHEDULES or not (Path(world).suffix or Path(world).exists()):
        made = errands.World(world, gap=gap, matter=matter, **sizes)  # type: ignore[arg-type]
    elif sizes:
        raise InputError(f"{world}: a file has its own items and steps. Leave those flags out.")
    else:
        made = errands.World.from_history(world, gap, matter)
    with terminal.progress() as progress:
        summary = errands.compare(
            made,
            rules=rules,
            budgets=amounts,
            seed=seed,
            seeds=seeds,
            metric=metric,
            progress=progress,
        ).summary()
    if as_json:
        print(json.dumps(summary))
    else:
        _print(summary)


def _print(summary: dict[str, Any]) -> None:
    def cell(estimate: dict[str, float], scale: int = 100, sign: str = "") -> str:
        margin = scale * (estimate["high"] - estimate["low"]) / 2
        return f"  {scale * estimate['value']:{sign}.1f} ±{margin:.1f}"

    out = terminal.console()
    world = summary["world"]
    out.print(
        f"{printable(world['schedule'])}: {world['items']:,} items, {world['steps']:,} steps, "
        f"{world['gap']:.0%} never observed; {len(summary['seeds']):,} seeds. "
        "Percent, with 95% intervals."
    )
    leads = "errand_leads_by" in summary["results"][0]
    for budget, rows in groupby(summary["results"], lambda row: row["budget"]):
        title = "no limit" if budget is None else f"budget {budget:g}"
        made = tables.table(title, *_SHARES.values(), "spend", *["lead"] * leads)
        for row in rows:
            cells = [*(cell(row[key]) for key in _SHARES), cell(row["spend"], 1)]
            ours = row["rule"] == "errand"
            cells += [cell(row["errand_leads_by"], sign="+")] if leads and not ours else []
            made.add_row(row["rule"], *cells, style="bold" if ours else None)
        out.print()
        out.print(made)
    out.print(
        "\nSuccess is over all steps that need an item, and spend is actions in 100 steps. Per "
        "action is successes over those steps and actions together. The lead, and each baseline's "
        f"best setting, are for {summary['metric']}. The agent is scripted, and the world is ours."
    )
