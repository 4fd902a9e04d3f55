"""A torrent's facts as people read them, on a page, in a feed or in a terminal."""

import re
import time

from storage.torrents.catalog import Entry

MAX_SHOWN = 1000  # characters of a name or a path
# Controls, what turns the direction of the text around it, and what XML cannot hold.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    return text if text.isprintable() else _UNSAFE.sub("\ufffd", text)


def shortened(text: str) -> str:
    return text if len(text) <= MAX_SHOWN else f"{text[: MAX_SHOWN // 2]}…{text[-MAX_SHOWN // 2 :]}"


def title(entry: Entry) -> str:
    return printable(shortened(entry.name.strip())) or entry.infohash.hex()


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
