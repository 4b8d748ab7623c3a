"""Inspect's logs: one JSON object, or an `.eval` zip with a member for each sample."""

import io
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from sigmamem_jax.errors import InputError
from sigmamem_jax.events import limits
from sigmamem_jax.events.gather import Gatherer
from sigmamem_jax.events.readers import cells, json_text, logs
from sigmamem_jax.events.readers.files import File
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.records import cost_of

TOOL = "Inspect"
HEADERS = ("header.json", "_journal/start.json")  # the second alone, if the run never ended

_GRADES = {"C": 1.0, "I": 0.0, "P": 0.5, "N": 0.0}


def is_log(record: Mapping[str, Any]) -> bool:
    return logs.within(record, "eval", "model") is not None and "version" in record


def fill(name: str, log: Mapping[str, Any], reading: Reading, into: Gatherer) -> dict[str, str]:
    with logs.placed(name, TOOL):
        samples = [(f"{name}, sample {n}", s) for n, s in enumerate(log.get("samples") or (), 1)]
    return _fill(name, log, samples, reading, into)


def fill_archive(file: File, reading: Reading, into: Gatherer) -> dict[str, str]:
    with file.archive() as archive:
        members = set(archive.namelist())  # a sample that was tried again is there twice

        def read(member: str) -> Any:
            place, content = f"{file.name}, {member}", io.BytesIO()
            if archive.getinfo(member).file_size > limits.DOCUMENT_CHARACTERS:
                raise InputError(
                    f"{place}: it is over {limits.DOCUMENT_CHARACTERS:,} bytes. Log less of it."
                )
            with archive.open(member) as source:
                while piece := source.read(4096):  # zstd expands all that it is given at once
                    content.write(piece)
            return json_text.parse(content.getvalue().decode(), place)

        header = read(next(member for member in HEADERS if member in members))
        ordered = sorted((m for m in members if re.fullmatch(r"samples/.*\.json", m)), key=_natural)
        samples = ((f"{file.name}, {member}", read(member)) for member in ordered)
        return _fill(file.name, header, samples, reading, into)


def _fill(
    name: str, header: Any, samples: Iterable[tuple[str, Any]], reading: Reading, into: Gatherer
) -> dict[str, str]:
    with logs.placed(name, TOOL):
        peer, benchmark = header["eval"]["model"], cells.text(header["eval"].get("task"))
    scorer, count = "", 0
    for place, sample in samples:
        with logs.placed(place, TOOL):
            scores = _scores(sample)
            scorer = scorer or (
                logs.chosen("scorer", [*scores], reading.metric, reading) if scores else ""
            )
            value, answer = scores.get(scorer, (None, None))
            label = _GRADES[value] if cells.text(value) in _GRADES else logs.label(value, reading)
            task, gold = cells.text(sample["input"]), cells.text(sample.get("target")) or None
            if task.startswith("attachment://"):
                task = sample["attachments"][task.removeprefix("attachment://")]
            event = into.shared_event(f"{benchmark}/{sample['id']}", task, benchmark, gold)
            into.add(event, peer, label, logs.short(answer), _cost(sample), _response(sample))
            count += 1
    if not count:
        reading.notes.add("Left out, as the log holds no samples", name)
    return {"peer": "eval.model", "task": "input", "correct": f"scores.{scorer}"}


def _scores(sample: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The value and the answer of each scorer, or of each part of one that has several."""
    found: dict[str, tuple[Any, Any]] = {}
    for scorer, score in (sample.get("scores") or {}).items():
        value = score.get("value")
        parts = {f"{scorer}.{k}": v for k, v in value.items()} if type(value) is dict else None
        found |= {k: (v, score.get("answer")) for k, v in (parts or {scorer: value}).items()}
    return found


def _cost(sample: Mapping[str, Any]) -> float:
    costs = [logs.within(use, "total_cost") for use in (sample.get("model_usage") or {}).values()]
    return sum(map(cost_of, costs)) if costs else math.nan


def _response(sample: Mapping[str, Any]) -> str | None:
    choices = logs.within(sample, "output", "choices") or [None]
    return cells.text(logs.within(choices[0], "message", "content")) or None


def _natural(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
