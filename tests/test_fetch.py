"""Peers on real sockets, honest and hostile."""

import contextlib
import hashlib
import json
import math
import random
import socket
import socketserver
import threading
import time

import pytest
from harness import dumped, info_of, run

from engine.settings import Settings
from engine.sim.peers import GONE, REFUSES, SERVES, STALLS, Peers
from engine.sweep.governor import FLOOR
from engine.torrents import dialer, resolving
from engine.torrents.backoff import Backoff
from engine.torrents.exchange import PIECE, Broken, Exchange, extended, handshake
from storage.bencoding import encode
from storage.torrents.curator import Curator
from storage.torrents.links import Link
from storage.torrents.rules import Rules

INFO = info_of(b"good", filler=bytes(3 * PIECE))
HASH = hashlib.sha1(INFO).digest()
NO_DHT = ["--bootstrap", "localhost:1", "--exclude", "127.0.0.1", "--exclude", "::1"]


def greeting(infohash=HASH, **fields):
    return handshake(infohash) + extended(0, encode({"m": {"ut_metadata": 7}, "metadata_size": len(INFO)} | fields))


def piece(index, info=INFO, **fields):
    header = encode({"msg_type": 1, "piece": index, "total_size": len(info)} | fields)
    return extended(1, header + info[index * PIECE : (index + 1) * PIECE])


PIECES = b"".join(map(piece, range(4)))
HOSTILE = {
    "2 GB": lambda key: greeting(key, metadata_size=2 << 30),
    "wrong hash": lambda key: greeting(key) + PIECES,
    "empty frame": lambda key: greeting(key) + extended(1, b""),
    "out of range": lambda key: greeting(key) + piece(0, piece=9999),
    "nested": lambda key: handshake(key) + extended(0, b"l" * 10_000 + b"e" * 10_000),
    "huge frame": lambda key: greeting(key) + b"\xff\xff\xff\xff\x05\0",
    "chatter": lambda key: greeting(key) + bytes(4) * 60_000,
    "not bittorrent": lambda key: b"HTTP/1.1 400 Bad Request\r\n",
}


def test_any_split_of_an_honest_stream_gives_the_metadata():
    noise = bytes(4) + b"\0\0\0\1\x0e" + (70_001).to_bytes(4) + b"\5" + bytes(70_000) + extended(9, b"pex")
    unsized = handshake(HASH) + extended(0, encode({"m": {"ut_metadata": 7}}))
    for seed in range(60):
        stream = (greeting() + noise + piece(3) + piece(1) + noise + piece(0) + piece(2), unsized + PIECES)[seed % 2]
        dice, exchange, at, sent = random.Random(seed), Exchange(HASH), 0, b""
        while at < len(stream):
            size = dice.choice((1, 5, 100, 30_000))
            at, sent = at + size, sent + exchange.feed(stream[at : at + size])
        assert exchange.info == INFO
        assert sent.count(b"\x14\x07d8:msg_typei0e") == 4


def test_a_spoilt_stream_is_never_more_than_broken():
    dice, stream = random.Random(1), greeting() + PIECES
    headers = [at + i for at in range(68, len(stream)) if stream.startswith(b"\x14", at) for i in range(-4, 50)]
    for _ in range(5000):
        spoilt = bytearray(stream)
        for _ in range(dice.randrange(1, 4)):
            spoilt[dice.choice(headers)] = dice.choice(b"dlei:-0129\0\1\xff")
        exchange = Exchange(HASH)
        with contextlib.suppress(Broken):
            exchange.feed(bytes(spoilt))
        assert exchange.info in (None, INFO)


@contextlib.contextmanager
def hostile_peers(keys):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                key = self.request.recv(68)[28:48]
                self.request.sendall(HOSTILE[keys[key]](key) if key in keys else b"")
                for byte in b"" if key in keys else greeting(key):
                    self.request.send(bytes([byte]))
                    time.sleep(0.2)
                while self.request.recv(999):
                    pass

    with socketserver.ThreadingTCPServer(("", 0), Handler, False) as server:
        server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        server.daemon_threads, server.request_queue_size = True, 64
        server.server_bind(), server.server_activate()
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def link(infohash, *peers):
    return f"magnet:?xt=urn:btih:{infohash.hex()}" + "".join(f"&x.pe={peer}" for peer in peers)


def test_a_bad_peer_harms_only_its_own_fetch(tmp_path):
    keys = {hashlib.sha1(name.encode()).digest(): name for name in HOSTILE}
    files = [(b"folder %d/%b %d.bin" % (i // 256, b"long name " * 20, i), i) for i in range(65_536)]
    others = info_of(b"big\x1b[2J", files), info_of(private=1), info_of(length=-1), info_of(b"Purple.Walrus")
    infos = {hashlib.sha1(info).digest(): info for info in (INFO, *others)}
    _, big, private, invalid, filtered = infos
    assert len(infos[big]) > 15e6
    (tmp_path / "my.toml").write_text('block_words = ["purple walrus"]')
    with Peers(infos) as peers, hostile_peers(keys) as bad:
        links = [link(key, f"127.1.0.{i + 1}:{bad}") for i, key in enumerate([*keys, b"s" * 20])]
        race = [f"127.2.0.{kind}:{peers.ports[kind]}" for kind in (GONE, STALLS, REFUSES)] + [f"127.2.1.1:{bad}"]
        links += [link(key, *race, f"127.3.0.1:{peers.ports[SERVES]}") for key in infos]
        (tmp_path / "links").write_text("\n".join([*links, "0" * 40]))
        options = ["--data", tmp_path, "--config", tmp_path / "my.toml", "--save-torrents", *NO_DHT]
        result = run("fetch", tmp_path / "links", *options)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert sorted(result.stdout.splitlines()) == sorted([f"{HASH.hex()}  good", f"{big.hex()}  big [2J"])
    hashes = dumped(tmp_path, "--infohashes")
    assert [hashes[key.hex()]["failure"] for key in (*keys, b"s" * 20)] == ["bad_data"] * len(keys) + ["stalled"]
    assert [hashes[key.hex()]["state"] for key in (private, invalid, filtered)] == ["private", "invalid", "filtered"]
    assert sorted(path.read_bytes() for path in tmp_path.glob("torrents/*/*")) == sorted(
        b"d4:info%be" % infos[key] for key in (HASH, big)
    )
    again = run("fetch", big.hex().upper(), "--json", *options)  # with no peer left: from the store
    assert json.loads(again.stdout)["files"] == [{"path": path.decode(), "size": size} for path, size in files]


@pytest.mark.parametrize("router", ["127.0.0.9", "8.8.8.8"])
def test_dials_pass_the_gate(tmp_path, monkeypatch, router):
    dialled, results = [], {}

    class Recording(socket.socket):
        def connect_ex(self, address):
            dialled.append((time.monotonic(), address[0]))
            return 111

        def sendto(self, data, address):
            assert address[0] == router

    monkeypatch.setattr(dialer.socket, "socket", Recording)
    monkeypatch.setattr(resolving.signal, "SIGINT", resolving.signal.SIGUSR1)  # the test runner keeps its own
    hosts = ["10.0.0.1", "169.254.169.254", "[::ffff:9.9.9.9]", "9.9.9.1", "127.5.0.1", "9.9.9.2", "127.5.0.2"]
    links = [Link((bytes([n]) * 20,), tuple(f"{host}:{n}" for host in hosts)) for n in range(1, 21)]
    settings = Settings(bootstrap=("router.test:1",), exclude=("9.9.9.2", "127.5.0.2"), rate=40, ipv6=False)
    with Curator(tmp_path, Rules()) as curator:
        resolving.Resolution(settings, curator, results.__setitem__).run(links, 1.5, lambda name: [router])
    assert [host for _, host in dialled] == ["9.9.9.1" if router == "8.8.8.8" else "127.5.0.1"] * 8
    assert dialled[-1][0] - dialled[0][0] > 5 / 40
    assert len(results) == 20


def test_lookups_back_off_when_replies_collapse_and_recover():
    backoff, dice, now, limits = Backoff(), random.Random(1), 0.0, []
    for seconds, share in ((60, 0.5), (60, 0.35), (60, 0), (120, 0.5)):
        end, least = now + seconds, math.inf
        while now < end:
            now += 1 / min(1000, backoff.limit)
            backoff.judge(now, dice.random() < share)
            least = min(least, backoff.limit)
        limits += [least, backoff.limit]
    assert limits == [math.inf] * 4 + [FLOOR] * 3 + [math.inf]
