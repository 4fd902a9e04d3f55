"""Benchmark the search on a made-up corpus. The stores are kept, and ingest makes them grow."""

import argparse
import http.client
import itertools
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from engine.bench import corpus, search_baseline, search_truth
from engine.bench.search_rig import Client, command, crawl, ingest, site
from engine.bench.search_truth import some_words, words_of
from storage.errors import Failure
from storage.torrents.catalog import Catalog, Entry
from storage.torrents.exchange import stamp

COMMON = "x264"  # in a fifth of the torrents
SORTS = ("date", "size", "popularity", "files")
SCANNED = 100_000
Ask = tuple[str, dict[str, Any]]


def _spread(seconds: list[float]) -> str:
    return "p50 {:.1f}, p95 {:.1f}, p99 {:.1f} ms".format(*np.percentile(seconds, [50, 95, 99]) * 1000)


class Bench:
    def __init__(self, options: argparse.Namespace, catalog: Catalog) -> None:
        self.options, self.catalog, self.folder = options, catalog, catalog.path.parent
        self.dice = random.Random(options.seed)

    def sample(self, count: int) -> list[Entry]:
        return list(filter(None, map(self.catalog.entry, self.dice.sample(range(1, self.options.size + 1), count))))

    def queries(self, count: int) -> list[str]:
        """One to three words of a name, so a word comes as often as it does in names."""
        return [" ".join(some_words(self.dice, each.name, self.dice.randint(1, 3))) for each in self.sample(count)]

    def workload(self) -> dict[str, Callable[[], Ask]]:
        pick, queries = self.dice.choice, self.queries(2000)
        return {
            "ranked": lambda: ("/search", {"q": pick(queries)}),
            "ranked, sorted": lambda: ("/search", {"q": pick(queries), "sort": pick(SORTS)}),
            "common word": lambda: ("/search", {"q": COMMON}),
            "common word, sorted": lambda: ("/search", {"q": COMMON, "sort": pick(SORTS)}),
            "common word, sorted upward": lambda: ("/search", {"q": COMMON, "sort": pick(SORTS), "order": "asc"}),
            "all, sorted": lambda: ("/search", {"sort": pick(SORTS)}),
            "home page": lambda: ("/", {}),
        }

    def _baseline(self) -> Path:
        search_baseline.build(self.catalog, self.folder / "sqlite", self.options.size)
        return self.folder / "sqlite"

    def disk(self, _: int) -> Iterator[str]:
        store, count = self.catalog.path.stat().st_size, self.catalog.count
        index = sum(path.stat().st_size for path in (self.folder / "search").rglob("*"))
        yield f"{store / count:.0f} bytes a torrent in the store and {index / count:.0f} in the index"
        for name in search_baseline.INDEXES if self.options.sqlite else ():
            theirs = search_baseline.disk_bytes(self._baseline(), name) / self.options.size
            yield f"SQLite with {name}: {theirs:.0f}; ours is {(store + index) / count / theirs:.1%} of it"

    def fast(self, port: int) -> Iterator[str]:
        queries, warming, ours = self.queries(500), self.queries(50), {}
        for path in ("/api/search", "/search"):
            client = Client(port)
            ours[path] = [client.timed(path, q=query) for query in warming + queries][len(warming) :]
            yield f"{path}: {_spread(ours[path])}"
        for name in search_baseline.INDEXES if self.options.sqlite else ():
            theirs = search_baseline.timed(self._baseline(), name, warming + queries)[len(warming) :]
            ratios = (f"{np.percentile(theirs, 95) / np.percentile(ours[path], 95):.1f}x {path}" for path in ours)
            yield f"FTS5 with {name}: {_spread(theirs)}; its p95 is {' and '.join(ratios)}"
        start = time.perf_counter()
        subprocess.run(command(self.folder, "search", COMMON), capture_output=True, check=True)
        yield f"`search {COMMON}` in the terminal: {time.perf_counter() - start:.2f} s"

    def complete(self, port: int) -> Iterator[str]:
        """Within a range of dates, so that the scan ends."""
        after = self.dice.randrange(max(1, self.options.size - SCANNED))
        entries = list(itertools.islice(self.catalog.entries(after), SCANNED))
        questions = [search_truth.question(self.dice, entries) for _ in range(300)]
        answers, client, equal = search_truth.scan(entries, questions), Client(port), 0
        for question, answer in zip(questions, answers, strict=True):
            asked = {"q": question.query, "since": stamp(entries[0].first_seen), "until": stamp(entries[-1].first_seen)}
            pages = [client.search(**asked, offset=at, limit=100) for at in range(0, min(len(answer) + 1, 1000), 100)]
            found = {torrent["infohash"] for page in pages for torrent in page["torrents"]}
            equal += pages[0]["total"] == len(answer) and found <= answer and len(found) == min(len(answer), 1000)
        yield f"{equal} of {len(questions)} queries equal a scan of {len(entries):,} torrents"

    def accurate(self, port: int) -> Iterator[str]:
        client, hits = Client(port), dict[str, list[bool]]()
        for entry in self.sample(1000):
            words = list(dict.fromkeys(words_of(entry.name)))
            distinctive = [word for word in words if client.search(q=word, limit=1)["total"] < self.options.size / 100]
            for label, pool in (("distinctive words, top ten", distinctive), ("any words, top ten", words)):
                if len(pool) > 1:
                    query = " ".join(self.dice.sample(pool, min(len(pool), self.dice.randint(2, 3))))
                    found = [torrent["infohash"] for torrent in client.search(q=query, limit=10)["torrents"]]
                    hits.setdefault(label, []).append(entry.infohash.hex() in found)
            first = client.search(q=entry.name, limit=1)["torrents"][0]
            hits.setdefault("exact name, first", []).append(first["name"] == entry.name)
        yield from (f"{label}: {np.mean(found):.1%} of {len(found)}" for label, found in hits.items())

    def ingesting(self, port: int) -> Iterator[str]:
        workload, seconds, client = self.workload(), self.options.seconds, Client(port)
        times: dict[str, list[float]] = {label: [] for label in workload}
        with ingest(self.folder, self.options.rate, seconds), ThreadPoolExecutor(1) as pool:
            end = time.monotonic() + seconds
            delays = pool.submit(self._delays, port, end)
            while time.monotonic() < end:
                for label, ask in workload.items():
                    path, asked = ask()
                    times[label].append(client.timed(path, **asked))
            yield from (f"{label}: {_spread(found)} of {len(found)}" for label, found in times.items())
            yield f"a new torrent was found after at most {max(delays.result()):.1f} s"

    def _delays(self, port: int, end: float) -> list[float]:
        client, delays = Client(port), []
        while (start := time.monotonic()) < end:
            last = self.catalog.last_number
            while self.catalog.last_number == last and (start := time.monotonic()) < end:
                time.sleep(0.02)
            if entry := self.catalog.entry(self.catalog.last_number):
                while not client.search(q=entry.name, since=stamp(entry.first_seen))["total"]:
                    time.sleep(0.2)
            delays.append(time.monotonic() - start)
        return delays

    def up(self, port: int) -> Iterator[str]:
        asks, seconds = list(self.workload().values()), self.options.seconds
        end, times, errors = time.monotonic() + seconds, list[float](), list[Exception]()

        def visit(_: int) -> None:
            client = Client(port)
            while time.monotonic() < end:
                path, asked = self.dice.choice(asks)()
                try:
                    times.append(client.timed(self.dice.choice([path, "/api/search", "/rss"]), **asked))
                except (Failure, OSError, http.client.HTTPException) as error:
                    errors.append(error)
                    client = Client(port)

        before = self.catalog.count
        with ThreadPoolExecutor(50) as pool:
            visits = pool.map(visit, range(50))
            for _ in range(3):
                with ingest(self.folder, self.options.rate, seconds), crawl(self.folder, seconds):
                    time.sleep(seconds / 3)
            list(visits)
        stored = self.catalog.count - before
        yield f"50 clients, {stored:,} new torrents, 3 kills: {len(errors)} errors {errors[:3]}"
        yield f"{len(times):,} answers, {len(times) / seconds:.0f} a second: {_spread(times)}"


STEPS = ("disk", "fast", "complete", "accurate", "ingesting", "up")


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the stores: about 1.6 GB for each million torrents")
    parser.add_argument("--size", type=int, default=1_000_000, help="torrents")
    parser.add_argument("--sqlite", action="store_true", help="compare with FTS5: 3.5 GB more for each million")
    parser.add_argument("--steps", nargs="*", choices=STEPS, default=STEPS)
    parser.add_argument("--seconds", type=float, default=300, help="of each step with ingest")
    parser.add_argument("--rate", type=int, default=1000, help="torrents stored a second")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args(arguments)
    folder = options.folder / str(options.size)
    corpus.fill(folder, options.size)
    with Catalog(folder) as catalog, site(folder) as port:
        bench = Bench(options, catalog)
        for step in options.steps:
            for line in getattr(bench, step)(port):
                print(f"{step}: {line}", flush=True)
