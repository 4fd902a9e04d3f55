"""Turns stored rows into Arrow columns."""

import binascii
import hashlib
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from storage.compiled import Array, Bytes, Words, kernel
from storage.errors import UsageError
from storage.geo import FIELDS, Locator
from storage.rows import HAS_ID, NO_RTT, RESPONSIVE, V4, id_bytes
from storage.selection import client_name

Column = Any
TIME = pa.timestamp("s", "UTC")
# Foreign text has the large type, which tells the writers that it needs escaping.
FOREIGN = pa.large_string()
NODES = {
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
LOCATED = NODES | dict.fromkeys(FIELDS, FOREIGN)
EDGES = {"source": pa.string(), "target": pa.string()}
KEY_BYTES = (16, 4096)


def read_key(path: Path) -> bytes:
    """Line ends do not count, so a key survives an editor."""
    advice = f"Make one with: openssl rand -hex 32 > {path}"
    try:
        with path.open("rb") as file:
            key = file.read(KEY_BYTES[1] + 1).removeprefix(b"\xef\xbb\xbf").strip()
    except OSError as error:
        raise UsageError(f"cannot read the key {path}: {error.strerror}. {advice}") from None
    if not KEY_BYTES[0] <= len(key) <= KEY_BYTES[1]:
        raise UsageError(f"a key has {KEY_BYTES[0]} to {KEY_BYTES[1]} bytes; a short one can be guessed. {advice}")
    return hashlib.blake2b(key, digest_size=32).digest()


def by_distinct(column: Column, spell: Callable[[Column], Any]) -> Column:
    """Spell each distinct value once."""
    encoded = column.dictionary_encode()
    return pa.array(spell(encoded.dictionary), pa.string()).take(encoded.indices)


def node_columns(rows: Array, family: int, locator: Locator, key: bytes | None) -> list[Column]:
    def numbers(field: str, missing: Array | None = None) -> Column:
        return pa.array(rows[field].astype(np.int32), mask=missing)

    def times(field: str) -> Column:
        return pa.array(rows[field].astype(np.int64)).view(TIME)

    ids, known = (
        _hex(_disguised(id_bytes(rows), key, b"id", 20) if key else id_bytes(rows)),
        rows["flags"] & HAS_ID != 0,
    )
    places = locator.locate(rows, family) if locator else {}
    return [
        ids if known.all() else pc.if_else(known, ids, None),
        ips(rows["host"], rows["low"], family, key),
        numbers("port"),
        pa.array(rows["flags"] & RESPONSIVE != 0),
        times("first_seen"),
        times("last_seen"),
        by_distinct(pa.array(rows["client"]), lambda found: [client_name(v) for v in found.to_pylist()]),
        numbers("rtt_ms", rows["rtt_ms"] == NO_RTT),
        numbers("degree"),
        *(pa.array(list(locator.names[f]), FOREIGN).take(pa.array(at, mask=at < 0)) for f, at in places.items()),
    ]


def endpoints(hosts: Array, lows: Array, ports: Array, family: int, key: bytes | None) -> Column:
    """`ip:port`, with an IPv6 address in brackets."""
    before, after = ("", ":") if family == V4 or key else ("[", "]:")
    return pc.binary_join_element_wise(
        before, ips(hosts, lows, family, key), after, pa.array(ports).cast(pa.string()), ""
    )


def ips(hosts: Array, lows: Array, family: int, key: bytes | None = None) -> Column:
    if family == V4 and not key:
        offsets, text = np.zeros(len(hosts) + 1, np.uint32), np.empty(16 * len(hosts), np.uint8)
        _spell_ipv4(hosts.copy(), offsets, text)
        return _strings(offsets, text)
    packed = hosts.astype(">u4")[:, None] if family == V4 else np.stack([hosts, lows], axis=1).astype(">i8")
    if key:
        return _hex(_disguised(packed.view(np.uint8), key, b"ip", 12))
    return pa.array([socket.inet_ntop(socket.AF_INET6, ip) for ip in packed.view("V16").ravel().tolist()], pa.string())


def _disguised(values: Array, key: bytes, purpose: bytes, size: int) -> Array:
    """A keyed BLAKE2b of each row of bytes."""
    keyed, digests = hashlib.blake2b(key=key, person=purpose, digest_size=size), []
    for value in values.view(f"V{values.shape[1]}").ravel().tolist():
        hasher = keyed.copy()
        hasher.update(value)
        digests.append(hasher.digest())
    return np.frombuffer(b"".join(digests), np.uint8).reshape(-1, size)


def _strings(offsets: Array, text: Any) -> Column:
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(text)])


def _hex(values: Array) -> Column:
    return _strings(np.arange(len(values) + 1, dtype=np.int32) * 2 * values.shape[1], binascii.hexlify(values.data))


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
