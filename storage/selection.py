"""Chooses stored nodes by snapshot, time, client, place and zone."""

import ipaddress
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from storage.compiled import Array
from storage.errors import UsageError
from storage.geo import Locator
from storage.rows import FAMILIES, RESPONSIVE, V4, in_zone, selected
from storage.snapshots import View, numbered
from storage.store import Store
from storage.zone import Zone

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def client_name(version: int) -> str | None:
    """`LT 2.1` for the bytes L, T, 2, 1. Anything but a letter and a letter or digit is shown in hex."""
    raw = version.to_bytes(4, "little")
    if not version:
        return None
    return f"{raw[:2].decode()} {raw[2]}.{raw[3]}" if raw[:1].isalpha() and raw[:2].isalnum() else f"x{raw.hex()}"


@dataclass
class Selection:
    """A node must pass every filter, and any one of a filter's values."""

    families: tuple[int, ...] = FAMILIES
    responsive: bool = False
    snapshot: int | None = None
    since: float | None = None
    until: float | None = None
    zone: Zone = field(default_factory=Zone)
    clients: tuple[str, ...] = ()  # a name, with or without the start of a version
    countries: tuple[str, ...] = ()
    asns: tuple[str, ...] = ()
    networks: tuple[Network, ...] = ()

    def rows(self, store: Store, locator: Locator) -> Iterator[tuple[int, Array]]:
        """Slices, each with its family."""
        if (self.countries or self.asns) and not locator:
            raise UsageError("a filter by country or AS number needs a database. Name one with --geo FILE.")
        number = None if self.snapshot is None else numbered(store, self.snapshot).number
        return self._slices(store, locator, number)

    def _slices(self, store: Store, locator: Locator, number: int | None) -> Iterator[tuple[int, Array]]:
        for family in self.families:
            view = View(store, number, family) if number else None
            for rows in store.slices(family):
                rows = view.of(rows) if view else rows
                wanted = self._wanted(rows, family, locator)
                if wanted.any():
                    yield family, rows if wanted.all() else selected(rows, wanted)

    def _wanted(self, rows: Array, family: int, locator: Locator) -> Array:
        wanted = in_zone(rows, self.zone) if self.zone.bits else np.ones(len(rows), bool)
        if self.responsive:
            wanted &= rows["flags"] & RESPONSIVE != 0
        if self.since is not None:
            wanted &= rows["last_seen"] >= self.since
        if self.until is not None:
            wanted &= rows["first_seen"] <= self.until
        if self.clients:
            wanted &= np.isin(rows["client"], [v for v in np.unique(rows["client"]).tolist() if self._is_client(v)])
        places = locator.locate(rows, family) if self.countries or self.asns else {}
        if self.countries:
            wanted &= np.isin(places["country"], locator.matching("country", set(self.countries)))
        if self.asns or self.networks:
            inside = np.isin(places["asn"], locator.matching("asn", set(self.asns))) if self.asns else False
            for network in self.networks:
                inside |= _within(rows, family, network)
            wanted &= inside
        return wanted

    def _is_client(self, version: int) -> bool:
        # Letter case tells clients apart: LT is libtorrent, and lt is rTorrent's.
        parts = (client_name(version) or "").replace(".", " ").split()
        return any(parts[: len(wanted := text.replace(".", " ").split())] == wanted for text in self.clients)


def _within(rows: Array, family: int, network: Network) -> Array:
    if (network.version == 4) != (family == V4):
        return np.zeros(len(rows), bool)
    first, mask = int(network.network_address), int(network.netmask)
    if family == V4:
        return np.asarray(rows["host"] & mask == first)
    host, low, half = rows["host"].astype(np.uint64), rows["low"].astype(np.uint64), (1 << 64) - 1
    return np.asarray((host & mask >> 64 == first >> 64) & (low & mask & half == first & half))
