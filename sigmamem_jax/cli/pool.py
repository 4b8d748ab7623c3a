"""`sigmamem pool`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sigmamem_jax._base import columns
from sigmamem_jax._base.texts import printable, shortened
from sigmamem_jax.cli import arguments, process, tables, terminal
from sigmamem_jax.cli.logs import Logs, takes_logs, tell
from sigmamem_jax.cli.options import AsJson, Encoder
from sigmamem_jax.errors import InputError

if TYPE_CHECKING:
    from sigmamem_jax.pool import Analysis

_SHOWN = 12


@takes_logs
def pool(
    logs: Logs,
    size: Annotated[int | None, Option(metavar="K", help="Peers to keep. Default: 3.")] = None,
    rule: Annotated[str, Option(metavar="NAME", help="Keep them to route, or to vote.")] = "route",
    budget: Annotated[
        float | None, Option(metavar="COST", help="The mean cost of a task to keep within.")
    ] = None,
    encoder: Encoder = None,
    report: Annotated[
        Path | None, Option(metavar="OUT.html", help="Write a page, with a map of the pool.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a log's or a store's specialists and near copies, and from a log, whom to keep."""
    arguments.check_outputs([report], logs.paths)
    process.prepare()
    from sigmamem_jax import SigmaMem
    from sigmamem_jax.pool import analyse
    from sigmamem_jax.storage import snapshots

    if len(logs.files) == 1 and logs.paths[0].is_dir() and snapshots.exists(logs.paths[0]):
        if size is not None or budget is not None or rule != "route":
            raise InputError(
                "whom to keep is chosen from a log with every peer's labels. Name one, or leave "
                "out --size, --rule and --budget."
            )
        found = SigmaMem.load(logs.paths[0], encoder=encoder).pool()
    else:
        stream = logs.read()
        if not as_json:
            tell(stream)
        with terminal.progress() as progress:
            kept = 3 if size is None else size
            found = analyse(
                stream, kept, rule=rule, budget=budget, encoder=encoder, progress=progress
            )
    if report:
        from sigmamem_jax.report import write_report

        write_report(found, report)
    if as_json:
        print(json.dumps(found.summary()))
        return
    _print(found)
    if report:
        print(f"\nWrote {printable(str(report))}.")


def _print(found: "Analysis") -> None:
    out = terminal.console()
    out.print("Specialists", style="bold")
    ranked = sorted(found.specialists.items(), key=lambda item: -item[1][0].gain)
    for name, specialties in ranked[:_SHOWN]:
        for specialty in specialties:
            print(f"  {shortened(name, 60)}: {columns.specialty(specialty._asdict())}")
            for example in specialty.examples[:2]:
                print(f"      {shortened(example, 110)}")
    _print_rest(len(ranked), found.unknown.get("specialists", "None stands out from noise."))

    out.print("\nNear copies", style="bold")
    for names in found.copies[:_SHOWN]:
        print(f"  {shortened(', '.join(names), 300)}")
    _print_rest(len(found.copies), found.unknown.get("copies", "There are none."))

    if found.verdict():
        out.print("\nWhom to keep", style="bold")
        if found.shortlist:
            header, rows = columns.additions(found.shortlist.summary())
            made = tables.table(header[0], *(f"  {name}" for name in header[1:]))
            for row in rows:
                made.add_row(*row)
            out.print(made)
        print(found.verdict())


def _print_rest(count: int, if_none: str) -> None:
    if not count:
        print(f"  {if_none}")
    elif count > _SHOWN:
        print(f"  There are {count - _SHOWN:,} more, which --json lists.")
