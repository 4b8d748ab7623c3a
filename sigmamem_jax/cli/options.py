"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Store = Annotated[Path, Argument(metavar="STORE", help="The memory's folder.")]
Encoder = Annotated[str | None, Option(metavar="MODEL", help="hashed, or a hub name or folder.")]
Rule = Annotated[
    str | None, Option(metavar="MODULE:NAME", help="A rule of your own. That code is run.")
]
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
BASELINE = "The peer that you use now. Routing starts on it, and is guarded against trailing it."
MAX_LOSS = "How far below the baseline it may fall: 0.01 is one point."
NEW_PEER_SHARE = "The largest share of routes for a peer with under 30 labels."
CONFIDENCE = "A cascade goes on until its answer is this likely to be right."
PENDING_SECONDS = "Decisions take feedback for so long, and not for a number of events."
GIVE_UP = "Accuracy to trade for cost: 0.02 is two points. It is measured from any baseline."
TRIALS = "The largest share of events on which other peers are also asked, to learn of them."
