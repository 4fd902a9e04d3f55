"""A torrent's facts as people read them, on a page, in a feed or in a terminal."""

import time

from storage.output import printable
from storage.torrents.catalog import Entry

MAX_SHOWN = 1000  # characters of a name or a path


def shown(text: str) -> str:
    return printable(text if len(text) <= MAX_SHOWN else f"{text[: MAX_SHOWN // 2]}…{text[-MAX_SHOWN // 2 :]}")


def title(entry: Entry) -> str:
    return shown(entry.name).strip() or entry.infohash.hex()


def size(count: float) -> str:
    units = ["B", "kB", "MB", "GB", "TB", "PB", "EB"]
    while count >= 999.5:
        count, units = count / 1000, units[1:]
    return f"{count:.3g} {units[0]}"


def popularity(sightings: float) -> str:
    return f"{sightings:,.0f}" if sightings >= 10 else f"{sightings:.2g}" if sightings else "under 0.01"


def day(seconds: int) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(seconds))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
