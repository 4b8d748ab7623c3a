"""What every long call tells its `progress` argument."""

from collections.abc import Callable, Mapping
from typing import NamedTuple


class Progress(NamedTuple):
    """How far one stage of a long call has come."""

    stage: str  # encode, replay, judge, cost curve, simulate, head or steering
    done: int
    total: int
    figures: Mapping[str, float] = {}  # such as a training step's losses


Listener = Callable[[Progress], None]
Advance = Callable[[int], None]  # told how many more are done


def tell(listener: Listener | None, news: Progress) -> None:
    if listener:
        listener(news)


def counter(listener: Listener | None, stage: str, total: int, done: int = 0) -> Advance:
    """For work that is reported in increments. It falls silent once the total is reached."""

    def advance(count: int) -> None:
        nonlocal done
        if done < total:
            done = min(done + count, total)
            tell(listener, Progress(stage, done, total))

    return advance
