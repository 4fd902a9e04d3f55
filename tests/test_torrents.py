"""Crawls with --torrents, on the simulated network."""

import contextlib
import random
import re
import signal
import socket
import time

import numpy as np
from harness import coverage, dumped, wait_for
from rig import Rig

from engine.counters import Count
from engine.sim.answers import SAMPLERS
from engine.sim.scenario import Scenario
from engine.sim.server import Simulation
from engine.torrents.listeners import REPLIES_A_SOURCE
from engine.wire.queries import query
from storage.torrents.metainfo import parse

IMPATIENT = "import engine.torrents.dialer as d; d.PIECE_SECONDS = d.CONNECT_SECONDS = 1"


def test_sampling_costs_no_coverage_and_keeps_the_rules():
    dice = random.Random(1)
    hashes = [dice.randbytes(20) for _ in range(10_000)]
    rig = Rig(Scenario(nodes=20_000), hashes=hashes, record=True).run()
    assert rig.coverage > 0.995
    # Eight nodes hold a hash; each answers with a chance of 0.6, and three clients in eight give samples.
    assert len(rig.sampled) / len(hashes) > 0.985 * (1 - (1 - 0.6 * SAMPLERS / 8) ** 8)
    assert rig.sampled <= set(hashes)
    assert abs(rig.estimate().size / rig.network.live - 1) < 0.03
    assert rig.conductor.loss < 0.07  # silence after a sample query is not the link's fault
    sent = np.array(sorted((host, when) for when, host, *_ in rig.sent))
    assert (sent[8:, 1] - sent[:-8, 1])[sent[8:, 0] == sent[:-8, 0]].min() > 10

    before, rig.now = rig.network.score()["sample_queries"], rig.now + 11
    rig.sampled.clear()
    rig.start_sweep()
    responsive = rig.run().conductor.counts()[0, Count.RESPONSIVE]
    assert len(rig.sampled) < 0.03 * len(hashes)  # from nodes that were missed before
    assert rig.network.score()["sample_queries"] - before < 0.55 * responsive  # to the quarter that never answers one


def test_a_crawl_stores_torrents_and_keeps_intervals_across_a_restart(launch):
    with Simulation(Scenario(nodes=3000, torrents=300, rtt_ms=20, polluters=0)) as network:
        crawl = launch(network.router, "--torrents", "--once", "--procs", 4, prelude=IMPATIENT)
        funnel = crawl.finish()["torrents"]
        assert (coverage(network) > 0.99, network.score()["bans"], network.score()["malformed"]) == (True, 0, 0)
        torrents, hashes = dumped(crawl.data), dumped(crawl.data, "--infohashes")
        assert funnel["seen"] == funnel["tried"] == len(hashes) > 240
        assert funnel["stored"] == len(torrents) > 0.88 * len(hashes)
        for key, row in torrents.items():
            true = parse(network.infos[bytes.fromhex(key)])
            assert (row["name"], [file["path"] for file in row["files"]]) == (true.name, true.paths)
            assert 0.9 < row["popularity"] < 8.1
            assert row["seeders"] is None

        again = launch(network.router, "--torrents", "--once", prelude=IMPATIENT).finish()["torrents"]
        assert again["sightings"] < 0.05 * funnel["sightings"]
        assert again["tried"] == len(hashes) - len(torrents) + again["seen"]


def test_one_rate_for_all_and_workers_that_die(launch, tmp_path):
    (config := tmp_path / "config.toml").write_text("listeners = 2")
    with Simulation(Scenario(nodes=50_000, torrents=20_000, rtt_ms=20)) as network:
        crawl = launch(network.router, "--torrents", "--rate", 600, "--procs", 8, "--config", config)
        wait_for(lambda: crawl.metric("stored_torrents") > 20)

        def traffic():
            fetching = sum(crawl.metric("torrent_traffic_total", kind=kind) for kind in ("dials", "lookup_queries"))
            return np.array([crawl.metric("queries_total"), fetching])

        started, before = time.monotonic(), traffic()
        time.sleep(5)
        sweeping, fetching = traffic() - before
        assert sweeping + fetching < 600 * (time.monotonic() - started + 1.5)
        assert 0.5 < fetching / sweeping < 1.5

        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
            ports, replies = list(map(int, re.findall(r"UDP ports (\d+), (\d+)\.", crawl.log)[0])), []
            sock.bind(("127.0.7.7", 0)), sock.settimeout(1.5)
            for i in range(120):
                sock.sendto(query("ping", {"id": bytes(20)}, b"%d" % i), ("127.0.0.1", ports[i % 2]))
            with contextlib.suppress(TimeoutError):
                while True:
                    replies.append(sock.recv(2048))
        assert REPLIES_A_SOURCE <= len(replies) <= 2 * REPLIES_A_SOURCE

        for name in ("indexer", "fetcher-0", "listeners"):
            crawl.members()[name].kill()
        stored = crawl.metric("stored_torrents")
        wait_for(lambda: crawl.metric("stored_torrents") > stored + 150)
        config.write_text('listeners = 2\nblock_patterns = ["1080p|flac"]')
        crawl.process.send_signal(signal.SIGHUP)
        wait_for(lambda: crawl.metric("torrent_losses_total", reason="filtered"))
        assert crawl.stop()["torrents"]["torrents_in_store"] == len(torrents := dumped(crawl.data))
        assert not [row for row in torrents.values() if "1080p" in row["name"]]
