"""The peers' names, and their columns in the state.

A peer has a *serial*, which is never reused and survives a renaming, and a *slot*, its column.
Slots follow the order of the names, as in a replay, so the order of arrival changes nothing.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from sigmamem_jax.errors import InputError, NoPeerError, excerpt

Serials = Int[np.ndarray, " peers"]


class Peer(NamedTuple):
    name: str
    serial: int
    joined: int  # the clock when it was added
    cost: float | None = None  # listed, for a task whose own cost is not reported
    lineage: str | None = None
    priced: int = 0  # the clock when its listed cost last changed


class Roster:
    """It never changes: each edit gives a new one."""

    def __init__(
        self,
        peers: Iterable[Peer] = (),
        next_serial: int = 0,
        left: Mapping[str, int] | None = None,
    ) -> None:
        self.left = left or {}  # the clock at which each was removed, while feedback may still come
        self.peers = sorted(peers)
        self.next_serial = next_serial
        self.by_name = {peer.name: peer for peer in self.peers}
        self.names = tuple(self.by_name)
        self.everyone: Serials = np.array([peer.serial for peer in self.peers], np.int32)
        self.capacity = _capacity(len(self.peers))
        # The last slot is always spare. It stands in for a peer that is gone, or not yet here.
        self.spare = self.capacity - 1
        self.slot_of = np.full(next_serial, self.spare, np.int32)
        self.slot_of[self.everyone] = np.arange(len(self.peers))
        self.lists_costs = any(peer.cost is not None for peer in self.peers)
        self.listed_costs = np.full(self.capacity, np.nan, np.float32)
        self.listed_costs[: len(self.peers)] = [
            math.nan if peer.cost is None else peer.cost for peer in self.peers
        ]

    def __getitem__(self, name: object) -> Peer:
        if isinstance(name, str) and name in self.by_name:
            return self.by_name[name]
        raise InputError(
            f"there is no peer {excerpt(name)}. The peers are {excerpt(list(self.names), 400)}; "
            "add it first if it is new."
        )

    def serials(self, names: Iterable[str] | None) -> Serials:
        """Return the serials of these peers, or of all, in the order of their slots."""
        serials = self.everyone
        if names is not None:
            slots = {self.slot_of[self[name].serial] for name in listed(names)}
            serials = serials if len(slots) == len(serials) else serials[sorted(slots)]
        if not len(serials):
            raise NoPeerError("no peer is available. Name at least one.")
        return serials

    def adding(self, peers: Iterable[tuple[str, float | None, str | None]], clock: int) -> "Roster":
        """Return a roster that also has peers of these names, listed costs and lineages."""
        added: dict[str, Peer] = {}
        for name, cost, lineage in peers:
            self._require_free(name, added)
            _require_lineage(name, lineage)
            added[name] = Peer(name, self.next_serial + len(added), clock, cost, lineage)
        return Roster([*self.peers, *added.values()], self.next_serial + len(added), self.left)

    def without(self, name: str, clock: int, oldest: int) -> "Roster":
        """`oldest` is the clock of the oldest event that takes feedback."""
        left = {gone: at for gone, at in self.left.items() if at > oldest} | {name: clock}
        return Roster(self._others(name), self.next_serial, left)

    def renaming(self, name: str, new_name: str) -> "Roster":
        others = self._others(name)
        self._require_free(new_name, ())
        return Roster([*others, self[name]._replace(name=new_name)], self.next_serial, self.left)

    def updating(self, name: str, cost: float | None, lineage: str | None, clock: int) -> "Roster":
        _require_lineage(name, lineage)
        given: dict[str, Any] = {} if cost is None else {"cost": cost, "priced": clock}
        peer = self[name]._replace(**given, lineage=lineage or self[name].lineage)
        return Roster([*self._others(name), peer], self.next_serial, self.left)

    def sources(self, old: "Roster") -> Int[np.ndarray, " slots"]:
        """Name the old slot whose column each slot takes. A newcomer's was never written."""
        sources = np.full(self.capacity, old.spare)
        kept = np.flatnonzero(self.everyone < old.next_serial)
        sources[kept] = old.slot_of[self.everyone[kept]]
        return sources

    def _others(self, name: str) -> list[Peer]:
        this = self[name]
        return [peer for peer in self.peers if peer is not this]

    def _require_free(self, name: object, also_taken: Iterable[str]) -> None:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"a peer's name is {excerpt(name)}. Give text that is not blank.")
        if name in self.by_name or name in also_taken:
            raise InputError(f"there is already a peer {excerpt(name)}. Choose another name.")


def listed(names: Iterable[str]) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InputError(f"the peers are {excerpt(names)}. Give a list of names.")
    return list(names)


def _require_lineage(name: str, lineage: object) -> None:
    if not (lineage is None or isinstance(lineage, str)):
        raise InputError(f"the lineage of {excerpt(name)} is {excerpt(lineage)}. Give a name.")


def _capacity(peers: int) -> int:
    """More than `peers`. Each compiles once: powers of two, then at most 16 to a doubling."""
    if peers < 64:
        return max(4, 1 << peers.bit_length())
    step = max(32, 1 << (peers.bit_length() - 5))
    return peers + step - peers % step
