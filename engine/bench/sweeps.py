"""Scores a crawler's command on the simulated network."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engine.bench.measure import measure
from engine.sim.scenario import Scenario
from engine.sim.server import Simulation
from storage.errors import Failure

CRAWLER = [sys.executable, str(Path(__file__).parents[2] / "crawler.py")]
MARKS = (0.5, 0.8, 0.99)


@dataclass
class Result:
    name: str
    figures: dict[str, Any]
    curve: list[tuple[float, float, float]] = field(default_factory=list)  # seconds, queries a node, coverage


def own_command(folder: Path, procs: int, *more: str) -> list[str]:
    options = f"--once --json --metrics off --procs {procs} --bootstrap {{bootstrap}}".split()
    return [*CRAWLER, *options, "--data", str(folder), *more]


def score(
    name: str, command: list[str], network: Simulation, scenario: Scenario, timeout: float, until: float = 2
) -> Result:
    """`{bootstrap}` in the command becomes the router. It is interrupted at the coverage `until`."""

    def enough() -> bool:
        now = network.score()
        return now["answered"] >= until * now["live"]

    usage = measure([word.replace("{bootstrap}", str(network.router)) for word in command], timeout, enough)
    final, points = network.score(), network.curve()
    if not points:
        raise Failure(f"{name} sent no query. It printed:\n{usage.output[-2000:]}")
    curve = [(time - points[0][0], queries / scenario.nodes, found / final["live"]) for time, queries, found in points]
    figures: dict[str, Any] = {
        "nodes": scenario.nodes,
        "coverage": final["answered"] / final["live"],
        "queries_a_node": final["queries"] / scenario.nodes,
        "first_query_s": points[0][0] - usage.launched,
        "wall_s": usage.seconds,
        "cpu_s": usage.cpu,
        "cpu_us_a_query": 1e6 * usage.cpu / final["queries"],
        "peak_mb": usage.peak_mb,
        "written_mb": usage.written_bytes / 1e6,
        "bans": final["bans"],
        "ended": "interrupted" if usage.interrupted else f"exit {usage.status}",
    }
    for mark in MARKS:
        reached = next((point for point in curve if point[2] >= mark), (None, None))
        figures[f"to_{100 * mark:.0f}_s"], figures[f"to_{100 * mark:.0f}_queries"] = reached[:2]
    if command[: len(CRAWLER)] == CRAWLER and not usage.status:
        figures |= _own_figures(json.loads(usage.output.splitlines()[-1]), Path(command[command.index("--data") + 1]))
    return Result(name, figures, curve)


def _own_figures(summary: dict[str, Any], folder: Path) -> dict[str, Any]:
    size = sum(path.stat().st_size for path in folder.iterdir())
    figures = {"store_mb": size / 1e6, "bytes_a_node": size / max(1, summary["stored_mentioned"])}
    for process, seconds in summary["cpu_seconds"].items():
        role = f"{process.partition('-')[0]}_us"
        figures[role] = figures.get(role, 0) + 1e6 * seconds / summary["queries"]
    return figures


def time_command(name: str, arguments: list[str], rows: int, timeout: float) -> Result:
    """One of our commands that read the store, start-up included."""
    usage = measure([*CRAWLER, *arguments], timeout)
    if usage.status:
        raise Failure(f"{name} failed:\n{usage.output[-2000:]}")
    return Result(
        name, {"wall_s": usage.seconds, "rows_a_second": round(rows / usage.seconds), "peak_mb": usage.peak_mb}
    )
