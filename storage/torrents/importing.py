"""Reads .torrent files and JSON Lines into the store."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from io import BufferedReader, TextIOWrapper
from pathlib import Path

from storage.output import printable
from storage.torrents import metainfo
from storage.torrents.curator import BATCH, Curator
from storage.torrents.exchange import from_json
from storage.torrents.record import State, Torrent

MAX_BYTES = 256 << 20  # of a .torrent file, or of a line
BATCH_FILES = 500_000
SHOWN_ERRORS = 50
log = logging.getLogger("dhtsweep")


class Import:
    """What cannot be read is named and counted, and everything else goes in."""

    def __init__(self, curator: Curator) -> None:
        self.curator = curator
        self.counts: Counter[str] = Counter()

    def run(self, paths: Iterable[Path]) -> None:
        batch, files = list[Torrent](), 0
        for torrent in (torrent for path in paths for torrent in self._read(path)):
            batch.append(torrent)
            files += len(torrent.paths)
            if len(batch) == BATCH or files > BATCH_FILES:
                self.counts.update(self.curator.add(batch))
                batch, files = [], 0
        self.counts.update(self.curator.add(batch))

    def _read(self, path: Path) -> Iterator[Torrent]:
        try:
            if path.is_dir():
                for inside in sorted(path.rglob("*.[tT][oO][rR][rR][eE][nN][tT]")):
                    yield from self._read(inside) if inside.is_file() else ()
                return
            with path.open("rb") as file:
                start = file.peek(2)
                bencoded = path.suffix.lower() == ".torrent" or (start[:1] == b"d" and start[1:2].isdigit())
                yield from self._metainfo(path, file) if bencoded else self._lines(path, file)
        except OSError as error:
            self._complain(f"{path} cannot be read: {error.strerror}")

    def _metainfo(self, path: Path, file: BufferedReader) -> Iterator[Torrent]:
        try:
            if len(data := file.read(MAX_BYTES)) == MAX_BYTES:
                raise metainfo.Refused(f"it has {MAX_BYTES >> 20} MiB or more")
            yield metainfo.parse(metainfo.info_of(data))
        except metainfo.Refused as refusal:
            if refusal.state == State.PRIVATE:
                self.counts["private"] += 1
            else:
                self._complain(f"{path} is not a torrent: {refusal}")

    def _lines(self, path: Path, file: BufferedReader) -> Iterator[Torrent]:
        now, text = time.time(), TextIOWrapper(file, "utf-8-sig", "surrogateescape")
        for number, line in enumerate(iter(lambda: text.readline(MAX_BYTES), ""), 1):
            if len(line) == MAX_BYTES or "\0" in line:
                cause = "is not UTF-8 text" if "\0" in line else f"has a line of {MAX_BYTES >> 20} MiB or more"
                return self._complain(f"{path} {cause}. Import takes .torrent files and JSON Lines")
            try:
                yield from [from_json(line, now)] if line.strip() else ()
            except (ValueError, RecursionError) as error:
                self._complain(f"{path}, line {number}: {error}")

    def _complain(self, message: str) -> None:
        self.counts["unreadable"] += 1
        if self.counts["unreadable"] <= SHOWN_ERRORS:
            log.warning("%s.", printable(message))
