import math

import numpy as np
import pytest
from rig import Rig

from engine.net.host import ceiling
from engine.net.pacing import Pacer
from engine.sim.scenario import Scenario
from engine.sweep.board import BINS
from engine.sweep.queueing import QueueWatch


def busiest_second(times):
    times = np.sort(times)
    return (np.searchsorted(times, times + 1) - np.arange(len(times))).max()


@pytest.mark.parametrize("rate", [20, 150, 10_000])
@pytest.mark.parametrize("senders", [1, 12, 96])
def test_a_rate_holds_in_every_second_despite_stalls(rate, senders):
    random, timetable, times = np.random.default_rng(rate), np.zeros(1, np.int64), []
    pacers, wakes = [Pacer(timetable, 2048) for _ in range(senders)], np.full(senders, 60.0)
    while (now := wakes.min()) < 90:
        who = wakes.argmin()
        times += [now] * pacers[who].take(now, rate, 10**6)
        delay = random.choice([0.001, 0.04, 0.3], p=[0.98, 0.015, 0.005])
        wakes[who] = (now if pacers[who].due == math.inf else pacers[who].due) + delay
    assert busiest_second(times) <= 1.1 * rate
    assert len(times) > 0.8 * 30 * rate


def test_auto():
    assert ceiling("auto", True, None, math.inf).rate == ceiling("max", False, None, 100).rate == math.inf
    assert ceiling("auto", False, None, math.inf).rate == 150
    assert [ceiling("auto", False, age, math.inf).rate for age in (0, 10, 1e9)] == [150, 600, 10_000]
    assert ceiling("auto", False, 1e9, 4369)[:2] == (4369, "conntrack")
    assert ceiling(20_000.0, False, None, 4369).rate == 20_000


@pytest.mark.parametrize(("rate", "fills"), [(ceiling("auto", False, None, math.inf).rate, False), (1000, True)])
def test_the_defaults_never_fill_a_small_nat(rate, fills):
    rig = Rig(Scenario(nodes=100_000, nat_entries=8192), rate=rate, step=0.01).run(200)
    assert (rig.network.score()["nat_refused"] > 0) == fills
    assert fills or rig.network.score()["queries"] > 0.95 * 150 * 200


@pytest.mark.parametrize(("rate", "link", "nodes"), [(20_000, 3000, 60_000), (10_000, 7500, 100_000), (150, 60, 5000)])
def test_a_narrow_link_is_respected_and_costs_no_nodes(rate, link, nodes):
    rig = Rig(Scenario(nodes=nodes, link_rate=link), rate=rate, step=0.01).run()
    score = rig.network.score()
    assert rig.coverage >= 0.99
    assert score["lost_on_link"] < 0.3 * score["queries"]
    assert rig.now - rig.started < 3.2 * nodes / link + 20


def test_the_rate_recovers_with_the_link():
    rig = Rig(Scenario(nodes=400_000, link_rate=1000), rate=10_000, step=0.01).run(30)
    assert 400 < rig.conductor.governor.rate < 1500
    rig.network.link["rate"] = 0
    assert rig.run(40).conductor.governor.rate == 10_000


@pytest.mark.parametrize("start", [4, 12, 15])
def test_an_outage_costs_no_nodes(start):
    rig = Rig(Scenario(nodes=50_000), rate=5000, step=0.01).run(start)
    rig.network.link["down"] = 1
    assert not rig.run(90).conductor.done
    assert rig.conductor.governor.rate <= 20
    rig.network.link["down"] = 0
    assert rig.run().coverage >= 0.99


def test_loss_that_is_not_ours_does_not_hold_the_rate_down():
    rig = Rig(Scenario(nodes=100_000, loss=0.35), rate=10_000, step=0.01).run()
    assert rig.coverage >= 0.98
    assert rig.now - rig.started < 2 * rig.network.score()["queries"] / 10_000 + 30


@pytest.mark.parametrize("rate", [2000, 300_000])
def test_a_deep_queue_is_kept_short_and_busy(rate):
    capacity, queue, queries, rtts = 0.6 * rate, 0.0, 0, np.zeros(BINS, np.int64)
    watch, random, waits = QueueWatch(0, rtts.copy()), np.random.default_rng(1), []
    for tick in range(1, 1200):
        sent = int(min(rate, watch.limit) / 20)
        served = min(queue + sent, capacity / 20)
        queue, queries = queue + sent - served, queries + sent
        trips = random.lognormal(np.log(100), 0.7, int(served / 2)) + 1000 * queue / capacity
        rtts += np.bincount((4 * np.log2(trips)).astype(int), minlength=BINS)
        watch.watch(tick / 20, queries, rtts.copy())
        waits.append(queue / capacity)
    assert max(waits[200:]) < 0.6
    assert queries > 0.9 * 60 * capacity
