"""Writes down how attempts ended."""

import time

import numpy as np

from engine.torrents.messages import Funnel, Outcome
from storage.compiled import Array
from storage.errors import Failure
from storage.torrents.curator import Curator, Verdict, saved_path
from storage.torrents.record import Setback, State
from storage.torrents.sightings import rows_for


def store_torrents(curator: Curator, outcomes: list[Outcome], counts: Array) -> None:
    """Afterwards each outcome's state is the hash's."""
    fetched = [(outcome, outcome.torrent) for outcome in outcomes if outcome.torrent]
    verdicts = curator.add([torrent for _, torrent in fetched]) if fetched else []
    counts[Funnel.STORED] += verdicts.count(Verdict.STORED)
    for (outcome, torrent), verdict in zip(fetched, verdicts, strict=True):
        if verdict == Verdict.FILTERED:
            outcome.state = State.FILTERED
        elif outcome.info:
            _save(curator, torrent.infohash, outcome.info)
    states = np.bincount([outcome.state for outcome in outcomes], minlength=len(State))
    setbacks = np.bincount([outcome.setback for outcome in outcomes], minlength=len(Setback) + 1)
    counts[Funnel.TRIED] += states[1:].sum() + setbacks[1:].sum()
    counts[Funnel.WITH_PEERS] += states[1:].sum() + setbacks[Setback.UNREACHABLE :].sum()
    counts[Funnel.CONNECTED] += states[1:].sum() + setbacks[Setback.STALLED :].sum()
    counts[Funnel.FETCHED] += states[1:].sum()
    for state in (State.FILTERED, State.PRIVATE, State.INVALID):
        counts[Funnel[state.name]] += states[state]
    for setback in Setback:
        counts[Funnel[setback.name]] += setbacks[setback]


def rows_of(outcomes: list[Outcome], attempts: list[int]) -> Array:
    """`attempts` are those made before. One at which nobody could be asked does not count."""
    rows, now = rows_for([outcome.infohash for outcome in outcomes]), int(time.time())
    rows["first_seen"] = rows["tried_at"] = now
    rows["failure"] = [outcome.setback for outcome in outcomes]
    rows["attempts"] = np.minimum(np.array(attempts) + (rows["failure"] > 0), 255)
    rows["state"] = [outcome.state if outcome.state in (State.PRIVATE, State.INVALID) else 0 for outcome in outcomes]
    rows["scraped_at"] = [now if outcome.swarm else 0 for outcome in outcomes]
    rows["seeders"], rows["leechers"] = zip(*(outcome.swarm or (0, 0) for outcome in outcomes), strict=True)
    return rows


def _save(curator: Curator, infohash: bytes, info: bytes) -> None:
    path = saved_path(curator.path.parent, infohash)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".new").write_bytes(b"d4:info%be" % info)
        path.with_suffix(".new").rename(path)
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror}.") from None
