"""The benchmark: sweeps of the simulated network, beside other crawlers. All figures are simulated."""

import argparse
import dataclasses
import json
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from engine.bench.fetches import fetches
from engine.bench.measure import measure
from engine.bench.sweeps import CRAWLER, MARKS, Result, own_command, score, time_command
from engine.sim.scenario import MAX_NODES, MIN_NODES, Scenario
from engine.sim.server import Simulation
from storage.store import FILE_NAME

READERS = (("dump", "csv"), ("dump", "jsonl"), ("dump", "parquet"), ("report", "html"))
CONDITIONS: dict[str, dict[str, float]] = {
    "default": {},
    "silent": {"silent": 0.6},
    "lossy": {"loss": 0.15},
    "slow": {"rtt_ms": 600},
    "fast": {"rtt_ms": 5},
    "patchy": {"know": 0.5},
    "polluted": {"polluters": 0.05},
    "harsh": {"silent": 0.6, "loss": 0.15, "know": 0.6, "polluters": 0.05},
}


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 100_000, 1_000_000], help="network sizes")
    parser.add_argument("--conditions", nargs="+", choices=[*CONDITIONS, "all"], default=["default"], help="networks")
    parser.add_argument("--procs", type=int, nargs="+", default=[2], help="for dhtsweep")
    parser.add_argument("--seed", type=int, default=1, help="picks the population")
    parser.add_argument("--peer", action="append", default=[], help="another crawler's command, with {bootstrap} in it")
    parser.add_argument("--peer-until", type=float, default=0.995, help="interrupt a peer at this coverage")
    parser.add_argument("--timeout", type=float, default=300, help="interrupt any run after this many seconds")
    parser.add_argument("--read", action="store_true", help="also time the commands that read each store")
    parser.add_argument("--again", action="store_true", help="sweep again after churn: ranked, unranked and cold")
    parser.add_argument(
        "--fetches", type=int, nargs="+", help="in place of sweeps, fetch so many torrents beside libtorrent"
    )
    parser.add_argument("--plot", type=Path, help="draw coverage against queries and time in this image")
    parser.add_argument("--json", action="store_true", help="print one JSON object a run")
    options = parser.parse_args(arguments)
    if not all(MIN_NODES <= nodes <= MAX_NODES for nodes in options.nodes):
        parser.error(f"--nodes takes {MIN_NODES} to {MAX_NODES}")
    if not all("{bootstrap}" in peer for peer in options.peer):
        parser.error("--peer needs {bootstrap} where the router's address goes")
    return options


def _runs(options: argparse.Namespace, condition: str, scenario: Scenario) -> Iterator[Result]:
    label = f"{scenario.nodes:,} {condition}"
    for procs in options.procs:
        with tempfile.TemporaryDirectory() as folder:
            with Simulation(scenario) as network:
                command = own_command(Path(folder), procs)
                ours = score(f"dhtsweep --procs {procs}, {label}", command, network, scenario, options.timeout)
            yield ours
            for verb, form in READERS if options.read else ():
                rows = round(1e6 * ours.figures["store_mb"] / ours.figures["bytes_a_node"])
                command = [verb, "--data", folder, "-o", f"{folder}/out.{form}"]
                yield time_command(f"{verb} {form}, {label}", command, rows, options.timeout)
            for start in ("ranked", "unranked", "cold") if options.again else ():
                with tempfile.TemporaryDirectory() as copy, Simulation(dataclasses.replace(scenario, epoch=1)) as later:
                    shutil.copy(Path(folder, FILE_NAME), copy)
                    command = own_command(Path(copy), procs, "--start", start)
                    yield score(
                        f"dhtsweep --start {start}, {label}, after churn", command, later, scenario, options.timeout
                    )
    for command in map(shlex.split, options.peer):
        with Simulation(scenario) as network:
            name = f"{Path(command[0]).name}, {label}"
            theirs = score(name, command, network, scenario, options.timeout, options.peer_until)
        for key in (*(f"to_{100 * mark:.0f}_s" for mark in MARKS), "cpu_us_a_query"):
            if theirs.figures[key] and ours.figures[key]:
                theirs.figures[f"{key}_ratio"] = theirs.figures[key] / ours.figures[key]
        yield theirs


def _all_runs(options: argparse.Namespace) -> Iterator[Result]:
    for count in options.fetches or ():
        yield from fetches(count, options.seed, options.timeout)
    for nodes in () if options.fetches else options.nodes:
        for condition in CONDITIONS if "all" in options.conditions else options.conditions:
            scenario = dataclasses.replace(Scenario(nodes, options.seed), **CONDITIONS[condition])  # type: ignore[arg-type]
            yield from _runs(options, condition, scenario)


def _plot(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((10, 4), layout="constrained")
    figure.suptitle("Live nodes that have answered (simulated)")
    labels = ("seconds since the first query", "queries a node")
    for column, (axes, label) in enumerate(zip(figure.subplots(1, 2, sharey=True), labels, strict=True)):
        for result in (result for result in results if result.curve):
            axes.plot([p[column] for p in result.curve], [100 * p[2] for p in result.curve], label=result.name)
        axes.set(xlabel=label, ylabel="" if column else "%", ylim=(0, 101), xlim=0)
        axes.grid(alpha=0.3)
    figure.axes[1].legend(loc="lower right")
    figure.savefig(path, dpi=100)


def run(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:  # fill the compile cache
        measure(
            [*CRAWLER, "--demo", "20", "--torrents", "--duration", "0.1", "--metrics", "off", "--data", folder], 300
        )
        measure([*CRAWLER, "dump", "--data", folder], 300)
    results = []
    for result in _all_runs(options):
        results.append(result)
        shown = {key: round(v, 4) if isinstance(v, float) else v for key, v in result.figures.items()}
        text = f"{result.name}\n  " + "  ".join(f"{key}={value}" for key, value in shown.items())
        print(json.dumps({"name": result.name} | shown) if options.json else text)
        sys.stdout.flush()
    if options.plot:
        _plot(results, options.plot)
