"""Runs the product as users do."""

import contextlib
import csv
import io
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

from engine.net.addresses import Endpoint
from engine.sim.population import HONEST
from storage.bencoding import encode
from storage.rows import HAS_ID, NO_RTT, ROW

ROOT = Path(__file__).parent.parent
CRAWLER = [sys.executable, str(ROOT / "crawler.py")]
_numbers = itertools.count()


def run(*arguments, **options):
    """A command that does not crawl."""
    return subprocess.run([*CRAWLER, *map(str, arguments)], capture_output=True, text=True, timeout=200, **options)


def dump(folder, *arguments):
    result = run("dump", "--data", folder, *arguments)
    assert result.returncode == 0, result.stderr
    return list(csv.DictReader(io.StringIO(result.stdout)))


def dumped(folder, what="--torrents", *arguments):
    """Torrents or hashes, by hash."""
    result = run("dump", "--data", folder, what, "--format", "jsonl", *arguments)
    assert result.returncode == 0, result.stderr
    rows = [json.loads(line) for line in result.stdout.split("\n") if line]
    assert len({row["infohash"] for row in rows}) == len(rows)
    return {row["infohash"]: row for row in rows}


def info_of(name=b"name", files=None, **fields):
    """A v1 info dictionary. `files` are (path, length); a field's underscores are its spaces."""
    listed = {"files": [{"length": size, "path": path.split(b"/")} for path, size in files]} if files else {"length": 5}
    fields = {key.replace("_", " "): value for key, value in fields.items()}
    return encode({"name": name, "piece length": 16384, "pieces": bytes(20)} | listed | fields)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def free_port():
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        return sock.getsockname()[1]


def make_rows(family=0, **columns):
    count = max(np.size(column) for column in columns.values())
    rows = np.zeros(count, ROW[family])
    seen = columns.get("last_seen", 1_800_000_000)
    for name, values in (
        {"port": 6881, "rtt_ms": NO_RTT, "flags": HAS_ID, "first_seen": seen, "last_seen": seen} | columns
    ).items():
        rows[name] = values
    return rows


def truth_of(network, family=0):
    """(ip, port) to (ID, kind, whether it is honest and has answered)."""
    truth = network.truth()
    places = zip(*(truth[name].tolist() for name in ("host", "low", "port")), strict=True)
    endpoints = (Endpoint.from_halves(family, *place) for place in places)
    return {
        (str(at.ip), str(at.port)): (node_id.tobytes().hex(), kind, answered and kind == HONEST)
        for at, node_id, kind, answered in zip(endpoints, truth["id"], truth["kind"], truth["answered"], strict=True)
    }


def coverage(network):
    score = network.score()
    return score["answered"] / score["live"]


class Crawl:
    """`prelude` is Python that runs first in the crawler's process, to inject a fault or shorten a wait."""

    def __init__(self, folder, router, *arguments, prelude="", prefix=(), data="data"):
        self.data, self.port = folder / data, free_port()
        self._log, self._out = (folder / f"crawl-{next(_numbers)}.{kind}" for kind in ("log", "out"))
        source = ["--bootstrap", str(router)] if router else []
        assert router or {"--demo", "--bootstrap"} & set(arguments), "never the default routers"
        script = f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{prelude}\nimport crawler; sys.exit(crawler.main())"
        program = [sys.executable, "-c", script] if prelude else CRAWLER
        options = ["--json", "--data", self.data, "--metrics", f"127.0.0.1:{self.port}", "--procs", 2, *source]
        with self._log.open("w") as log, self._out.open("w") as out:
            command = list(map(str, [*prefix, *program, *options, *arguments]))
            self.process = subprocess.Popen(command, stdout=out, stderr=log, cwd=folder, start_new_session=True)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def output(self):
        return self._out.read_text()

    def finish(self, status=0, seconds=150):
        assert self.process.wait(seconds) == status, self.log
        assert "Traceback" not in self.log
        assert not self.members()
        return json.loads(self.output) if status == 0 else None

    def stop(self, number=signal.SIGINT):
        os.killpg(self.process.pid, number)
        return self.finish(seconds=5)

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        wait_for(lambda: not self.members())

    def members(self):
        """The living processes of the crawl, by name."""
        found = {}
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(process.pid) == self.process.pid and process.status() != psutil.STATUS_ZOMBIE:
                    found[process.name().removeprefix("dht-")] = process
        return found

    def metrics_text(self):
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{self.port}/metrics") as reply:
            return reply.read().decode()
        return ""

    def metric(self, name, **labels):
        """The sum over the series that have these labels; 0 until the crawler is up."""
        samples = (
            sample for family in text_string_to_metric_families(self.metrics_text()) for sample in family.samples
        )
        return sum(s.value for s in samples if s.name == f"dhtsweep_{name}" and labels.items() <= s.labels.items())
