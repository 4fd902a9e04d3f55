"""Answers searches from the newest state of the index. Every interface asks here, so all of them agree."""

import contextlib
from pathlib import Path
from typing import NamedTuple, Self

import tantivy

from storage.search.editions import Progress, editions
from storage.search.kinds import Kind, kinds_of
from storage.search.ranking import Ranker
from storage.search.request import Search
from storage.search.schema import open_index, untagged
from storage.search.words import Clause, Words, parse
from storage.torrents.catalog import Catalog, Entry
from storage.torrents.links import parse_link

BLOCK = 100


class Hit(NamedTuple):
    entry: Entry
    kind: Kind

    @classmethod
    def of(cls, entry: Entry) -> Self:
        return cls(entry, kinds_of(entry.name, *entry.files())[-1])


class Found(NamedTuple):
    total: int
    hits: list[Hit]
    words: Words = Words()
    by_hash: bool = False


class _View(NamedTuple):
    edition: Path
    progress: Progress
    opened: tantivy.Index
    ranker: Ranker


class Finder:
    """One thread may refresh it while others search."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self._floors = catalog, dict[tuple[str, str], int]()
        self._view: _View | None = None
        self.refresh()

    @property
    def complete(self) -> bool:
        return bool(self._view and self._view.progress.complete)

    @property
    def pending(self) -> int:
        """How many torrents cannot be found by their words yet."""
        return max(0, self.catalog.last_number - (self._view.progress.number if self._view else 0))

    def refresh(self) -> None:
        """A complete edition answers until another is complete, even once its files are deleted."""
        view = self._view
        for edition, progress in sorted(editions(self.catalog).items(), key=lambda item: not item[1].complete):
            same = view if view and view.edition == edition else None
            if view and ((same and view.progress == progress) or view.progress.complete > progress.complete):
                return
            with contextlib.suppress(ValueError, OSError):  # damaged or just removed; the indexer sees to both
                index = same.opened if same else open_index(edition)
                index.reload()
                self._view = _View(edition, progress, index, Ranker(index.searcher(), self._floors, self._name_of))
                return

    def search(self, search: Search, also: Clause = ()) -> Found:
        """`also` is a further clause, which the limits of a query do not apply to."""
        start, end = search.offset, search.offset + search.limit
        if link := parse_link(search.q):
            entries = list(filter(None, map(self.catalog.find, link.hashes)))[:1]
            if entries or ":" in search.q:  # a bare hash that is not known may be a word of a name
                return Found(len(entries), list(map(Hit.of, entries[start:end])), by_hash=True)
        words = parse(search.q)
        if not (view := self._view):
            return Found(0, [], words)
        if search.sort != "popularity":
            total, tags = view.ranker.rank(search, words, also, end)
            return Found(total, self._read(tags[start:]), words)
        # The index learns of popularity in steps. Fixed blocks are put in today's order, whatever the page size.
        total, tags = view.ranker.rank(search, words, also, -(-end // BLOCK) * BLOCK)
        hits = []
        for at in range(start - start % BLOCK, end, BLOCK):
            block = self._read(tags[at : at + BLOCK])
            block.sort(key=lambda hit: hit.entry.heat, reverse=search.order == "desc")
            hits += block[max(0, start - at) : end - at]
        return Found(total, hits, words)

    def _name_of(self, tag: int) -> str:
        return entry.name if (entry := self.catalog.entry(untagged(tag)[0])) else ""

    def _read(self, tags: list[int]) -> list[Hit]:
        """What the filter has removed is gone at once, before the index hears of it."""
        with self.catalog.env.begin() as txn:
            return [Hit(entry, kind) for n, kind in map(untagged, tags) if (entry := self.catalog.read(txn, n))]
