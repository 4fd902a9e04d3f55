"""The strategy, in memory."""

from collections import defaultdict

import numpy as np
import pytest
from rig import Rig

from engine.bench.suite import CONDITIONS
from engine.counters import Count
from engine.sim.population import HONEST, SILENT
from engine.sim.scenario import Scenario
from storage import bencoding
from storage.rows import RESPONSIVE


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_sweep_is_complete_and_thrifty(condition):
    rig = Rig(Scenario(nodes=200_000 if condition == "default" else 60_000, seed=5, **CONDITIONS[condition])).run()
    assert rig.coverage >= (0.995 if condition == "default" else 0.99)
    assert rig.queries_a_node <= (1.8 if condition == "default" else 3)
    score = rig.network.score()
    assert (score["bans"], score["malformed"]) == (0, 0)
    assert score["to_router"] <= 8


@pytest.mark.parametrize("nodes", [20, 100, 1000])
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_small_networks(nodes, seed):
    rig = Rig(Scenario(nodes=nodes, seed=seed), step=0.01).run()
    assert rig.coverage >= 0.99
    assert nodes < 1000 or rig.queries_a_node <= 3


@pytest.mark.parametrize(("family", "senders"), [(0, 1), (0, 3), (1, 2)])
def test_the_rows_are_true(family, senders):
    rig = Rig(Scenario(nodes=20_000, polluters=0.05, family=family), senders=senders).run()
    rows, truth = rig.rows(), rig.network.truth()
    assert rig.coverage >= 0.99
    assert len(rows) == rig.count(Count.MENTIONED)
    responsive = rows[rows["flags"] & RESPONSIVE != 0]
    ids = responsive.view(np.uint8).reshape(len(responsive), -1)[:, rows.dtype.fields["id0"][1] :][:, :20]
    stored = dict(zip(responsive[["host", "port"]].tolist(), map(bytes, ids), strict=True))
    for host, port, node_id, kind, answered in zip(
        *(truth[k] for k in ("host", "port", "id", "kind", "answered")), strict=True
    ):
        found = stored.pop((host, port), None)
        assert found == bytes(node_id) if answered else found is None or kind not in (SILENT, HONEST)
    assert list(stored) == [(rig.network.router.halves[0], rig.network.router.port)]


def test_no_host_gets_more_than_8_queries_in_10_seconds():
    rig = Rig(Scenario(nodes=3000, loss=0.3, polluters=0.1), record=True).run()
    times = defaultdict(list)
    for when, host, _, _ in rig.sent:
        times[host].append(when)
    assert max(map(len, times.values())) > 8
    assert all(later - earlier > 10 for sent in times.values() for earlier, later in zip(sent, sent[8:], strict=False))


def test_excluded_ranges_are_neither_asked_nor_stored():
    rig = Rig(Scenario(nodes=10_000), exclude=["127.128.0.0/9"], record=True).run()
    assert 0.45 < rig.coverage < 0.55
    assert all(0x7F000000 <= host < 0x7F800000 and port for _, host, _, port in rig.sent)
    assert rig.rows()["host"].max() < 0x7F800000


def test_queries_are_read_only_under_one_id():
    queries = Rig(Scenario(nodes=100)).run(1).shards[0].queries
    messages = [bencoding.decode(bytes(queries.data[128 * i :][: queries.envelopes["size"][i]])) for i in range(2)]
    assert [(m[b"q"], m[b"ro"], len(m[b"t"])) for m in messages] == [(b"find_node", 1, 4)] * 2
    assert messages[0][b"a"][b"id"] == messages[1][b"a"][b"id"] != messages[0][b"a"][b"target"]
