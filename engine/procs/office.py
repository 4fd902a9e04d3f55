"""The indexer at work: it follows the phases of the crawl and says how far it is. The caller brings the messages."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from engine.settings import Settings
from engine.torrents.commons import RUNNING, STOPPING
from engine.torrents.indexer import Indexer
from engine.torrents.messages import Tips
from storage.compiled import Array
from storage.errors import Failure
from storage.torrents.curator import Curator
from storage.torrents.rules import Rules

QUIET_SECONDS = 0.4  # after which the pipes are taken to be empty
log = logging.getLogger("dhtsweep")


class Office:
    def __init__(self, settings: Settings, rules: Rules, counts: Array, signals: Any, once: bool) -> None:
        self.curator = Curator(Path(settings.data), rules, settings.quota_mb * 10**6, at_once=False)
        self.indexer, self.signals = Indexer(self.curator, counts, once), signals
        self._phase, self._heard_at = RUNNING, 0.0

    def reload(self, reread: Callable[[], Settings]) -> None:
        try:
            self.indexer.set_rules(reread().rules())
        except Failure as failure:
            log.warning("The filter stays as it was: %s", failure)

    def hear(self, tips: Tips) -> None:
        self.indexer.hear(tips)
        self._heard_at = time.monotonic()

    def work(self) -> bool:
        """Do one short step; False if there was nothing to do."""
        indexer, curator, signals = self.indexer, self.curator, self.signals
        if signals["phase"] != self._phase:
            self._phase, self._heard_at, indexer.hurried = int(signals["phase"]), time.monotonic(), True
        if self._phase == STOPPING:
            indexer.commit()
        busy = indexer.work()
        signals["torrents"], signals["hashes"] = curator.count, curator.hash_count
        signals["queued"], signals["in_progress"] = indexer.queued, indexer.in_progress
        signals["bytes"] = curator.path.stat().st_size
        quiet = time.monotonic() > self._heard_at + QUIET_SECONDS
        if quiet and (indexer.idle or (self._phase == STOPPING and indexer.written)):
            signals["reached"] = self._phase
        return busy
