"""Keeps the index up to date with the catalog. One process at a time does so."""

import contextlib
import fcntl
import logging
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import tantivy

from storage.errors import Failure
from storage.search.editions import FOLDER_NAME, Progress, editions, folder_of
from storage.search.kinds import KINDS
from storage.search.queries import between, term
from storage.search.schema import VERSION, document, open_index
from storage.torrents.catalog import Catalog

HEAP_BYTES = 256_000_000
NEW_SECONDS, CHANGE_SECONDS = 4, 1  # of one commit, so that neither kind of work holds up the other
BULK, BULK_SECONDS = 200_000, 60  # far behind, larger commits save merging and disk
REPORT_SECONDS = 10
log = logging.getLogger("dhtsweep")


@contextlib.contextmanager
def turn(folder: Path) -> Iterator[bool]:
    """Whether this process may index. The lock lies outside the index, which may be deleted at any time."""
    with contextlib.ExitStack() as stack:
        try:
            fcntl.flock(stack.enter_context((folder / f"{FOLDER_NAME}.lock").open("ab")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            ours = True
        except BlockingIOError:
            ours = False
        except OSError as error:
            raise Failure(f"cannot keep a search index in {folder}: {error.strerror}.") from None
        yield ours


class Indexer:
    """Use it only during a `turn`."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self._reported = catalog, time.monotonic()
        self._edition: Path | None = None
        self._writer: tantivy.IndexWriter | None = None

    def step(self) -> bool:
        """Make one commit, if there is work. True if more is waiting."""
        try:
            if not self._edition or self._edition not in editions(self.catalog):
                self._resume()
            return self._advance()
        except (OSError, ValueError) as error:
            self._edition = self._writer = None
            raise Failure(f"cannot write the search index in {folder_of(self.catalog)}: {error}") from None

    def finish(self) -> None:
        """Let merges end. Without this nothing is lost, but they start again."""
        if self._writer:
            self._writer.wait_merging_threads()
        self._edition = self._writer = None

    def _resume(self) -> None:
        for edition, progress in editions(self.catalog).items():
            if progress.version == VERSION:
                with contextlib.suppress(ValueError):
                    return self._adopt(edition, open_index(edition), progress)
                log.warning("The search index is damaged, and is built again.")
                shutil.rmtree(edition)
        return self._begin()

    def _begin(self) -> None:
        taken = [int(path.name) for path in folder_of(self.catalog).glob("*") if path.name.isdecimal()]
        edition = folder_of(self.catalog) / str(max([time.time_ns(), *taken]) + 1)
        edition.mkdir(parents=True)
        progress = Progress(VERSION, self.catalog.identity, self.catalog.changes().cursor)
        self._adopt(edition, open_index(edition, new=True), progress)
        progress.write(edition)

    def _adopt(self, edition: Path, index: tantivy.Index, progress: Progress) -> None:
        self._edition, self._index, self._progress, self._writer = edition, index, progress, None
        self._changed: list[int] = []
        self._cursor = progress.change
        answering = next((path for path, found in editions(self.catalog).items() if found.complete), edition)
        self._tidy(edition, edition if progress.complete else answering)

    def _tidy(self, *kept: Path) -> None:
        for path in folder_of(self.catalog).iterdir():
            if path not in kept and path.name.isdecimal():
                shutil.rmtree(path, ignore_errors=True)

    def _advance(self) -> bool:
        if not self._changed:
            changed, self._cursor, whole = self.catalog.changes(self._progress.change)
            if not whole:
                self._begin()
                return True
            self._changed = [number for number in changed if number <= self._progress.number]
        progress, edition = self._progress, self._edition
        assert edition
        if progress.complete and progress.change == self._cursor and not self._is_behind():
            return False
        writer = self._writer = self._writer or self._open_writer()
        more = self._add_new(writer)
        self._apply_changes(writer)
        writer.commit()
        first = not more and not progress.complete
        progress.complete |= first
        progress.write(edition)
        if first:
            self._tidy(edition)
        return more or bool(self._changed)

    def _is_behind(self) -> bool:
        return self.catalog.last_number > self._progress.number

    def _open_writer(self) -> tantivy.IndexWriter:
        writer = self._index.writer(HEAP_BYTES, 1)
        unrecorded = between("tag", (self._progress.number + 1) * len(KINDS), None)
        writer.delete_documents_by_query(unrecorded)  # a crash may have come between a commit and its record
        return writer

    def _add_new(self, writer: tantivy.IndexWriter) -> bool:
        progress, last, start = self._progress, self.catalog.last_number, time.monotonic()
        deadline = start + (BULK_SECONDS if progress.number and last - progress.number > BULK else NEW_SECONDS)
        for entry in self.catalog.entries(progress.number):
            writer.add_document(document(entry))
            progress.number, progress.infohash = entry.number, entry.infohash
            if (now := time.monotonic()) > deadline:
                return True
            if now > self._reported + REPORT_SECONDS and last - entry.number > BULK // 10:
                self._reported = now
                log.info("Indexing: %s torrents to go.", f"{last - entry.number:,}")
        progress.number = max(progress.number, last)  # the last ones may have been removed
        return False

    def _apply_changes(self, writer: tantivy.IndexWriter) -> None:
        deadline = time.monotonic() + CHANGE_SECONDS
        while self._changed and time.monotonic() < deadline:
            number = self._changed.pop()
            writer.delete_documents_by_query(term("number", number))  # by term, it would be taken as signed
            if entry := self.catalog.entry(number):
                writer.add_document(document(entry))
        if not self._changed:
            self._progress.change = self._cursor
