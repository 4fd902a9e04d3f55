"""A real Ray cluster of three nodes, which the tests share, against the simulated network."""

import contextlib
import os
from unittest import mock

import psutil
import pytest
from harness import coverage, truth_of, wait_for

from engine.bench.cluster_rig import HEAD, LocalCluster
from engine.sim.population import HONEST
from engine.sim.scenario import Scenario
from engine.sim.server import Simulation
from storage import snapshots
from storage.errors import Failure
from storage.store import Store
from storage.torrents.catalog import Catalog
from web.vantage import compare


@pytest.fixture(scope="module")
def cluster():
    try:
        with LocalCluster(3) as started:
            yield started
    except Failure as refusal:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(refusal))


@pytest.fixture
def drive(cluster, launch):
    def start(router, *arguments, **options):
        with mock.patch.dict(os.environ, cluster.environment):
            return launch(router, "--cluster", cluster.address, "--procs", 1, "--duration", 150, *arguments, **options)

    return start


def engines(cluster):
    found = []
    for process in (process for name in cluster.nodes for process in cluster.processes(name)):
        with contextlib.suppress(psutil.Error):
            found += [process] * ("engine.cluster.host" in process.cmdline())
    return found


def stored(folder):
    with Store(folder) as store:
        return snapshots.listed(store), store.meta().shelves[0].census.total


def test_sweeps_outlive_a_host_and_a_driver(cluster, drive, tmp_path):
    with Simulation(Scenario(nodes=20_000, rtt_ms=20)) as network:
        excluded = set([ip for (ip, _), (_, kind, _) in truth_of(network).items() if kind == HONEST][::1000])
        (tmp_path / "excluded.txt").write_text("\n".join(excluded))
        options = network.router, "--rate", 2500, "--exclude", "excluded.txt"

        # Half-way through the first sweep, one host dies and another joins.
        crawl = drive(*options, prelude="import engine.cluster.driver as driver; driver.HOST_REST_MS = 1500")
        wait_for(lambda: coverage(network) > 0.4 and crawl.metric("host_state", state="sweeping") == 3)
        assert all(0 < crawl.metric("host_rate_limit", host=name) <= 2500 for name in cluster.nodes)
        assert crawl.metric("queries_total") > crawl.metric("host_queries_total", host=HEAD) > 0
        cluster.kill(victim := list(cluster.nodes)[-1])
        newcomer = cluster.add()
        wait_for(lambda: "Snapshot 1 is done" in crawl.log)
        score, ((first,), totals) = network.score(), stored(crawl.data)
        assert coverage(network) >= 0.99
        assert not excluded & {ip for (ip, _), (_, _, answered) in truth_of(network).items() if answered}
        network.move_to(1)
        assert score["to_router"] <= 3 * 8 and not score["bans"]  # only a host's first zone asks the router
        assert first.complete and (first.mentioned, first.responsive) == totals
        assert first.estimate.size == pytest.approx(score["live"], rel=0.015)

        # Half-way through the second, the driver dies.
        def half_done():
            latest = stored(crawl.data)[0][-1]
            hosts = [part.host for part in latest.parts if part.complete]
            return latest.number > 1 and newcomer in hosts and 5 <= len(hosts) <= 8

        wait_for(half_done)
        crawl.kill()
        assert f"Host {HEAD}: zone " in crawl.log and f"Host {victim} has left" in crawl.log
        wait_for(lambda: not engines(cluster), 10)
        cut_short = stored(crawl.data)[0][-1]
        done, queries = [part for part in cut_short.parts if part.complete], network.score()["queries"]
        assert len(done) < len(cut_short.parts) and not cut_short.complete
        summary, score = drive(*options, "--once").finish(), network.score()
    assert summary["queries"] == score["queries"] - queries and not score["to_router"]
    assert 0.99 * score["live"] <= score["answered"] <= summary["responsive"] <= 1.02 * score["answered"]
    second = stored(crawl.data)[0][-1]
    assert second.number == cut_short.number and second.complete and all(part in second.parts for part in done)


def test_vantage_points_find_the_same_hashes_and_fetch_each_once(cluster, drive):
    with Simulation(Scenario(nodes=3000, rtt_ms=20, torrents=60)) as network:
        crawl = drive(network.router, "--once", "--vantage", "--torrents", "--rate", 4000)
        torrents, live = crawl.finish()["torrents"], network.score()["live"]
    assert torrents["tried"] == torrents["seen"] and torrents["fetched"] == torrents["stored"] >= 40
    with Catalog(crawl.data) as catalog:
        assert len({entry.infohash for entry in catalog.entries()} & network.infos.keys()) == torrents["stored"]
    with Store(crawl.data) as store:
        found = compare(store, *snapshots.listed(store))
    assert [host["host"] for host in found["hosts"] if host["complete"]] == sorted(cluster.nodes)
    assert found["seen_by"][2] >= 0.97 * live
