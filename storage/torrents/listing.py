"""Writes the torrents, or every hash, as CSV, JSON Lines or Parquet."""

import time
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa

from storage import export
from storage.columns import FOREIGN, TIME, Column
from storage.compiled import Array
from storage.torrents.catalog import Catalog, Entry
from storage.torrents.exchange import as_dict, as_json
from storage.torrents.record import HALF_LIFE, MAX_ATTEMPTS, Setback, Source, State
from storage.torrents.sightings import hashes_in
from storage.torrents.table import all_rows

SLICE_FILES = 200_000
SWARM = {"seeders": pa.int32(), "leechers": pa.int32(), "scraped_at": TIME}
SEEN = {"first_seen": TIME, "last_seen": TIME, "popularity": pa.float64()}
TORRENTS = {
    "infohash": pa.string(),
    "name": FOREIGN,
    "size": pa.int64(),
    "file_count": pa.int32(),
    "files": pa.list_(pa.struct({"path": pa.string(), "size": pa.int64()})),
    **SEEN,
    "magnet": pa.string(),
    **SWARM,
    "infohash_v2": pa.string(),
}
HASHES = {
    **dict.fromkeys(("infohash", "state", "source"), pa.string()),
    **SEEN,
    **SWARM,
    "attempts": pa.int32(),
    "failure": pa.string(),
}


def write_torrents(catalog: Catalog, since: float, until: float, form: str, out: BinaryIO) -> None:
    entries = (entry for entry in catalog.entries() if entry.last_seen >= since and entry.first_seen <= until)
    if form == "jsonl":
        out.writelines(as_json(entry) + b"\n" for entry in entries)
    else:
        types = TORRENTS | ({"files": FOREIGN} if form == "csv" else {})
        export.write((types, (_torrent_columns(batch, types) for batch in _batches(entries))), form, out)


def _batches(entries: Iterator[Entry]) -> Iterator[list[dict[str, Any]]]:
    batch, files = [], 0
    for entry in entries:
        batch.append(as_dict(entry))
        files += entry.file_count + 10
        if files >= SLICE_FILES:
            yield batch
            batch, files = [], 0
    if batch:
        yield batch


def _torrent_columns(batch: list[dict[str, Any]], types: dict[str, Any]) -> list[Column]:
    for row in batch:
        files = row["files"]
        row["files"] = msgspec.json.encode(files) if types["files"] == FOREIGN else msgspec.to_builtins(files)
    return [
        pa.array([row[name] for row in batch], pa.string() if kind == TIME else kind).cast(kind)
        for name, kind in types.items()
    ]


def write_hashes(catalog: Catalog, since: float, until: float, form: str, out: BinaryIO) -> None:
    chosen = (rows[(rows["last_seen"] >= since) & (rows["first_seen"] <= until)] for rows in all_rows(catalog))
    export.write((HASHES, (_hash_columns(rows) for rows in chosen if len(rows))), form, out)


def _hash_columns(rows: Array) -> list[Column]:
    def named(names: list[str | None], codes: Array) -> Column:
        return pa.array(names, pa.string()).take(codes.astype(np.int64))

    def number(values: Array, kind: Any, known: Array | None = None) -> Column:
        return pa.array(values.astype(np.int64), mask=None if known is None else known == 0).cast(kind)

    waiting = rows["state"] == State.WAITING
    states = np.where(waiting & (rows["attempts"] >= MAX_ATTEMPTS), len(State), rows["state"])
    popularity = np.exp2(rows["heat"].astype(float) - time.time() / HALF_LIFE).round(2)
    return [
        pa.array([infohash.hex() for infohash in hashes_in(rows)], pa.string()),
        named([*(state.name.lower() for state in State), "failed"], states),
        named([source.name.lower() for source in Source], rows["source"]),
        number(rows["first_seen"], TIME),
        number(np.maximum(rows["first_seen"], rows["last_seen"]), TIME),
        pa.array(popularity, mask=rows["heat"] == 0),
        *(number(rows[name], kind, rows["scraped_at"]) for name, kind in SWARM.items()),
        number(rows["attempts"], pa.int32()),
        named([None, *(setback.name.lower() for setback in Setback)], rows["failure"] * waiting),
    ]
