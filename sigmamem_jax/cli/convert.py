"""`sigmamem convert`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from sigmamem_jax._base.texts import printable
from sigmamem_jax.cli import arguments
from sigmamem_jax.cli.logs import Logs, arranged, takes_logs, tell
from sigmamem_jax.cli.options import AsJson, Shuffle
from sigmamem_jax.errors import InputError


@takes_logs
def convert(
    logs: Logs,
    out: Annotated[
        Path | None, Option(metavar="OUT.jsonl", help="Or .jsonl.gz. Default: standard output.")
    ] = None,
    shuffle: Shuffle = False,
    seed: Annotated[int, Option(metavar="N", help="For shuffling.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Write any logs that evaluate reads as one file of events."""
    if as_json and not out:
        raise InputError("--json and the events would both go to standard output. Add --out.")
    arguments.check_outputs([out], logs.paths)
    from sigmamem_jax.events import writing

    stream, _ = arranged(logs.read(keep_responses=True), None, seed if shuffle else None)
    if not as_json:
        tell(stream, sys.stdout if out else sys.stderr)
    if not out:
        sys.stdout.writelines(writing.lines(stream))
        return
    writing.write_events(stream, out)
    if as_json:
        sizes = {"events": len(stream), "peers": len(stream.peers)}
        print(json.dumps(sizes | {"input": stream.origin.summary()}))
    else:
        print(f"Wrote {printable(str(out))}.")
