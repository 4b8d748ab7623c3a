"""`sigmamem simulate`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sigmamem_jax._base import columns, folders
from sigmamem_jax._base.texts import printable
from sigmamem_jax.cli import arguments, options, own_code, process, tables, terminal
from sigmamem_jax.cli.options import RULES, AsJson, Rank, Settings
from sigmamem_jax.errors import InputError

if TYPE_CHECKING:
    from sigmamem_jax.simulation import Simulation

_WORLDS = (
    "steady, drift, shift, churn, hostile, noisy, chosen, sparse, trust, FILE.toml or module:X"
)
_HOSTS = "Many devices"


def simulate(
    world: Annotated[str, Argument(metavar="WORLD", help=_WORLDS)] = "steady",
    fit: Annotated[
        Path | None, Option(metavar="FILE", help="In place of WORLD: a log to fit a world to.")
    ] = None,
    peers: Annotated[int | None, Option(metavar="N", help="In the pool.")] = None,
    events: Annotated[int | None, Option(metavar="N", help="In a run.")] = None,
    feedback: Annotated[str | None, Option(metavar="MODE", help="full or chosen.")] = None,
    settings: Settings = None,
    rules: Annotated[str, Option(metavar="NAMES", help=RULES)] = "all",
    rank: Rank = None,
    decay: Annotated[float | None, Option(metavar="X", help="Of the published rules.")] = None,
    baseline: Annotated[int | None, Option(metavar="INDEX", help=options.BASELINE)] = None,
    max_loss: Annotated[float, Option(metavar="X", help=options.MAX_LOSS)] = 0.01,
    new_peer_share: Annotated[
        float | None, Option(metavar="X", help=options.NEW_PEER_SHARE)
    ] = None,
    confidence: Annotated[float | None, Option(metavar="X", help=options.CONFIDENCE)] = None,
    seed: Annotated[int, Option(metavar="N", help="The first.")] = 0,
    seeds: Annotated[int, Option(metavar="N", help="How many to average.")] = 1,
    sweep: Annotated[
        list[str] | None,
        Option(metavar="NAME=X,Y", help="Of decay, rank, a setting or RULE.FIELD. Repeatable."),
    ] = None,
    spectrum: Annotated[
        bool, Option("--spectrum", help="Set the final eigenvalues against the noise floor.")
    ] = False,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="For checkpoints, figures and a plot. The same command resumes."
        ),
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="OUT.html", help="Write a page of results and charts.")
    ] = None,
    checkpoint_every: Annotated[
        int | None, Option(metavar="N", help="Events. Default: a tenth of them.")
    ] = None,
    devices: Annotated[
        int | None, Option(metavar="N", help="Default: all.", rich_help_panel=_HOSTS)
    ] = None,
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Of process 0.", rich_help_panel=_HOSTS)
    ] = None,
    processes: Annotated[
        int | None, Option(metavar="N", help="On all hosts.", rich_help_panel=_HOSTS)
    ] = None,
    process_id: Annotated[
        int | None, Option(metavar="N", help="This one's, from 0.", rich_help_panel=_HOSTS)
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run the rules on a simulated pool, and print accuracy, regret and time to recover."""
    changes = arguments.settings(settings or [])
    flags = {"peers": peers, "events": events, "feedback": feedback}
    changes |= {name: value for name, value in flags.items() if value is not None}
    swept = {
        k: arguments.value(f"[{v}]") for k, v in arguments.pairs("--sweep", sweep or []).items()
    }
    out = out and folders.local(out)
    arguments.check_outputs([report], [Path(world), fit])
    process.prepare()
    from sigmamem_jax import simulation
    from sigmamem_jax.simulation.drawing import as_world

    if (coordinator, processes, process_id) != (None, None, None):
        process.join(coordinator, processes, process_id, devices)
    if fit and world != "steady":
        raise InputError("--fit makes the world. Leave WORLD out.")
    given = (
        own_code.load(world) if own_code.is_reference(world) and not Path(world).exists() else world
    )
    made = (simulation.FittedWorld.fit(fit) if fit else as_world(given)).changed(**changes)
    if out and not (out / "checkpoints").exists():
        for taken in (out / "result.json", out / "curves.png"):
            if taken.exists():
                raise InputError(f"{taken}: the simulation would replace it. Name another folder.")
    with terminal.progress() as progress:
        result = simulation.simulate(
            made,
            rules=own_code.rules(rules),
            rank=rank,
            decay=decay,
            baseline=baseline,
            max_loss=max_loss,
            new_peer_share=new_peer_share,
            confidence=confidence,
            seed=seed,
            seeds=seeds,
            sweep=swept,
            keep_states=spectrum,
            devices=devices,
            out=out,
            checkpoint_every=checkpoint_every,
            progress=progress,
        )
    if coordinator:
        process.leave()
    if not process_id:
        _deliver(result, out, report, as_json)


def _deliver(result: "Simulation", out: Path | None, report: Path | None, as_json: bool) -> None:
    from sigmamem_jax.storage import snapshots

    summary = result.summary()
    if as_json:
        print(json.dumps(summary))
    else:
        _print(summary, result.resumed_from)
    print(result.speed, file=sys.stderr if as_json else sys.stdout)
    if out:
        with snapshots.writing(out):
            (out / "result.json").write_text(json.dumps(summary, indent=1) + "\n")
            result.plot().savefig(out / "curves.png", dpi=110)
        if not as_json:
            print(f"Wrote {printable(str(out / 'curves.png'))} and result.json.")
    if report:
        from sigmamem_jax.report import write_report

        write_report(result, report)
        if not as_json:
            print(f"Wrote {printable(str(report))}.")


def _print(summary: dict[str, Any], resumed_from: int) -> None:
    from sigmamem_jax.simulation.sweeps import described

    out = terminal.console()
    world = summary["world"]
    seeds = len(summary["seeds"])
    present = f", {world['present']:,} an event" if world.get("present") else ""
    pool = (
        "Simulated"
        if "peers" in summary["results"][0]["settings"]
        else f"{world['peers']:,} simulated"
    )
    out.print(
        f"{pool} peers{present}; {world['events']:,} events; "
        f"{world['feedback']} feedback; {seeds:,} seed{'s' * (seeds > 1)}."
        + f" Resumed at event {resumed_from:,}."
        * (resumed_from > 0)
    )
    for found in summary["results"]:
        swept = described(found["settings"])
        out.print(f"\n{swept}" if swept else "", style="bold")
        out.print(tables.of_rules(found, list(found["accuracy"]), []))
        for line in columns.spectra(found):
            out.print(line, soft_wrap=True)
    loss = "Shortfall" if "shortfall" in summary["results"][0] else "Regret"
    out.print(f"\nideal knows each peer's true chance. {loss} is right answers lost against it.")
    for note in summary.get("notes", ()):
        out.print(printable(note), soft_wrap=True)
