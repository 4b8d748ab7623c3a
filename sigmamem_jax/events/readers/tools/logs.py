"""What the readers of tools' logs share: places in errors, the user's flags, and peers' names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from types import ModuleType
from typing import Any

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events import records
from sigmamem_jax.events.gather import Gatherer
from sigmamem_jax.events.readers import cells, json_text, nested
from sigmamem_jax.events.readers.files import File
from sigmamem_jax.events.readers.layout import SHORT_ANSWER
from sigmamem_jax.events.readers.options import EVENT_ROLES, Reading
from sigmamem_jax.events.readers.tables import Records

# One peer on one task: a value for each role that is known, and under "fields" the tool's record,
# in which --column looks. It may have the peer's "settings". Replies with an "event" do not join
# other files' events: those that follow one another with the same value are one event.
Reply = dict[str, Any]

# Settings that are secret, or that do not change what a model answers.
_INCIDENTAL = re.compile(
    "seed|batch|device|retr|timeout|connect|concurr|cache|trust|parallel|gpu"
    "|key$|token$|secret|password|header|url"
)
_TEXTS = ("correct", "cost", "answer", "response")


@dataclass(eq=False)
class Log:
    name: str
    tool: ModuleType
    records: Records
    unit: str
    file: File | None = None
    place: str = ""  # of the record that is being read
    used: dict[str, str] = field(default_factory=dict)  # from a role to what filled it

    def each(self, items: Iterable[Any] | None = None, unit: str = "") -> Iterator[Any]:
        """The records, or these items of one. An error names the place of the latest."""
        for number, item in self.records() if items is None else enumerate(items, 1):
            self.place = f"{self.name}, {unit or self.unit} {number}"
            yield item

    def beside(self, pattern: str) -> Any:
        """The records of the one file of this name in the same folder; none if there is none."""
        paths = [*self.file.path.parent.glob(pattern)] if self.file else []
        files = [File(str(path), path).checked() for path in paths if len(paths) == 1]
        return [record for file in files for _, record in json_text.values(file)]

    def metric(self, options: Sequence[str], reading: Reading) -> str:
        """The one that the user wants, as NAME or NAME,FILTER. If it has none such, the first."""
        wanted = set((reading.metric or "").split(",")) - {""}
        found = max(options, key=lambda option: len(wanted & set(option.split(","))))
        reading.metrics.update({o: wanted <= set(o.split(",")) for o in options})
        if not reading.metrics[found]:
            reading.notes.add(f"Graded by {found}, for want of {reading.metric}", self.name)
        elif len(options) > 1 and not wanted:
            reading.notes.add("Other metrics were left out, and --metric chooses one", *options[1:])
        self.used["correct"] = found
        return found

    def fill(self, into: Gatherer, reading: Reading, telling: Mapping[str, set[str]]) -> None:
        before = into.entries
        key = None
        event = -1
        with self._placed():
            direct = hasattr(self.tool, "fill") and not (
                reading.columns or reading.scale or reading.labels
            )
            if direct:
                self.tool.fill(self, into)
            for reply in () if direct else self._replies(reading):
                id, task, domain, gold, time = (cells.text(reply.get(role)) for role in EVENT_ROLES)
                if "event" not in reply:
                    event = into.shared_event(id, task, domain, gold or None)
                elif key != (key := reply["event"]):
                    event = into.event(id, task, domain, gold or None)
                if time:
                    into.times.setdefault(event, time)
                _add(reply, event, into, reading, telling)
        if into.entries > before:
            reading.notes.read(self.name, self.tool.NAME, self.used | dict(reading.columns))

    def _replies(self, reading: Reading) -> Iterator[Reply]:
        """With the fields that the user names in place of the tool's own."""
        unseen = {*filter(None, reading.columns.values())}
        fields = None
        for reply in self.tool.replies(self, reading):
            fields = reply["fields"]
            for role, path in reading.columns.items():
                reply[role] = nested.at(fields, path)
                unseen -= {path} if reply[role] is not None else set()
            yield reply | {"peer": reply["peer"] or "no name"}
        if unseen and fields:
            paths = excerpt([*nested.flattened(fields)], 500)
            raise InputError(f"{self.name}: it has no field {min(unseen)!r}. Choose from {paths}.")

    @contextmanager
    def _placed(self) -> Iterator[None]:
        self.place = self.name
        try:
            yield
        except InputError as error:
            placed = str(error).startswith(self.name)
            raise InputError(error if placed else f"{self.place}: {error}") from None
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            tool = re.sub("^an? |'s .*| (run|log|results|samples|events)$", "", self.tool.NAME)
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:100]
            raise InputError(
                f"{self.place}: this is not as {tool} writes it ({cause}). Export it again."
            ) from None


def telling_settings(logs: list[Log], reading: Reading) -> dict[str, set[str]]:
    """For each model, the settings in which two of its runs on one benchmark differ."""
    runs = defaultdict(list)
    found = defaultdict[str, set[str]](set)
    for log in logs if len(logs) > 1 and "peer" not in reading.columns else ():
        with log._placed():
            for reply in islice(log.tool.replies(log, replace(reading)), 1):
                runs[reply["peer"], reply.get("domain")].append(reply.get("settings", {}))
    for (peer, _), settings in runs.items():
        for a, b in pairwise(settings):
            found[peer] |= {k for k in a | b if a.get(k) != b.get(k) and not _INCIDENTAL.search(k)}
    return found


def short(value: Any) -> str | None:
    """As an answer, if it is short enough for two peers to share."""
    text = cells.text(value).strip()
    return text if 0 < len(text) <= SHORT_ANSWER else None


def within(record: Any, *path: str) -> Any:
    """None if any step is missing."""
    for key in path:
        record = record.get(key) if isinstance(record, Mapping) else None
    return record


def _add(reply: Reply, event: int, into: Gatherer, reading: Reading, telling: Any) -> None:
    peer = cells.text(reply["peer"])
    settings = reply.get("settings", {})
    differing = [f"{k}={settings[k]}" for k in sorted(telling.get(peer, ())) if k in settings]
    if differing:
        peer += f" ({', '.join(differing)})"
    label, cost, answer, response = (cells.text(reply.get(role)) for role in _TEXTS)
    rare = records.amount_of(reply.get("propensity"), 1), records.amount_of(reply.get("seconds"))
    figures = cells.label(reading.translated(label), reading.scale), answer, cells.cost(cost, False)
    into.add(event, peer, *figures, response or None, *rare)
