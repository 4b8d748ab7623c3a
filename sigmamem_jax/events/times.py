"""When events happened: their order, and when a late label arrives."""

import datetime
import math
import re
from contextlib import suppress
from dataclasses import replace
from numbers import Integral

import numpy as np
from jaxtyping import Float, Int

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.stream import Stream

Delay = int | str | datetime.timedelta

REORDERED = "The log is not in time order, so it was taken oldest first."
_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LATEST_SECONDS = 1e11  # the year 5138: a larger number counts thousandths, or finer


def parse(time: str | float | None) -> float:
    """Seconds, from ISO 8601 or a number; NaN for anything else. With no zone, it is UTC."""
    if isinstance(time, str) and re.match(r"\s*(19|20)\d\d([-/]|\d{4}(T|\s*$))", time):
        with suppress(ValueError):
            text = time.strip().replace("/", "-").replace(" UTC", "Z")
            moment = datetime.datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    try:
        number = float(time)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan
    while _LATEST_SECONDS < number < math.inf:
        number /= 1000
    return number if math.isfinite(number) else math.nan


def seconds(stream: Stream) -> Float[np.ndarray, " events"] | None:
    """None unless every event has a time that can be read."""
    found = _parsed(stream)
    return found if len(found) and not np.isnan(found).any() else None


def in_order(stream: Stream) -> tuple[Stream, Int[np.ndarray, " events"] | slice]:
    """The stream oldest first, with a note, and the index that puts its vectors in that order."""
    found = _parsed(stream)
    order = slice(None)
    if np.isnan(found).any():
        t = int(np.isnan(found).argmax())
        time = "no time" if stream.times[t] is None else f"the time {excerpt(stream.times[t])}"
        note = (
            f"Event {excerpt(stream.ids[t])} has {time}, so times were not used, and the events "
            "stay in file order. Write each as ISO 8601, such as 2024-03-20T10:00, or as seconds."
        )
    elif (steps := np.diff(found)).min(initial=0) < 0:
        newest_first = steps.max() <= 0  # and then so are events that share a time
        events = np.arange(len(found))[::-1] if newest_first else np.argsort(found, kind="stable")
        stream = replace(stream.take(events), times=[stream.times[t] for t in events])
        return _noted(stream, REORDERED), events
    else:
        return stream, order
    return _noted(stream, note), order


def share_times(stream: Stream) -> bool:
    """Whether many events have the time of the one before."""
    found = seconds(stream)
    return found is not None and bool(np.sum(np.diff(found) == 0) >= max(len(found) / 4, 10))


def arrivals(stream: Stream, delay: Delay) -> Int[np.ndarray, " events"]:
    """For each event's labels, the first event that may be decided with them."""
    after = np.arange(1, len(stream) + 1)
    if isinstance(delay, str) and re.fullmatch(r"\d{1,15}", delay.strip()):
        delay = int(delay)
    if isinstance(delay, Integral) and int(delay) >= 0:
        return after + min(int(delay), len(stream))
    span = delay.total_seconds() if isinstance(delay, datetime.timedelta) else -1.0
    written = re.fullmatch(rf"(\d+\.?\d*) ?({'|'.join(_UNITS)})", str(delay).strip())
    if written:
        span = float(written[1]) * _UNITS[written[2]]
    if span < 0:
        raise InputError(
            f"delay is {excerpt(delay)}. Give a number of events, or a duration such as 90s, 30m, "
            "12h, 7d or 2w."
        )
    found = seconds(stream)
    if found is None:
        raise InputError(
            "a delay that is a duration needs a time for every event, and no shuffling. Add "
            '"time" (in a table, name it with --column time=NAME), or give a number of events.'
        )
    return np.maximum(np.searchsorted(found, found + span), after)  # type: ignore[no-any-return]


def _parsed(stream: Stream) -> Float[np.ndarray, " events"]:
    known = {time: parse(time) for time in set(stream.times)}
    return np.fromiter(map(known.__getitem__, stream.times), float, len(stream.times))


def _noted(stream: Stream, note: str) -> Stream:
    notes = tuple(dict.fromkeys((*stream.origin.notes, note)))
    return replace(stream, origin=stream.origin._replace(notes=notes))
