"""A torrent as one line of JSON: the form of `dump`, `search --json` and `import`."""

import datetime
import time
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from storage.torrents.catalog import Entry
from storage.torrents.links import parse_hash
from storage.torrents.record import MAX_FILES, MAX_SIZE, MAX_TEXT, Torrent, heat_of, safe_paths

Count = Annotated[int, Meta(ge=0)]
Moment = datetime.datetime | int | None


class File(msgspec.Struct, gc=False):
    path: str
    size: Count


class Line(msgspec.Struct):
    infohash: str
    name: str
    files: Annotated[list[File], Meta(max_length=MAX_FILES)]
    first_seen: Moment = None
    last_seen: Moment = None
    popularity: Annotated[float, Meta(ge=0, le=1e15)] | None = None
    seeders: Count | None = None
    leechers: Count | None = None
    scraped_at: Moment = None
    infohash_v2: Annotated[str, Meta(pattern="^[0-9A-Fa-f]{64}$")] | None = None
    raw_names: list[bytes] | None = None


_LINE = msgspec.json.Decoder(Line, strict=False)


def stamp(seconds: int | None) -> str | None:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)) if seconds else None


def as_dict(entry: Entry) -> dict[str, Any]:
    torrent = entry.torrent()
    return {
        "infohash": entry.infohash.hex(),
        "name": entry.name,
        "size": entry.size,
        "file_count": entry.file_count,
        "files": list(map(File, torrent.paths, torrent.sizes)),
        "first_seen": stamp(entry.first_seen),
        "last_seen": stamp(entry.last_seen),
        "popularity": entry.popularity,
        "magnet": entry.magnet,
        "seeders": entry.seeders,
        "leechers": entry.leechers,
        "scraped_at": stamp(entry.scraped_at),
        "infohash_v2": entry.v2.hex() or None,
        "raw_names": torrent.raw or None,
    }


def as_json(entry: Entry) -> bytes:
    """Without a line end. JSON leaves C1 controls as they are, but a terminal would obey them."""
    line = msgspec.json.encode(as_dict(entry))
    if b"\xc2" in line:
        for code in range(0x80, 0xA0):
            line = line.replace(chr(code).encode(), b"\\u%04x" % code)
    return line


def _seconds(moment: Moment) -> int:
    if isinstance(moment, datetime.datetime):
        moment = int(moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp())
    if not 0 <= (moment or 0) < 1 << 32:
        raise ValueError("a time is not from 1970 to 2106")
    return moment or 0


def from_json(text: str, now: float) -> Torrent:
    """Raises ValueError, with the cause."""
    line = _LINE.decode(text)
    if not (infohash := parse_hash(digits := line.infohash.strip())) or not any(infohash):
        raise ValueError(f"{line.infohash[:80]!r} is not an infohash")
    paths, sizes = safe_paths([file.path for file in line.files]), [file.size for file in line.files]
    if sum(sizes) > MAX_SIZE or len(line.name) + sum(map(len, paths)) > MAX_TEXT:
        raise ValueError(f"its files add up to 2^63 bytes, or its names to {MAX_TEXT >> 20} MiB")
    v2 = bytes.fromhex(line.infohash_v2 or (digits if len(digits) == 64 else ""))
    first, last, scraped = (_seconds(moment) for moment in (line.first_seen, line.last_seen, line.scraped_at))
    heat = 0.0 if line.popularity is None else heat_of(line.popularity, now)
    swarm = (0, 0, 0)
    if scraped and line.seeders is not None and line.leechers is not None:
        swarm = min(line.seeders, 0xFFFF), min(line.leechers, 0xFFFF), scraped
    return Torrent(infohash, line.name, paths, sizes, v2, line.raw_names or [], first, last, heat, swarm)
