"""The site as users run it, a client for it, and what writes to the store meanwhile."""

import contextlib
import http.client
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec

from engine.bench import corpus
from storage.errors import Failure
from storage.store import claim
from storage.torrents.curator import Curator
from storage.torrents.rules import Rules

CRAWLER = [sys.executable, str(Path(__file__).parents[2] / "crawler.py")]


class Client:
    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)

    def get(self, path: str, **asked: object) -> bytes:
        self._connection.request("GET", f"{path}?{urlencode(asked)}")
        reply = self._connection.getresponse()
        body = reply.read()
        if reply.status != 200:
            raise Failure(f"{path} {asked} gave {reply.status}")
        return body

    def search(self, **asked: object) -> Any:
        return msgspec.json.decode(self.get("/api/search", **asked))

    def timed(self, path: str, **asked: object) -> float:
        start = time.perf_counter()
        self.get(path, **asked)
        return time.perf_counter() - start


def command(folder: Path, *arguments: str) -> list[str]:
    """With settings of its own. The corpus has passed no filter, and need not."""
    (config := folder / "config.toml").write_text("default_filter = false\n")
    return [*CRAWLER, *arguments, "--data", str(folder), "--config", str(config)]


@contextlib.contextmanager
def site(folder: Path) -> Iterator[int]:
    """Yields its port, once every torrent is indexed."""
    subprocess.run(command(folder, "search"), stdout=subprocess.DEVNULL, check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(command(folder, "serve", "--site", f"127.0.0.1:{port}")) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(ConnectionError):
                    Client(port).get("/")
                    break
                time.sleep(0.1)
            yield port
        finally:
            server.terminate()


def _write(folder: Path, rate: int, seconds: float) -> None:
    with Curator(folder, Rules()) as curator:
        number, done = divmod(curator.last_number, corpus.BLOCK)
        waiting, start = corpus.block(number)[done:], time.monotonic()
        for second in range(int(seconds)):
            while len(waiting) < rate:
                waiting += corpus.block(number := number + 1)
            curator.add(waiting[:rate])
            del waiting[:rate]
            time.sleep(max(0, start + second + 1 - time.monotonic()))


@contextlib.contextmanager
def ingest(folder: Path, rate: int, seconds: float) -> Iterator[None]:
    """Stores `rate` more torrents each second, through the crawler's own code. It is killed at the end."""
    writer = multiprocessing.get_context("spawn").Process(target=_write, args=(folder, rate, seconds), daemon=True)
    writer.start()
    try:
        yield
    finally:
        writer.kill()
        writer.join()


@contextlib.contextmanager
def crawl(folder: Path, seconds: float) -> Iterator[None]:
    """The crawler on its simulated network. All its processes are killed at the end."""
    with claim(folder, simulated=True):  # or the demo would take the corpus for real torrents
        pass
    options = f"--demo --torrents --rate 2000 --metrics off --duration {seconds}".split()
    with subprocess.Popen(command(folder, *options), stderr=subprocess.DEVNULL, start_new_session=True) as crawler:
        try:
            yield
            if crawler.poll() is not None:
                raise Failure(f"the crawler ended early, with status {crawler.returncode}")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(crawler.pid, signal.SIGKILL)
