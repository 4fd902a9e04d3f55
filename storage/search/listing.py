"""Results for a terminal or a pipe."""

from typing import BinaryIO

from storage.search import display
from storage.search.finder import Found
from storage.search.marks import Marker
from storage.search.request import Search

FILES_SHOWN = 3


def write_json(found: Found, out: BinaryIO) -> None:
    from storage.torrents.exchange import as_json

    out.writelines(as_json(hit.entry) + b"\n" for hit in found.hits)


def write_text(found: Found, out: BinaryIO) -> None:
    marker = Marker(found.words)
    for entry, kind in found.hits:
        facts = [
            kind,
            display.size(entry.size),
            display.counted(entry.file_count, "file"),
            display.day(entry.first_seen),
        ]
        facts += [] if entry.popularity is None else [f"popularity {display.popularity(entry.popularity)}"]
        facts += [] if entry.seeders is None else [display.counted(entry.seeders, "seeder")]
        lines = [display.title(entry), ", ".join(facts)]
        if not marker.explains(entry.name):
            paths = entry.files()[0]
            matching = marker.files(paths, 1000, entry.name)[:FILES_SHOWN]
            lines += [f"has {display.shown(paths[index])}" for index in matching]
        out.write("\n  ".join([*lines, entry.magnet]).encode() + b"\n")


def summary(found: Found, search: Search, pending: int) -> str:
    text = f"{display.counted(found.total, 'torrent')} found"
    if 0 < len(found.hits) < found.total:
        text += f"; these are {search.offset + 1:,} to {search.offset + len(found.hits):,}"
    return f"{text}." + f" The newest {pending:,} are not indexed yet." * bool(pending)
