import ipaddress

import pytest
from harness import run

from engine.net import host
from engine.settings import Settings
from engine.sim.scenario import Scenario
from engine.sim.server import Simulation
from engine.watch.doctor import Probe, examine

HEALTHY = {"net.core.rmem_max": 1 << 25}
TRACKED = {
    f"net.netfilter.nf_conntrack_{name}": value for name, value in {"count": 9, "max": 65536, "udp_timeout": 30}.items()
}


def no_dns(name):
    raise OSError


@pytest.fixture
def complaints(monkeypatch, tmp_path):
    def examine_host(seen="8.1.1.1", own="8.1.1.1", sysctls=HEALTHY, resolver=lambda name: ["9.9.9.9"], data=tmp_path):
        monkeypatch.setattr(host, "sysctl", sysctls.get)
        monkeypatch.setattr(host, "own_addresses", lambda: [ipaddress.ip_address(own)])
        findings = examine(
            Settings(data=str(data)),
            resolver,
            lambda routers: Probe({r: ipaddress.ip_address(seen) for r in routers if seen}),
        )
        return {finding.topic: finding.text for finding in findings if finding.verdict != "ok"}

    return examine_host


def test_each_fault_is_named_with_its_fix(complaints):
    assert complaints() == {}
    assert "resolv.conf" in complaints(resolver=no_dns)["DNS"]
    assert "firewall" in complaints(seen=None)["UDP"]
    assert "150 queries a second" in complaints(own="192.168.1.2")["NAT"]
    assert "sysctl -w net.core.rmem_max" in complaints(sysctls={"net.core.rmem_max": 212992})["Socket buffer"]
    assert "1,092 queries" in complaints(sysctls=HEALTHY | TRACKED)["Connection tracking"]
    assert "libtorrent ignores all of 34.0.0.0/8" in complaints(seen="34.1.1.1")["Address"]
    assert "--data" in complaints(data="/dev/null/data")["Disk"]


def test_doctor_over_real_sockets(tmp_path):
    with Simulation(Scenario(nodes=100, loss=0)) as network:
        result = run("doctor", "--bootstrap", network.router, cwd=tmp_path)
    assert "ok    UDP: 1 of 1" in result.stdout
    result = run("doctor", "--bootstrap", "127.0.0.1:9", cwd=tmp_path)
    assert (result.returncode, "FAIL  UDP" in result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("reports", "own", "rate", "warned"),
    [
        (["8.1.1.1"] * 20, "8.1.1.1", 10_000, False),
        (["8.1.1.1"] * 3, "8.1.1.1", 150, False),
        (["8.1.1.1"] * 10 + ["8.2.2.2"] * 10, "8.1.1.1", 150, False),
        (["100.64.0.9"] * 20, "100.64.0.9", 150, False),
        (["34.1.1.1"] * 20, "10.0.0.2", 150, True),
    ],
)
def test_only_replies_that_agree_on_our_own_address_lift_the_rate(monkeypatch, caplog, reports, own, rate, warned):
    monkeypatch.setattr(host, "own_addresses", lambda: [ipaddress.ip_address(own)])
    monkeypatch.setattr(host, "sysctl", {}.get)
    vantage, seen = host.Vantage("auto", False), [0, *(int(ipaddress.ip_address(ip)) for ip in reports)]
    assert vantage.ceiling(1, seen).rate == 150
    assert vantage.ceiling(100, seen).rate == rate
    assert caplog.text.count("libtorrent ignores") == warned
