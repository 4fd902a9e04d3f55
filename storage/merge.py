"""Joins another store's nodes and snapshots into one's own.

Only what differs is written, so merging twice changes nothing, and a merge that was cut short can be run again.
"""

import math
import time
from typing import NamedTuple

import lmdb
import msgspec
import numpy as np

from storage import snapshots
from storage.compiled import Array
from storage.keeper import Keeper, disk_full
from storage.rows import FAMILIES, PLACES, RESPONSIVE, id_bytes, joined, keys_of, ordered, selected
from storage.snapshots import EDGE, EDGES, FORMER, KEY, MEMBERS, OWN_IDS, VANTAGES, Snapshot, View, among
from storage.store import SLICE_ROWS, Meta, Store, span_of


class Gain(NamedTuple):
    nodes: int  # that the store did not have
    updated: int
    snapshots: int


def merge(source: Store, target: Store, quota: int = 0) -> Gain:
    keeper = Keeper(target, math.inf, quota)  # a row that expired now would come back with the next merge
    offered = _by_origin(source)  # before the nodes, which a running crawler may be adding to
    before, held = _nodes(target), _by_origin(target)
    wanted = {name: new for name, new in offered.items() if name not in held or _progress(new) > _progress(held[name])}
    try:
        written, overruled = zip(*(_merge_nodes(source, keeper, family) for family in FAMILIES), strict=True)
        for name, snapshot in wanted.items():
            keeper.check_space(0)
            _copy(source, target, msgspec.structs.replace(snapshot, origin=name), held.get(name), overruled)
    except lmdb.Error as error:
        raise disk_full(target, error) from None
    new = _nodes(target) - before
    return Gain(new, sum(written) - new, len(wanted))


def _nodes(store: Store) -> int:
    return sum(shelf.census.total[0] for shelf in store.meta().shelves)


def _by_origin(store: Store) -> dict[str, Snapshot]:
    """The start is part of the name, because a copied folder goes on counting under the same node ID."""
    own = store.meta().node_id[:8].hex()
    return {each.origin or f"{own}-{each.number}-{each.start}": each for each in snapshots.listed(store)}


def _progress(snapshot: Snapshot) -> tuple[bool, int, int]:
    return snapshot.complete, snapshot.end, snapshot.queries


def _match(rows: Array, others: Array) -> Array:
    """For each row, the index of the same node among `others`, or of some other node if it is not there."""
    keys = keys_of(others)
    order = keys.argsort(kind="stable")
    return np.asarray(order[among(keys_of(rows), keys[order])[1]])


def _merge_nodes(source: Store, keeper: Keeper, family: int) -> tuple[int, Array]:
    """The number of rows written, and the source's IDs of the responsive nodes that have another one here."""
    target, written, overruled = keeper.store, 0, [np.zeros(0, FORMER)]
    metas = source.meta(), target.meta()
    span = span_of(2 * SLICE_ROWS, sum(meta.shelves[family].rows for meta in metas))
    for start in range(0, PLACES, span):
        places = start, min(start + span, PLACES)
        news = theirs = joined(list(source.slices(family, *places)), family)
        if len(theirs) and len(ours := joined(list(target.slices(family, *places)), family)):
            both = ordered(joined([theirs, ours], family))  # ours win a tie
            bytewise = f"V{both.itemsize}"
            news = selected(both, both.view(bytewise) != ours.view(bytewise)[_match(both, ours)])
            answered = selected(theirs, theirs["flags"] & RESPONSIVE != 0)
            differs = (id_bytes(answered) != id_bytes(both)[_match(answered, both)]).any(axis=1)
            lost = selected(answered, differs)
            overruled.append(np.rec.fromarrays([keys_of(lost), lost["id0"], lost["id1"], lost["id2"]], FORMER))
        if len(news):
            keeper.add([(family, news)], int(time.time()))
            written += len(news)

    def note_latest(_: lmdb.Transaction, meta: Meta) -> None:
        meta.shelves[family].census.latest_answer = max(each.shelves[family].census.latest_answer for each in metas)

    if written:
        target.change(note_latest)
    return written, np.concatenate(overruled)


def _copy(
    source: Store, target: Store, snapshot: Snapshot, older: Snapshot | None, overruled: tuple[Array, ...]
) -> None:
    """Add a snapshot under the next number, in place of an older copy from when it was still running."""
    hosts = VANTAGES[: len(snapshot.parts) * snapshot.vantage]

    def edit(txn: lmdb.Transaction, meta: Meta) -> None:
        if older:
            older.erase(txn)
        meta.snapshots = number = meta.snapshots + 1
        msgspec.structs.replace(snapshot, number=number).write(txn)
        for family in FAMILIES:
            view = View(source, snapshot.number, family)
            keys = overruled[family]["key"]
            others = overruled[family][among(keys, view.keys)[0] & ~among(keys, view.former["key"])[0]]
            snapshots.extend(txn, OWN_IDS, number, family, np.concatenate([view.former, others]))
            for kind, item in {EDGES: EDGE[family], **dict.fromkeys((MEMBERS, *hosts), KEY[family])}.items():
                for block in snapshots.blocks(source, kind, snapshot.number, family):
                    snapshots.extend(txn, kind, number, family, np.frombuffer(block, item))

    target.change(edit)
