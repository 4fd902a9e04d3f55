"""How the network changes between snapshots.

Nodes that forged their IDs are left out: they have a new one at every query.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from storage.columns import Column, endpoints
from storage.compiled import Array
from storage.errors import UsageError
from storage.rows import FAMILIES, FORGER, id_bytes, in_zone, keys_of, selected
from storage.snapshots import Snapshot, View, among, listed, members
from storage.store import Store
from storage.zone import Zone

CHANGES = ("joined", "left", "changed_id", "stayed")
CHANGE_COLUMNS = {"node": pa.string(), "change": pa.string()}
MOST_SNAPSHOTS = 1000
SAMPLE_NODES = 500_000  # a snapshot; churn in a larger network is measured on a share of the addresses


def changes(store: Store, before: Snapshot, after: Snapshot) -> Iterator[tuple[int, str, Array]]:
    """Family, change and rows, in the zone that both snapshots cover."""
    zone = Zone.of(before.zone).shared_with(Zone.of(after.zone))
    if zone is None:
        raise UsageError(f"snapshots {before.number} and {after.number} cover zones that do not overlap.")
    for family in shared_families(before, after):
        views = View(store, before.number, family), View(store, after.number, family)
        for rows in store.slices(family):
            honest = selected(rows, rows["flags"] & FORGER == 0)
            old, new = (selected(seen, in_zone(seen, zone)) for seen in (view.of(honest) for view in views))
            kept, known = np.isin(keys_of(old), keys_of(new)), np.isin(keys_of(new), keys_of(old))
            both = selected(new, known)
            same = (id_bytes(selected(old, kept)) == id_bytes(both)).all(axis=1)
            groups = selected(new, ~known), selected(old, ~kept), selected(both, ~same), selected(both, same)
            yield from ((family, name, group) for name, group in zip(CHANGES, groups, strict=True))


def shared_families(*snapshots: Snapshot) -> list[int]:
    return [family for family in FAMILIES if all(family in snapshot.families for snapshot in snapshots)]


def diff(store: Store, before: Snapshot, after: Snapshot) -> dict[str, Any]:
    counts = dict.fromkeys(CHANGES, 0)
    for _, name, rows in changes(store, before, after):
        counts[name] += len(rows)
    zone = str(Zone.of(before.zone).shared_with(Zone.of(after.zone)))
    complete = before.complete and after.complete
    return {"from": before.number, "to": after.number, "zone": zone, "complete": complete} | counts


def changed_nodes(store: Store, before: Snapshot, after: Snapshot) -> Iterator[list[Column]]:
    for family, name, rows in changes(store, before, after):
        if name != "stayed" and len(rows):
            yield [endpoints(rows["host"], rows["low"], rows["port"], family, None), pa.repeat(name, len(rows))]


def comparable(store: Store, most: int = MOST_SNAPSHOTS) -> list[Snapshot]:
    """The latest complete snapshots that have the zone of the last one."""
    whole = sorted((snapshot for snapshot in listed(store) if snapshot.complete), key=lambda snapshot: snapshot.start)
    return [snapshot for snapshot in whole if snapshot.zone == whole[-1].zone][-most:]


def forgers(store: Store, family: int) -> Array:
    keys = [keys_of(selected(rows, rows["flags"] & FORGER != 0)) for rows in store.slices(family)]
    return np.sort(np.concatenate([np.zeros(0, np.uint64), *keys]))


def churn(store: Store, series: list[Snapshot]) -> dict[str, Any]:
    """Who joined and left at each step, and how long the sessions that began in the series lasted."""
    share = min(1.0, SAMPLE_NODES / max([1, *(snapshot.responsive for snapshot in series)]))
    starts, steps = np.array([snapshot.start for snapshot in series]), np.zeros((len(series), 3), int)
    lengths: list[tuple[int, int, bool]] = []  # seconds, sessions, and whether they ended then
    for family in shared_families(*series) if len(series) > 1 else ():
        forged, previous, began = forgers(store, family), np.zeros(0, np.uint64), np.zeros(0, int)
        for index, snapshot in enumerate(series):
            keys = members(store, snapshot.number, family, share)
            keys = keys[~among(keys, forged)[0]]
            stays, (stayed, at) = among(previous, keys)[0], among(keys, previous)
            steps[index] += (~stayed).sum(), (~stays).sum(), stayed.sum()
            lengths += _sessions(began[~stays], starts, index, ended=True)
            previous, began = keys, np.where(stayed, began[at] if len(began) else 0, index)
        lengths += _sessions(began, starts, len(series) - 1, ended=False)
    curve = _survival(lengths)
    return {
        "sampled_share": round(share, 4),
        "steps": [
            {"from": a.number, "to": b.number, "time": b.start, "seconds": b.start - a.start}
            | dict(zip(("joined", "left", "stayed"), (step / share).round().astype(int).tolist(), strict=True))
            for a, b, step in zip(series, series[1:], steps[1:], strict=False)
        ],
        "sessions": curve,
        "median_session_seconds": next((point["seconds"] for point in curve if point["lasting"] <= 0.5), None),
    }


def _sessions(began: Array, starts: Array, index: int, ended: bool) -> list[tuple[int, int, bool]]:
    """Those already there in the first snapshot have no known start, and do not count."""
    counts = np.bincount(began).tolist()
    return [(int(starts[index] - starts[i]), count, ended) for i, count in enumerate(counts) if i and count]


def _survival(lengths: list[tuple[int, int, bool]]) -> list[dict[str, float]]:
    """Kaplan-Meier: the share of sessions that last longer than each length, counting those still running."""
    at_risk, lasting, curve = sum(count for _, count, _ in lengths), 1.0, {}
    for seconds, count, ended in sorted(lengths, key=lambda item: (item[0], not item[2])):
        if ended:
            curve[seconds] = lasting = lasting * (1 - count / at_risk)
        at_risk -= count
    return [{"seconds": seconds, "lasting": round(share, 4)} for seconds, share in curve.items()]
