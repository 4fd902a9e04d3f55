import json
import subprocess
import sys

import lmdb
import numpy as np
import pyarrow.parquet
import pytest
from harness import ROOT, dump, make_rows, run

from storage.errors import Failure
from storage.keeper import Keeper
from storage.rows import HAS_ID, RESPONSIVE, joined, ordered
from storage.selection import client_name
from storage.store import FILE_NAME, Store, claim

NOW, WEEK = 1_800_000_000, 7 * 86400


@pytest.fixture
def keeper(tmp_path):
    with claim(tmp_path, False), Store(tmp_path, writable=True) as store:
        yield Keeper(store, WEEK)


def everything(store, family=0):
    return joined(list(store.slices(family)), family)


@pytest.mark.parametrize("family", [0, 1])
def test_any_series_of_flushes_equals_a_dictionary(keeper, family):
    random, model = np.random.default_rng(family), {}
    for turn in range(120):
        count, now = random.choice([1, 30, 4000]), NOW + 1000 * turn
        hosts = random.integers(1, 9000, count) * (0x7FFFFFFF0001 if family else 99991)
        flags = HAS_ID | random.integers(0, 4, count) // 3
        columns = {"port": random.integers(1, 3, count), "id0": turn, "degree": random.integers(0, 99, count)}
        rows = make_rows(family, host=hosts, low=family * (hosts % 3 - 1), flags=flags, last_seen=now, **columns)
        keeper.add([(family, ordered(rows))], now)
        for _ in range(random.integers(0, 4)):
            keeper.maintain(now)
        for host, port, flag, degree in rows[["host", "port", "flags", "degree"]].tolist():
            word, first, most = model.get((host, port), ((0, 0, 0), now, 0))
            model[host, port] = max(word, (flag, now, turn)), first, max(most, degree)
    rows = everything(keeper.store, family)
    stored = rows[["host", "port", "flags", "last_seen", "id0", "first_seen", "degree"]].tolist()
    assert len(stored) == len(model)
    assert {row[:2]: (row[2:5], *row[5:]) for row in stored} == model
    shelf, responsive = keeper.store.meta().shelves[family], rows["flags"] & RESPONSIVE != 0
    today = rows["last_seen"] // 600 > now // 600 - 144
    assert shelf.census.total == shelf.census.added == (len(rows), responsive.sum())
    assert shelf.census.last_day(now) == (today.sum(), (today & responsive).sum())
    assert shelf.rows < 2.2 * len(rows)


def test_only_addresses_that_never_answered_expire(keeper):
    hosts = np.arange(30_000)
    keeper.add([(0, ordered(make_rows(host=hosts, flags=HAS_ID | (hosts % 3 == 0), last_seen=NOW)))], NOW)
    keeper.add([(0, ordered(make_rows(host=hosts[1::3], last_seen=NOW + WEEK)))], NOW + WEEK)
    for hour in range(50):
        while keeper.maintain(NOW + WEEK + 3600 * hour):
            pass
    assert sorted(everything(keeper.store)["host"]) == hosts[hosts % 3 < 2].tolist()
    census = keeper.store.meta().shelves[0].census
    assert (census.total, census.added) == ((20_000, 10_000), (30_000, 10_000))


def test_the_store_grows_by_itself(keeper):
    keeper.store.env.set_mapsize(1 << 20)
    keeper.add([(0, ordered(make_rows(host=np.arange(200_000))))], NOW)
    assert len(everything(keeper.store)) == 200_000


def test_a_later_format_is_refused_untouched(tmp_path):
    with (
        claim(tmp_path, False),
        lmdb.open(str(tmp_path / FILE_NAME), subdir=False) as env,
        env.begin(write=True) as txn,
    ):
        txn.put(b"format", b"99")
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(Failure, match="format 99"), claim(tmp_path, False):
        pass
    assert (tmp_path / FILE_NAME).read_bytes() == before


def test_every_format_holds_the_same_values(keeper, tmp_path):
    facts = {"id0": 0x0807060504030201, "id2": 0xFF000000, "degree": 7, "first_seen": NOW - 61}
    client = int.from_bytes(b"LT\2\1", "little")
    keeper.add([(0, make_rows(host=0x0108C864, flags=HAS_ID | RESPONSIVE, client=client, rtt_ms=0, **facts))], NOW)
    keeper.add([(1, make_rows(1, host=0x2A00000000000001, low=-1, port=65535, **facts))], NOW)
    common = {"id": "0102030405060708" + "00" * 11 + "ff", "degree": 7}
    common |= {"first_seen": "2027-01-15T07:58:59Z", "last_seen": "2027-01-15T08:00:00Z"}
    expected = [
        common | {"ip": "1.8.200.100", "port": 6881, "responsive": True, "client": "LT 2.1", "rtt_ms": 0},
        common
        | {"ip": "2a00::1:ffff:ffff:ffff:ffff", "port": 65535, "responsive": False, "client": None, "rtt_ms": None},
    ]
    script = [sys.executable, ROOT / "scripts/dump_nodes.py", "--data", tmp_path, "--format", "jsonl"]
    assert [json.loads(line) for line in subprocess.check_output(script).splitlines()] == expected
    as_text = [{k: "" if v is None else json.dumps(v).strip('"') for k, v in row.items()} for row in expected]
    assert dump(tmp_path) == as_text
    assert list(dump(tmp_path)[0]) == [
        "id",
        "ip",
        "port",
        "responsive",
        "first_seen",
        "last_seen",
        "client",
        "rtt_ms",
        "degree",
    ]
    assert dump(tmp_path, "--responsive") == as_text[:1]
    assert dump(tmp_path, "--family", "ipv6") == as_text[1:]
    assert run("dump", "--data", tmp_path, "-o", tmp_path / "n.parquet").returncode == 0
    rows = pyarrow.parquet.read_table(tmp_path / "n.parquet").to_pylist()
    assert [r | {k: f"{r[k]:%FT%TZ}" for k in ("first_seen", "last_seen")} for r in rows] == expected


@pytest.mark.parametrize("version", [b"=1+1", b'",\n"', b"\x1b[2J", b"@A\0\0", b"\xff\xfe\0\1", b"1e10"])
def test_a_hostile_client_version_stays_plain_text(version):
    assert client_name(int.from_bytes(version, "little")) == f"x{version.hex()}"


def test_dump_names_what_is_wrong(keeper, tmp_path):
    assert "no store in" in run("dump", "--data", tmp_path / "other").stderr
    assert "part of the store" in run("dump", "--data", tmp_path, "-o", tmp_path / FILE_NAME).stderr
    full = run("dump", "--data", tmp_path, "-o", "/dev/full")
    assert (full.returncode, full.stderr) == (1, "dhtsweep: cannot write /dev/full: No space left on device.\n")
