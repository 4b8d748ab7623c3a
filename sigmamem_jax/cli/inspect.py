"""`sigmamem inspect`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sigmamem_jax.cli import briefing, options, own_code, process, profiles
from sigmamem_jax.cli.options import AsJson, Encoder
from sigmamem_jax.errors import InputError


def inspect(
    store: Annotated[
        Path, Argument(metavar="STORE", help="A memory's folder, or a trained part's.")
    ],
    peer: Annotated[str | None, Argument(metavar="PEER", help="Show its profile.")] = None,
    task: Annotated[
        str | None, Option(metavar="TEXT", help="Show what a route would weigh for this task.")
    ] = None,
    pending: Annotated[
        bool, Option("--pending", help="List the decisions that wait for a label.")
    ] = False,
    encoder: Encoder = None,
    rule: options.Rule = None,
    as_json: AsJson = False,
) -> None:
    """Show a store, a peer's profile, a task's estimates, a head or a steering. Changes nothing."""
    asked = (peer is not None) + (task is not None) + pending
    if asked > 1:
        raise InputError("a peer, --task and --pending each show something else. Give one.")
    process.prepare()
    from sigmamem_jax import SigmaMem, nn
    from sigmamem_jax.storage import formats, snapshots

    for kind, name in ((formats.HEAD, "Head"), (formats.STEERING, "Steering")):
        if snapshots.holds(store, kind) and not asked:
            profiles.print_trained(kind.name, getattr(nn, name).load(store).summary(), as_json)
            return
    if snapshots.holds(store, formats.BRIEFING) and not asked:
        briefing.show(store, None, as_json)
        return
    memory = SigmaMem.load(store, encoder=encoder, rule=own_code.rule(rule))
    if peer is not None:
        profiles.print_profile(memory.profile(peer), memory.settings.keep_text, as_json)
    elif task is not None:
        profiles.print_estimates(memory.explain(task), as_json)
    elif pending:
        print(json.dumps({"ids": memory.pending}) if as_json else "\n".join(memory.pending))
    else:
        profiles.print_store(memory, as_json)
