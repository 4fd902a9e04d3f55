"""Writes the stored nodes as CSV, JSON Lines or Parquet, a slice at a time."""

import json
import socket
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from storage.compiled import Array, Bytes, Words, kernel
from storage.output import result_file
from storage.rows import FAMILIES, FAMILY_NAMES, HAS_ID, NO_RTT, RESPONSIVE, V4, selected
from storage.store import Store

TIME = pa.timestamp("s", "UTC")
SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "ip": pa.string(),
        "port": pa.int32(),
        "responsive": pa.bool_(),
        "first_seen": TIME,
        "last_seen": TIME,
        "client": pa.string(),
        "rtt_ms": pa.int32(),
        "degree": pa.int32(),
    }
)
Column = Any


def batches(store: Store, responsive_only: bool, families: Iterable[int] = FAMILIES) -> Iterator[pa.RecordBatch]:
    for family in families:
        for rows in store.slices(family):
            wanted = selected(rows, rows["flags"] & RESPONSIVE != 0) if responsive_only else rows
            if len(wanted):
                yield _batch(wanted, family)


def client_name(version: int) -> str | None:
    """`LT 2.1` for the bytes L, T, 2, 1. Anything but two letters or digits is shown in hex."""
    raw = version.to_bytes(4, "little")
    if not version:
        return None
    return f"{raw[:2].decode()} {raw[2]}.{raw[3]}" if raw[:1].isalpha() and raw[:2].isalnum() else f"x{raw.hex()}"


def write_csv(source: Iterable[pa.RecordBatch], out: BinaryIO) -> None:
    out.write(",".join(SCHEMA.names).encode() + b"\n")
    # No value can hold a comma or a quote, and Arrow would refuse one.
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none", batch_size=8192)
    for batch in source:
        pyarrow.csv.write_csv(pa.record_batch([_time_as_text(c) for c in batch.columns], SCHEMA.names), out, options)


def write_jsonl(source: Iterable[pa.RecordBatch], out: BinaryIO) -> None:
    for batch in source:
        pieces: list[Column] = []
        for name, column in zip(SCHEMA.names, map(_time_as_text, batch.columns), strict=True):
            quote = pc.if_else(column.is_valid(), '"', "") if column.null_count else '"'
            key = f"{',' if pieces else '{'}{json.dumps(name)}:"
            pieces += [key, quote, column, quote] if column.type == pa.string() else [key, column.cast(pa.string())]
        options = pc.JoinOptions(null_handling="replace", null_replacement="null")
        lines: Column = pc.binary_join_element_wise(*pieces, "}\n", "", options=options)
        _, offsets, text = lines.buffers()
        out.write(text[: np.frombuffer(offsets, np.int32)[len(lines)]])


def write_parquet(source: Iterable[pa.RecordBatch], out: BinaryIO) -> None:
    repeating = [name for name in SCHEMA.names if name not in ("id", "ip", "port")]
    with pyarrow.parquet.ParquetWriter(out, SCHEMA, use_dictionary=repeating, write_statistics=False) as writer:
        for batch in source:
            writer.write_batch(batch)


WRITERS: dict[str, Callable[[Iterable[pa.RecordBatch], BinaryIO], None]] = {
    "csv": write_csv,
    "jsonl": write_jsonl,
    "parquet": write_parquet,
}


def dump(folder: Path, output: Path | None, form: str, responsive_only: bool, family: str | None) -> None:
    families = [FAMILY_NAMES.index(family)] if family else FAMILIES
    with Store(folder) as store, result_file(output, store.path) as out:
        WRITERS[form](batches(store, responsive_only, families), out)


def _batch(rows: Array, family: int) -> pa.RecordBatch:
    def numbers(field: str, missing: Array | None = None) -> Column:
        return pa.array(rows[field].astype(np.int32), mask=missing)

    def times(field: str) -> Column:
        return pa.array(rows[field].astype(np.int64)).view(TIME)

    columns = [
        _ids(rows),
        _dotted(rows) if family == V4 else _colons(rows),
        numbers("port"),
        pa.array(rows["flags"] & RESPONSIVE != 0),
        times("first_seen"),
        times("last_seen"),
        _by_distinct(pa.array(rows["client"]), lambda found: [client_name(v) for v in found.to_pylist()]),
        numbers("rtt_ms", rows["rtt_ms"] == NO_RTT),
        numbers("degree"),
    ]
    return pa.record_batch(columns, schema=SCHEMA)


def _by_distinct(column: Column, spell: Callable[[Column], Any]) -> Column:
    """Spell each distinct value once."""
    encoded = column.dictionary_encode()
    return pa.array(spell(encoded.dictionary), pa.string()).take(encoded.indices)


def _time_as_text(column: Column) -> Column:
    if column.type != TIME:
        return column
    return _by_distinct(column, lambda found: np.datetime_as_string(found.to_numpy(), "s", "UTC"))


def _strings(offsets: Array, text: Any) -> Column:
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(text)])


def _ids(rows: Array) -> Column:
    raw = np.ndarray(len(rows), "V20", rows.view(np.uint8), rows.dtype.fields["id0"][1], rows.strides)  # type: ignore[index]
    ids = _strings(np.arange(len(rows) + 1, dtype=np.int32) * 40, raw.copy().data.hex().encode())
    known = rows["flags"] & HAS_ID != 0
    return ids if known.all() else pc.if_else(known, ids, None)


@kernel
def _spell_ipv4(hosts: Words, offsets: Words, text: Bytes) -> None:
    at = 0
    for i in range(len(hosts)):
        for shift in range(24, -8, -8):
            octet = hosts[i] >> shift & 255
            text[at] = 48 + octet // 100
            at += octet >= 100
            text[at] = 48 + octet // 10 % 10
            at += octet >= 10
            text[at], text[at + 1] = 48 + octet % 10, 46
            at += 2 if shift else 1
        offsets[i + 1] = at


def _dotted(rows: Array) -> Column:
    offsets, text = np.zeros(len(rows) + 1, np.uint32), np.empty(16 * len(rows), np.uint8)
    _spell_ipv4(np.ascontiguousarray(rows["host"]).copy(), offsets, text)
    return _strings(offsets, text)


def _colons(rows: Array) -> Column:
    packed = np.stack([rows["host"], rows["low"]], axis=1).astype(">i8").view("V16").ravel()
    return pa.array([socket.inet_ntop(socket.AF_INET6, address) for address in packed.tolist()])
