"""Writes nodes or edges as CSV, JSON Lines or Parquet, a slice at a time."""

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, BinaryIO, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from storage import snapshots
from storage.columns import EDGES, FOREIGN, LOCATED, NODES, TIME, Column, by_distinct, endpoints, node_columns
from storage.errors import UsageError
from storage.geo import Locator
from storage.output import printable
from storage.selection import Selection
from storage.store import Store

AHEAD = 2  # slices being turned into text while the next is read
Table = tuple[dict[str, Any], Iterable[list[Column]]]  # the columns' names and types, and slices of them
T = TypeVar("T")


def nodes(store: Store, selection: Selection, locator: Locator, key: bytes | None) -> Table:
    slices = (node_columns(rows, family, locator, key) for family, rows in selection.rows(store, locator))
    return LOCATED if locator else NODES, slices


def edges(store: Store, number: int | None, families: Iterable[int], key: bytes | None) -> Table:
    """Those of a snapshot, or of the latest one that has any."""
    candidates = snapshots.listed(store) if number is None else [snapshots.numbered(store, number)]
    recorded = [snapshot.number for snapshot in candidates if snapshot.settings["edges"]]
    if not recorded:
        problem = "no snapshot has edges" if number is None else f"snapshot {number} has no edges"
        raise UsageError(f"{problem}. Crawl with --edges.")

    def slices() -> Iterator[list[Column]]:
        for family in families:
            for block in snapshots.blocks(store, snapshots.EDGES, recorded[-1], family):
                links = np.frombuffer(block, snapshots.EDGE[family])
                ends = ([links[f"{end}_{part}"] for part in ("host", "low", "port")] for end in EDGES)
                yield [endpoints(hosts, lows, ports, family, key) for hosts, lows, ports in ends]

    return EDGES, slices()


def write(table: Table, form: str, out: BinaryIO) -> None:
    types, slices = table
    if form == "parquet":
        repeating = [name for name in types if name not in ("id", "ip", "port", *EDGES)]
        schema = pa.schema(types)
        with pyarrow.parquet.ParquetWriter(out, schema, use_dictionary=repeating, write_statistics=False) as writer:
            deque(_overlapped(lambda columns: writer.write_batch(pa.record_batch(columns, schema)), slices, 1), 0)
        return
    if form == "csv":
        out.write(",".join(types).encode() + b"\n")
    spellers: dict[str, Callable[[list[Column]], Any]] = {
        "csv": lambda columns: _separated(columns, ","),
        "edgelist": lambda columns: _separated(columns, " "),
        "jsonl": lambda columns: _json_lines(list(types), columns),
    }
    out.writelines(_overlapped(spellers[form], slices, AHEAD))


def _overlapped(work: Callable[[list[Column]], T], slices: Iterable[list[Column]], threads: int) -> Iterator[T]:
    """Arrow lets go of the interpreter, so this uses further cores."""
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[T]] = deque()
        for columns in slices:
            running.append(pool.submit(work, columns))
            if len(running) > threads:
                yield running.popleft().result()
        for future in running:
            yield future.result()


def _text(column: Column, escape: Callable[[str], str]) -> Column:
    if column.type == TIME:
        return by_distinct(column, lambda found: np.datetime_as_string(found.to_numpy(), "s", "UTC"))
    if column.type == FOREIGN:
        return by_distinct(column, lambda found: [escape(text) for text in found.to_pylist()])
    return column.cast(pa.string())


def _lines(pieces: list[Column], separator: str, null: str) -> Any:
    lines = pc.binary_join_element_wise(*pieces, separator, null_handling="replace", null_replacement=null)
    _, offsets, text = lines.buffers()
    return text[: np.frombuffer(offsets, np.int32)[len(lines)]]


def _csv_field(text: str) -> str:
    """Quoted, and never a formula to a spreadsheet or a command to a terminal."""
    text = printable(text).strip().replace('"', '""')
    return f'"\'{text}"' if text.startswith(("=", "+", "-", "@")) else f'"{text}"'


def _separated(columns: list[Column], separator: str) -> Any:
    *fields, last = (_text(column, _csv_field) for column in columns)
    return _lines([*fields, pc.binary_join_element_wise(last.fill_null(""), "\n", "")], separator, "")


def _json_lines(names: list[str], columns: list[Column]) -> Any:
    pieces: list[Column] = []
    before = "{"
    for name, column in zip(names, columns, strict=True):
        text, quote = _text(column, json.dumps), '"' if column.type in (pa.string(), TIME) else ""
        if quote and column.null_count:
            text, quote = pc.binary_join_element_wise(quote, text, quote, ""), ""
        pieces += [f'{before}"{name}":{quote}', text]
        before = f"{quote},"
    return _lines([*pieces, before[:-1] + "}\n"], "", "null")
