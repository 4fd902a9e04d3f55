"""A swarm of real libtorrent nodes, each in a /24 of its own on loopback."""

import random
import re
import socket
import time

import libtorrent
import pytest
from harness import dump, dumped, run, wait_for

from engine.bench.libtorrent_peer import OFFLINE
from engine.wire import queries
from storage import bencoding

NODES = 120


def find_node(sock, address, target):
    sock.sendto(queries.find_node(bytes(range(20)), target, b"abcd"), address)
    return bencoding.decode(sock.recv(2048))[b"r"]


def client(ip, **settings):
    return libtorrent.session(OFFLINE | {"listen_interfaces": f"{ip}:16881", "outgoing_interfaces": ip} | settings)


def settle(count, steps, net=9):
    dice, addresses = random.Random(1), [(f"127.{net}.{i}.1", 16881) for i in range(count)]
    sessions = [client(ip) for ip, _ in addresses]
    time.sleep(1)
    for step in range(steps):
        for i, session in enumerate(sessions):
            session.add_dht_node(addresses[(i + 1) % count if step == 0 else dice.randrange(count)])
        time.sleep(0.5)
    return addresses, sessions


def seed(session, folder, name, files, flags):
    """Returns the torrent's handle, and what a dump should say of it."""
    for path, size in files.items():
        (folder / name / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / name / path).write_bytes(random.Random(path).randbytes(size))
    maker = libtorrent.create_torrent(libtorrent.list_files(str(folder / name)), 16384, flags)
    libtorrent.set_piece_hashes(maker, str(folder))
    torrent = libtorrent.load_torrent_buffer(libtorrent.bencode(maker.generate()))
    torrent.save_path, torrent.flags = str(folder), libtorrent.torrent_flags.seed_mode
    hashes = torrent.ti.info_hashes()
    key = str(hashes.v1 if hashes.has_v1() else hashes.v2)[:40]
    paths = {path or name: size for path, size in files.items()}
    return session.add_torrent(torrent), {key: (name, sum(files.values()), paths)}


def facts(torrents):
    return {key: (t["name"], t["size"], {f["path"]: f["size"] for f in t["files"]}) for key, t in torrents.items()}


@pytest.fixture
def swarm():
    """Each node's address and ID."""
    addresses, _sessions = settle(NODES, 16)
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


def test_every_seeded_torrent_is_stored(launch, tmp_path):
    (_, sessions), maker = settle(40, 12, 11), libtorrent.create_torrent
    many = {f"disc {i // 100}/track {i}.flac": 100 + i for i in range(500)}  # its metadata takes several pieces
    contents = [
        ("Big Buck Bunny.mkv", {"": 50_000}, maker.v1_only),
        ("拥抱艳阳天", {"第01集.mp4": 20_000, "字幕/简体.srt": 30}, maker.v1_only),
        ("となりのトトロ", {"本編.mkv": 40_000, "おまけ/予告.mkv": 17_000}, maker.v2_only),
        ("v2 alone.iso", {"": 70_000}, maker.v2_only),
        ("千と千尋 hybrid", {"一.txt": 5, "二/三.txt": 33_000}, 0),
        ("Many files", many, 0),
    ]
    seeded = [seed(sessions[i + 1], tmp_path, *content) for i, content in enumerate(contents)]
    assert len(seeded[-1][0].torrent_file().info_section()) > 16_384
    expected = {key: value for _, truth in seeded for key, value in truth.items()}
    for handle, _ in seeded:
        handle.force_dht_announce()
    time.sleep(2)
    crawl = launch("127.11.0.1:16881", "--once", "--torrents")
    crawl.finish()
    torrents = dumped(crawl.data)
    assert facts(torrents) == expected
    assert {(row["seeders"], row["leechers"]) for row in torrents.values()} == {(1, 0)}
    assert sum(row["state"] == "stored" for row in dumped(crawl.data, "--infohashes").values()) == 8

    # Each magnet link works, from nothing but a router; so does a hybrid's v2 hash alone.
    links = [row["infohash_v2"] if "hybrid" in row["name"] else row["magnet"] for row in torrents.values()]
    result = run("fetch", *links, "--bootstrap", "127.11.20.1:16881", "--data", tmp_path / "other")
    assert result.returncode == 0, result.stderr
    assert facts(dumped(tmp_path / "other")) == expected


def test_two_clients_meet_through_a_listener(launch, tmp_path):
    _, sessions = settle(2, 1, 12)
    crawl = launch("127.12.0.1:16881", "--torrents")
    port = int(wait_for(lambda: re.search(r"UDP ports (\d+)", crawl.log))[1])
    wait_for(lambda: crawl.metric("sweeps_total"))
    del sessions  # so that the listener is all that the clients can know

    first = client("127.10.1.1", dht_bootstrap_nodes=f"127.0.0.1:{port}")
    handle, expected = seed(first, tmp_path, "announced", {"a": 10, "b": 20}, libtorrent.create_torrent.v1_only)
    wait_for(lambda: crawl.metric("stored_torrents") or handle.force_dht_announce() or time.sleep(2))
    assert facts(dumped(crawl.data)) == expected

    second = client("127.10.2.1", dht_bootstrap_nodes=f"127.0.0.1:{port}")
    first.apply_settings({"enable_dht": False})
    wanted = libtorrent.parse_magnet_uri(f"magnet:?xt=urn:btih:{next(iter(expected))}")
    wanted.save_path, wanted.flags = str(tmp_path / "second"), libtorrent.torrent_flags.upload_mode
    found = second.add_torrent(wanted)
    wait_for(lambda: found.status().has_metadata or found.force_dht_announce() or time.sleep(2))
    crawl.stop()
    stores = b"".join(path.read_bytes() for path in crawl.data.glob("torrents.lmdb"))
    assert socket.inet_aton("127.10.1.1") not in stores
