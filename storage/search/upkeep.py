"""When the index is brought up to date: all the time for the site, and once for a search in the terminal."""

import contextlib
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from storage.errors import Failure
from storage.search.editions import catalog_inode
from storage.search.finder import Finder
from storage.search.indexer import Indexer, turn
from storage.torrents.catalog import Catalog

POLL_SECONDS = 2  # each commit makes a segment, which must later be merged
log = logging.getLogger("dhtsweep")


def follow(folder: Path) -> NoReturn:
    """The catalog may come and go, and the disk may fill up for a while."""
    complaint = ""
    while True:
        try:
            if inode := catalog_inode(folder):
                with turn(folder) as ours, Catalog(folder) as catalog:
                    indexer = Indexer(catalog)
                    while ours and catalog_inode(folder) == inode:
                        time.sleep(0 if indexer.step() else POLL_SECONDS)
                        complaint = ""
        except Failure as failure:
            if str(failure) != complaint:
                log.error("%s", complaint := str(failure))
        time.sleep(POLL_SECONDS)


@contextlib.contextmanager
def caught_up(catalog: Catalog) -> Iterator[Finder]:
    """If another process keeps the index, it is used as it is once it is complete."""
    waiting = False
    while True:
        with turn(catalog.path.parent) as ours:
            indexer = Indexer(catalog)
            while ours and indexer.step():
                pass
            finder = Finder(catalog)
            if ours or finder.complete:
                yield finder
                indexer.finish()
                return
        if not waiting:
            log.info("Waiting for another process to build the index.")
        waiting = True
        time.sleep(0.5)
