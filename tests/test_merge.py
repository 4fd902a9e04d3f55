"""`merge`, on stores whose every row is known."""

import contextlib

import numpy as np
import pytest
from harness import make_rows, run

from storage import churn, snapshots
from storage.keeper import Keeper
from storage.merge import merge
from storage.rows import HAS_ID, RESPONSIVE, joined, ordered
from storage.snapshots import EDGE, EDGES, Snapshot, View
from storage.store import Store, claim
from storage.torrents.catalog import Catalog
from storage.torrents.curator import Curator, saved_path
from storage.torrents.record import Torrent
from storage.torrents.rules import Rules

NOW = 1_700_000_000


@contextlib.contextmanager
def opened(folder, simulated=False):
    with claim(folder, simulated), Store(folder, writable=True) as store:
        yield store


def sweep(store, start, ids, family=0, number=None, complete=True, lists=()):
    """`ids` maps the hosts that answer to their IDs. Each names one that does not."""
    hosts, facts = np.array(list(ids)), {"last_seen": start}
    answers = make_rows(family, host=hosts, id0=list(ids.values()), flags=HAS_ID | RESPONSIVE, **facts)
    rows = ordered(joined([answers, make_rows(family, host=hosts + 10**6, **facts)], family))
    snapshot = Snapshot(number or store.meta().snapshots + 1, start, start, "", "0", {}, [family], complete)
    Keeper(store, 1e10).add([(family, rows)], start, snapshot, lists)


def seen(store, number, family=0):
    view = View(store, number, family)
    return dict(joined([view.of(rows) for rows in store.slices(family)], family)[["host", "id0"]].tolist())


@pytest.mark.parametrize("family", [0, 1])
def test_any_order_of_sweeps_and_merges_keeps_every_snapshot_and_counts_each_node_once(tmp_path, family):
    random, history = np.random.default_rng(family), {}
    with contextlib.ExitStack() as stack:
        stores = [stack.enter_context(opened(tmp_path / name)) for name in "abc"]
        for start in range(NOW, NOW + 15 * 600, 600):
            hosts = random.choice(3000, 1500, replace=False) + 1
            ids = hosts + (random.integers(0, 3, len(hosts)) << 40) * (hosts % 3 == 0)
            history[start] = dict(zip(hosts.tolist(), ids.tolist(), strict=True))
            sweep(stores[random.integers(3)], start, history[start], family)
            if random.random() < 0.6:
                merge(*(stores[at] for at in random.permutation(3)[:2]))
        target = stores[0]
        for source in stores[1:]:
            merge(source, target)
        before = target.path.read_bytes()
        assert [merge(source, target) for source in stores[1:]] == [(0, 0, 0)] * 2
        assert target.path.read_bytes() == before
        assert sorted(each.start for each in snapshots.listed(target)) == list(history)
        assert [each.start for each in churn.comparable(target)] == list(history)
        for store in stores:
            for each in snapshots.listed(store):
                assert seen(store, each.number, family) == history[each.start]
        latest = {host: node_id for ids in history.values() for host, node_id in ids.items()}
        rows, census = joined(list(target.slices(family)), family), target.meta().shelves[family].census
        assert dict(rows[rows["flags"] & RESPONSIVE != 0][["host", "id0"]].tolist()) == latest
        assert census.total == (len(rows), len(latest)) == (2 * len(latest), len(latest))
        assert census.latest_answer == max(history)


def test_a_tie_is_settled_once(tmp_path):
    with opened(tmp_path / "a") as a, opened(tmp_path / "b") as b, opened(tmp_path / "all") as target:
        sweep(a, NOW, {1: 10})
        sweep(b, NOW, {1: 20})
        assert [merge(source, target) for source in (a, b, a, b)] == [(2, 0, 1), (0, 0, 1), (0, 0, 0), (0, 0, 0)]
        assert [seen(target, 1), seen(target, 2)] == [{1: 10}, {1: 20}]


def test_a_sweep_that_was_still_running_is_replaced_by_the_whole_one(tmp_path):
    edges = np.ones(3, EDGE[0])
    with opened(tmp_path / "a") as source, opened(tmp_path / "b") as target:
        sweep(source, NOW, {1: 10}, complete=False, lists=[(EDGES, 0, edges[:1])])
        merge(source, target)
        sweep(source, NOW, {2: 20}, number=1, lists=[(EDGES, 0, edges[1:])])
        merge(source, target)
        (whole,) = snapshots.listed(target)
        assert whole.complete and seen(target, whole.number) == {1: 10, 2: 20}
        assert [b"".join(snapshots.blocks(target, EDGES, number, 0)) for number in (1, 2)] == [b"", edges.tobytes()]


def test_the_command_joins_nodes_and_the_torrents_that_pass_the_filter(tmp_path):
    for name, titles in (("a", ["one", "two"]), ("b", ["two", "banned"])):
        torrents = [Torrent(title.encode().ljust(20), title, [title], [1]) for title in titles]
        with Curator(tmp_path / name, Rules((), (), ())) as curator:
            curator.add(torrents)
        for torrent in torrents:
            saved_path(tmp_path / name, torrent.infohash).parent.mkdir(parents=True)
            saved_path(tmp_path / name, torrent.infohash).write_text(torrent.name)
        with opened(tmp_path / name) as store:
            sweep(store, NOW, {1: 1, ord(name): 2})
    (tmp_path / "config.toml").write_text('block_words = ["banned"]')
    said = run("merge", "a", "--data", "all", "b", cwd=tmp_path).stdout
    assert "The store has 6 nodes (3 responsive)" in said and "The store has 2 torrents" in said
    before = (tmp_path / "all/torrents.lmdb").read_bytes()
    assert run("merge", "a", "b", "all/", "--data", "all", cwd=tmp_path).stdout.count(": 0 new torrents") == 2
    assert (tmp_path / "all/torrents.lmdb").read_bytes() == before
    with Catalog(tmp_path / "all") as catalog:
        assert sorted(entry.name for entry in catalog.entries()) == ["one", "two"]
    assert sorted(file.read_text() for file in tmp_path.glob("all/torrents/*/*")) == ["one", "two"]


@pytest.mark.parametrize(
    ("sources", "cause"),
    [("real missing", "'missing' is not a folder"), ("all", "itself"), ("real demo", "never mixes")],
)
def test_wrong_sources_are_named_before_anything_is_written(tmp_path, sources, cause):
    with opened(tmp_path / "real") as real, opened(tmp_path / "demo", True), opened(tmp_path / "all"):
        sweep(real, NOW, {1: 1})
    before = (tmp_path / "all/nodes.lmdb").read_bytes()
    result = run("merge", *sources.split(), "--data", "all", cwd=tmp_path)
    assert result.returncode == 2 and cause in result.stderr
    assert (tmp_path / "all/nodes.lmdb").read_bytes() == before
