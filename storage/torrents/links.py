"""Infohashes and magnet links as people write them, one by one or in files."""

import base64
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote

from storage.errors import UsageError

MAX_LINKS = 5_000_000  # in one file
MAX_LINE = 1 << 20
MAX_NAME = 300  # characters of a name in a magnet link
FORMS = "an infohash (40 or 64 hex digits, or 32 of base32) or a magnet link"
CELL = re.compile(r"magnet:\?(?:(?![,;]magnet:)[^\s\"<>])+|[^\s,;|\"']+", re.IGNORECASE)
HASH = re.compile(r"(?:urn:bt[im]h:)?(?:([0-9a-f]{40}|(?:1220)?[0-9a-f]{64})|([a-z2-7]{32}))", re.IGNORECASE | re.ASCII)
NEARLY_A_HASH = re.compile(r"[0-9a-f]{16}|[0-9a-z]{30}|magnet:|^\W*\d\.\d+e\+\d", re.IGNORECASE)


class Link(NamedTuple):
    hashes: tuple[bytes, ...]  # of 20 bytes each; a hybrid's magnet link has two
    peers: tuple[str, ...] = ()  # HOST:PORT


def parse_hash(text: str) -> bytes | None:
    if not (match := HASH.fullmatch(text)):
        return None
    return bytes.fromhex(match[1])[-32:][:20] if match[1] else base64.b32decode(match[2], casefold=True)


def parse_link(text: str) -> Link | None:
    text = text.strip()
    if not text.lower().startswith("magnet:?"):
        return Link((infohash,)) if (infohash := parse_hash(text)) else None
    fields = [(key.lower().removeprefix("amp;"), value) for key, value in parse_qsl(text[8:])]
    topics = (re.split("[,;]", value)[0].strip() for key, value in fields if key.partition(".")[0] == "xt")
    hashes = tuple(dict.fromkeys(filter(None, map(parse_hash, topics))))
    return Link(hashes[:2], tuple(value for key, value in fields if key == "x.pe")) if hashes else None


def magnet(infohash: bytes, v2: bytes, name: str) -> str:
    fields = [f"xt=urn:btih:{infohash.hex()}"] if infohash != v2[:20] else []
    fields += [f"xt=urn:btmh:1220{v2.hex()}"] if v2 else []
    fields += [f"dn={quote(name[:MAX_NAME], safe='')}"] if name else []
    return "magnet:?" + "&".join(fields)


def _on_line(line: str) -> list[Link]:
    """A line of nothing but links gives them all. In a table, the first one stands for the row."""
    links = [parse_link(cell) for cell in CELL.findall(line)]
    found = list(filter(None, links))
    return found if len(found) == len(links) else found[:1]


def _read_file(path: Path) -> Iterator[Link]:
    count, words = 0, ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
            if "\0" in line:
                raise UsageError(f"{path} is not UTF-8 text. Unpack it, or save it as UTF-8.")
            if len(line) == MAX_LINE or count >= MAX_LINKS:
                raise UsageError(f"{path} is past the limits: {MAX_LINKS:,} hashes, in lines under 1 MiB.")
            if line.lstrip().startswith(("#", "//")) or not CELL.search(line):
                continue
            if not (links := _on_line(line)):
                words = f"{path}, line {number}: {line.strip()[:80]!r} is not {FORMS}."
                if count or NEARLY_A_HASH.search(line):  # titles may stand above the list
                    raise UsageError(words)
            count += len(links)
            yield from links
    if words and not count:
        raise UsageError(words)


def read_links(entries: Iterable[str]) -> Iterator[Link]:
    """Each entry is a hash, a magnet link, or a file of them; `-` is standard input."""
    for entry in entries:
        if link := parse_link(entry):
            yield link
            continue
        try:
            yield from _read_file(Path("/dev/stdin" if entry == "-" else entry).expanduser())
        except OSError as error:
            problem = f"is neither {FORMS}, nor a file that can be read: {error.strerror}"
            raise UsageError(f"{entry[:200]!r} {problem}.") from None
