"""A torrent on its way into the store, and the states of a hash."""

import math
import re
from enum import IntEnum

import msgspec

MAX_FILES = 1_000_000
MAX_TEXT = 64 << 20  # of a torrent's name and paths together
MAX_SIZE = (1 << 63) - 1
MAX_ATTEMPTS = 4
HALF_LIFE = 7 * 86400  # of a sighting's weight


class State(IntEnum):
    WAITING = 0
    STORED = 1
    PRIVATE = 2
    INVALID = 3  # the bytes match the hash, but are no torrent
    FILTERED = 4


class Source(IntEnum):
    """The best way in which a hash was seen."""

    IMPORTED = 0
    OVERHEARD = 1  # in get_peers, where many are invented
    SAMPLED = 2
    ANNOUNCED = 3
    REQUESTED = 4


class Setback(IntEnum):
    """Why an attempt at a hash failed. A later one got further."""

    NO_PEERS = 1
    UNREACHABLE = 2
    STALLED = 3
    REFUSED = 4  # the peer hung up, lacks the metadata, or will not give it
    BAD_DATA = 5


class Torrent(msgspec.Struct, array_like=True):
    infohash: bytes  # the v1 hash, or else the first 20 bytes of the v2 hash
    name: str
    paths: list[str]
    sizes: list[int]
    v2: bytes = b""  # the whole SHA-256
    raw: list[bytes] = []  # the name and the paths as they came, unless that is their UTF-8
    first_seen: int = 0  # 0 for now
    last_seen: int = 0
    heat: float = 0.0
    swarm: tuple[int, int, int] = (0, 0, 0)  # seeders, leechers, and when that was

    @property
    def hashes(self) -> list[bytes]:
        return hashes_of(self.infohash, self.v2)


def hashes_of(infohash: bytes, v2: bytes) -> list[bytes]:
    """The keys under which the DHT knows a torrent."""
    return [infohash, v2[:20]] if v2 and v2[:20] != infohash else [infohash]


def safe_paths(paths: list[str]) -> list[str]:
    """Without the parts that could lead out of a folder."""
    whole = "/".join(["", *paths, ""])
    if not any(odd in whole for odd in ("//", "/./", "/../", "\\")):
        return paths
    kept = ([part for part in re.split(r"[/\\]", path) if part not in ("", ".", "..")] for path in paths)
    return ["/".join(parts) or "_" for parts in kept]


def heat_of(popularity: float, when: float) -> float:
    """Popularity on a scale that time does not change: its log2, as it would have been in 1970."""
    return math.log2(max(popularity, 1e-6)) + when / HALF_LIFE


def popularity_of(heat: float, now: float) -> float | None:
    return round(2 ** min(heat - now / HALF_LIFE, 60), 2) if heat else None
