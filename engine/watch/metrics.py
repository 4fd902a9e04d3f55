"""The figures as Prometheus metrics."""

import errno
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

from engine.counters import DROPS, Count
from engine.net.addresses import split_host_port
from engine.settings import METRICS
from engine.sweep.board import BINS_AN_OCTAVE
from engine.torrents.messages import LOSSES, STAGES, TRAFFIC, Funnel
from engine.watch.figures import HOST_STATES, KINDS, LIMITS, TARGET_A_DAY, HostFigures, TorrentFigures, Watcher
from storage.compiled import Array
from storage.errors import Failure
from storage.rows import FAMILY_NAMES

RTT_BINS = range(2 * BINS_AN_OCTAVE, 14 * BINS_AN_OCTAVE, BINS_AN_OCTAVE // 2)  # 4 ms to 12 s
log = logging.getLogger("dhtsweep")


def _metric(name: str, text: str, labels: str, values: Mapping[Any, Any] | float) -> Metric:
    """A counter if the name ends in _total, else a gauge."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = kind(f"dhtsweep_{name}", text, labels=labels.split())
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        metric.add_metric([key] if isinstance(key, str) else key, float(value))
    return metric


def _torrent_metrics(now: TorrentFigures) -> Iterator[Metric]:
    def named(counts: list[Funnel]) -> dict[str, int]:
        return {count.name.lower(): now.funnel[count] for count in counts}

    yield _metric("torrent_funnel_total", "Hashes that reached each stage.", "stage", named(STAGES))
    yield _metric("torrent_losses_total", "Attempts that stored no torrent.", "reason", named(LOSSES))
    yield _metric("torrent_traffic_total", "What finding torrents sent and heard.", "kind", named(TRAFFIC))
    yield _metric("stored_torrents", "Torrents in the store.", "", now.stored)
    yield _metric("stored_infohashes", "Hashes in the store.", "", now.hashes)
    yield _metric("torrent_jobs", "Hashes in hand.", "state", {"queued": now.queued, "in_progress": now.in_progress})


def _host_metrics(hosts: dict[str, HostFigures]) -> Iterator[Metric]:
    states = {(name, state): host.state == state for name, host in hosts.items() for state in HOST_STATES}
    yield _metric("host_state", "1 for what a host is doing.", "host state", states)
    running = {name: host.figures for name, host in hosts.items() if host.figures}
    for count, text in ((Count.QUERIES, "Queries sent."), (Count.REPLIES, "Valid replies.")):
        totals = {name: now.totals[:, count].sum() for name, now in running.items()}
        yield _metric(f"host_{count.name.lower()}_total", text, "host", totals)
    yield _metric("host_loss_ratio", "Share of queries lost.", "host", {n: now.loss for n, now in running.items()})
    yield _metric("host_rate_limit", "Queries a second.", "host", {n: now.rate_limit for n, now in running.items()})
    causes = {(name, cause): now.limit == cause for name, now in running.items() for cause in LIMITS}
    yield _metric("host_limited_by", "1 for what limits the rate.", "host cause", causes)


class _Collector(Collector):
    def __init__(self, observer: Watcher) -> None:
        self.observer = observer

    def collect(self) -> Iterator[Metric]:
        now = self.observer.latest

        def by_family(name: str, text: str, count: Count) -> Metric:
            return _metric(name, text, "family", dict(zip(FAMILY_NAMES, now.totals[:, count], strict=True)))

        def by_both(name: str, text: str, table: Array) -> Metric:
            cells = {(f, kind): table[i, k] for i, f in enumerate(FAMILY_NAMES) for k, kind in enumerate(KINDS)}
            return _metric(name, text, "family kind", cells)

        def by_kind(name: str, text: str, pair: Array) -> Metric:
            return _metric(name, text, "kind", dict(zip(KINDS, pair, strict=True)))

        yield by_both("new_nodes_total", "Nodes that the store did not have before.", now.new)
        yield by_both("stored_nodes", "Unique nodes in the store.", now.stored)
        yield by_both("last_day_nodes", "Unique nodes seen in the last 24 hours.", now.last_day)
        yield by_both("sweep_nodes", "Nodes in this sweep.", now.sweep[:, [Count.MENTIONED, Count.RESPONSIVE]])
        yield by_kind("new_nodes_per_second", "New nodes a second, over the last minute.", now.new_a_second)
        yield by_kind("projected_nodes_per_day", "Unique nodes a day, at the current pace.", now.projected)
        yield _metric("target_nodes_per_day", "The target.", "", TARGET_A_DAY)
        yield _metric("sweeps_total", "Sweeps that ran to their end.", "", now.sweeps_done)
        yield _metric("sweep_progress_ratio", "Estimated share of this sweep that is done.", "", now.progress)
        yield _metric("resting", "1 between one finished sweep and the next.", "", now.resting)
        yield by_family("queries_total", "Queries sent.", Count.QUERIES)
        yield by_family("replies_total", "Valid replies.", Count.REPLIES)
        yield by_family("error_replies_total", "KRPC errors in reply to our queries.", Count.ERROR_REPLIES)
        yield by_family("timeouts_total", "Queries with no reply in time.", Count.TIMEOUTS)
        yield by_family("send_errors_total", "Queries that the kernel refused to send.", Count.SEND_ERRORS)
        drops = {reason.name.lower(): now.totals[:, reason].sum() for reason in DROPS}
        yield _metric("drops_total", "Packets and contacts that were dropped.", "reason", drops)
        yield _metric("loss_ratio", "Share of queries to live nodes that is usually lost.", "", now.loss)
        yield _metric("rate_limit", "Queries a second that may be sent.", "", now.rate_limit)
        yield _metric("limited_by", "1 for what limits the rate.", "cause", {c: c == now.limit for c in LIMITS})
        yield _metric("queue_depth", "Items waiting.", "queue", now.queues)
        yield _metric("cpu_seconds_total", "CPU time.", "process", {n: use[0] for n, use in now.usage.items()})
        yield _metric("resident_bytes", "Resident memory.", "process", {n: use[1] for n, use in now.usage.items()})
        yield _metric("restarts_total", "Times that a worker was started again.", "process", now.restarts)
        yield _metric("store_bytes", "Size of the store.", "", now.store_bytes)
        yield _metric("free_bytes", "Room left for the store, on its disk and in its quota.", "", now.free_bytes)
        yield from _torrent_metrics(now.torrents) if now.torrents else ()
        yield from _host_metrics(now.hosts or {"local": HostFigures("idle" if now.resting else "sweeping", "", now)})
        yield SummaryMetricFamily("dhtsweep_flush_seconds", "Commits to the store.", now.flushes, now.flush_seconds)
        running = now.rtts.cumsum().tolist()
        buckets = [(f"{2 ** (edge / BINS_AN_OCTAVE) / 1000:.3g}", running[edge - 1]) for edge in RTT_BINS]
        seconds = now.totals[:, Count.RTT_TOTAL_MS].sum() / 1000
        yield HistogramMetricFamily("dhtsweep_rtt_seconds", "Round trips.", [*buckets, ("+Inf", running[-1])], seconds)


def serve_metrics(address: str, observer: Watcher) -> None:
    host, port = split_host_port(address)
    registry = CollectorRegistry()
    registry.register(_Collector(observer))
    try:
        start_http_server(port, host, registry)
    except OSError as error:
        message = f"cannot serve metrics on {address}: {error.strerror}. Give --metrics another HOST:PORT, or off."
        # A second crawl on the same host should not fail over a port that nobody asked for.
        if address != METRICS or error.errno != errno.EADDRINUSE:
            raise Failure(message) from None
        log.warning("Carrying on, but %s", message)
    else:
        log.info("Metrics: http://%s/metrics", address)
