import json
import os
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import parsedate_to_datetime
from html import unescape
from xml.etree import ElementTree

import psutil
import pytest
from harness import run, wait_for
from searching import BUNNY, DAY, HOSTILE, Site, store, torrent

from storage.store import claim
from web.site.tree import listing

ATTRIBUTE = "{http://torznab.com/schemas/2015/feed}"
SHOWS = [
    *("Show.S01E02.720p", "Show.S01E03.720p", "Show.S01E01E02.720p", "Show 1x02", "Show.S01.1080p", "Show.S02E02"),
    *("Show.2026.03.09.HDTV", "Show.S00E01", "Show.1999.1080p", "Greys.Anatomy.S01E02", "Re.Zero.Starting.Life.S01E01"),
]
FILM = torrent(BUNNY, {"bunny.mkv": 7 * 10**8, "Subs/English.srt": 900}, popularity=40, swarm=(12, 3, DAY))
HUGE = torrent("huge", {f"part {n % 2}/{n:05}.dat": n for n in range(65_536)})
TORRENTS = [
    FILM,
    HUGE,
    torrent(HOSTILE, {f"{HOSTILE}/{HOSTILE} inside.txt": 1}),
    torrent("", {"nameless/" + "deep/" * 2000 + "file": 1}),
    torrent("Show", {"a.mkv": 1}),
    torrent("拥抱艳阳天", {"01 - 时间.flac": 3 * 10**7}),
    *(torrent(name, {f"{name}.mkv": 10**9}, day=day) for day, name in enumerate(SHOWS)),
    *(torrent(f"filler {n}", {f"{n}.mp3": n % 7}, popularity=n % 5, day=n % 3) for n in range(130)),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site") / "data"
    store(folder, TORRENTS)
    with claim(folder, simulated=False), Site(folder) as site:
        wait_for(lambda: not site.json()["pending"])
        yield site


def xml(site, path="/api", **asked):
    reply = site.get(path, **asked)
    assert reply.status == 200
    assert "xml" in reply.headers["Content-Type"]
    return ElementTree.fromstring(reply.text)


def titles(site, **asked):
    return {item.findtext("title") for item in xml(site, **asked).iter("item")}


@pytest.mark.parametrize("asked", [{"q": "filler -7", "offset": 100}, {"q": "show", "sort": "size", "kind": "tv"}])
def test_every_interface_gives_the_same_results_and_count(site, asked):
    answer = site.json(**asked)
    expected = [each["infohash"] for each in answer["torrents"]], answer["total"]
    assert len(expected[0]) >= 8
    page = site.get("/search", **asked).text
    assert (
        re.findall(r'class="name" href="/torrent/(\w+)', page),
        int(re.search(r'total">(\d+)', page)[1]),
    ) == expected
    for feed in [xml(site, "/rss", **asked), *[xml(site, t="search", limit=20, **asked)] * ("sort" not in asked)]:
        total = int(feed.find(f"channel/{ATTRIBUTE}response").get("total"))
        assert ([guid.text for guid in feed.iter("guid")], total) == expected
    flags = [f"--{name}={value}" for name, value in asked.items() if name != "q"]
    result = run("search", *asked["q"].split(), "--json", "--data", site.folder, *flags)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert ([line["infohash"] for line in lines], int(result.stderr.split()[0])) == expected
    one = site.json(f"/api/torrents/{lines[0]['infohash']}")
    assert all(one[name] == lines[0][name] for name in one.keys() - {"kind", "popularity"})


@pytest.mark.parametrize(
    "query", ['"', "*", "a-b", "AND", "OR", "c++", "name:(", "-", "\0", "magnet:?", b"\xff\xed\xa0\x80"]
)
def test_no_query_is_an_error(site, query):
    for path in ("/search", "/api/search", "/rss", f"/torrent/{FILM.infohash.hex()}"):
        assert site.get(path, q=query).status == 200
    assert xml(site, t="tvsearch", q=query).tag == "rss"


def test_wrong_requests_name_their_cause(site):
    for path in ("/search", "/api/search", "/rss"):
        for asked, cause in (({"q": "x" * 1001}, "1,000 characters"), ({"offset": 10_000}, "0 to 9999")):
            reply = site.get(path, **asked)
            assert (reply.status, cause in reply.text) == (400, True)
    assert site.json(limit=5000)["limit"] == 100
    assert [site.get(path).status for path in ("/torrent/x", f"/api/torrents/{'0' * 40}", "/nothing")] == [404] * 3
    assert site.get(f"/torrent/{FILM.infohash.hex()}", depth="-1").status == 400


def test_a_hostile_name_stays_text(site):
    shown, infohash = '<b>&"]]> hostile [2J', TORRENTS[2].infohash.hex()
    for path in ("/search", f"/torrent/{infohash}"):
        page = site.get(path, q=HOSTILE).text
        assert not re.search("<b>|[\x1b\x07\x9b\u202e]", page)
        assert shown in unescape(re.sub("<[^>]*>", "", page))
    assert titles(site, t="search", q=HOSTILE) == {shown}
    assert site.json(q="hostile")["torrents"][0]["name"] == HOSTILE
    output = run("search", "inside", "-hevc", "--data", site.folder).stdout.splitlines()
    assert (output[0], output[2]) == (shown, f"  has {shown}    /{shown}     inside.txt")


def test_a_hash_or_magnet_link_leads_to_its_page(site):
    for query in (FILM.infohash.hex(), site.json(q="bunny")["torrents"][0]["magnet"]):
        assert site.get("/search", q=query).headers["Location"] == f"/torrent/{FILM.infohash.hex()}"


def test_what_is_unknown_is_not_zero(site):
    assert re.search("Popularity<dd>unknown.*Swarm<dd>unknown", site.get(f"/torrent/{HUGE.infohash.hex()}").text, re.S)
    assert site.json(q="huge")["torrents"][0]["seeders"] is None
    assert "seeder" not in site.get("/search", q="huge").text + site.get("/rss", q="huge").text


def test_every_file_of_a_huge_torrent_is_within_reach(site):
    path = f"/torrent/{HUGE.infohash.hex()}"
    assert "32,768 files" in site.get(path).text
    last = site.get(path, file=1, depth=1, offset=32_500).text
    assert ("65535.dat" in last, 'rel="next"' in last, len(last) < 100_000) == (True, False, True)
    assert "part 1/<mark>54321</mark>.dat" in site.get("/search", q="54321").text
    assert "deep/" in site.get(f"/torrent/{TORRENTS[3].infohash.hex()}").text


def test_status_and_openapi(site):
    status = site.json("/api/status")
    assert (status["torrents"], status["pending"], status["nodes_mentioned"]) == (len(TORRENTS), 0, 0)
    assert f"Stored<dd>{len(TORRENTS)}<" in site.get("/status").text
    description = site.json("/api/openapi.json")
    schemas = description["components"]["schemas"]
    assert set(re.findall(r"#/components/schemas/(\w+)", json.dumps(description))) == set(schemas)
    for path, operation in description["paths"].items():
        schema = operation["get"]["responses"]["200"]["content"]["application/json"]["schema"]["$ref"]
        answer = site.json(path.format(infohash=FILM.infohash.hex()))
        assert set(answer) == set(schemas[schema.rpartition("/")[2]]["properties"])


def test_torznab_has_what_sonarr_and_prowlarr_read(site):
    caps = xml(site, t="caps")
    assert caps.find("limits").attrib == {"default": "100", "max": "100"}
    assert caps.find("searching/tv-search").get("supportedParams") == "q,season,ep"
    assert {"id": "5000", "name": "TV"} in [each.attrib for each in caps.iter("category")]
    item = xml(site, t="movie", q="big buck bunny", year=2008, cat="2000,2040", extended=1).find("channel/item")
    attributes = {each.get("name"): each.get("value") for each in item.iter(f"{ATTRIBUTE}attr")}
    magnet = attributes.pop("magneturl")
    assert magnet.startswith(f"magnet:?xt=urn:btih:{attributes.pop('infohash')}&dn=Big")
    assert attributes == {"category": "2000", "size": "700000900", "files": "2", "seeders": "12", "peers": "15"}
    assert item.find("enclosure").attrib == {"url": magnet, "length": "700000900", "type": "application/x-bittorrent"}
    assert parsedate_to_datetime(item.findtext("pubDate")).timestamp() == DAY
    pages = [titles(site, t="search", q="filler", offset=offset, limit=100) for offset in (0, 100, 200)]
    assert ([len(page) for page in pages], len(set().union(*pages))) == ([100, 30, 0], 130)


@pytest.mark.parametrize(
    ("asked", "found"),
    [
        ({"q": "Show", "season": 1, "ep": 2, "cat": ""}, [0, 2, 3]),
        ({"q": "Show", "season": 1}, [0, 1, 2, 4]),
        ({"q": "Show", "season": "00", "ep": 1}, [7]),
        ({"q": "Show", "season": 2026, "ep": "03/09"}, [6]),
        ({"q": "Grey's Anatomy", "season": 1, "ep": 2}, [9]),
        ({"q": "Re:ZERO -Starting Life-", "season": 1}, [10]),
        ({"season": 2}, [5]),
        ({}, [0, 1, 2, 3, 4, 5, 6, 7, 9, 10]),
        ({"tvdbid": 1234}, []),
        ({"q": "Show", "cat": 6000}, []),
        ({"q": "Show", "maxage": 1}, []),
    ],
)
def test_torznab_finds_episodes(site, asked, found):
    assert titles(site, **{"t": "tvsearch", "cat": "5030,5040"} | asked) == {SHOWS[at] for at in found}


def test_torznab_errors(site):
    requests = [{}, {"t": "dance"}, {"t": "tvsearch", "season": "x"}, {"t": "search", "offset": -1}]
    assert [xml(site, **asked).get("code") for asked in requests] == ["200", "202", "201", "201"]


def test_from_search_to_magnet_link_in_a_browser(site, need):
    need("chromium", namespace=True)
    from playwright.sync_api import expect, sync_playwright

    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=shutil.which("chromium"), args=quiet) as browser,
    ):
        page, problems, requests = browser.new_page(viewport={"width": 360, "height": 700}, color_scheme="dark"), [], []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(site.url)
        expect(page.get_by_role("searchbox")).to_be_focused()
        page.keyboard.type("bunny english\n")
        expect(page.locator("mark")).to_have_text(["Bunny", "English"])
        page.get_by_text("Filters").click()
        page.get_by_label("Kind").select_option("video")
        with page.expect_navigation(url=re.compile("q=bunny.english&kind=video")):
            page.get_by_role("button", name="Apply").click()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.keyboard.press("j")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text(BUNNY)
        expect(page.get_by_text("English.srt")).to_be_visible()
        assert FILM.infohash.hex() in page.get_by_role("link", name="Open magnet link").get_attribute("href")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 21, 26)"
    assert not problems
    assert all(url.startswith(site.url) for url in requests)


def test_the_site_stays_up_while_all_else_comes_and_goes(tmp_path):
    folder, done = tmp_path / "data", []

    def total(query):
        return site.json(q=query)["total"]

    def visit():
        while not done:
            time.sleep(0.05)
            assert site.get("/").status == 200

    with Site(folder) as site, ThreadPoolExecutor() as pool:
        assert "python crawler.py --torrents" in site.get("/").text
        visitor = pool.submit(visit)
        try:
            store(folder, [torrent("first")])
            wait_for(lambda: total("first") and not site.json()["pending"])  # only a complete index outlives its files
            (indexer,) = [child for child in psutil.Process(site.process.pid).children() if child.nice() > os.nice(0)]
            indexer.kill()
            shutil.rmtree(folder / "search")
            store(folder, [torrent("second")])
            wait_for(lambda: total("second") or not total("first"))
            assert total("first") == total("second") == 1
            shutil.rmtree(folder)
            store(folder, [torrent("third")])
            wait_for(lambda: total("third"))
            assert total("first") == 0
        finally:
            done.append(True)
        visitor.result()
        children = psutil.Process(site.process.pid).children()
    wait_for(lambda: all(not child.is_running() or child.status() == psutil.STATUS_ZOMBIE for child in children))


def test_the_terminal_needs_no_site_and_obeys_a_new_rule(tmp_path):
    assert "Crawl with --torrents" in run("search", "x", "--data", tmp_path).stderr
    store(tmp_path, [FILM, torrent("bunny turnip")])
    (config := tmp_path / "config.toml").write_text('block_words = ["turnip"]')
    assert run("search", "bunny", "--data", tmp_path, "--config", config).stderr == "1 torrent found.\n"
    result = run(
        "search", "bunny", "--data", tmp_path, "--config", config, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert result.stdout.startswith(
        f"{BUNNY}\n  movie, 700 MB, 2 files, 2026-01-01, popularity 40, 12 seeders\n  magnet:"
    )
    assert "numba" not in result.stderr
    assert run("search", "--jsno").returncode == 2


def test_the_tree_lists_folders_first_and_numbers_by_value():
    paths = ["b 10.txt", "Disc 10/x", "B 9.txt", "disc 2/x", "a.txt"]
    names = [node.name for node in listing(paths, [1] * 5, 0, 0, 0).nodes]
    assert names == ["disc 2", "Disc 10", "a.txt", "B 9.txt", "b 10.txt"]
