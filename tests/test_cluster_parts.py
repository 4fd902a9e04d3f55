"""What a cluster needs no Ray for: the zones, the counts of a joint sweep, and the traffic rule between zones."""

import collections
import contextlib

import numpy as np
import pytest
import rig
from harness import make_rows

from engine import VERSION
from engine.cluster.joint import RESUME_SECONDS, JointSweep
from engine.cluster.messages import TorrentOrders
from engine.cluster.relay import Relay
from engine.cluster.remote import Agent
from engine.cluster.zones import split
from engine.net.allowance import make_allowance
from engine.procs.crew import Crew
from engine.settings import Settings
from engine.sim.scenario import Scenario
from engine.sweep.course import Plan
from engine.sweep.shard import NO_SAMPLER
from storage import snapshots
from storage.errors import Failure
from storage.geo import Locator
from storage.keeper import Keeper
from storage.merge import merge
from storage.rows import HAS_ID, RESPONSIVE, ordered
from storage.snapshots import Estimate, Part
from storage.store import Store, claim
from storage.torrents import rests
from storage.torrents.catalog import Catalog
from storage.torrents.record import State
from storage.zone import Zone
from web.analysis import analyse
from web.report import render


@pytest.fixture
def keeper(tmp_path):
    with claim(tmp_path, False), Store(tmp_path, writable=True) as store:
        yield Keeper(store, 1e9)


def answers(hosts, **columns):
    return [(0, ordered(make_rows(host=np.array(hosts), flags=HAS_ID | RESPONSIVE, **columns)))]


@pytest.mark.parametrize("zone", ["", "011", "1" * 22, "0" * 24])
def test_the_zones_tile_the_zone_and_keep_any_number_of_hosts_busy(zone):
    for hosts in range(1, 130):
        zones, end, loads = split(zone, hosts), Zone.of(zone).prefix, np.zeros(hosts)
        for each in map(Zone.of, zones):
            assert each.prefix == end
            end += 1 << 32 - each.bits
            loads[loads.argmin()] += 0.5 ** (each.bits - len(zone))
        assert end == Zone.of(zone).prefix + (1 << 32 - len(zone))
        assert len(zone) > 3 or loads.max() <= 1.125 / hosts


def test_a_job_has_the_ranked_nodes_of_its_zone_and_a_few_others(keeper):
    hosts = np.arange(1, 5001)
    keeper.add(answers(hosts, id0=hosts % 256, degree=hosts % 7), 1_800_000_000)
    for job in JointSweep(keeper, Settings(zone="1"), ["a", "b"], False).jobs(lambda: None):
        rows, ranks = job.seeds[0]
        inside = [host for host in hosts.tolist() if f"{host % 256:08b}".startswith(job.zone)]
        assert set(inside) <= set(rows["host"].tolist()) and len(rows) <= len(inside) + 256
        assert (ranks & 15 == rows["degree"]).all()
    assert not any(len(job.seeds[0].rows) for job in JointSweep(keeper, Settings(start="cold"), [], False).jobs(id))


def test_a_sweep_is_resumed_for_a_day_and_counts_a_zone_done_twice_once(keeper, monkeypatch):
    def finish(sweep, part):
        sweep.note(Part(part.zone, "a", True, estimates={"ipv4": Estimate(*[3200 >> len(part.zone)] * 3, 1.0)}))

    first = JointSweep(keeper, Settings(), ["a"], False)
    first.add("a", answers([1, 2, 3]))
    finish(first, first.open_parts[0])
    first.update(10)
    first.conclude(finished=False)
    guess = first.snapshot.estimate
    assert guess.low < guess.size == 3200 < guess.high and not first.snapshot.complete
    assert not JointSweep(keeper, Settings(zone="0"), ["a"], False).resumed
    with monkeypatch.context() as later:
        later.setattr("time.time", lambda: first.snapshot.end + RESUME_SECONDS + 1)
        assert not JointSweep(keeper, Settings(), ["a"], False).resumed
    second = JointSweep(keeper, Settings(), list("abcdefgh"), False)
    assert second.open_parts == first.open_parts
    second.add("b", answers([3, 4]))
    for part in second.open_parts:
        finish(second, part)
    second.update(5)
    second.conclude(finished=True)
    (whole,) = snapshots.listed(keeper.store)
    assert (whole.complete, whole.mentioned, whole.responsive, whole.queries) == (True, 4, 4, 15)
    assert whole.estimate == Estimate(3200, 3200, 3200, 1.0)
    assert not list(snapshots.blocks(keeper.store, snapshots.MENTIONS, 1, 0))


def test_the_report_shows_how_vantage_points_overlap_also_after_a_merge(keeper, tmp_path):
    seen = {"a": [1, 2, 3, 4], "<b>": [3, 4, 5], "c": [4]}
    sweep = JointSweep(keeper, Settings(), list(seen), True)
    for name, hosts in seen.items():
        sweep.note(Part("", name, name != "c"))
        sweep.add(name, answers(hosts))
    sweep.conclude(finished=True)
    with claim(tmp_path / "copy", False), Store(tmp_path / "copy", writable=True) as copy:
        merge(keeper.store, copy)
        figures = analyse(copy, None, Locator(()))
    found = figures["vantage"]
    assert (found["responsive"], found["seen_by"]) == (5, [3, 1, 1])
    assert [(host["alone"], host["shared"]) for host in found["hosts"]] == [
        (2, [4, 2, 1]),
        (1, [2, 3, 1]),
        (0, [1] * 3),
    ]
    assert "<tr><td>&lt;b&gt;<td>66.7%<td>100.0%<td>33.3%" in render(figures).decode()


def test_no_ip_gets_more_than_8_queries_in_10_seconds_from_zone_to_zone(monkeypatch):
    monkeypatch.setattr(rig, "NO_SAMPLER", NO_SAMPLER._replace(allowance=make_allowance()))
    host = rig.Rig(Scenario(nodes=2000, rtt_ms=20), zone="00", record=True).run()
    for zone in ("01", "10", "11"):
        host.plan = Plan(Zone.of(zone))
        host.start_sweep()
        host.run()
    times = collections.defaultdict(list)
    for time, ip, *_ in host.sent:
        times[ip].append(time)
    assert min(later - time for sent in times.values() for time, later in zip(sent, sent[8:], strict=False)) >= 10
    assert host.coverage >= 0.99


def test_a_host_learns_of_rests_and_filtered_hashes(tmp_path):
    crew, rest = Crew(Settings(data=str(tmp_path), procs=1, listeners=0), bytes(20), {}), (7, 2**32 - 1)
    with contextlib.ExitStack() as stack:
        relay = Relay(crew, stack, {})
        relay.obey(TorrentOrders(rests=[np.array([rest], rests.REST).tobytes()], filtered=[b"x" * 20]))
        relay.file()
    with Catalog(tmp_path) as catalog:
        assert rests.running(catalog, 0).tolist() == [rest]
        assert catalog.standing(b"x" * 20)[0] == State.FILTERED


def test_a_host_with_another_version_names_both():
    with pytest.raises(Failure, match=f"has dhtsweep {VERSION} .*driver has 99.0"):
        Agent("99.0", b"").exchange(b"")


@pytest.mark.parametrize(
    ("arguments", "prelude", "status", "cause"),
    [
        ("--cluster 127.0.0.2:9", "sys.modules['ray'] = None", 1, "pip install '.[cluster]'"),
        ("--cluster 127.0.0.2:9", "", 1, "cannot join Ray at 127.0.0.2:9"),
        ("--cluster 127.0.0.2:9 --edges", "", 2, "does not go with edges"),
        ("--vantage", "", 2, "--cluster"),
    ],
)
def test_what_is_missing_is_named(launch, need, arguments, prelude, status, cause):
    need(namespace=True)
    crawl = launch("127.0.0.1:9", *arguments.split(), prelude=prelude)
    crawl.finish(status)
    assert cause in crawl.log
