"""Shows a crawl: a live display in a terminal, log lines elsewhere, and the closing summary."""

import contextlib
import logging
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

from engine.counters import DROPS, Count
from engine.torrents.messages import STAGES, Funnel
from engine.watch.figures import TARGET_A_DAY, Figures, HostFigures, TorrentFigures, Watcher
from storage.compiled import Array
from storage.rows import FAMILY_NAMES
from storage.snapshots import Snapshot, describe

LOG_SECONDS = (5, 60)  # between lines: in the first minute, and after
log = logging.getLogger("dhtsweep")


def _lines(now: Figures) -> dict[str, str]:
    stored = now.stored.sum(axis=0)
    drops = [f"{reason.name.lower()} {count:,}" for reason in DROPS if (count := now.totals[:, reason].sum())]
    return {
        f"Sweep {now.sweep_number}": _progress(now),
        "New": f"{now.new_a_second[0]:,.0f} mentioned/s, {now.new_a_second[1]:,.0f} responsive/s",
        "A day": f"{now.projected[0]:,.0f} mentioned, {now.projected[1]:,.0f} responsive; target {TARGET_A_DAY:,}",
        "Queries": _queries(now),
        "Rate": _rate(now),
        "Store": f"{stored[0]:,} mentioned, {stored[1]:,} responsive, {now.store_bytes / 1e6:,.1f} MB",
        "Drops": ", ".join(drops) or "none",
        **({"Torrents": _funnel(now.torrents)} if now.torrents else {}),
        **{f"Host {name}": _host(host) for name, host in now.hosts.items()},
    }


def _progress(now: Figures) -> str:
    mentioned, responsive = now.sweep[:, [Count.MENTIONED, Count.RESPONSIVE]].sum(axis=0)
    return f"{now.progress:.0%}, {mentioned:,} mentioned, {responsive:,} responsive, {now.queues['backlog']:,} to ask"


def _queries(now: Figures) -> str:
    queries, replies = now.per_second[[Count.QUERIES, Count.REPLIES]]
    return f"{queries:,.0f}/s, {min(1, replies / queries) if queries else 0:.0%} answered"


def _rate(now: Figures) -> str:
    return (f"limit {now.rate_limit:,.0f}/s, " if 0 < now.rate_limit < math.inf else "") + now.advice


def _host(host: HostFigures) -> str:
    if not (now := host.figures) or host.state != "sweeping":
        return host.state
    return f"zone {host.zone or 'all'} at {now.progress:.0%}, {_queries(now)}, {_rate(now)}"


def _funnel(now: TorrentFigures) -> str:
    stages = ", ".join(f"{now.funnel[stage]:,} {stage.name.lower().replace('_', ' ')}" for stage in STAGES)
    sent = f"{now.funnel[Funnel.LOOKUP_QUERIES]:,} lookup queries, {now.funnel[Funnel.DIALS]:,} dials"
    return f"{stages}; {sent}; {now.stored:,} in the store"


@contextlib.contextmanager
def watched(watcher: Watcher) -> Iterator[Callable[[], None]]:
    """Serves the metrics, and gives a function to call often, which shows the figures once a second."""
    if watcher.settings.metrics != "off":
        from engine.watch.metrics import serve_metrics

        serve_metrics(watcher.settings.metrics, watcher)
    with _display() as show:
        yield lambda: show(watcher.take()) if watcher.due else None


@contextlib.contextmanager
def _display() -> Iterator[Callable[[Figures], None]]:
    if sys.stderr.isatty():
        with _live() as show:
            yield show
        return
    logged = 0.0

    def write_line(now: Figures) -> None:
        nonlocal logged
        if now.seconds >= logged + LOG_SECONDS[now.seconds > 60]:
            logged = now.seconds
            log.info("%s", " | ".join(f"{name}: {text}" for name, text in _lines(now).items()))

    yield write_line


@contextlib.contextmanager
def _live() -> Iterator[Callable[[Figures], None]]:
    from rich.console import Console
    from rich.live import Live
    from rich.table import Table
    from rich.text import Text

    def show(now: Figures) -> None:
        grid = Table.grid(padding=(0, 2))
        for name, text in _lines(now).items():
            grid.add_row(Text(name, "bold"), Text(text))
        live.update(grid, refresh=True)

    handlers = log.handlers
    with Live(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False) as live:
        log.handlers = [logging.StreamHandler(sys.stderr)]  # now a proxy that prints above the display
        try:
            yield show
        finally:
            log.handlers = handlers


def summarize(best: Snapshot | None, best_counts: Array, now: Figures) -> dict[str, Any]:
    """Node counts and the estimate are those of the run's best sweep."""
    totals = now.totals.sum(axis=0).tolist()
    guess = best.estimate if best else None
    return {
        "mentioned": best.mentioned if best else 0,
        "responsive": best.responsive if best else 0,
        "queries": totals[Count.QUERIES],
        "seconds": round(now.seconds, 2),
        "estimated_size": guess.size if guess else None,
        "estimated_size_interval": [guess.low, guess.high] if guess else None,
        "estimated_coverage": guess.coverage if guess else None,
        "snapshot": best.number if best else None,
        "complete": bool(best and best.complete),
        "description": describe(best) if best else "No node answered.",
        "sweeps": now.sweeps_done,
        "replies": totals[Count.REPLIES],
        "timeouts": totals[Count.TIMEOUTS],
        "loss": round(now.loss, 4),
        "families": {
            name: {"mentioned": int(counts[Count.MENTIONED]), "responsive": int(counts[Count.RESPONSIVE])}
            for name, counts in zip(FAMILY_NAMES, best_counts, strict=True)
        },
        "new_mentioned": int(now.new[:, 0].sum()),
        "new_responsive": int(now.new[:, 1].sum()),
        "stored_mentioned": int(now.stored[:, 0].sum()),
        "stored_responsive": int(now.stored[:, 1].sum()),
        "drops": {reason.name.lower(): totals[reason] for reason in DROPS},
        "cpu_seconds": {name: round(use[0], 2) for name, use in now.usage.items()},
    } | ({"torrents": torrent_summary(now.torrents)} if now.torrents else {})


def torrent_summary(now: TorrentFigures) -> dict[str, int]:
    funnel = {count.name.lower(): int(now.funnel[count]) for count in Funnel}
    return funnel | {"torrents_in_store": now.stored, "infohashes_in_store": now.hashes}


def closing_words(summary: dict[str, Any]) -> str:
    torrents = (
        "\nTorrents: {stored:,} new of {tried:,} tried. "
        "The store has {torrents_in_store:,} torrents and {infohashes_in_store:,} infohashes."
    )
    return (
        "{state} after {seconds:,.1f} s and {queries:,} queries. {description}\n"
        "The store has {stored_mentioned:,} nodes ({stored_responsive:,} responsive), {new_mentioned:,} of them new."
    ).format(state="Done" if summary["complete"] else "Stopped", **summary) + (
        torrents.format(**summary["torrents"]) if "torrents" in summary else ""
    )
