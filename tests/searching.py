"""Torrents to search, and the site as users run it."""

import contextlib
import hashlib
import http.client
import json
import subprocess
import time
from urllib.parse import urlencode

from harness import CRAWLER, free_port, wait_for

from storage.search.finder import Finder
from storage.search.indexer import Indexer
from storage.search.request import Search
from storage.torrents.curator import Curator
from storage.torrents.record import Torrent, heat_of
from storage.torrents.rules import Rules

BUNNY = "Big.Buck_Bunny-2008[1080p]"
HOSTILE = '<b>&"]]> hostile\x1b[2J\x07\x9b\u202e\uffff'
DAY = 1_767_225_600  # 2026-01-01


def torrent(name, files=None, popularity=None, day=0, **facts):
    files = files or {name: 1000}
    heat = heat_of(popularity, time.time()) if popularity else 0
    infohash = hashlib.sha1(repr((name, files, day)).encode()).digest()
    return Torrent(infohash, name, list(files), list(files.values()), first_seen=DAY + 86400 * day, heat=heat, **facts)


def store(folder, torrents, rules=None):
    with Curator(folder, rules or Rules()) as curator:
        curator.add(torrents)


def catch_up(catalog):
    indexer = Indexer(catalog)
    while indexer.step():
        pass
    indexer.finish()
    return Finder(catalog)


def names(finder, q="", **asked):
    search = Search.of({"q": q, "limit": "100"} | {name: str(value) for name, value in asked.items()})
    return [hit.entry.name for hit in finder.search(search).hits]


class Site:
    def __init__(self, folder, settings="", host="127.0.0.1", arguments=()):
        self.folder, self.port, self._log = folder, free_port(), folder.with_suffix(".log")
        (config := folder.with_suffix(".toml")).write_text(settings)
        options = ["--data", folder, "--config", config, "--site", f"{host}:{self.port}", *arguments]
        with self._log.open("w") as log:
            self.process = subprocess.Popen([*CRAWLER, "serve", *map(str, options)], stderr=log)
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        wait_for(lambda: "The site is at" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        return self

    def __exit__(self, *_):
        self.process.terminate()
        assert self.process.wait(20) == 0
        assert "Traceback" not in self.log

    @property
    def log(self):
        return self._log.read_text()

    def get(self, path, headers=None, **asked):
        """The reply, with its body as `text`."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", f"{path}?{urlencode(asked)}" if asked else path, headers=headers or {})
            reply = connection.getresponse()
            reply.text = reply.read().decode()
        return reply

    def json(self, path="/api/search", **asked):
        reply = self.get(path, **asked)
        assert reply.status == 200, reply.text
        return json.loads(reply.text)
