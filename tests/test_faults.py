import random
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest
from harness import CRAWLER, coverage, dump, wait_for

from engine.sim.scenario import Scenario
from engine.sim.server import Simulation
from storage.rows import joined
from storage.store import FILE_NAME, Store

MEDIUM = Scenario(nodes=40_000, rtt_ms=30)
QUICK_FLUSHES = "import engine.procs.sender as s; s.FLUSH_SECONDS = 0.03"
QUICK_SWEEPS = f"""{QUICK_FLUSHES}
import time, engine.procs.crew as c, engine.procs.supervisor as v
c.Crew.now = lambda crew: 60 + 8 * (time.monotonic() - crew._epoch - 60)
v.TICK, v.HOST_REST_MS, v.LAST_COMMIT, s.IDLE_MS, s.FLUSH_SECONDS = 0.01, 0, 35, 10, 1
"""


def stored(folder):
    if not (folder / FILE_NAME).exists():
        return np.zeros(0, np.int64)
    with Store(folder) as store:
        rows = joined(list(store.slices(0)), 0)
    return rows["host"].astype(np.int64) << 16 | rows["port"]


def test_kill_9_of_everything_50_times(launch):
    dice = random.Random(1)
    with Simulation(Scenario(nodes=150_000, rtt_ms=10)) as network:
        for turn in range(50):
            crawl = launch(network.router, "--rate", 8000, "--metrics", "off", prelude=QUICK_FLUSHES)
            if turn % 5:
                wait_for(lambda crawl=crawl: "Crawling" in crawl.log)
            time.sleep(dice.uniform(0, 0.6))
            flushed = stored(crawl.data)
            time.sleep(dice.uniform(0, 0.05))
            crawl.kill()
            assert "Traceback" not in crawl.log
            kept = stored(crawl.data)
            assert np.isin(flushed, kept).all()
        assert len(kept) > 20_000
        network.move_to(0)
        summary = launch(network.router, "--once").finish()
        assert coverage(network) >= 0.99
    assert np.isin(kept, stored(crawl.data)).all()
    assert summary["stored_mentioned"] == len(set(stored(crawl.data)))


@pytest.mark.parametrize(("name", "procs"), [("sender-1", 3), ("receiver-0", 3), ("writer", 3), ("sender-0", 1)])
def test_a_killed_worker_is_restarted_and_the_sweep_completes(launch, name, procs):
    with Simulation(MEDIUM) as network:
        crawl = launch(network.router, "--once", "--procs", procs, "--rate", 8000, prelude=QUICK_FLUSHES)
        before = wait_for(lambda: (count := crawl.metric("queries_total")) > 8000 and count)
        crawl.members()[name].kill()
        wait_for(lambda: crawl.metric("restarts_total", process=name) == 1)
        assert crawl.metric("queries_total") >= before
        summary = crawl.finish()
        live = network.score()["live"]
    assert summary["complete"]
    assert summary["stored_responsive"] == len(dump(crawl.data, "--responsive")) >= summary["responsive"] >= 0.99 * live


def test_no_orphan_outlives_the_supervisor(launch):
    crawl = launch(None, "--demo", 100_000, "--rate", 500, "--procs", 4)
    wait_for(lambda: crawl.metric("replies_total"))
    assert len(crawl.members()) == 7
    crawl.process.kill()
    wait_for(lambda: not crawl.members(), 2)


def test_a_quota_stops_the_crawl_with_its_data_intact(launch, tmp_path):
    (tmp_path / "config.toml").write_text("quota_mb = 2")
    crawl = launch(None, "--demo", 200_000, "--rate", 5000, prelude=QUICK_FLUSHES)
    crawl.finish(1)
    assert "Raise quota_mb" in crawl.log
    assert len(dump(crawl.data)) > 10_000
    assert (crawl.data / FILE_NAME).stat().st_size < 3e6


@pytest.mark.parametrize(("size", "reserve"), [("67m", "pass"), ("3m", "k.Keeper.check_space = lambda *_: None")])
def test_a_full_disk_stops_the_crawl_with_its_data_intact(launch, need, tmp_path, size, reserve):
    need("unshare", namespace=True)
    (tmp_path / "data").mkdir()
    script = (
        f'mount -t tmpfs -o size={size} none data; "$@"; s=$?; {" ".join(CRAWLER)} dump --data data | wc -l; exit $s'
    )
    prelude = f"{QUICK_FLUSHES}; import storage.keeper as k; {reserve}"
    crawl = launch(
        None, "--demo", 200_000, "--rate", 5000, prelude=prelude, prefix=["unshare", "-m", "sh", "-c", script, "sh"]
    )
    crawl.finish(1)
    assert "Free some disk space" in crawl.log
    assert int(crawl.output) > 10_000


def queries_stop(crawl):
    before = crawl.metric("queries_total")
    time.sleep(2.5)
    return crawl.metric("queries_total") == before > 0


def test_a_stalled_writer_pauses_the_crawl(launch):
    with Simulation(Scenario(nodes=60_000, rtt_ms=30)) as network:
        crawl = launch(network.router, "--once", "--rate", 6000)
        wait_for(lambda: crawl.metric("replies_total"))
        writer = crawl.members()["writer"]
        writer.suspend()
        wait_for(lambda: crawl.metric("limited_by", cause="writer") and queries_stop(crawl))
        writer.resume()
        summary = crawl.finish()
        assert coverage(network) >= 0.99
    assert summary["mentioned"] == summary["stored_mentioned"]


def test_a_stuck_reader_pauses_the_crawl_and_the_file(launch):
    prelude = f"{QUICK_FLUSHES}; import storage.keeper as k; k.PINNED_BYTES = 2 << 20"
    crawl = launch(None, "--demo", 300_000, "--rate", 4000, prelude=prelude)
    wait_for(lambda: crawl.metric("stored_nodes"))
    with Store(crawl.data) as store, store.begin():
        wait_for(lambda: "holds the store open" in crawl.log)
        size = store.path.stat().st_size
        wait_for(lambda: queries_stop(crawl))
        assert store.path.stat().st_size == size
    assert wait_for(lambda: not queries_stop(crawl))
    crawl.stop()


OUTAGES = {
    "EPERM": (
        "nft 'add table ip t; add chain ip t c {type filter hook output priority 0;}; "
        "add rule ip t c meta l4proto udp drop'",
        "nft delete table ip t",
    ),
    "ENETUNREACH": (
        "ip rule add pref 9 lookup local; ip rule del pref 0; "
        "ip rule add pref 5 to 127.0.0.0/8 ipproto udp unreachable",
        "ip rule del pref 5; ip rule add pref 0 lookup local; ip rule del pref 9",
    ),
    "ENOBUFS": ("touch no-buffers", "rm no-buffers"),
}
NO_BUFFERS = """
import errno, os, engine.procs.sender as s
def send(fd, batch, count, trouble, real=s.send):
    if not os.path.exists("no-buffers"):
        return real(fd, batch, count, trouble)
    trouble[0] = errno.ENOBUFS
    return count
s.send = send
"""


@pytest.mark.parametrize("error", OUTAGES)
def test_the_network_vanishes_and_comes_back(launch, need, tmp_path, error):
    need("nft", "ip", namespace=True)
    with Simulation(MEDIUM) as network:
        crawl = launch(network.router, "--once", "--rate", 8000, prelude=NO_BUFFERS * (error == "ENOBUFS"))
        wait_for(lambda: crawl.metric("queries_total") > 5000)
        subprocess.run(OUTAGES[error][0], shell=True, check=True, cwd=tmp_path)
        try:
            wait_for(lambda: f"Replies have stopped: sending fails with {error}" in crawl.log)
            time.sleep(2)
        finally:
            subprocess.run(OUTAGES[error][1], shell=True, check=True, cwd=tmp_path)
        crawl.finish()
        assert "Replies are back" in crawl.log
        assert coverage(network) >= 0.99


def test_a_name_that_does_not_resolve_is_tried_again(launch, need):
    need(namespace=True)
    fake = """
import socket, time
def getaddrinfo(name, *args, real=socket.getaddrinfo, start=time.time(), **options):
    if name == "router.invalid" and time.time() < start + {}:
        raise socket.gaierror
    return real(name.replace("router.invalid", "127.0.0.2"), *args, **options)
socket.getaddrinfo = getaddrinfo
"""
    crawl = launch("router.invalid:1", "--once", prelude=fake.format(999))
    crawl.finish(1)
    assert "router.invalid:1 did not resolve. Check DNS" in crawl.log
    with Simulation(Scenario(nodes=1000, rtt_ms=5)) as network:
        prelude = QUICK_SWEEPS + "v.HOST_REST_MS = 2000" + fake.format(3)
        crawl = launch(f"router.invalid:{network.router.port}", "--bootstrap", "127.0.0.1:9", prelude=prelude)
        wait_for(lambda: coverage(network) > 0.95)
        assert "Trying again" in crawl.log


@pytest.mark.parametrize("jump", [-40 * 86400, 40 * 86400])
def test_the_clock_jumps(launch, jump):
    prelude = f"import time; real, at = time.time, time.time() + 6; time.time = lambda: real() + {jump} * (real() > at)"
    with Simulation(MEDIUM) as network:
        crawl = launch(network.router, "--once", "--rate", 6000, prelude=prelude)
        summary = crawl.finish()
        assert coverage(network) >= 0.99
    assert f"The clock jumped by {jump:+d} s" in crawl.log
    rows = dump(crawl.data, "--responsive")
    assert len(rows) == summary["responsive"]
    assert all(row["first_seen"] <= row["last_seen"] and int(row["rtt_ms"] or 0) < 10_000 for row in rows)


def test_a_hundred_sweeps_with_churn_and_polluters_level_off(launch):
    def footprint():
        processes = crawl.members().values()
        return sum(p.memory_full_info().uss for p in processes), sum(psutil.Process.num_fds(p) for p in processes)

    with Simulation(Scenario(nodes=1500, rtt_ms=2, polluters=0.05)) as network:
        crawl, samples = launch(network.router, "--metrics", "off", prelude=QUICK_SWEEPS), []
        while len(samples) < 100:
            wait_for(lambda: crawl.log.count("is done.") > len(samples))
            samples.append(footprint())
            network.move_to(len(samples))
        summary = crawl.stop(signal.SIGTERM)
    early, late = np.median(samples[20:40], axis=0), np.median(samples[80:], axis=0)
    assert late[0] < early[0] + 12e6
    assert late[1] <= early[1]
    assert summary["stored_mentioned"] > 5 * 1500
