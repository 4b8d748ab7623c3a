"""What every long call tells its `progress` argument."""

from collections.abc import Callable, Mapping
from typing import NamedTuple


class Progress(NamedTuple):
    """How far one stage of a long call has come.

    Attributes:
        stage: encode, replay, judge, simulate, head or steering.
        done: the units of work so far.
        total: the units in the whole stage.
        figures: any measurements, such as a training step's losses.
    """

    stage: str
    done: int
    total: int
    figures: Mapping[str, float] = {}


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
