"""An item with its versions and its history, and what the `Revalidator` says of one."""

from collections import deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sigmamem_jax._base import checks
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.revalidation import Errand, Terms

Grade = Literal["proxy", "retest", "repair"]
GRADES: tuple[Grade, ...] = ("proxy", "retest", "repair")
KEPT_OBSERVATIONS = 200  # an item; its versions are all kept


class Entry(NamedTuple):
    """A line of an item's history.

    Attributes:
        step: when it happened.
        version: the item's, at that time.
        event: added, repaired, retired, receipt, proxy, retest, confirmed, denied, shelved or
            restored.
        stale: what an observation found.
        text: that of a new version.
        sources: the names of those on whose word it was admitted, confirmed or denied.
    """

    step: int
    version: int
    event: str
    stale: bool | None = None
    text: str | None = None
    sources: tuple[str, ...] = ()


@dataclass(frozen=True)
class Status:
    """An item now, and why it is or is not worth checking.

    Attributes:
        text: what its latest version says.
        version: that one's number.
        state: "in service", "retired", or "abeyant" if it is too doubtful to serve.
        stale: the probability that it has stopped being true.
        usage: its uses a step.
        horizon: the steps for which a check's result should hold.
        priority: what an action spent on it now adds, over one spent later.
        wage: the return that a check has to promise.
    """

    text: str
    version: int
    state: Literal["in service", "abeyant", "retired"]
    stale: float
    usage: float
    horizon: float
    priority: float
    wage: float


class Check(NamedTuple):
    """An errand that has been paid for. Hand it back to `report`, or to `repair`.

    Attributes:
        item: its name.
        version: the one to check.
        grade: "proxy" for the cheap noisy check, "retest" for the exact one, or "repair".
        cost: in actions.
        why: the reason, as a sentence.
        number: tells this check from the others.
    """

    item: str
    version: int
    grade: Grade
    cost: float
    why: str
    number: int


class Task(NamedTuple):
    """What a task begins with.

    Attributes:
        facts: the text of each item that it needs, or None for one that is not in service.
        check: one that is due, which is best done first; or None.
    """

    facts: dict[str, str | None]
    check: Check | None


@dataclass
class Item:
    name: str
    column: int
    atoms: tuple[str, ...]
    terms: Terms
    versions: list[Entry] = field(default_factory=list)
    observations: deque[Entry] = field(default_factory=lambda: deque(maxlen=KEPT_OBSERVATIONS))
    out: Check | None = None  # and not reported yet
    sent_at: int = 0
    drift: float = 0.0  # its own, if it was given one

    @property
    def version(self) -> int:
        return self.versions[-1].version

    @property
    def retired(self) -> bool:
        return self.versions[-1].event == "retired"

    @property
    def text(self) -> str:
        return next(entry.text for entry in reversed(self.versions) if entry.text is not None)

    def history(self) -> list[Entry]:
        entries = [*self.versions, *self.observations]
        return sorted(entries, key=lambda e: (e.version, e.event == "retired", e.step))


def why(grade: Grade, errand: Errand) -> str:
    if grade != "repair" and errand.stale < 0.01:
        doubt = "is under 1% likely stale, but has gone unchecked for a while"
    else:
        doubt = (
            "is known to be stale" if grade == "repair" else f"is {errand.stale:.0%} likely stale"
        )
    return (
        f"It {doubt}, and is used {errand.usage:.2g} times a step. An action on it now adds "
        f"{errand.priority:.2f} in reward, against a wage of {errand.wage:.2f}."
    )


def terms(
    loss: float,
    gain: float,
    cost: float,
    repair: float,
    proxy: tuple[float, float] | None,
    cap: float,
) -> Terms:
    if proxy is not None and not (isinstance(proxy, tuple | list) and len(proxy) == 2):
        raise InputError(
            f"proxy is {excerpt(proxy)}. Give its cost and accuracy, as in (0.25, 0.85)."
        )
    proxy_cost, accuracy = proxy or (cost, 0.5)
    checks.number("the proxy's accuracy", accuracy, 0.5, 0.9999)
    costs = {"cost": cost, "repair_cost": repair, "the proxy's cost": proxy_cost}
    for name, value in ({"loss": loss, "gain": gain} | costs).items():
        checks.number(name, value, 1e-6, 1e9)
    require_fit(max(costs.values()), cap)
    return Terms(*map(float, (loss, gain, cost, repair, proxy_cost, accuracy)))


def require_fit(cost: float, cap: float) -> None:
    if 0 < cap < cost:
        raise InputError(f"a cost of {cost:g} never fits in a budget of {cap:g}. Raise that.")
