"""One host without Ray beside a cluster, each host at the same rate, on the same simulated network."""

import argparse
import os
import tempfile
from pathlib import Path
from unittest import mock

from engine.bench.cluster_rig import LocalCluster
from engine.bench.sweeps import own_command, score
from engine.sim.scenario import Scenario
from engine.sim.server import Simulation
from storage.errors import Failure


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000, help="default: 1000000")
    parser.add_argument("--rate", type=float, default=6000, help="queries a second of each host (default: 6000)")
    parser.add_argument("--hosts", type=int, nargs="+", default=[1, 3], help="ratios are to the first (default: 1 3)")
    options = parser.parse_args(arguments)
    results = [_sweep(Scenario(nodes=options.nodes), options.rate, hosts) for hosts in options.hosts]
    for hosts, found in zip(options.hosts, results, strict=True):
        speed, cost = results[0]["wall_s"] / found["wall_s"], found["queries_a_node"] / results[0]["queries_a_node"]
        print(
            "Hosts: {hosts}. {wall_s:.1f} s ({speed:.2f} times as fast), {first_query_s:.1f} s before the first query; "
            "{queries_a_node:.3f} queries a node ({cost:+.1%}); coverage {coverage:.2%}; "
            "{cpu_s:.1f} CPU seconds in the command itself.".format(hosts=hosts, speed=speed, cost=cost - 1, **found)
        )


def _sweep(scenario: Scenario, rate: float, hosts: int) -> dict[str, float]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Simulation(scenario) as network,
        LocalCluster(hosts if hosts > 1 else 0) as cluster,
    ):
        command = own_command(Path(folder), 1, "--rate", str(rate), *["--cluster", cluster.address] * (hosts > 1))
        with mock.patch.dict(os.environ, cluster.environment):
            figures = score(f"{hosts} hosts", command, network, scenario, 60 + 4 * scenario.nodes / rate).figures
    if figures["ended"] != "exit 0":
        raise Failure(f"the sweep with {hosts} hosts did not finish: {figures['ended']}.")
    return figures
