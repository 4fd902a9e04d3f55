"""Builds dashboard.json with Grafana's own SDK. Run it after a change: `make dashboard`."""

from pathlib import Path

from grafana_foundation_sdk.builders import dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import BigValueTextMode, DataSourceRef
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    Threshold,
    ThresholdsMode,
    VariableRefresh,
)

SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
TARGET = 10_000_000
Panel = stat.Panel | timeseries.Panel


def series(name: str, labels: str = "") -> str:
    return f'dhtsweep_{name}{{instance=~"$instance"{"," if labels else ""}{labels}}}'


def total(name: str, by: str = "") -> str:
    return f"sum by ({by}) ({series(name)})"


def rate(name: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({series(name)}[$__rate_interval]))"


def _fill(panel: Panel, title: str, unit: str, about: str, queries: dict[str, str]) -> Panel:
    panel.title(title).description(about).unit(unit).datasource(SOURCE).min(0)
    for letter, (legend, query) in zip("ABCDEF", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().datasource(SOURCE).expr(query).legend_format(legend).ref_id(letter))
    return panel


def figure(title: str, unit: str, goal: float | None, about: str, queries: dict[str, str]) -> Panel:
    """A number that is green once it reaches its goal."""
    steps = [Threshold(color="orange"), Threshold(value=goal, color="green")] if goal else [Threshold(color="blue")]
    panel = stat.Panel().span(6).height(6).text_mode(BigValueTextMode.VALUE_AND_NAME)
    panel.thresholds(dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
    return _fill(panel, title, unit, about, queries)


def chart(title: str, unit: str, about: str, queries: dict[str, str], span: int = 8) -> Panel:
    return _fill(timeseries.Panel().span(span).height(8), title, unit, about, queries)


def rows() -> dict[str, list[Panel]]:
    new, goal = rate("new_nodes_total", "kind"), f"max({series('target_nodes_per_day')})"
    day, projected = total("last_day_nodes", "kind"), total("projected_nodes_per_day", "kind")
    kinds = "Mentioned nodes were named by another node; responsive ones have replied."
    round_trips = {
        f"{share:.0%}": f"histogram_quantile({share}, {rate('rtt_seconds_bucket', 'le')})" for share in (0.5, 0.9, 0.99)
    }
    traffic = {name: rate(f"{name}_total") for name in ("queries", "replies", "timeouts", "send_errors")}
    shares = {"answered": f"{rate('replies_total')} / {rate('queries_total')}", "lost": f"max({series('loss_ratio')})"}
    flush = f"{rate('flush_seconds_sum')} / {rate('flush_seconds_count')}"
    stock = {"torrents": total("stored_torrents"), "infohashes": total("stored_infohashes")}
    stock["{{state}}"] = total("torrent_jobs", "state")
    sent = {"{{host}}": rate("host_queries_total", "host"), "total": rate("queries_total")}
    lost = {"{{host}}": f"max by (host) ({series('host_loss_ratio')})"}
    causes = {"{{host}} {{cause}}": f"{total('host_limited_by', 'host, cause')} > 0"}
    by_kind, by_process = "{{kind}}", "{{process}}"
    return {
        "Am I on course for 10 million nodes a day?": [
            figure("New nodes a second (115.7 needed)", "short", TARGET / 86400, kinds, {by_kind: new}),
            figure("Unique nodes in 24 hours (target 10 million)", "short", TARGET, kinds, {by_kind: day}),
            figure("Projected nodes a day", "short", TARGET, "At the last minute's pace.", {by_kind: projected}),
            figure(
                "Sweep progress", "percentunit", None, "Estimated.", {"done": f"min({series('sweep_progress_ratio')})"}
            ),
            chart("New nodes a second", "short", kinds, {by_kind: new, "needed": f"{goal} / 86400"}, 12),
            chart("Unique nodes in 24 hours", "short", kinds, {by_kind: day, "target": goal}, 12),
        ],
        "Network": [
            chart("Traffic", "pps", "Packets a second.", traffic),
            chart("Reply share", "percentunit", "About half of all addresses never answer.", shares),
            chart("Round trips", "s", "Quantiles over all replies.", round_trips),
            chart("What limits the rate", "none", "1 marks the cause.", {"{{cause}}": total("limited_by", "cause")}),
            chart("Drops by reason", "short", "A second.", {"{{reason}}": rate("drops_total", "reason")}),
            chart("This sweep", "short", kinds, {"{{family}} {{kind}}": total("sweep_nodes", "family, kind")}),
        ],
        "Hosts": [
            chart("Queries by host", "pps", "Without --cluster, the one host is called local.", sent, 6),
            chart("Loss by host", "percentunit", "Of queries to live nodes.", lost, 6),
            chart("What limits each host", "none", "1 marks the cause.", causes, 6),
            chart("Hosts", "short", "By what they are doing.", {"{{state}}": total("host_state", "state")}, 6),
        ],
        "Torrents": [
            chart(
                "Funnel",
                "short",
                "Hashes a second that reach each stage.",
                {"{{stage}}": rate("torrent_funnel_total", "stage")},
                6,
            ),
            chart(
                "Not stored, by reason", "short", "A second.", {"{{reason}}": rate("torrent_losses_total", "reason")}, 6
            ),
            chart("Torrent traffic", "short", "A second.", {by_kind: rate("torrent_traffic_total", "kind")}, 6),
            chart("Stored torrents", "short", "Needs --torrents.", stock, 6),
        ],
        "Processes": [
            chart("Load", "percentunit", "Of one core.", {by_process: rate("cpu_seconds_total", "process")}, 6),
            chart(
                "Memory", "bytes", "Shared pages count in each.", {by_process: total("resident_bytes", "process")}, 6
            ),
            chart("Queues", "short", "Items waiting.", {"{{queue}}": total("queue_depth", "queue")}, 6),
            chart("Restarts", "short", "Since the crawl began.", {by_process: total("restarts_total", "process")}, 6),
        ],
        "Storage": [
            chart("Stored nodes", "short", kinds, {"{{family}} {{kind}}": total("stored_nodes", "family, kind")}),
            chart(
                "Disk", "bytes", "Free counts the quota.", {"store": total("store_bytes"), "free": total("free_bytes")}
            ),
            chart("Flush time", "s", "The mean of a commit.", {"commit": flush}),
        ],
    }


def build() -> str:
    instance = dashboard.QueryVariable("instance").label("Crawler").datasource(SOURCE).multi(True).include_all(True)
    instance.query("label_values(dhtsweep_target_nodes_per_day, instance)").all_value(".*")
    board = dashboard.Dashboard("dhtsweep").uid("dhtsweep").time("now-6h", "now").refresh("10s")
    board.tooltip(DashboardCursorSync.CROSSHAIR)
    board.with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    board.with_variable(instance.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED))
    for number, (title, panels) in enumerate(rows().items(), 1):
        board.with_row(dashboard.Row(title).id(100 * number))
        for place, panel in enumerate(panels, 1):
            board.with_panel(panel.id(100 * number + place))
    return JSONEncoder(sort_keys=True, indent=1).encode(board.build()) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("dashboard.json").write_text(build())
