"""Whole crawls over real sockets."""

import os
import pty
import select
import shlex
import signal
import subprocess
import time

import numpy as np
import pytest
from harness import CRAWLER, coverage, dump, run, truth_of, wait_for

from engine.sim.population import HONEST, SILENT
from engine.sim.scenario import Scenario
from engine.sim.server import Simulation

SMALL = Scenario(nodes=20_000, rtt_ms=30)


def check_dump(rows, network, family=0):
    truth = truth_of(network, family)
    stored = {(row["ip"], row["port"]): row["id"] for row in rows}
    assert len(stored) == len(rows)
    assert stored.keys() - truth.keys() == {(str(network.router.ip), str(network.router.port))}
    assert not any(truth[at][1] == SILENT for at in stored.keys() & truth.keys())
    right = [stored.get(at) == node_id for at, (node_id, _, answered) in truth.items() if answered]
    assert np.mean(right) >= 0.999
    assert all(stored.get(at, node_id) == node_id for at, (node_id, kind, _) in truth.items() if kind == HONEST)


@pytest.mark.parametrize("procs", [1, 2, 5, 16])
def test_one_sweep_finds_and_stores_the_network(launch, procs):
    with Simulation(SMALL) as network:
        crawl = launch(network.router, "--once", "--procs", procs)
        summary = crawl.finish()
        assert coverage(network) >= 0.99
        rows = dump(crawl.data, "--responsive")
        check_dump(rows, network)
        assert summary["queries"] == pytest.approx(network.score()["queries"], rel=0.02)  # some ports are invented
    assert summary["responsive"] == summary["stored_responsive"] == len(rows)
    assert summary["mentioned"] == summary["new_mentioned"] == len(dump(crawl.data))
    assert summary["complete"]
    assert summary["drops"]["wrong_tid"] == summary["drops"]["replayed"] == 0


def test_ipv6_is_swept_beside_ipv4(launch, need, tmp_path):
    need("ip", namespace=True)
    for command in ("addr replace fd2f::1/128 dev lo nodad", "route replace local fd2c::/14 dev lo src fd2f::1"):
        subprocess.run(["ip", "-6", *command.split()], check=True)
    (tmp_path / "config.toml").write_text(
        'allow = ["fd2c::/14", "127.0.0.0/8"]\nexclude = ["0.0.0.0-126.255.255.255", "128.0.0.0/1", "2000::/3"]'
    )
    with Simulation(SMALL) as old, Simulation(Scenario(nodes=10_000, rtt_ms=30, family=1)) as new:
        crawl = launch(old.router, "--bootstrap", new.router, "--once", "--procs", 4, "--rate", 30_000)
        summary = crawl.finish()
        for family, (name, network) in enumerate((("ipv4", old), ("ipv6", new))):
            rows = dump(crawl.data, "--responsive", "--family", name)
            assert coverage(network) >= 0.99
            assert summary["families"][name]["responsive"] == len(rows)
            check_dump(rows, network, family)


def test_a_restart_needs_no_router_and_counts_old_nodes_once(launch):
    with Simulation(SMALL) as network:
        first = launch(network.router, "--once").finish()
        network.move_to(0)
        crawl = launch("127.0.0.1:9", "--once", "--procs", 3)
        second = crawl.finish()
        assert coverage(network) >= 0.99
    assert second["stored_mentioned"] == first["mentioned"] + second["new_mentioned"] == len(dump(crawl.data))
    assert second["new_responsive"] < 0.01 * first["responsive"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_running_crawl_can_be_dumped_and_stopped_but_not_joined(launch, number):
    with Simulation(Scenario(nodes=300_000)) as network:
        crawl = launch(network.router, "--rate", 2000, "--procs", 4)
        stored = wait_for(lambda: crawl.metric("stored_nodes", kind="mentioned"))
        assert len(dump(crawl.data)) >= stored
        second = launch(network.router)
        second.finish(1)
        assert "another crawler is already writing" in second.log
        port = crawl.log.split("port ")[1].split()[0]
        third = launch(network.router, "--port", port, data="other")
        third.finish(1)
        assert f"cannot use UDP port {port}: another program or another dhtsweep" in third.log
        summary = crawl.stop(number)
    assert not summary["complete"]
    assert summary["mentioned"] == len(dump(crawl.data))


def test_an_explicit_rate_holds_over_all_processes(launch):
    with Simulation(Scenario(nodes=100_000, rtt_ms=20)) as network:
        summary = launch(network.router, "--rate", 1000, "--procs", 16, "--duration", 6).finish()
    assert 2000 < summary["queries"] <= 1.01 * 6000


def test_sighup_reads_the_exclusions_again(launch, tmp_path):
    (tmp_path / "skip").write_text("# none yet\n")
    with Simulation(Scenario(nodes=300_000)) as network:
        crawl = launch(network.router, "--rate", 1000, "--exclude", "skip", "--procs", 3)
        wait_for(lambda: crawl.metric("replies_total") > 500)
        (tmp_path / "skip").write_text("127.0.0.0/80\n")
        crawl.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "stay as they were: skip, line 1" in crawl.log)
        (tmp_path / "skip").write_text("127.0.0.0/8\n")
        crawl.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "Read the exclusions again" in crawl.log)
        time.sleep(1)
        queries = network.score()["queries"]
        time.sleep(2)
        assert network.score()["queries"] == queries
        crawl.stop()


def test_silent_routers_are_named(launch):
    crawl = launch("127.0.0.1:9", "--once")
    crawl.finish(1)
    assert "no node answered: no DHT node is listening at 127.0.0.1:9" in crawl.log


def test_the_demo_in_a_terminal(tmp_path):
    terminal, theirs = pty.openpty()
    command = [*CRAWLER, "--demo", "3000", "--metrics", "off"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as demo:
        screen = b""
        while demo.poll() is None or select.select([terminal], [], [], 0)[0]:
            screen += os.read(terminal, 65536) if select.select([terminal], [], [], 0.1)[0] else b""
    text = screen.decode()
    assert demo.returncode == 0
    assert "\x1b[1mSweep 1" in text
    assert float(text.split("True coverage: ")[1].split("%")[0]) >= 99
    rows = subprocess.check_output(shlex.split(text.split("Dump them with: ")[1]), cwd=tmp_path).splitlines()
    assert len(rows) > 1500
    assert [path.name for path in tmp_path.iterdir()] == ["data-demo"]
    real = run("--bootstrap", "127.0.0.1:9", "--data", "data-demo", cwd=tmp_path)
    assert (real.returncode, "never mixes" in real.stderr) == (2, True)
