"""A swarm of real libtorrent nodes, each in a /24 of its own on loopback."""

import random
import socket
import time

import libtorrent
import pytest
from harness import dump

from engine.wire import queries
from storage import bencoding

NODES = 120
OFFLINE = {
    "dht_bootstrap_nodes": "",
    "webtorrent_stun_server": "",
    "enable_lsd": False,
    "enable_upnp": False,
    "enable_natpmp": False,
}


def find_node(sock, address, target):
    sock.sendto(queries.find_node(bytes(range(20)), target, b"abcd"), address)
    return bencoding.decode(sock.recv(2048))[b"r"]


@pytest.fixture
def swarm():
    """Each node's address and ID."""
    dice, addresses = random.Random(1), [(f"127.9.{i}.1", 16881) for i in range(NODES)]
    sessions = [libtorrent.session(OFFLINE | {"listen_interfaces": f"{ip}:{port}"}) for ip, port in addresses]
    time.sleep(1)
    for step in range(16):
        for i, session in enumerate(sessions):
            session.add_dht_node(addresses[(i + 1) % NODES if step == 0 else dice.randrange(NODES)])
        time.sleep(0.5)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.bind(("127.0.0.1", 0))
        sock.settimeout(5)
        yield {address: find_node(sock, address, bytes(20))[b"id"] for address in addresses}


@pytest.mark.parametrize("procs", [2, 8])
def test_every_node_is_found_with_its_true_id(launch, swarm, procs):
    crawl = launch("127.9.0.1:16881", "--once", "--procs", procs)
    summary = crawl.finish()
    rows = dump(crawl.data, "--responsive")
    assert {(row["ip"], int(row["port"])): bytes.fromhex(row["id"]) for row in rows} == swarm
    assert {row["client"][:4] for row in rows} == {"LT 2"}
    assert summary["drops"]["malformed"] == summary["drops"]["forged_ids"] == 0
