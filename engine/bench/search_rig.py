"""The site as users run it, a client for it, and a writer that stands in for the crawler."""

import contextlib
import http.client
import multiprocessing
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec

from engine.bench import corpus
from storage.errors import Failure
from storage.torrents.curator import Curator
from storage.torrents.rules import Rules

CRAWLER = [sys.executable, str(Path(__file__).parents[2] / "crawler.py")]


class Client:
    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)

    def get(self, path: str, **asked: object) -> bytes:
        self._connection.request("GET", f"{path}?{urlencode(asked)}")
        reply = self._connection.getresponse()
        if (body := reply.read(), reply.status)[1] != 200:
            raise Failure(f"{path} {asked} gave {reply.status}")
        return body

    def search(self, **asked: object) -> Any:
        return msgspec.json.decode(self.get("/api/search", **asked))

    def timed(self, path: str, **asked: object) -> float:
        start = time.perf_counter()
        self.get(path, **asked)
        return time.perf_counter() - start


def command(name: str, folder: Path, *arguments: str) -> list[str]:
    """With settings of its own. The corpus has passed no filter, and need not."""
    (config := folder / "config.toml").write_text("default_filter = false\n")
    return [*CRAWLER, name, "--data", str(folder), "--config", str(config), *arguments]


@contextlib.contextmanager
def site(folder: Path) -> Iterator[int]:
    """Yields its port, once every torrent is indexed."""
    subprocess.run(command("search", folder), stdout=subprocess.DEVNULL, check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(command("serve", folder, "--site", f"127.0.0.1:{port}")) as server:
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
def ingest(folder: Path, rate: int, seconds: float) -> Iterator[BaseProcess]:
    """Stores `rate` more torrents each second, through the crawler's own code. It is killed at the end."""
    writer = multiprocessing.get_context("spawn").Process(target=_write, args=(folder, rate, seconds), daemon=True)
    writer.start()
    try:
        yield writer
    finally:
        writer.kill()
        writer.join()
