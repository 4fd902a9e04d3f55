"""Zones, size estimates and ranking."""

import csv
import io
import json

import networkx
import numpy as np
import pytest
from harness import dump, run, truth_of
from rig import Rig

from engine.counters import Count
from engine.sim.population import HONEST
from engine.sim.scenario import Scenario
from engine.sim.server import Simulation
from engine.sweep.seeds import ranks
from storage.rows import RESPONSIVE, V6, converted, in_zone, selected
from storage.zone import Zone
from web.identity import id_clusters


@pytest.mark.parametrize(("zone", "senders"), [("1", 1), ("010110", 3), ("11111111111", 2)])
def test_a_zone_is_swept_and_little_else(zone, senders):
    rig = Rig(Scenario(nodes=300_000), zone=zone, senders=senders).run()
    truth = rig.network.truth()
    inside = truth["id"][:, :4].copy().view(">u4").ravel() >> 32 - len(zone) == int(zone, 2)
    assert truth["answered"][inside & (truth["kind"] == HONEST)].mean() >= 0.99
    assert truth["answered"][~inside].sum() < 400 + 0.005 * inside.sum()  # polluters give outsiders false IDs
    assert rig.network.score()["queries"] < 2.5 * inside.sum() + 1500
    rows = rig.rows()
    assert (in_zone(rows, Zone.of(zone)) & (rows["flags"] & RESPONSIVE != 0)).sum() == rig.count(Count.RESPONSIVE)


def test_an_empty_zone_ends():
    rig = Rig(Scenario(nodes=5000, polluters=0), zone="1" * 24).run()
    assert (rig.count(Count.RESPONSIVE), rig.estimate().size) == (0, 0)


def test_the_interval_of_a_zone_holds_the_truth_about_95_times_in_100():
    held, widths = 0, []
    for seed in range(100):
        rig = Rig(Scenario(nodes=40_000, seed=seed, polluters=0), zone="0110", step=0.03).run()
        guess = rig.estimate()
        held += guess.low <= rig.network.live <= guess.high
        widths.append((guess.high - guess.low) / guess.size)
    assert held >= 89
    assert np.mean(widths) < 0.12  # chance alone gives 0.098


def test_sybils_do_not_inflate_the_estimate():
    rig = Rig(Scenario(nodes=200_000, sybils=1000, polluters=0), zone="010110").run()
    assert rig.count(Count.RESPONSIVE) > 1.3 * rig.network.live / 64
    assert rig.estimate().size == pytest.approx(rig.network.live - 1000, rel=0.08)


@pytest.mark.parametrize("queries", [0.05, 0.4, 1.0])
def test_a_sweep_that_is_cut_short_knows_the_size_and_its_coverage(queries):
    rig = Rig(Scenario(nodes=100_000, polluters=0), rate=20_000)
    while rig.queries_a_node < queries:
        rig.tick()
    rig.conductor.governor.ceiling = 1e-9
    guess = rig.run(1).estimate()
    assert guess.size == pytest.approx(rig.network.live, rel=0.12)
    assert guess.coverage == pytest.approx(rig.coverage, rel=0.12)


def test_ranked_beats_unranked_beats_cold():
    rig, scenario = Rig(Scenario(nodes=200_000)).run(), Scenario(nodes=200_000, epoch=1)
    rows = rig.rows()
    seeds = converted(selected(rows, rows["flags"] & RESPONSIVE != 0), V6)
    halfway = []
    for planted, order in ((seeds, ranks(seeds, None)), (seeds, None), (seeds[:0], None)):
        rig = Rig(scenario, rate=20_000)
        rig.shards[0].put_seeds_first()
        rig.shards[0].plant(planted, order)
        rig.shards[0].rank_seeds()
        assert rig.run().coverage >= 0.995
        halfway.append(rig.milestones[0.5][1])
    assert halfway[0] < 0.98 * halfway[1] < 0.95 * halfway[2]


@pytest.mark.parametrize("count", [100, 10_000, 3_000_000])
def test_random_ids_hold_no_cluster(count):
    assert id_clusters(np.sort(np.random.default_rng(count).integers(0, 2**64, count, np.uint64)))[0] == []


def test_snapshots_diff_edges_and_sybils_from_real_crawls(launch, tmp_path):
    with Simulation(Scenario(nodes=20_000, rtt_ms=20, polluters=0, sybils=150)) as network:
        crawl = launch(network.router, "--once", "--edges", "--procs", 3)
        first, before = crawl.finish(), truth_of(network)
        degrees = {f"{row['ip']}:{row['port']}": int(row["degree"]) for row in dump(crawl.data)}
        network.move_to(1)
        second, after = launch(network.router, "--once").finish(), truth_of(network)
        third = launch(network.router, "--zone", "101", "--rate", 100, "--duration", 2).finish()

    listed = [json.loads(line) for line in run("snapshots", "--data", crawl.data, "--json").stdout.splitlines()]
    assert [(s["number"], s["zone"], s["complete"]) for s in listed] == [
        (1, "", True),
        (2, "", True),
        (3, "101", False),
    ]
    for summary in (first, second, third):
        assert len(dump(crawl.data, "--snapshot", summary["snapshot"])) == summary["responsive"] > 0

    old, new = ({at for at, (_, kind, _) in truth.items() if kind == HONEST} for truth in (before, after))
    found = json.loads(run("diff", 1, 2, "--data", crawl.data, "--json").stdout)
    assert (found["joined"], found["left"]) == pytest.approx((len(new - old), len(old - new)), rel=0.03)
    assert found["changed_id"] == 0
    changes = list(csv.DictReader(io.StringIO(run("diff", 1, 2, "--data", crawl.data, "--list").stdout)))
    assert sum(row["change"] == "joined" for row in changes) == found["joined"]

    run("dump", "--data", crawl.data, "--edges", "--format", "edgelist", "-o", tmp_path / "edges")
    graph = networkx.read_edgelist(tmp_path / "edges", create_using=networkx.DiGraph)
    assert np.mean([degrees[node] == count for node, count in graph.in_degree]) > 0.99
    assert "snapshot 2 has no edges" in run("dump", "--data", crawl.data, "--edges", "--snapshot", 2).stderr

    sybils = json.loads(run("report", "--data", crawl.data, "--json").stdout)["sybils"]
    assert [(c["kind"], c["at"][:10]) for c in sybils["clusters"]] == [("id", "5a5a5a5a5a")]
    assert 120 <= sybils["in_clusters"] <= 152


def test_an_interval_spaces_the_sweeps(launch):
    crawl = launch(None, "--demo", 50, "--interval", 20, "--duration", 24)
    crawl.finish()
    starts = [
        json.loads(line)["start"] for line in run("snapshots", "--data", crawl.data, "--json").stdout.splitlines()
    ]
    assert len(starts) == 2
    assert starts[1] - starts[0] >= 20
