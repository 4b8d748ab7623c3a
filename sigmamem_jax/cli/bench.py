"""`sigmamem bench`."""

import itertools
import json
from pathlib import Path
from typing import Annotated, Any

from rich.table import Table
from typer import Exit, Option

from sigmamem_jax._base import outputs
from sigmamem_jax._base.texts import printable, rounded
from sigmamem_jax.cli import arguments, process, terminal
from sigmamem_jax.cli.options import AsJson
from sigmamem_jax.errors import InputError

_Size = Annotated[list[int] | None, Option(metavar="N", help="Repeatable. Default: by part.")]
_PARTS = (
    "Any of check, replay, spectrum, simulation, chosen, budget and training. Repeat it, or use "
    "commas. Alone, check tries every kernel."
)
_COMPARE = "Time nothing, and compare two runs that were saved from --json."
_LIMITS = {
    "product_gflops": "the limit for matrix products, GFLOP/s",
    "gigabytes_per_second": "the limit for memory, GB/s",
}


def bench(
    only: Annotated[list[str] | None, Option(metavar="PARTS", help=_PARTS)] = None,
    peers: _Size = None,
    rank: _Size = None,
    events: _Size = None,
    rounds: Annotated[int, Option(metavar="N", help="Timings, of which the median counts.")] = 5,
    tune: Annotated[bool, Option("--tune", help="Find replay's fastest chunk size.")] = False,
    plot: Annotated[
        Path | None, Option(metavar="OUT.png", help="Draw the rates against the peers and ranks.")
    ] = None,
    compare: Annotated[tuple[Path, Path] | None, Option(metavar="OLD NEW", help=_COMPARE)] = None,
    as_json: AsJson = False,
) -> None:
    """Check the kernels on this device, and time them against its own limits."""
    named = [part.strip() for parts in only or () for part in parts.split(",")]
    if tune and named not in ([], ["replay"]):
        raise InputError("--tune times replay alone. Leave --only out.")
    if compare:
        if only or peers or rank or events or tune or plot:
            raise InputError(
                "--compare times and draws nothing. Leave out --only, --peers, --rank, --events, "
                "--tune and --plot."
            )
        _compare(*compare, as_json)
        return
    if plot and (tune or named == ["check"]):
        flag = "--tune" if tune else "--only check"
        raise InputError(f"{flag} gives no rates for --plot to draw. Leave one of them out.")
    if plot and plot.suffix not in (".png", ".svg", ".pdf"):
        raise InputError(f"{plot}: --plot cannot write this kind. Name a .png, .svg or .pdf file.")
    arguments.check_outputs([plot], [])
    process.prepare()
    import jax

    from sigmamem_jax.bench import run

    jax.config.update("jax_enable_compilation_cache", False)  # type: ignore[no-untyped-call]
    sizes = {"peers": peers or [], "rank": rank or [], "events": events or []}
    parts = named or run.PARTS
    with terminal.progress() as progress:
        found = (
            run.tune(sizes, rounds, progress) if tune else run.run(parts, sizes, rounds, progress)
        )
    if as_json:
        print(json.dumps(found))
    else:
        _print_device(found["device"])
        (_print_tuning if tune else _print_results)(found)
    if plot and found["results"]:
        from sigmamem_jax.bench.plot import plot as figure_of

        with outputs.replacing(plot) as draft:
            figure_of(found).savefig(draft, dpi=110)
    if not all(check["passed"] for check in found.get("checks", ())):
        raise Exit(1)


def _compare(before: Path, after: Path, as_json: bool) -> None:
    from sigmamem_jax.bench import saved

    found = saved.compared(saved.read(before), saved.read(after))
    if as_json:
        print(json.dumps(found))
        return
    differences = found["differences"]
    print("The devices and versions " + ("differ only in:" if differences else "are the same."))
    for key, values in differences.items():
        old, new = (rounded(value) if isinstance(value, float) else value for value in values)
        print(printable(f"  {_LIMITS.get(key, key)}: {old}, and then {new}"))
    table = Table("", box=None, pad_edge=False)
    for title in ("peers", "rank", "events", "old", "new", "unit", "new ÷ old", "range"):
        table.add_column(title, justify="right")
    for one in found["results"]:
        table.add_row(
            printable(one["name"]),
            *(f"{one[size]:,}" for size in ("peers", "rank", "events")),
            *(rounded(one[run]) for run in ("before", "after")),
            printable(one["unit"]),
            f"{one['ratio']:.2f}",
            "" if one["low"] is None else f"{one['low']:.2f} to {one['high']:.2f}",
            one["verdict"],
        )
    print()
    terminal.console().print(table)
    print("\nThe range sets each run's slowest round against the other's fastest.")
    if found["unpaired"]:
        print(f"Results that only one run has are left out: {found['unpaired']}.")


def _print_device(device: dict[str, Any]) -> None:
    print(
        "{kind} ({platform}), {cores} CPU cores. Back end: {backend}. sigmamem-jax {sigmamem}, "
        "jax {jax}, Python {python}.".format(**device)
    )
    if "product_gflops" in device:
        print(
            "Its limits: matrix products at {product_gflops:,.0f} GFLOP/s ({products}), and memory "
            "at {gigabytes_per_second:,.0f} GB/s.".format(**device)
        )


def _print_results(found: dict[str, Any]) -> None:
    for check in found["checks"]:
        error = "not finite" if check["error"] is None else f"{check['error']:.0e}"
        verdict = "agrees with" if check["passed"] else "DISAGREES with"
        print(f"{check['name']}: {verdict} float64 (error {error})")
    if not found["results"]:
        return
    table = Table("", box=None, pad_edge=False)
    for title in ("peers", "rank", "events", "rate", "of limit", "compile", "peak", "back end"):
        table.add_column(title, justify="left" if title == "back end" else "right")
    for one in found["results"]:
        table.add_row(
            one["name"] + " (noisy)" * bool(one["noisy"]),
            *(f"{one[size]:,}" for size in ("peers", "rank", "events")),
            f"{rounded(one['rate'])} {one['unit']}",
            f"{one['share_of_limit']:.0%}" + "*" * (one["share_of_limit"] > 1),
            f"{one['compile_seconds']:.1f} s",
            f"{one['peak_megabytes']:,.0f} MB",
            one["backend"],
        )
    print()
    terminal.console().print(table)
    print(
        "\nOf limit: the state's arithmetic alone, as a share of the matrix-product rate. "
        "Simulation, chosen\nand budget run the default router, and draw its world. Peak memory "
        "is as XLA counts it."
    )
    if any(one["share_of_limit"] > 1 for one in found["results"]):
        print(
            "* This is over 100%, so the limit was measured too low: the library's product fell "
            "short of\nthe device's peak, or the device's speed changed between the two timings."
        )
    if any(one["noisy"] for one in found["results"]):
        print(
            "Noisy: the middle half of its timings, or of the limits', spanned over 15%. Do not "
            "trust that row.\nStop other work on this machine, and run it again."
        )
    if any(one["noisy"] is None for one in found["results"]):
        print("With fewer than 3 rounds, nothing shows how steady these figures are.")


def _print_tuning(found: dict[str, Any]) -> None:
    size = "{peers:,} peers, rank {rank}, {events:,} events"
    for title, group in itertools.groupby(found["results"], lambda one: size.format(**one)):
        print(f"\n{title}")
        default, *_ = ways = list(group)
        for way in ways:
            name = "{form}, chunks of {chunk_size}" if way["form"] else "the default ({backend})"
            print(f"  {name.format(**way):30}{rounded(way['rate']):>12} events/s")
        best = max(ways, key=lambda way: way["rate"])
        gain = best["rate"] / default["rate"]
        advice = 'Give competence.replay form="{form}", chunk_size={chunk_size}'.format(**best)
        print(
            f"{advice}, for {gain:.2f} times the default." if gain > 1.03 else "Keep the default."
        )
