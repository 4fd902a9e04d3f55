"""Times `fetch` beside libtorrent on the same magnet links, whose peers are simulated on loopback."""

import random
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from engine.bench.sweeps import CRAWLER, Result
from engine.sim.library import invent
from engine.sim.peers import GONE, REFUSES, SERVES, STALLS, Peers

METADATA = 20_000
# Peers in a link, and the share of each kind.
SWARMS = {
    "live peers": (1, {SERVES: 1.0}),
    "85% dead or stalling": (12, {SERVES: 0.15, GONE: 0.55, REFUSES: 0.2, STALLS: 0.1}),
}
LIBTORRENT_AT_ONCE = (200, 2000)  # the better one counts
DONE_SHARE = 0.99  # of the torrents that have a live peer; the rate is taken up to here


def _timed(name: str, command: list[str], possible: int, timeout: float) -> Result:
    """Both programs run on one core each at the most, and print a line for each torrent."""
    before, launched = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        assert child.stdout
        limit = threading.Timer(timeout, child.kill)
        limit.start()
        times = [time.monotonic() - launched for _ in child.stdout]
        limit.cancel()
    after, done = resource.getrusage(resource.RUSAGE_CHILDREN), times[: round(DONE_SHARE * possible)]
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    figures = {"possible": possible, "fetched": len(times), "a_second": len(done) / done[-1] if done else 0.0}
    return Result(name, figures | {"cpu_s": cpu, "a_cpu_second": len(times) / cpu})


def fetches(count: int, seed: int, timeout: float) -> Iterator[Result]:
    infos, dice = invent(count, seed, METADATA), random.Random(seed)
    for label, (size, shares) in SWARMS.items():
        with Peers(infos) as peers, tempfile.TemporaryDirectory() as folder:
            swarms = [dice.choices(list(shares), list(shares.values()), k=size) for _ in infos]
            links, possible = Path(folder, "links.txt"), sum(SERVES in kinds for kinds in swarms)
            with links.open("w") as file:
                for infohash, kinds in zip(infos, swarms, strict=True):
                    hosts = (
                        f"127.{dice.randrange(1, 255)}.{dice.randrange(256)}.{dice.randrange(1, 255)}" for _ in kinds
                    )
                    named = "".join(
                        f"&x.pe={host}:{peers.ports[kind]}" for host, kind in zip(hosts, kinds, strict=True)
                    )
                    print(f"magnet:?xt=urn:btih:{infohash.hex()}{named}", file=file)
            # A router that may not be contacted: like libtorrent's, this run has no DHT to fall back on.
            command = [
                *CRAWLER,
                "fetch",
                str(links),
                "--data",
                folder,
                "--bootstrap",
                "localhost:1",
                "--exclude",
                "127.0.0.1",
                "--exclude",
                "::1",
            ]
            yield (ours := _timed(f"fetch, {count:,} torrents, {label}", command, possible, timeout))
            peer = [sys.executable, str(Path(__file__).with_name("libtorrent_peer.py")), str(links)]
            name = f"libtorrent, {count:,} torrents, {label}"
            runs = (_timed(name, [*peer, str(at_once)], possible, timeout) for at_once in LIBTORRENT_AT_ONCE)
            theirs = max(runs, key=lambda run: run.figures["a_second"])
            for key in ("a_second", "a_cpu_second") if theirs.figures["fetched"] else ():
                theirs.figures[f"{key}_ratio"] = ours.figures[key] / theirs.figures[key]
            yield theirs
