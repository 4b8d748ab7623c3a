"""Inspect's logs: one JSON object, or an `.eval` zip with a member for each sample."""

import io
import re
import shutil
from collections.abc import Iterator, Mapping
from typing import Any

from sigmamem_jax.errors import InputError
from sigmamem_jax.events import limits
from sigmamem_jax.events.readers import cells, json_text
from sigmamem_jax.events.readers.files import File, reporting
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.readers.tools.logs import Log, Reply, short, within

NAME = "an Inspect log"
HEADERS = ("header.json", "_journal/start.json")  # the second alone, if the run never ended

_GRADES = {"C": "true", "I": "false", "P": "partial", "N": "false"}


def recognises(record: Mapping[str, Any]) -> bool:
    """Also the two files that list a set of runs, which hold no samples."""
    logs = record, next(iter(record.values()), None)
    return {"eval_set_id", "tasks"} <= set(record) or any(
        within(one, "eval", "model") and within(one, "version") for one in logs
    )


def of_archive(file: File) -> Iterator[tuple[int, Any]]:
    """As one log, whose samples are read in turn."""

    def read(member: str) -> Any:
        place = f"{file.name}, {member}"
        content = io.BytesIO()
        if archive.getinfo(member).file_size > limits.DOCUMENT_CHARACTERS:
            raise InputError(f"{place}: it is over {limits.DOCUMENT_CHARACTERS:,} bytes. Log less.")
        with reporting(place), archive.open(member) as source:
            shutil.copyfileobj(source, content, 4096)  # zstd expands all that it is given at once
            return json_text.parse(content.getvalue().decode(), place)

    with file.archive() as archive:
        members = set(archive.namelist())  # a sample that was tried again is there twice
        samples = [m for m in members if re.fullmatch(r"samples/.*\.json", m)]
        samples.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
        yield 1, read(next(m for m in HEADERS if m in members)) | {"samples": map(read, samples)}


def replies(log: Log, reading: Reading) -> Iterator[Reply]:
    log.used = {"peer": "eval.model", "task": "input"}
    for whole in (whole for whole in log.each() if "eval" in whole):
        run = whole["eval"]
        metric = ""
        parts = [run.get(k) or {} for k in ("task_args", "model_args", "model_generate_config")]
        # What a task or a solver sets, such as the reasoning effort, is in the plan alone.
        parts.append(within(whole, "plan", "config") or {})
        parts += [step.get("params") or {} for step in within(whole, "plan", "steps") or ()]
        settings = {k: v for part in parts for k, v in part.items()} | {"solver": run.get("solver")}
        for sample in log.each(whole.get("samples") or (), "sample"):
            scores: dict[str, tuple[Any, Any]] = {}  # of each scorer, or each part of one
            for scorer, score in (sample.get("scores") or {}).items():
                value = score.get("value")
                values = (
                    {f"{scorer}.{k}": v for k, v in value.items()} if type(value) is dict else {}
                )
                scores |= {
                    k: (v, score.get("answer")) for k, v in (values or {scorer: value}).items()
                }
            metric = metric or (log.metric([*scores], reading) if scores else "")
            value, answer = scores.get(metric, (None, None))
            said = within((within(sample, "output", "choices") or [None])[0], "message", "content")
            usage = sample.get("model_usage") or {}  # which has the grader's too
            model = next(iter(usage)) if len(usage) == 1 else run["model"]
            yield {
                "id": f"{cells.text(run.get('task'))}/{sample['id']}",
                "task": _attached(sample, sample["input"]),
                "domain": run.get("task"),
                "gold": sample.get("target"),
                "peer": run["model"],
                "correct": _GRADES.get(cells.text(value), value),
                "answer": short(answer),
                "response": _attached(sample, said and [{"content": said}]),
                "cost": within(usage, model, "total_cost"),
                "seconds": sample.get("working_time"),
                "settings": {name: value for name, value in settings.items() if value is not None},
                "fields": sample | {"eval": run},
            }


def _attached(sample: Mapping[str, Any], value: Any) -> str:
    stored = sample.get("attachments") or {}
    return re.sub(r"attachment://(\w+)", lambda one: stored.get(one[1], one[0]), cells.text(value))
