import csv
import hashlib
import io
import json
import random
import time

import lmdb
import numpy as np
import pyarrow.parquet
import pytest
import zstandard
from harness import dumped, info_of, run
from hypothesis import given
from hypothesis import strategies as st

from engine.torrents import agenda, indexer
from engine.torrents.indexer import Indexer
from engine.torrents.messages import Funnel, Outcome, Report, Tips
from storage.errors import Failure
from storage.torrents.catalog import Catalog, Entry, open_filtered, planes_of
from storage.torrents.curator import Curator
from storage.torrents.record import HALF_LIFE, MAX_ATTEMPTS, Setback, Source, State, Torrent, popularity_of
from storage.torrents.rules import Rules
from storage.torrents.sightings import SIGHTING, joined, noted, rows_for
from storage.torrents.table import all_rows

NOW = 1_800_001_800  # the middle of an hour
A, B, C = (bytes([i]) * 19 + b"\0" for i in (1, 2, 3))


def seen(infohash, witnesses, source=Source.SAMPLED):
    sightings = rows_for([infohash] * len(witnesses), SIGHTING)
    sightings["witness"], sightings["source"] = witnesses, source
    return sightings


def popularity(*rows, now=NOW):
    return popularity_of(float(joined(*rows)["heat"][0]), now)


def test_popularity_counts_each_host_once_and_decays():
    assert popularity(noted(seen(A, [7] * 1000), NOW - 7200), noted(seen(A, [7]), NOW)) == 1
    assert popularity(noted(seen(A, range(5)), NOW)) == 5
    assert popularity(noted(seen(A, range(8)), NOW), now=NOW + 2 * HALF_LIFE) == 2
    assert popularity(noted(seen(A, range(4)), NOW - HALF_LIFE), noted(seen(A, [9]), NOW)) == 3
    dice = random.Random(1)
    guesses = [popularity(noted(seen(dice.randbytes(20), range(300)), NOW)) for _ in range(200)]
    assert 280 < np.mean(guesses) < 320


def test_joining_is_the_same_in_any_order_and_twice():
    parts = [noted(seen(key, range(i, 30, 3)), NOW + 40_000 * i) for i in range(3) for key in (A, B)]
    once, backwards = joined(*parts), joined(*parts[::-1])
    assert joined(once, once, *parts).tobytes() == once.tobytes()
    assert (once["heat"] == backwards["heat"]).all()
    assert (np.sort(once["marks"]) == np.sort(backwards["marks"])).all()


def test_import_and_every_form_of_the_dump(tmp_path):
    gbk = info_of("拥抱艳阳天".encode("gbk"), [(b"a/b.mkv", 3), (b"c.txt", 4)])
    (tmp_path / "in").mkdir()
    (tmp_path / "in/one.TORRENT").write_bytes(b"d4:info%be" % gbk)
    (tmp_path / "in/private.torrent").write_bytes(b"d4:info%be" % info_of(private=1))
    name = '=cmd|"x"\x1b[2J\x9b,\n'
    line = {"infohash": A.hex().upper(), "name": name, "files": [{"path": "../x", "size": 2**40}]}
    dated = line | {"infohash": B.hex(), "popularity": 12, "first_seen": "2026-03-01T10:00:00+02:00"}
    (tmp_path / "more.jsonl").write_text(f"\ufeff{json.dumps(line)}\r\n\r\n{{broken\r\n{json.dumps(dated)}")
    data = tmp_path / "data"
    result = run("import", tmp_path / "in", "--data", data, tmp_path / "more.jsonl")
    assert (result.returncode, "more.jsonl, line 3" in result.stderr) == (2, True)
    assert "3 new, 1 private, 1 unreadable" in result.stdout

    torrents = dumped(data)
    first, second, third = (torrents[key] for key in (hashlib.sha1(gbk).hexdigest(), A.hex(), B.hex()))
    assert (first["name"], first["size"], first["file_count"]) == ("拥抱艳阳天", 7, 2)
    assert first["files"] == [{"path": "a/b.mkv", "size": 3}, {"path": "c.txt", "size": 4}]
    assert (second["name"], second["files"][0]["path"]) == (name, "x")
    assert (second["popularity"], second["seeders"], third["popularity"]) == (None, None, 12)
    assert third["first_seen"] == "2026-03-01T08:00:00Z"

    text = run("dump", "--torrents", "--data", data).stdout
    assert not {"\x1b", "\x9b"} & set(text)
    assert [row["name"][:5] for row in csv.DictReader(io.StringIO(text))][1:] == ["'=cmd"] * 2
    run("dump", "--torrents", "--data", data, "-o", tmp_path / "out.parquet")
    table = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()
    assert [(row["name"], row["files"]) for row in table] == [(row["name"], row["files"]) for row in torrents.values()]

    run("dump", "--torrents", "--data", data, "-o", tmp_path / "out.jsonl")
    for folder in (data, tmp_path / "copy"):
        assert run("import", tmp_path / "out.jsonl", tmp_path / "in", "--data", folder).returncode == 0
        assert dumped(folder) == torrents


def test_a_later_rule_removes_what_it_matches(tmp_path):
    torrents = [Torrent(A, "fine", ["x/purple walrus.txt"], [1]), Torrent(B, "b", ["b"], [1], b"v" * 32)]
    with Curator(tmp_path, Rules()) as curator:
        curator.add([*torrents, Torrent(C, "stays", ["c"], [1])])
        cursor = curator.changes().cursor
    rules = Rules(["purple walrus"], hashes=[b"v" * 20])
    with open_filtered(tmp_path, rules) as catalog:
        assert [entry.name for entry in catalog.entries()] == ["stays"]
        assert catalog.changes(cursor).numbers == [1, 2]
        assert {catalog.standing(key) for key in (A, B, b"v" * 20)} == {(State.FILTERED, 0)}
    with Curator(tmp_path, rules) as curator:
        assert curator.add(torrents) == ["filtered"] * 2
    with Curator(tmp_path, Rules()) as lax:  # what a writer with other rules adds is checked too
        lax.add(torrents)
    with open_filtered(tmp_path, rules) as catalog:
        assert catalog.count == 1


def test_a_hybrid_is_one_torrent(tmp_path):
    hybrid = Torrent(A, "both", ["a"], [1], B + bytes(12))
    with Curator(tmp_path, Rules()) as curator:
        curator.add([Torrent(B, "as v2", ["a"], [1])])
        assert curator.add([hybrid, hybrid, Torrent(C, "claims it", ["a"], [1], hybrid.v2)]) == [
            "stored",
            "known",
            "known",
        ]
        curator.note(noted(seen(B, range(3)), int(time.time())))
        assert curator.count == 1
        assert curator.find(A) == curator.find(B)
        assert curator.find(A).popularity == pytest.approx(3, 0.01)


def test_absorbing_twice_changes_nothing(tmp_path):
    with Curator(tmp_path / "a", Rules()) as ours, Curator(tmp_path / "b", Rules()) as theirs:
        ours.add([Torrent(A, "a", ["a"], [1])])
        ours.note(noted(seen(B, [1, 2]), NOW))
        theirs.add([Torrent(B, "b", ["b"], [2]), Torrent(A, "a", ["a"], [1], first_seen=5)])
        with theirs.writing() as txn:
            theirs.jot(txn, noted(np.concatenate([seen(B, [2, 3]), seen(C, [1])]), NOW))
        assert ours.absorb(theirs) == 1
        rows = np.concatenate(list(all_rows(ours)))
        assert (ours.absorb(theirs), np.concatenate(list(all_rows(ours))).tobytes()) == (0, rows.tobytes())
        assert (ours.find(A).first_seen, ours.find(B).name, ours.standing(C)[0]) == (5, "b", State.WAITING)
        assert popularity_of(ours.find(B).heat, NOW) == 3


def test_another_format_is_named(tmp_path):
    Catalog(tmp_path, writable=True).env.close()
    with lmdb.open(str(tmp_path / "torrents.lmdb"), subdir=False, max_dbs=9) as env:
        meta = env.open_db(b"meta")
        with env.begin(meta, write=True) as txn:
            txn.put(b"format", b"2")
    with pytest.raises(Failure, match="format 2"):
        Catalog(tmp_path)


def settled(curator, once=False, *tips):
    found = Indexer(curator, np.zeros(len(Funnel), np.int64), once)
    for tip in tips:
        found.hear(tip)
    return settle(found)


def settle(found):
    found.hurried = True
    found.commit()
    while found.work() or not found.written:
        pass
    return found


def test_the_queue_is_ranked_survives_a_restart_and_gives_up(tmp_path, monkeypatch):
    sightings = [seen(A, range(9), Source.OVERHEARD), seen(B, [1]), seen(C, range(5))]
    with Curator(tmp_path, Rules()) as curator:
        settled(curator, False, Tips(np.concatenate(sightings).tobytes()))
        queue, tried, start = settled(curator), [], time.time()
        queue.hear(Tips(b"", announces=[(b"n" * 20, b"peer:1")]))
        jobs = queue.serve(Report(b"dies", 9, []))
        assert [(job.infohash, job.peers) for job in jobs] == [(b"n" * 20, [b"peer:1"]), (C, []), (B, []), (A, [])]
        assert not queue.serve(Report(b"other", 9, []))
        monkeypatch.setattr(indexer, "LEASE_SECONDS", 0)
        assert len(settle(queue).serve(Report(b"other", 9, []))) == 3
        monkeypatch.setattr(indexer, "LEASE_SECONDS", 30)
        for hours in (0, 0.5, 2, 9, 60, 200):
            monkeypatch.setattr(time, "time", lambda hours=hours: start + 3600 * hours)
            jobs = (queue := settled(curator)).serve(Report(b"f", 9, []))
            queue.serve(Report(b"f", 0, [Outcome(job.infohash, setback=Setback.STALLED) for job in jobs]))
            tried.append(len(jobs))
            assert settle(queue).idle
        assert tried == [3, 0, 2, 2, 2, 0]
    assert {row["attempts"] for row in dumped(tmp_path, "--infohashes").values()} == {1, MAX_ATTEMPTS}
    assert dumped(tmp_path, "--infohashes")[B.hex()]["state"] == "failed"


def test_once_tries_every_hash_though_the_agenda_overflows(tmp_path, monkeypatch):
    monkeypatch.setattr(agenda, "LIMIT", 300)
    hashes, tried = [random.Random(i).randbytes(20) for i in range(2000)], []
    with Curator(tmp_path, Rules(hashes=hashes[:1])) as curator:
        queue = settled(curator, True, Tips(rows_for(hashes, SIGHTING).tobytes()))
        while not settle(queue).idle:
            jobs = queue.serve(Report(b"f", 170, []))
            queue.serve(Report(b"f", 0, [Outcome(job.infohash, setback=Setback.NO_PEERS) for job in jobs]))
            tried += [job.infohash for job in jobs]
    assert sorted(tried) == sorted(hashes[1:])


@given(st.lists(st.integers(0, 62).flatmap(lambda bits: st.sampled_from([0, 1 << bits, (1 << bits) - 1])), max_size=9))
def test_any_sizes_come_back(sizes):
    entry = Entry(b"", b"", "", 0, len(sizes), zstandard.compress(b"\x92\x90\x90"), planes_of(sizes), *[0] * 7)
    assert entry.files()[1] == entry.torrent().sizes == sizes
