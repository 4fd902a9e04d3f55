"""The figures of the report, from one pass over the store."""

from collections import Counter
from typing import Any

import msgspec
import numpy as np

from storage import churn
from storage.columns import ips
from storage.compiled import Array
from storage.errors import Failure
from storage.geo import Locator
from storage.rows import FAMILIES, FAMILY_NAMES, FORGER, NO_RTT, RESPONSIVE, id_tops, selected
from storage.selection import client_name
from storage.snapshots import Snapshot, View, distinct, listed, numbered
from storage.store import Store
from storage.zone import Zone
from web.identity import follows_bep42, id_clusters
from web.vantage import compare

TOP = 25  # entries of a ranking
LISTED_CLUSTERS = 100
CROWDED_HOST = 32  # responsive nodes on one IPv4 address or in one IPv6 /64
CHURN_SNAPSHOTS = 48
ID_BINS, TIME_POINTS = 256, 200
KINDS = ("mentioned", "responsive")


def _tally(counter: Counter[int], values: Array) -> None:
    found, counts = np.unique(values, return_counts=True)
    counter.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))


def _ranking(counts: Counter[str]) -> list[dict[str, Any]]:
    top = counts.most_common(TOP)
    rest = counts.total() - sum(count for _, count in top)
    return [{"name": name, "nodes": count} for name, count in [*top, ("(others)", rest)] if count]


class _Totals:
    """Of the whole store."""

    def __init__(self) -> None:
        self.endpoints = {name: dict.fromkeys(KINDS, 0) for name in FAMILY_NAMES}
        self.ips = dict.fromkeys(KINDS, 0)
        self.ids: dict[str, list[Array]] = {kind: [np.zeros(0, np.int64)] for kind in KINDS}
        self.first_seen: dict[str, Counter[int]] = {kind: Counter() for kind in KINDS}

    def add(self, stored: Array, family: int) -> None:
        for kind, rows in zip(KINDS, (stored, selected(stored, stored["flags"] & RESPONSIVE != 0)), strict=True):
            self.endpoints[FAMILY_NAMES[family]][kind] += len(rows)
            host, low = rows["host"], rows["low"]  # the rows of one address are neighbours
            self.ips[kind] += int(((host[1:] != host[:-1]) | (low[1:] != low[:-1])).sum()) + bool(len(rows))
            self.ids[kind].append(rows["id0"] ^ rows["id1"] * 0x2545F4914F6CDD1D + rows["id2"])
            times = rows["first_seen"]
            _tally(self.first_seen[kind], times if len(times) and np.ptp(times) < 4 * 3600 else times // 60 * 60)

    def figures(self) -> dict[str, Any]:
        counts = {
            kind: {
                "endpoints": sum(family[kind] for family in self.endpoints.values()),
                "ips": self.ips[kind],
                "ids": len(distinct(np.concatenate(self.ids.pop(kind)))),
            }
            for kind in KINDS
        }
        first, last = min(self.first_seen["mentioned"]), max(self.first_seen["mentioned"])
        step = (last - first) // TIME_POINTS + 1
        running = {kind: self._binned(kind, first, last, step).cumsum().tolist() for kind in KINDS}
        hourly = {kind: self._binned(kind, first // 3600 * 3600, last, 3600).tolist() for kind in KINDS}
        return {
            "totals": counts,
            "families": self.endpoints,
            "over_time": {"start": first, "step_seconds": step, "target_a_day": 10_000_000} | running,
            "new_an_hour": {"start": first // 3600 * 3600, "step_seconds": 3600} | hourly,
        }

    def _binned(self, kind: str, first: int, last: int, step: int) -> Array:
        times, counts = np.array(list(self.first_seen[kind].items()), int).reshape(-1, 2).T
        return np.bincount((times - first) // step, counts, (last - first) // step + 1).astype(int)


class _Population:
    """Of the nodes that answered in one snapshot."""

    def __init__(self, snapshot: Snapshot, locator: Locator) -> None:
        self.zone, self.locator = Zone.of(snapshot.zone), locator
        self.nodes = self.forgers = self.compliant = 0
        self.clients: Counter[int] = Counter()
        self.places: dict[str, Counter[Any]] = {field: Counter() for field in ("country", "city", "network")}
        self.rtts, self.degrees = np.zeros((2, 1 << 16), int)
        self.crowded_hosts: list[dict[str, Any]] = []
        self._tops: list[list[Array]] = [[np.zeros(0, np.uint64)] for _ in FAMILIES]
        self._crowded_tops: list[list[Array]] = [[np.zeros(0, np.uint64)] for _ in FAMILIES]

    def add(self, rows: Array, family: int) -> None:
        self.nodes += len(rows)
        _tally(self.clients, rows["client"])
        self.rtts += np.bincount(rows["rtt_ms"], minlength=1 << 16)
        self.degrees += np.bincount(rows["degree"], minlength=1 << 16)
        self.compliant += int(follows_bep42(rows, family).sum())
        if self.locator:
            found = {field: at.astype(np.int64) + 1 for field, at in self.locator.locate(rows, family).items()}
            _tally(self.places["country"], found["country"])
            _tally(self.places["city"], np.where(found["city"], found["city"] << 32 | found["country"], 0))
            _tally(self.places["network"], found["asn"] << 32 | found["network"])
        honest = selected(rows, rows["flags"] & FORGER == 0)
        self.forgers += len(rows) - len(honest)
        hosts, host_of, sizes = np.unique(honest["host"], return_inverse=True, return_counts=True)
        crowded, tops = sizes >= CROWDED_HOST, id_tops(honest)
        names = ips(hosts[crowded], np.zeros(crowded.sum(), np.int64), family).to_pylist()
        for name, size in zip(names, sizes[crowded].tolist(), strict=True):
            self.crowded_hosts.append({"kind": "host", "at": name + "/64" * family, "nodes": size})
        self._tops[family].append(tops)
        self._crowded_tops[family].append(tops[crowded[host_of]])

    def figures(self) -> dict[str, Any]:
        versions = Counter({client_name(version) or "(none)": count for version, count in self.clients.items()})
        clients: Counter[str] = Counter()
        for name, count in versions.items():
            clients[name.partition(" ")[0] if name[0] != "x" or " " in name else "(unreadable)"] += count
        tops = [np.sort(np.concatenate(pieces)) for pieces in self._tops]
        bins = (np.concatenate(tops) << np.uint64(self.zone.bits) >> np.uint64(56)).astype(int)
        return {
            "clients": _ranking(clients),
            "versions": _ranking(versions),
            "round_trips": _distribution(self.rtts[:NO_RTT], np.arange(0, 1001, 20)),
            "degrees": _distribution(self.degrees, np.arange(41)),
            "id_density": np.bincount(bins, minlength=ID_BINS).tolist(),
            "bep42": {"compliant": self.compliant, "other": self.nodes - self.compliant},
            "sybils": self._sybils(tops),
            "locations": self._locations() if self.locator else None,
        }

    def _sybils(self, tops: list[Array]) -> dict[str, Any]:
        clusters, suspects = list(self.crowded_hosts), 0
        for ids, crowded in zip(tops, map(np.concatenate, self._crowded_tops), strict=True):
            found, inside = id_clusters(ids)
            clusters += found
            suspects += int(inside.sum()) + int((~np.isin(crowded, ids[inside])).sum())
        return {
            "clusters": sorted(clusters, key=lambda cluster: -cluster["nodes"])[:LISTED_CLUSTERS],
            "cluster_count": len(clusters),
            "before": self.nodes,
            "in_clusters": suspects,
            "forgers": self.forgers,
            "after": self.nodes - suspects - self.forgers,
        }

    def _locations(self) -> dict[str, Any]:
        texts = {field: ["", *names] for field, names in self.locator.names.items()}
        pairs = {
            "country": ("city", "country", ""),
            "city": ("city", "country", ", "),
            "network": ("asn", "network", " "),
        }
        rankings = {}
        for field, (high, low, joint) in pairs.items():
            counts: Counter[str] = Counter()
            for code, count in self.places[field].items():
                name = joint.join(filter(None, (texts[high][code >> 32], texts[low][code & 0xFFFFFFFF])))
                counts[name or "(unknown)"] += count
            rankings[field] = _ranking(counts)
        return rankings


def _distribution(counts: Array, edges: Array) -> dict[str, Any]:
    """The last bin takes all that is larger."""
    running = counts.cumsum()
    marks = {f"p{p}": int(running.searchsorted(running[-1] * p / 100)) if running[-1] else None for p in (50, 90, 99)}
    return {"from": edges.tolist(), "nodes": np.add.reduceat(counts, edges).tolist()} | marks


def analyse(store: Store, number: int | None, locator: Locator) -> dict[str, Any]:
    """The population is that of a snapshot: by default the latest complete one of the widest zone."""
    snapshots = listed(store)
    if not snapshots or not any(shelf.rows for shelf in store.meta().shelves):
        raise Failure("the store has no nodes yet. Crawl first.")
    chosen = max(snapshots, key=lambda s: (s.complete, -len(s.zone), s.start if s.complete else s.responsive, s.number))
    chosen = chosen if number is None else numbered(store, number)
    vantages = [each for each in (snapshots if number is None else [chosen]) if each.vantage]
    vantage = max(vantages, key=lambda s: (s.complete, s.start), default=None)
    totals, population = _Totals(), _Population(chosen, locator)
    for family in FAMILIES:
        view = View(store, chosen.number, family)
        for rows in store.slices(family):
            totals.add(rows, family)
            population.add(view.of(rows), family)
    return {
        "simulated": store.meta().simulated,
        **totals.figures(),
        "snapshot": msgspec.to_builtins(chosen),
        **population.figures(),
        "vantage": compare(store, vantage) if vantage else None,
        "churn": churn.churn(store, churn.comparable(store, CHURN_SNAPSHOTS)),
        "snapshots": msgspec.to_builtins(snapshots[-CHURN_SNAPSHOTS:]),
    }
