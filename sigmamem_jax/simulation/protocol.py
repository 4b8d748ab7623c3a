"""What a simulated world has to offer."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import jax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from sigmamem_jax._base import checks, config_files
from sigmamem_jax.errors import InputError, excerpt

MAX_OPTIONS = 1000


class Event(NamedTuple):
    """One event of a world. Rules see the task, who is present, the answers, labels and costs.

    Args:
        task: a vector of up to 256 numbers, the most telling first.
        chances: each peer's true probability of being right, from which regret is measured.
        right: who is right. By default it is drawn from the chances, for each peer independently.
        present: who can be chosen; by default all.
        labels: what rules are told, from 0 to 1, or NaN for nothing; by default `right`.
        answers: each peer's, as a number from 0 to 999, or −1 for none. A vote needs them, and they
            need `right`.
        costs: what each peer's answer costs.
        domain: a number for the task's domain, by which a report groups the tasks.
    """

    task: Float[Array, " width"]
    chances: Float[Array, " peers"]
    right: Bool[Array, " peers"] | None = None
    present: Bool[Array, " peers"] | None = None
    labels: Float[Array, " peers"] | None = None
    answers: Int[Array, " peers"] | None = None
    costs: Float[Array, " peers"] | None = None
    domain: Int[Array, ""] | None = None
    members: Int[Array, " peers"] | None = None  # if columns are slots: who is in each
    chance: Float[Array, ""] | None = None  # the rules' random number


@dataclass(frozen=True, kw_only=True)
class BaseWorld:
    """A pool and its tasks, as pure JAX functions. Subclass it as a frozen dataclass.

    Write `draw`, and `init` if the world has a state. Write `react` if peers notice being chosen:
    each rule then runs in its own copy of the world. Every field that is a number can be swept.

    Args:
        peers: the size of the pool.
        events: the length of a run.
        feedback: "full" shows a rule every label, and "chosen" only that of the peer it chose.

    Example:
        @dataclass(frozen=True)
        class Coins(BaseWorld):
            def init(self, key):
                return jax.random.uniform(key, (self.peers,))

            def draw(self, state, key, clock):
                return Event(task=jnp.ones(1), chances=state)
    """

    peers: int = 100
    events: int = 10_000
    feedback: str = "full"

    def __post_init__(self) -> None:
        checks.count("peers", self.peers, 1, 1 << 29)
        checks.count("events", self.events, 1, 1 << 30)
        if self.feedback not in ("full", "chosen"):
            raise InputError(
                f"feedback is {excerpt(self.feedback)}. Give full or chosen; for a share of the "
                "labels, set graded."
            )

    def init(self, key: PRNGKeyArray) -> Any:
        """The world's state before any event: arrays, in any pytree, with peers on the last axis.

        Args:
            key: follows from the run's seed.
        """
        return ()

    def draw(self, state: Any, key: PRNGKeyArray, clock: Int[Array, ""]) -> Event:
        """One `Event`.

        Args:
            state: as `init` or `react` returned it.
            key: follows from the seed and the clock, so every rule meets the same luck.
            clock: how many events came before.
        """
        raise InputError(f"{type(self).__name__} has no events. Give it a method draw.")

    def react(self, state: Any, event: Event, chosen: Bool[Array, " peers"]) -> Any:
        """The state after a rule's decision, with the shapes and types that it had.

        Args:
            state: the one that `draw` saw.
            event: what it drew, with the defaults filled in.
            chosen: true for the peer that a route asked, or for all who gave a vote's answer.
        """
        return state

    def changed(self, **settings: Any) -> Self:
        """A copy with other settings.

        Args:
            settings: any of its fields, by name.
        """
        config_files.require_known(settings, [field.name for field in fields(self)])
        return replace(self, **settings)

    @property
    def reacts(self) -> bool:
        return type(self).react is not BaseWorld.react

    @property
    def upsets(self) -> tuple[int, ...]:
        """The events at which the world changes suddenly. Recovery is measured from each."""
        return ()

    def _slots(self) -> int | None:
        """How many columns an event has, if not one for each peer."""
        return None

    def _options(self) -> int:
        return MAX_OPTIONS

    def _data(self) -> dict[str, Any] | None:
        """Return the fields that are known to work as tracers, or None to find them by tracing."""
        return None

    def _plain(self) -> dict[str, Any]:
        """The fields that JSON can hold."""
        found = {field.name: getattr(self, field.name) for field in fields(self)}
        found = {k: v.item() if getattr(v, "shape", None) == () else v for k, v in found.items()}
        plain = int | float | str
        return {
            k: v for k, v in found.items() if all(isinstance(x, plain) for x in jax.tree.leaves(v))
        }
