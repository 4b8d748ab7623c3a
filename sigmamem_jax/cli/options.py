"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Store = Annotated[Path, Argument(metavar="STORE", help="The memory's folder.")]
Encoder = Annotated[str | None, Option(metavar="MODEL", help="hashed, or a hub name or folder.")]
Vectors = Annotated[Path | None, Option(metavar="FILE.npy", help="Your own task vectors.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Shuffle = Annotated[bool, Option("--shuffle", help="For a log that is grouped by topic.")]
Head = Annotated[Path | None, Option(metavar="DIR", help="A trained head. It brings its encoder.")]
Rank = Annotated[int | None, Option(metavar="N", help="Of every memory. Default: 16 or 32.")]
LINEAGE = "Peers that share one vote, such as llama='llama-*,vicuna'. Repeatable."
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Any setting of the TOML file. Repeatable."),
]
RULES = "all, paper, or a list such as route,vote,mine=module:Rule. A module of yours is imported."
