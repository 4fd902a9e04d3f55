"""The torrent store: opening it, its format, and reading torrents while others write."""

import os
import struct
import threading
import time
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import lmdb
import msgspec
import zstandard

from storage.errors import Failure
from storage.torrents.links import magnet
from storage.torrents.record import State, Torrent, hashes_of, popularity_of
from storage.torrents.rules import Rules

FORMAT = 1
FILE_NAME = "torrents.lmdb"
MAP_SIZE = 1 << 37  # address space only, of which a small ARM board has four times as much
TABLES = (b"meta", b"torrents", b"hashes", b"journal", b"changes", b"rests")
_STANDING = struct.Struct("<IIIfIHHB")  # how a row of `hashes` begins
NUMBER = struct.Struct(">I")
READ_AHEAD = 500  # torrents in one transaction


class Body(msgspec.Struct, array_like=True):
    """What never changes of a torrent."""

    infohash: bytes
    v2: bytes
    name: str
    size: int
    file_count: int
    packed: bytes  # paths and raw names, as MessagePack in zstd
    planes: bytes  # of the sizes


_BODY = msgspec.msgpack.Decoder(Body)
_FILES = msgspec.msgpack.Decoder(tuple[list[str], list[bytes]])


def planes_of(sizes: list[int]) -> bytes:
    """All their lowest bytes, then the next, without the zeros at the end. zstd would take half as much again."""
    whole = array("Q", sizes).tobytes()
    return b"".join([whole[byte::8] for byte in range(8)]).rstrip(b"\0")


def _sizes_in(planes: bytes, count: int) -> list[int]:
    whole = bytearray(8 * count)
    for byte, start in enumerate(range(0, len(planes), count or 1)):
        whole[byte::8] = planes[start : start + count].ljust(count, b"\0")
    return array("Q", whole).tolist()


def standing_in(row: bytes | memoryview) -> tuple[Any, ...]:
    """From `number` to `state`. A row is stored without the zeros at its end."""
    return _STANDING.unpack_from(bytes(row).ljust(_STANDING.size, b"\0"))


class _Unpacker(threading.local):
    """Making a context takes longer than using it, and threads cannot share one."""

    def __init__(self) -> None:
        self.context = zstandard.ZstdDecompressor()


_ZSTD = _Unpacker()


class Entry(Body):
    """A stored torrent. What is unknown is None."""

    number: int
    first_seen: int
    last_seen: int
    heat: float
    scraped_at: int | None
    seeders: int | None
    leechers: int | None

    @property
    def popularity(self) -> float | None:
        return popularity_of(self.heat, time.time())

    @property
    def magnet(self) -> str:
        return magnet(self.infohash, self.v2, self.name)

    def files(self) -> tuple[list[str], list[int]]:
        """Paths and sizes."""
        return _FILES.decode(_ZSTD.context.decompress(self.packed))[0], _sizes_in(self.planes, self.file_count)

    def torrent(self) -> Torrent:
        paths, raw = _FILES.decode(_ZSTD.context.decompress(self.packed))
        sizes = _sizes_in(self.planes, self.file_count)
        seen, swarm = (self.first_seen, self.last_seen), (self.seeders or 0, self.leechers or 0, self.scraped_at or 0)
        return Torrent(self.infohash, self.name, paths, sizes, self.v2, raw, *seen, self.heat, swarm)


class Changes(NamedTuple):
    numbers: list[int]
    cursor: int
    whole: bool  # False if some have been forgotten


class Catalog:
    """A process opens it once, and closes it before it forks. Several processes may write."""

    def __init__(self, folder: Path, writable: bool = False) -> None:
        self.path = folder / FILE_NAME
        try:
            if not self.path.is_file():
                if not writable:
                    raise Failure(f"there are no torrents in {folder}. Crawl with --torrents, or name another --data.")
                create(folder)
            lock = writable or os.access(f"{self.path}-lock", os.W_OK) or os.access(folder, os.W_OK)
            self.env = _open(self.path, readonly=not writable, lock=lock)
            self.meta = self.env.open_db(b"meta", create=False)
            if (version := self.fact(b"format")) != b"%d" % FORMAT:
                self.env.close()
                raise Failure(f"{self.path} has format {version.decode()}; this version reads {FORMAT}. Upgrade.")
            tables = [self.env.open_db(name, create=False) for name in TABLES[1:]]
        except (lmdb.Error, OSError) as error:
            raise Failure(f"cannot open {self.path}: {error}") from None
        self.torrents, self.hashes, self.journal, self.change_log, self.rests = tables
        self.identity = self.fact(b"identity")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.env.close()

    def fact(self, key: bytes) -> bytes:
        with self.env.begin(self.meta) as txn:
            return bytes(txn.get(key) or b"")

    @property
    def count(self) -> int:
        with self.env.begin() as txn:
            return int(txn.stat(self.torrents)["entries"])

    @property
    def hash_count(self) -> int:
        with self.env.begin() as txn:
            return int(txn.stat(self.hashes)["entries"])

    @property
    def last_number(self) -> int:
        return int(self.fact(b"last number") or 0)

    def standing(self, infohash: bytes) -> tuple[State | None, int]:
        """A hash's state, and the number of its torrent."""
        with self.env.begin(self.hashes) as txn:
            row = txn.get(infohash)
        number, *_, state = standing_in(row) if row is not None else (0, None)
        return None if state is None else State(state), number

    def find(self, infohash: bytes) -> Entry | None:
        """By either of its hashes, as 20 bytes."""
        return self.entry(self.standing(infohash)[1])

    def entry(self, number: int) -> Entry | None:
        with self.env.begin() as txn:
            return self.read(txn, number)

    def read(self, txn: lmdb.Transaction, number: int) -> Entry | None:
        value = txn.get(NUMBER.pack(number), db=self.torrents)
        return self._entry(txn, number, value) if value else None

    def entries(self, after: int = 0) -> Iterator[Entry]:
        """In the order stored. No transaction stays open while the caller works."""
        while True:
            batch = []
            with self.env.begin() as txn:
                cursor = txn.cursor(self.torrents)
                for key, value in cursor if cursor.set_range(NUMBER.pack(after + 1)) else ():
                    after = int.from_bytes(key)
                    batch.append(self._entry(txn, after, value))
                    if len(batch) == READ_AHEAD:
                        break
            yield from batch
            if len(batch) < READ_AHEAD:
                return

    def changes(self, after: int | None = None) -> Changes:
        """Torrents that were removed or whose first sighting or heat moved, since a cursor; without one, none."""
        with self.env.begin() as txn:
            cursor = txn.cursor(self.change_log)
            last = int.from_bytes(cursor.key()) if cursor.last() else 0
            if after is None or not cursor.set_range((after + 1).to_bytes(8)):
                return Changes([], last, True)
            whole = int.from_bytes(cursor.key()) == after + 1
            blocks = b"".join(cursor.iternext(keys=False))
        return Changes(sorted({number for (number,) in NUMBER.iter_unpack(blocks)}), last, whole)

    def obeys(self, rules: Rules) -> bool:
        """Whether everything stored has passed these rules."""
        hashes_done = not rules.hashes or bool(self.fact(rules.hash_key))
        return hashes_done and int(self.fact(rules.text_key) or 0) == self.last_number

    def _entry(self, txn: lmdb.Transaction, number: int, value: bytes | memoryview) -> Entry:
        body = _BODY.decode(value)
        rows = (txn.get(infohash, db=self.hashes) for infohash in hashes_of(body.infohash, body.v2))
        standings = [standing_in(row) for row in rows if row]
        _, first, last, heat, *swarm, _ = standings[0]
        for _, other_first, other_last, other_heat, *other_swarm, _ in standings[1:]:
            first, last, heat = min(first, other_first), max(last, other_last), max(heat, other_heat)
            swarm = max(swarm, other_swarm)
        fields: tuple[Any, ...] = (
            *msgspec.structs.astuple(body),
            number,
            first,
            last,
            heat,
            *(swarm if swarm[0] else [None] * 3),
        )
        return Entry(*fields)


def open_filtered(folder: Path, rules: Rules) -> Catalog:
    """For reading, once whatever a new rule matches has been removed."""
    catalog = Catalog(folder)
    if catalog.obeys(rules):
        return catalog
    catalog.env.close()
    from storage.torrents.curator import Curator

    return Curator(folder, rules)


def create(folder: Path) -> None:
    """Build the store under another name, so that a crash or a rival never leaves half of one."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"{FILE_NAME}.{os.getpid()}"
    try:
        with _open(draft, readonly=False, lock=False) as env:
            meta, *_ = [env.open_db(name) for name in TABLES]
            with env.begin(meta, write=True) as txn:
                txn.put(b"format", b"%d" % FORMAT)
                txn.put(b"identity", os.urandom(16))
        os.link(draft, folder / FILE_NAME)
    except FileExistsError:
        pass
    finally:
        draft.unlink(missing_ok=True)


def _open(path: Path, readonly: bool, lock: bool) -> lmdb.Environment:
    limits: dict[str, Any] = {"map_size": MAP_SIZE, "max_dbs": len(TABLES), "max_readers": 512}
    return lmdb.open(str(path), subdir=False, readonly=readonly, lock=lock, mode=0o644, readahead=False, **limits)
