"""`sigmamem bench`."""

import itertools
import json
from typing import Annotated, Any

from rich.table import Table
from typer import Exit, Option

from sigmamem_jax._base.texts import rounded
from sigmamem_jax.cli import process, terminal
from sigmamem_jax.cli.options import AsJson
from sigmamem_jax.errors import InputError

_Size = Annotated[list[int] | None, Option(metavar="N", help="Repeatable. Default: by part.")]
_PARTS = "Some of check,replay,spectrum,simulation,training. Alone, check tries every kernel."


def bench(
    only: Annotated[str | None, Option(metavar="PARTS", help=_PARTS)] = None,
    peers: _Size = None,
    rank: _Size = None,
    events: _Size = None,
    rounds: Annotated[int, Option(metavar="N", help="Timings, of which the median counts.")] = 5,
    tune: Annotated[bool, Option("--tune", help="Find replay's fastest chunk size.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check the kernels on this device, and time them against its own limits."""
    if tune and only not in (None, "replay"):
        raise InputError("--tune times replay alone. Leave --only out.")
    process.prepare()
    import jax

    from sigmamem_jax.bench import run

    jax.config.update("jax_enable_compilation_cache", False)  # type: ignore[no-untyped-call]
    sizes = {"peers": peers or [], "rank": rank or [], "events": events or []}
    parts = [part.strip() for part in only.split(",")] if only else run.PARTS
    with terminal.progress() as progress:
        found = (
            run.tune(sizes, rounds, progress) if tune else run.run(parts, sizes, rounds, progress)
        )
    if as_json:
        print(json.dumps(found))
    else:
        _print_device(found["device"])
        (_print_tuning if tune else _print_results)(found)
    if not all(check["passed"] for check in found.get("checks", ())):
        raise Exit(1)


def _print_device(device: dict[str, Any]) -> None:
    print(
        "{kind} ({platform}), {cores} CPU cores, jax {jax}. Back end: {backend}.".format(**device)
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
            one["name"],
            *(f"{one[size]:,}" for size in ("peers", "rank", "events")),
            f"{rounded(one['rate'])} {one['unit']}",
            f"{one['share_of_limit']:.0%}",
            f"{one['compile_seconds']:.1f} s",
            f"{one['peak_megabytes']:,.0f} MB",
            one["backend"],
        )
    print()
    terminal.console().print(table)
    print(
        "\nOf limit: the state's arithmetic alone, as a share of the matrix-product rate. The "
        "simulation\nruns the default router and draws its world. Peak memory is as XLA counts it."
    )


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
