"""The folders in DATA/search. A rebuild gets a new one, so that the old one can answer meanwhile."""

import contextlib
import os
from pathlib import Path

import msgspec

from storage.torrents.catalog import FILE_NAME, Catalog

FOLDER_NAME = "search"
_RECORD = "progress.json"


class Progress(msgspec.Struct):
    """What an edition is sure to hold. It is written after each commit, so the index may be ahead of it."""

    version: str
    identity: bytes  # of the catalog
    change: int  # the cursor in its feed of changes
    number: int = 0
    infohash: bytes = b""  # of that number's torrent
    complete: bool = False  # once it has caught up for the first time

    def fits(self, catalog: Catalog) -> bool:
        """Whether its numbers mean the same torrents. They may not in a catalog restored from a backup."""
        entry = catalog.entry(self.number)
        same = entry.infohash == self.infohash if entry else self.number <= catalog.last_number
        return same and self.identity == catalog.identity and self.change <= catalog.changes().cursor

    def write(self, edition: Path) -> None:
        draft = edition / f"{_RECORD}.new"
        with draft.open("wb") as file:
            file.write(msgspec.json.encode(self))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(edition / _RECORD)


def catalog_inode(folder: Path) -> int | None:
    """It changes when the catalog is deleted or replaced, which one that is open never notices."""
    with contextlib.suppress(OSError):
        return (folder / FILE_NAME).stat().st_ino
    return None


def folder_of(catalog: Catalog) -> Path:
    return catalog.path.with_name(FOLDER_NAME)


def editions(catalog: Catalog) -> dict[Path, Progress]:
    """Those that fit the catalog, the newest first."""
    found = {}
    with contextlib.suppress(OSError):
        for edition in sorted(folder_of(catalog).iterdir(), reverse=True):
            with contextlib.suppress(OSError, ValueError):
                found[edition] = msgspec.json.decode((edition / _RECORD).read_bytes(), type=Progress)
    return {edition: progress for edition, progress in found.items() if progress.fits(catalog)}
