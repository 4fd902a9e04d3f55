"""Dumps, diffs and the report, on stores whose every row is known."""

import ipaddress
import json
import os
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from harness import dump, make_rows, run
from mmdb_writer import MMDBWriter
from netaddr import IPSet

from storage import churn, snapshots
from storage.keeper import Keeper
from storage.rows import FORGER, HAS_ID, RESPONSIVE, joined, ordered
from storage.snapshots import Snapshot, View
from storage.store import Store, claim
from web.identity import follows_bep42

NOW, ANSWERED = 1_800_000_000, HAS_ID | RESPONSIVE
HOSTILE = '=cmd|"x",<script>\x1b[2J\n</svg>'


def number(ip):
    return int(ipaddress.ip_address(ip))


def sweep(store, *pieces, family=0):
    """One snapshot an hour."""
    count = store.meta().snapshots + 1
    now = NOW + 3600 * (count - 1)
    rows = ordered(joined([make_rows(family, **{"flags": ANSWERED, "last_seen": now} | p) for p in pieces], family))
    snapshot = Snapshot(count, now, now + 60, "", "0", {"edges": False}, [family], complete=True, responsive=len(rows))
    Keeper(store, 1e9).add([(family, rows)], now, snapshot)


@pytest.fixture
def store(tmp_path):
    with claim(tmp_path, False), Store(tmp_path, writable=True) as opened:
        yield opened


@pytest.fixture
def known(store, tmp_path):
    """Four nodes in two sweeps, and a location database."""
    lt, rt = (int.from_bytes(name, "little") for name in (b"LT\2\1", b"lt\r\x08"))
    a = {"host": number("8.8.8.8"), "id0": 0x80, "client": lt, "rtt_ms": 30}
    sweep(store, a, {"host": number("9.9.9.9"), "id0": 1, "client": rt}, {"host": number("1.1.1.1"), "flags": HAS_ID})
    sweep(store, a | {"id0": 0xC0}, a | {"port": 7})
    writer = MMDBWriter()
    place = {"country": {"iso_code": "DE"}, "city": {"names": {"en": "Köln"}}, "autonomous_system_number": 3320}
    writer.insert_network(IPSet(["8.8.0.0/16"]), place | {"autonomous_system_organization": HOSTILE})
    writer.insert_network(IPSet(["9.9.9.8/31"]), {"country_code": "CH"})
    writer.to_db_file(str(tmp_path / "geo.mmdb"))
    return ["--geo", tmp_path / "geo.mmdb"]


@pytest.mark.parametrize("family", [0, 1])
def test_every_snapshot_keeps_its_nodes_and_their_ids(store, family):
    random, history = np.random.default_rng(3), []
    for _ in range(8):
        hosts = random.choice(30_000, 20_000, replace=False) + 1
        ids = hosts + (random.integers(0, 3, len(hosts)) << 40) * (hosts % 10 == 0)
        sweep(store, {"host": hosts, "id0": ids}, {"host": hosts + 50_000, "flags": HAS_ID}, family=family)
        history.append(dict(zip(hosts.tolist(), ids.tolist(), strict=True)))
    for index, expected in enumerate(history):
        view = View(store, index + 1, family)
        assert dict(joined([view.of(r) for r in store.slices(family)], family)[["host", "id0"]].tolist()) == expected
    old, new = history[1], history[6]
    found = churn.diff(store, *snapshots.listed(store)[1::5])
    assert (found["joined"], found["left"]) == (len(new.keys() - old.keys()), len(old.keys() - new.keys()))
    assert found["changed_id"] == sum(new.get(host, node_id) != node_id for host, node_id in old.items()) > 0


def test_a_further_snapshot_costs_at_most_8_bytes_a_node(store):
    nodes, random, sizes = 300_000, np.random.default_rng(0), []
    for count in range(1, 6):
        keeper, snapshot = Keeper(store, 1e9), Snapshot(count, NOW, NOW, "", "0", {}, [0])
        for answers in (False, True):  # mentions, then answers
            for hosts in np.split(random.permutation(nodes), 10):
                flags = HAS_ID | (hosts % 5 < 3) * answers
                keeper.add(
                    [(0, ordered(make_rows(host=hosts, id0=1, flags=flags, last_seen=NOW + count)))], NOW, snapshot
                )
                keeper.maintain(NOW)
        sizes.append(keeper.size)
    assert sizes[0] <= 100 * nodes
    assert np.diff(sizes).max() <= 8 * nodes, np.divide(sizes, nodes)


def test_churn_and_sessions(store, tmp_path):
    for hosts in ([1, 2], [1, 3, 4, 5], [1, 4, 5, 6], [1, 5, 6]):
        sweep(store, {"host": hosts, "id0": 1}, {"host": 100 + hosts[1], "flags": ANSWERED | FORGER})
    found = json.loads(run("diff", "--data", tmp_path, "--json").stdout)
    assert [(s["joined"], s["left"], s["stayed"]) for s in found["steps"]] == [(3, 1, 1), (1, 1, 3), (0, 1, 3)]
    assert found["sessions"] == [{"seconds": 3600, "lasting": 0.75}, {"seconds": 7200, "lasting": 0.375}]
    assert "Half of all sessions end within 7,200 s" in run("diff", "--data", tmp_path).stdout
    assert "The store has 1 to 4" in run("diff", 1, 9, "--data", tmp_path).stderr


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--snapshot 1", "8.8.8.8:6881 9.9.9.9:6881"),
        ("--since 2027-01-15T10:30+02:00", "8.8.8.8:6881 8.8.8.8:7"),
        ("--until 2027-01-15T08:30 --responsive", "8.8.8.8:6881 9.9.9.9:6881"),
        ("--until 2027-01-15 --client LT", "8.8.8.8:6881 8.8.8.8:7"),
        ("--client lt,UT", "9.9.9.9:6881"),
        ("--country ch", "9.9.9.9:6881"),
        ("--network as3320 --network 1.0.0.0/8 --zone 0", "1.1.1.1:6881"),
        ("--network 3320 --zone 11", "8.8.8.8:6881"),
        ("--zone 11 --snapshot 1", ""),
    ],
)
def test_filters(known, tmp_path, options, expected):
    assert sorted(f"{row['ip']}:{row['port']}" for row in dump(tmp_path, *known, *options.split())) == expected.split()


def test_locations_stay_text(known, tmp_path):
    row = dump(tmp_path, *known, "--zone", "11")[0]
    assert [row[k] for k in ("country", "city", "asn")] == ["DE", "Köln", "AS3320"]
    assert row["network"] == '\'=cmd|"x",<script> [2J </svg>'
    lines = run("dump", "--data", tmp_path, *known, "--format", "jsonl").stdout.splitlines()
    assert {json.loads(line)["network"] for line in lines} == {HOSTILE, None}
    assert "--geo" in run("dump", "--data", tmp_path, "--country", "DE").stderr
    assert ".mmdb" in run("dump", "--data", tmp_path, "--geo", __file__).stderr


def test_pseudonyms_follow_the_key(known, tmp_path):
    def disguised(key):
        (tmp_path / "key").write_bytes(key)
        return [(row["ip"], row["id"]) for row in dump(tmp_path, "--pseudonyms", tmp_path / "key")]

    first, plain = disguised(b"k" * 32), {value for row in dump(tmp_path) for value in (row["ip"], row["id"])}
    assert disguised(b"k" * 32 + b"\r\n") == first
    assert len({ip for ip, _ in first}) == 3
    assert not set(sum(first, ())) & {*plain, *sum(disguised(b"j" * 32), ())}
    (tmp_path / "key").write_text("short")
    assert run("dump", "--data", tmp_path, "--pseudonyms", tmp_path / "key").returncode == 2


@pytest.mark.parametrize(
    ("ip", "node_id"),
    [  # from BEP 42
        ("124.31.75.21", "5fbfbff10c5d6a4ec8a88e4c6ab4c28b95eee401"),
        ("21.75.31.124", "5a3ce9c14e7a08645677bbd1cfe7d8f956d53256"),
        ("43.213.53.83", "e56f6cbf5b7c4be0237986d5243b87aa6d51305a"),
    ],
)
def test_bep_42(ip, node_id):
    id0, id1, id2 = np.frombuffer(bytes.fromhex(node_id), "<i8,<i8,<u4")[0]
    rows = make_rows(host=[number(ip), number(ip) ^ 1], id0=id0, id1=id1, id2=id2)
    assert follows_bep42(rows, 0).tolist() == [True, False]


def test_the_figures_of_the_report(known, store, tmp_path):
    figures = json.loads(run("report", "--data", tmp_path, *known, "--json", "--snapshot", 1).stdout)
    assert figures["totals"]["mentioned"] == {"endpoints": 4, "ips": 3, "ids": 4}
    assert figures["totals"]["responsive"] == {"endpoints": 3, "ips": 2, "ids": 3}
    assert (figures["new_an_hour"]["mentioned"], figures["over_time"]["responsive"][-1]) == ([3, 1], 3)
    assert {entry["name"] for entry in figures["versions"]} == {"LT 2.1", "lt 13.8"}
    assert {entry["name"] for entry in figures["locations"]["city"]} == {"Köln, DE", "(unknown)"}
    assert (figures["round_trips"]["p50"], figures["id_density"][0x80], figures["sybils"]["clusters"]) == (30, 1, [])

    ids = np.random.default_rng(0).integers(-(2**63), 2**63, 90)
    sweep(
        store,
        {"host": np.arange(50), "id0": ids[:50]},
        {"host": number("7.7.7.7"), "port": range(1, 41), "id0": ids[50:]},
    )
    sybils = json.loads(run("report", "--data", tmp_path, "--json").stdout)["sybils"]
    assert (sybils["clusters"], sybils["after"]) == ([{"kind": "host", "at": "7.7.7.7", "nodes": 40}], 50)


def test_the_report_in_a_browser(known, need, tmp_path):
    need("chromium", namespace=True)
    assert run("report", "--data", ".", *known, cwd=tmp_path).returncode == 0
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --dump-dom".split()
    flags += [f"--user-data-dir={tmp_path}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    page = subprocess.run(
        ["chromium", *flags, f"file://{tmp_path}/report.html"], capture_output=True, text=True, timeout=100
    )
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, attributes: tags.append((tag, dict(attributes))),
        texts.append,
    )
    parser.feed(page.stdout)
    assert [tag for tag, _ in tags].count("svg") == 6
    assert not [tag for tag, attributes in tags if tag in ("script", "link", "img") or "src" in attributes]
    assert f"AS3320 {HOSTILE}" in texts
