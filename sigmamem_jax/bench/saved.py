"""Reading the runs that `sigmamem bench --json` prints, and comparing two of them."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveFloat, ValidationError

from sigmamem_jax.errors import InputError

_FEWEST_ROUNDS = 3
_MOST_BYTES = 1 << 24


class Result(BaseModel, allow_inf_nan=False):
    name: str
    peers: int
    rank: int
    events: int
    unit: str
    rate: PositiveFloat
    rates: list[PositiveFloat] = []  # of each round. A run with no version lacks them.
    noisy: bool | None = None

    @property
    def work(self) -> tuple[str, int, int, int]:
        return self.name, self.peers, self.rank, self.events


class Run(BaseModel):
    version: Literal[1] = 1
    device: dict[str, Any]
    results: list[Result] = Field(min_length=1)


def read(path: Path) -> Run:
    remedy = "Save a run with sigmamem bench --json > run.json."
    try:
        with path.open("rb") as file:
            return Run.model_validate_json(file.read(_MOST_BYTES))
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}). {remedy}") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the file"
        raise InputError(
            f"{path}: this is no run that this version can read ({place}: {first['msg']}). {remedy}"
        ) from None


def compared(before: Run, after: Run) -> dict[str, Any]:
    """Pair the results of like work, and list what else differs between the two runs."""
    earlier = {one.work: one for one in before.results}
    pairs = [(earlier[one.work], one) for one in after.results if one.work in earlier]
    if not pairs:
        raise InputError(
            "the two runs timed no work in common. Run both with the same --only, --peers, --rank "
            "and --events."
        )
    settings = sorted(before.device.keys() & after.device.keys())
    changed = [key for key in settings if before.device[key] != after.device[key]]
    return {
        "results": [_pair(*pair) for pair in pairs],
        "unpaired": len(before.results) + len(after.results) - 2 * len(pairs),
        "differences": {key: [before.device[key], after.device[key]] for key in changed},
    }


def _pair(before: Result, after: Result) -> dict[str, Any]:
    """The ratio's range sets each run's slowest round against the other's fastest."""
    found = after.model_dump(include={"name", "peers", "rank", "events", "unit"})
    found |= {"before": before.rate, "after": after.rate, "ratio": after.rate / before.rate}
    if min(len(before.rates), len(after.rates)) < _FEWEST_ROUNDS:
        return found | {"low": None, "high": None, "verdict": "too few rounds to tell"}
    low = min(after.rates) / max(before.rates)
    high = max(after.rates) / min(before.rates)
    verdict = "faster" if low > 1 else "slower" if high < 1 else "no clear change"
    note = ", but noisy" * bool(before.noisy or after.noisy)
    return found | {"low": low, "high": high, "verdict": verdict + note}
