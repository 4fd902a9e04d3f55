"""The data folder as the site sees it. The torrents may be missing, appear, or be replaced."""

import contextlib
import logging
import threading
import time
from pathlib import Path

import msgspec

from storage import snapshots
from storage.errors import Failure
from storage.search.editions import catalog_inode
from storage.search.finder import Finder, Found, Hit
from storage.search.request import Search
from storage.search.words import Clause
from storage.store import Store
from storage.torrents.catalog import Catalog
from storage.torrents.links import parse_hash

REFRESH_SECONDS = 0.25
log = logging.getLogger("dhtsweep")


class Status(msgspec.Struct):
    """Times are seconds since 1970. What is unknown is null."""

    torrents: int = 0
    pending: int = 0
    new_last_hour: int = 0
    new_last_day: int = 0
    infohashes: int = 0
    nodes_mentioned: int | None = None
    nodes_responsive: int | None = None
    latest_reply: int | None = None
    sweeps: int | None = None
    estimated_size: int | None = None
    simulated: bool = False


class Source:
    def __init__(self, folder: Path) -> None:
        self.folder, self._nodes_lock = folder, threading.Lock()
        self._finder: Finder | None = None
        self._inode: int | None = None

    @property
    def count(self) -> int:
        return finder.catalog.count if (finder := self._finder) else 0

    @property
    def pending(self) -> int:
        return finder.pending if (finder := self._finder) else 0

    def refresh(self) -> None:
        if (inode := catalog_inode(self.folder)) != self._inode:
            old, self._finder, self._inode = self._finder, None, inode
            if old:
                time.sleep(REFRESH_SECONDS)  # for the searches under way
                old.catalog.env.close()
            try:
                self._finder = Finder(Catalog(self.folder)) if inode else None
            except Failure as failure:
                log.error("%s", failure)
        elif self._finder:
            self._finder.refresh()

    def follow(self, patience: float) -> None:
        """Refresh from now on. First give the index a moment, so that a small store is whole from the start."""

        def forever() -> None:
            while True:
                time.sleep(REFRESH_SECONDS)
                self.refresh()

        self.refresh()
        threading.Thread(target=forever, daemon=True).start()
        deadline = time.monotonic() + patience
        while self.pending and time.monotonic() < deadline:
            time.sleep(0.05)

    def search(self, search: Search, also: Clause = ()) -> Found:
        return finder.search(search, also) if (finder := self._finder) else Found(0, [])

    def torrent(self, text: str) -> Hit | None:
        finder, infohash = self._finder, parse_hash(text)
        entry = finder.catalog.find(infohash) if finder and infohash else None
        return Hit.of(entry) if entry else None

    def status(self) -> Status:
        hour, day = (self.search(Search(since=int(time.time()) - age, limit=1)).total for age in (3600, 86400))
        status = Status(
            self.count, self.pending, hour, day, finder.catalog.hash_count if (finder := self._finder) else 0
        )
        with self._nodes_lock, contextlib.suppress(Failure), Store(self.folder) as store:
            meta, latest = store.meta(), snapshots.listed(store, 2)
            counts = [shelf.census for shelf in meta.shelves]
            status.nodes_mentioned, status.nodes_responsive = (sum(each.total[i] for each in counts) for i in (0, 1))
            status.latest_reply = max(each.latest_answer for each in counts) or None
            status.sweeps, status.simulated = meta.snapshots, meta.simulated
            status.estimated_size = next((each.estimate.size for each in reversed(latest) if each.estimate), None)
        return status
