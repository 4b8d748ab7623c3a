"""A memory as a snapshot: everything that its next decisions depend on. Saving changes nothing."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from jaxtyping import Shaped

from sigmamem_jax.nn.basis import Basis
from sigmamem_jax.nn.encoders.loading import Encoder, Identity
from sigmamem_jax.online import engine_calls, event_rows, given_rule
from sigmamem_jax.online.engine import Engine
from sigmamem_jax.online.event import Choice, Compact, Event, Notes, PeerValues
from sigmamem_jax.online.own_engine import OwnEngine
from sigmamem_jax.online.results import Appraisal
from sigmamem_jax.online.roster import Peer, Roster
from sigmamem_jax.online.selection import LazyJudge
from sigmamem_jax.online.state import MemoryState, Settings
from sigmamem_jax.online.tasks import Embedder
from sigmamem_jax.online.timeline import Timeline, Write
from sigmamem_jax.online.window import Window
from sigmamem_jax.policies.rule import Rule
from sigmamem_jax.runtime.label_budget import LabelBudgetState
from sigmamem_jax.runtime.projector import Projector
from sigmamem_jax.storage import arrays, keys
from sigmamem_jax.storage.arrays import Arrays
from sigmamem_jax.storage.snapshots import Snapshot

# The price follows the balance in units of pace · √(allowance · lump). In version 1 the pace was 4,
# and a lump of accuracy was 0.25. They have been 6 and 0.1 since. These factors keep the price.
_BALANCE = "state.default.ledger.balance"
_BUDGET_SCALE = 6 / 4
_GIVE_UP_SCALE = 6 * math.sqrt(0.1) / (4 * math.sqrt(0.25))

_ACCOUNT = "state.default.account"


def snapshot(memory: MemoryState) -> Snapshot:
    timeline = memory.timeline
    embedder = memory.embedder
    lazy_judge = memory.lazy_judge
    projector = timeline.projector
    roster = timeline.roster
    events = list(timeline.window)
    trained = (lazy_judge and lazy_judge.steering) or projector.head
    model = trained.snapshot() if trained else Snapshot({}, {})
    details = {
        "settings": asdict(memory.settings),
        "encoder": embedder.identity and embedder.identity._asdict(),
        "width": embedder.width,
        "trained": model.details,
        "judge": lazy_judge
        and {
            "name": lazy_judge.name,
            "max_tokens": lazy_judge.max_tokens,
            "dtype": lazy_judge.dtype,
        },
        "peers": [peer._asdict() for peer in roster.peers],
        "next_serial": roster.next_serial,
        "left": dict(roster.left),
        "slots": roster.capacity,
        "clock": timeline.clock,  # with the seed, this is the random state
        "idle": timeline.engine.idle,
        "next_refit": projector.due,
        "events": [[e.clock, e.text, e.asked, e.shares_present, e.appraisal] for e in events],
        "charged": {e.id: list(e.charged.items()) for e in events if e.charged},
        "requests": [
            [e.length, e.weight, e.choice, list(e.quotes.items()), e.time, e.shadow] for e in events
        ],
        "expired_gain": timeline.window.expired_gain.tolist(),
        "expired_saving": timeline.window.expired_saving.tolist(),
        "label_budget": memory.label_state,
        "open": timeline.open is not None,
        "late": [[w.event.id, list(w.labels), list(w.costs)] for w in timeline.late.values()],
        "owed": {id: [w.released, w.owed] for id, w in timeline.late.items()},
        "budget_since": memory.budget_since,
        "salt": memory.salt,
        "notes": {e.id: plain for e in events if (plain := e.notes.plain())},
        "agreement": memory.agreement,
        "retired": sorted(memory.retired),
        "rule": given_rule.record_of(memory.rule),
    }
    stored = model.arrays | arrays.flatten(timeline.engine.state, "state")
    stored |= arrays.flatten(projector.fit, "basis") | _event_arrays(events)
    stored |= _mark_arrays("expired.labels", timeline.window.expired)
    stored |= given_rule.arrays_of(timeline.engine.own)
    if projector.waiting:
        stored["unfitted"] = np.concatenate(projector.waiting)
    return Snapshot(details, {name: array for name, array in stored.items() if array.size})


def restore(
    stored: Snapshot,
    holder: str,
    encoder: str | Encoder | None,
    judge: str | None,
    module: Any,
    rule: Rule | None,
) -> MemoryState:
    details = stored.details
    settings = Settings(**details["settings"])
    peers = (Peer(**peer) for peer in details["peers"])
    roster = Roster(peers, details["next_serial"], details.get("left"))
    head, steering = _trained(stored, module)
    lazy_judge = None
    if details["judge"]:
        lazy_judge = LazyJudge(
            **details["judge"] | ({"name": judge} if judge else {}), steering=steering
        )

    usual = settings.rules(roster, head, bool(steering), None).default
    rule = given_rule.for_store(details.get("rule"), rule, usual, holder)
    rules = settings.rules(roster, head, bool(steering), rule)
    projector = _projector(stored, settings, head)
    template = engine_calls.template(rules, details["slots"])
    if "requests" not in details:
        stored, details = _from_version_1(stored, template, settings)
    blanks = _blanks(template, keys.may_be_missing)
    if f"{_ACCOUNT}.variance" in stored.arrays:
        # Version 2 did not count the baseline's labels. They are taken to match its departures.
        variance = stored.arrays[f"{_ACCOUNT}.variance"]
        blanks |= {f"{_ACCOUNT}.noise": variance, f"{_ACCOUNT}.binary_noise": variance}
    state = arrays.restore(template, blanks | stored.arrays, "state")
    layout = event_rows.layout(details["slots"], projector.rank)
    running = Engine(rules, layout, state, idle=details["idle"])
    own = given_rule.as_own(rule)
    if own:
        running.own = OwnEngine(own, len(roster.peers), layout)
        given_rule.restore(running.own, stored.arrays, holder)

    window = Window(settings.max_pending, settings.pending_seconds)
    events = _events(stored)
    window.expired.extend(_marks(stored.arrays, "expired.labels"))
    gains = details["expired_gain"] or []
    if len(gains) == 5:  # Version 2 did not count departures, of which any gain shows some.
        gains = [*gains, float(gains[2] > 0)]
    window.expired_gain += gains or 0
    window.expired_saving += details.get("expired_saving", 0)
    for event, request in zip(events, details["requests"], strict=True):
        event.length, event.weight, choice, quotes, event.time, event.shadow = request
        event.choice = choice and Choice(*choice)
        event.quotes = dict(quotes)
        event.charged = dict(details.get("charged", {}).get(event.id, ()))
        event.notes = Notes.of(details.get("notes", {}).get(event.id, {}))
        window.keep(event)
    late = {}
    for id, labels, costs in details["late"]:
        event = window[id]
        marks = {p: event.labels[p] for p in labels}, {p: event.costs[p] for p in costs}
        # A store without "owed" or "budget_since" still has each route's first charges.
        owed = sum(event.costs[p] - event.charged[p] for p in event.charged.keys() & costs)
        released, owed = details.get("owed", {}).get(id, ((), owed))
        late[id] = Write(event, *marks, tuple(released), owed)
    for event in events:
        event.charged = {p: event.costs.get(p, cost) for p, cost in event.charged.items()}
    since = min((event.clock for event in events if event.charged), default=details["clock"])
    newest = events[-1] if details["open"] else None
    full = settings.feedback == "full"
    timeline = Timeline(running, projector, roster, window, settings.seed, full, newest, late)
    label_state = LabelBudgetState(*details["label_budget"])
    embedder = _embedder(details, encoder, holder)
    since = details.get("budget_since", since)
    salt = details.get("salt", 0)
    memory = MemoryState(settings, embedder, timeline, lazy_judge, label_state, since, salt, rule)
    memory.agreement = details.get("agreement", [0, 0])
    memory.retired = set(details.get("retired", roster.left)).difference(roster.names)
    return memory


def _blanks(template: Any, wanted: Callable[[str], bool]) -> dict[str, Any]:
    """Return zeros for these arrays of the state."""
    shapes = zip(keys.of_leaves(template, "state"), jax.tree.leaves(template), strict=True)
    return {key: np.zeros(leaf.shape, leaf.dtype) for key, leaf in shapes if wanted(key)}


def _from_version_1(
    stored: Snapshot, template: Any, settings: Settings
) -> tuple[Snapshot, dict[str, Any]]:
    """Version 1 kept no propensities, so NaN stands for them. Its balance had another unit."""
    later = _blanks(template, keys.came_later)
    details = stored.details | {
        "requests": [
            [
                0,
                bought[-1] if bought else 1.0,
                [asked[0], math.nan] if asked else None,
                [],
                0.0,
                None,
            ]
            for _, _, asked, _, bought in stored.details["events"]
        ],
        "expired_gain": 0,
        "label_budget": [stored.arrays[f"purse.{name}"].item() for name in ("balance", "events")],
    }
    later |= _task_arrays(
        [Compact.of(vector) for vector in stored.arrays.get("events.vectors", ())]
    )
    scale = _BUDGET_SCALE if settings.give_up is None else _GIVE_UP_SCALE
    rescaled = {_BALANCE: stored.arrays[_BALANCE] * np.float32(scale)}
    return Snapshot(details, later | stored.arrays | rescaled), details


def _embedder(details: dict[str, Any], given: str | Encoder | None, holder: str) -> Embedder:
    if not details["encoder"]:  # it has seen no task yet, so any encoder will do
        return Embedder.of(given)
    identity = Identity(**details["encoder"])
    if given is None:
        return Embedder(identity, details["width"])
    # The encoder given may be the same one in a new place, which is then remembered.
    embedder = Embedder.of(identity.load(given, holder))
    embedder.width = details["width"]
    return embedder


def _trained(stored: Snapshot, module: Any) -> tuple[Any, Any]:
    """Restore the head and the steering, if there are any."""
    details = stored.details["trained"]
    if not details:
        return None, None
    from sigmamem_jax.nn import head  # these load Flax
    from sigmamem_jax.nn.judge import steering  # these load Flax

    if "head" not in details:
        return head.from_snapshot(Snapshot(details, stored.arrays), module), None
    trained = steering.from_snapshot(Snapshot(details, stored.arrays))
    return trained.head, trained


def _projector(stored: Snapshot, settings: Settings, head: Any) -> Projector:
    projector = Projector.for_rules(settings.rank, head)
    projector.count = stored.details["clock"]
    projector.due = stored.details["next_refit"]
    if "basis.mean" in stored.arrays:
        names = keys.of_leaves(Basis(0, 0, 0, 0), "basis")  # type: ignore[arg-type]
        mean, components, variances, tasks = (stored.arrays[name] for name in names)
        projector.fit = Basis(mean, components, variances, int(tasks))
    if "unfitted" in stored.arrays:
        projector.waiting = [stored.arrays["unfitted"]]
    return projector


def _event_arrays(events: list[Event]) -> Arrays:
    pools = {id(event.present): event.present for event in events}  # most events share one
    place = {key: index for index, key in enumerate(pools)}
    answers = [np.empty((4, 0)) if event.answers is None else event.answers for event in events]
    stored: Arrays = {
        "events.pool": np.array([place[id(event.present)] for event in events], np.int32),
        "events.voted": np.array([event.answers is not None for event in events], np.int8),
        "events.salt": np.array([event.salt for event in events], np.int64),
    }
    stored |= _task_arrays([event.task for event in events])
    stored |= _joined("pools", list(pools.values()), np.int32)
    stored |= _joined("events.answers", [coded[:3].ravel() for coded in answers], np.int32)
    stored |= _joined("events.likeness", [coded[3] for coded in answers], np.int32)
    for name in ("labels", "costs"):
        stored |= _mark_arrays(f"events.{name}", [getattr(event, name) for event in events])
    return stored


def _task_arrays(tasks: Sequence[Compact]) -> Arrays:
    places = _joined("events.places", [task.places for task in tasks], np.int32)
    return places | _joined("events.values", [task.values for task in tasks], np.float32)


def _mark_arrays(name: str, marks: Sequence[PeerValues]) -> Arrays:
    peers = _joined(f"{name}.peers", [list(m) for m in marks], np.int32)
    return peers | _joined(f"{name}.values", [list(m.values()) for m in marks], np.float64)


def _events(stored: Snapshot) -> list[Event]:
    pools = _parted(stored.arrays, "pools")
    answers = [coded.reshape(3, -1) for coded in _parted(stored.arrays, "events.answers")]
    likeness = _parted(stored.arrays, "events.likeness") or [0 * coded[0] for coded in answers]
    labels, costs = (_marks(stored.arrays, f"events.{name}") for name in ("labels", "costs"))
    places, values = (_parted(stored.arrays, f"events.{name}") for name in ("places", "values"))
    salts = stored.arrays.get("events.salt", np.zeros(len(labels), np.int64)).tolist()
    return [
        Event(
            clock,
            Compact(stored.details["width"], places[t].copy(), values[t].copy()),
            text,
            pools[stored.arrays["events.pool"][t]],
            shares_present,
            tuple(asked),
            np.vstack([answers[t], likeness[t]]) if stored.arrays["events.voted"][t] else None,
            labels[t],
            costs[t],
            appraisal and Appraisal(*appraisal),
            salt=salts[t],
        )
        for t, (clock, text, asked, shares_present, appraisal) in enumerate(
            stored.details["events"]
        )
    ]


def _marks(stored: Arrays, name: str) -> list[PeerValues]:
    pairs = zip(_parted(stored, f"{name}.peers"), _parted(stored, f"{name}.values"), strict=True)
    return [dict(zip(peers.tolist(), values.tolist(), strict=True)) for peers, values in pairs]


def _joined(name: str, rows: Sequence[Iterable[Any]], dtype: type) -> Arrays:
    parts: list[Any] = [np.asarray(row, dtype) for row in rows]
    ends = np.cumsum([len(part) for part in parts], dtype=np.int64)
    return {name: np.concatenate([np.empty(0, dtype), *parts]), f"{name}.ends": ends}


def _parted(stored: Arrays, name: str) -> list[Shaped[np.ndarray, " row"]]:
    """Undo `_joined`. Orbax takes no empty array, so a missing one is empty."""
    empty = np.empty(0, np.int32)
    whole = stored.get(name, empty)
    ends = stored.get(f"{name}.ends", empty).tolist()
    return [whole[start:end] for start, end in pairwise([0, *ends])]
