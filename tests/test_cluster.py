"""A real Ray cluster of three nodes, which the tests share, against the simulated network."""

import contextlib
import os
import signal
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
from storage.geo import Locator
from storage.store import Store
from storage.torrents.catalog import Catalog
from web.analysis import analyse

NETWORK = Scenario(nodes=30_000, rtt_ms=20)


@pytest.fixture(scope="module")
def shared_cluster():
    try:
        with LocalCluster(0) as cluster:
            yield cluster
    except Failure as refusal:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(refusal))


@pytest.fixture
def cluster(shared_cluster):
    while len(shared_cluster.nodes) < 3:
        shared_cluster.add()
    return shared_cluster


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


def test_a_host_dies_half_way_and_another_joins(cluster, drive, tmp_path):
    with Simulation(NETWORK) as network:
        live = [ip for (ip, _), (_, kind, _) in truth_of(network).items() if kind == HONEST]
        excluded = set(live[::1000])
        (tmp_path / "excluded.txt").write_text("\n".join(excluded))
        crawl = drive(network.router, "--once", "--rate", 2000, "--exclude", "excluded.txt")
        wait_for(lambda: coverage(network) > 0.45 and crawl.metric("host_state", state="sweeping") == 3)
        assert all(0 < crawl.metric("host_rate_limit", host=name) <= 2000 for name in cluster.nodes)
        assert crawl.metric("queries_total") > 2 * crawl.metric("host_queries_total", host=HEAD) > 0
        cluster.kill(victim := list(cluster.nodes)[-1])
        newcomer = cluster.add()
        wait_for(lambda: crawl.metric("host_state", host=newcomer))
        summary = crawl.finish()
        assert coverage(network) >= 0.99
        assert not excluded & {ip for (ip, _), (_, _, answered) in truth_of(network).items() if answered}
        score = network.score()
    assert f"Host {HEAD}: zone " in crawl.log and f"Host {victim} has left" in crawl.log
    assert newcomer in {part["host"] for part in summary["parts"]}
    assert score["to_router"] <= 3 * 8 and not score["bans"]  # only the first zone of each founder asks the router
    (snapshot,), totals = stored(crawl.data)
    assert snapshot.complete and (summary["mentioned"], summary["responsive"]) == totals
    assert snapshot.estimate.size == pytest.approx(score["live"], rel=0.015)


def test_hosts_stop_with_their_driver_and_the_next_one_resumes(cluster, drive):
    with Simulation(NETWORK) as network:
        first = drive(network.router, "--once", "--rate", 4000)
        wait_for(lambda: first.metric("sweep_progress_ratio") > 0.45)
        first.kill()
        wait_for(lambda: not engines(cluster), 10)
        queries, ((before,), _) = network.score()["queries"], stored(first.data)
        done = [part for part in before.parts if part.complete]
        assert 0 < len(done) < len(before.parts) and not before.complete
        summary = drive(network.router, "--once", "--rate", 4000).finish()
        assert coverage(network) >= 0.99
        assert summary["queries"] == network.score()["queries"] - queries
    (after,), totals = stored(first.data)
    assert after.complete and all(part in after.parts for part in done)
    assert (after.mentioned, after.responsive) == totals


def test_vantage_points_sweep_on_and_fetch_each_hash_once(cluster, drive):
    with Simulation(Scenario(nodes=3000, rtt_ms=20, torrents=60)) as network:
        crawl = drive(network.router, "--vantage", "--torrents", "--rate", 4000)
        wait_for(lambda: crawl.metric("sweeps_total"))
        sampled = network.score()["sample_queries"]
        wait_for(lambda: crawl.metric("host_state", state="idle") == 3)
        wait_for(
            lambda: crawl.metric("host_state", state="sweeping") == 3 and crawl.metric("sweep_progress_ratio") > 0.5
        )
        summary, score = crawl.stop(signal.SIGTERM), network.score()
    assert score["sample_queries"] - sampled < 0.6 * sampled  # only clients that ignore it are asked again
    torrents = summary["torrents"]
    assert torrents["tried"] == torrents["seen"] and torrents["fetched"] == torrents["stored"] >= 40
    with Catalog(crawl.data) as catalog:
        assert {entry.infohash for entry in catalog.entries()} <= network.infos.keys()
        assert catalog.count == torrents["stored"]
    with Store(crawl.data) as store:
        figures = analyse(store, 1, Locator(()))
        assert len(snapshots.listed(store)) == 2
    hosts = figures["vantage"]["hosts"]
    assert [host["host"] for host in hosts if host["complete"]] == sorted(cluster.nodes)
    assert figures["vantage"]["seen_by"][2] >= 0.97 * score["live"]


def test_another_version_is_named(drive):
    crawl = drive("127.0.0.1:9", "--once", prelude="import engine; engine.VERSION = '99.0'")
    crawl.finish(status=1)
    assert "dhtsweep: host 127.0.0." in crawl.log and "but the driver has 99.0" in crawl.log
