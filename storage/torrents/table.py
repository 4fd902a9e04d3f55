"""Reads and writes rows of the table of hashes, many at a time."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import lmdb
import numpy as np
import zstandard

from storage.compiled import Array
from storage.torrents.catalog import Catalog
from storage.torrents.sightings import HASH, hashes_in, joined, keys_of

SLICE_ROWS = 1 << 14


def get_rows(catalog: Catalog, txn: lmdb.Transaction, hashes: list[bytes]) -> Array:
    """Those that exist."""
    return _rows(txn.cursor(catalog.hashes).getmulti(hashes))


def put_rows(catalog: Catalog, txn: lmdb.Transaction, rows: Array) -> None:
    """As strings, the rows lose the zeros at their end: most have few marks."""
    values = np.ndarray(len(rows), f"S{HASH.itemsize - 20}", rows, 20, (HASH.itemsize,)) if len(rows) else rows
    txn.cursor(catalog.hashes).putmulti(list(zip(hashes_in(rows), values.tolist(), strict=True)))


def slice_after(catalog: Catalog, after: bytes, count: int = SLICE_ROWS) -> Array:
    with catalog.env.begin() as txn:
        cursor = txn.cursor(catalog.hashes)
        return _rows(list(islice(cursor, count)) if cursor.set_range(after + b"\0") else [])


def journal_rows(catalog: Catalog) -> tuple[list[bytes], Array]:
    """The journal's keys, and its rows joined."""
    with catalog.env.begin() as txn:
        blocks = {bytes(key): zstandard.decompress(block) for key, block in txn.cursor(catalog.journal)}
    return list(blocks), joined(np.frombuffer(b"".join(blocks.values()), HASH))


def all_rows(catalog: Catalog) -> Iterator[Array]:
    """Every hash once, in order, with what the journal adds."""
    waiting, after = journal_rows(catalog)[1], b""
    while len(rows := slice_after(catalog, after)):
        after = hashes_in(rows[-1:])[0]
        end = keys_of(waiting).searchsorted(after, "right")
        yield joined(rows, waiting[:end])
        waiting = waiting[end:]
    if len(waiting):
        yield waiting


def _rows(pairs: list[Any]) -> Array:
    return np.array(list(map(b"".join, pairs)), f"S{HASH.itemsize}").view(HASH)
