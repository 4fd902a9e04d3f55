import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from searching import BUNNY, catch_up, names, torrent

from engine.bench import corpus, search_truth
from storage.errors import UsageError
from storage.search import ranking
from storage.search.kinds import kinds_of
from storage.search.marks import Marker
from storage.search.request import Search
from storage.search.text import fold
from storage.search.words import parse
from storage.torrents.curator import Curator
from storage.torrents.rules import Rules

TEXTS = [
    BUNNY,
    *"拥抱艳阳天 时间的故事 事件簿 進撃の巨人第3期 となりのトトロ ガンダム 오징어게임".split(),
    *"สวัสดีครับ Amélie Straße Ёлки Łódź हिन्दी".split(),
    *["艳.阳", "Ｆｕｌｌ　Ｗｉｄｔｈ", "Tetris™", "Grey's Anatomy", "Greys.Anatomy", "AC/DC", "C++ Primer", "🎉"],  # noqa: RUF001
    *["Re:ZERO -Starting Life-", "a-b", "Live OR Die", "\u1112\u1161\u11ab\u1100\u116e\u11a8"],
]
RANKED = [
    torrent("red fox", popularity=1),
    torrent("Red.Fox", popularity=2),
    torrent("the red fox returns", popularity=50),
    torrent("the red fox sleeps", popularity=5),
    torrent("the red fox sleeps in a den at the edge of the wood", popularity=6),
    torrent("fox in red", popularity=900),
    torrent("red things", {"fox.txt": 1}, popularity=5000),
    torrent("animals", {"wild/red/fox.txt": 1}, popularity=9000),
]
SORTED = [
    torrent("item one", {"a.mkv": 900, "b.txt": 1, "c.txt": 1}, popularity=5, day=3),
    torrent("item two", {"a.flac": 2_000_000, "b.jpg": 10}, popularity=5.1, day=1),
    torrent("item three", {"a.pdf": 1 << 62}, day=2),
]


@pytest.fixture(scope="module")
def finder(tmp_path_factory):
    with Curator(tmp_path_factory.mktemp("search"), Rules()) as curator:
        parts = torrent("parts", {"Disc One/silent.txt": 1, "night.txt": 2, "深夜/食堂.txt": 3})
        curator.add([*map(torrent, TEXTS), *RANKED, *SORTED, parts])
        yield catch_up(curator)


@pytest.mark.parametrize(
    ("query", "found"),
    [
        *(
            (query, [BUNNY])
            for query in ["big buck bunny", "1080p", "BUNNY big", "bunny.big", '"buck bunny"', "“big buck”"]
        ),
        *(
            (query, [BUNNY])
            for query in ["big AND bunny", "bunny -hare", "hare OR bunny", 'bunny -"bunny buck"', '"bunny']
        ),
        *(
            (query, [])
            for query in ["bun", '"bunny buck"', "bunny -2008", "bunny hare", "bunny -big-buck", "hare or bunny"]
        ),
        *((query, ["拥抱艳阳天"]) for query in ["艳阳", "天", "抱艳阳", "擁抱", "天 拥抱"]),
        *(
            (query, [])
            for query in ["阳艳", "拥抱阳天", "夜食", '"one silent"', '"txt night"', '"', "*", "name:(", "-"]
        ),
        ("時間", ["时间的故事"]),
        ("深夜silent", ["parts"]),
        ("期3第", []),
        ("事件", ["事件簿"]),
        *((query, ["進撃の巨人第3期"]) for query in ["进击", "の巨", "第3期", "3"]),
        *((query, ["となりのトトロ"]) for query in ["トロ", "なり", "ﾄﾄﾛ"]),
        *((query, ["ガンダム"]) for query in ["ｶﾞﾝﾀﾞ", "カ\u3099ン"]),
        ("カンタム", []),
        ("징어", ["오징어게임"]),
        ("한국", [TEXTS[-1]]),
        ("สดี", ["สวัสดีครับ"]),
        *((query, ["Amélie"]) for query in ["AMELIE", "ame\u0301lie"]),
        ("strasse", ["Straße"]),
        ("ЕЛКИ", ["Ёлки"]),
        ("lodz", ["Łódź"]),
        ("हिन्दी", ["हिन्दी"]),
        ("width", [TEXTS[15]]),
        ("tetris", ["Tetris™"]),
        ("grey's anatomy", ["Grey's Anatomy", "Greys.Anatomy"]),
        ('"ac dc"', ["AC/DC"]),
        ("c++ primer", ["C++ Primer"]),
        *((query, ["parts"]) for query in ["silent night", '"disc one"', "食堂", "parts 深夜", "one/silent.txt"]),
        ("tetris OR lodz -łódź", ["Tetris™"]),
    ],
)
def test_what_a_query_finds(finder, query, found):
    assert names(finder, query) == found


@pytest.mark.parametrize("name", TEXTS)
def test_an_exact_name_comes_first_even_if_it_looks_like_operators(finder, name):
    assert names(finder, name)[0] == name


@pytest.mark.parametrize("many", [1, 5000])
def test_ranking_joins_relevance_and_popularity_on_every_page(finder, monkeypatch, many):
    monkeypatch.setattr(ranking, "MANY", many)
    monkeypatch.setattr(ranking, "COMMON", 1)
    expected = [each.name for each in RANKED]
    assert names(finder, "red fox") == expected
    assert [name for at in range(9) for name in names(finder, "red fox", offset=at, limit=1)] == expected
    assert names(finder, "red fox -returns")[-3:] == expected[-3:]
    assert names(finder, "Red.Fox")[:2] == ["Red.Fox", "red fox"]
    assert names(finder, "fox")[-2:] == ["animals", "red things"]
    assert names(finder, "red -fox") == []


@pytest.mark.parametrize(
    ("asked", "found"),
    [
        ({"sort": "date"}, "one three two"),
        ({"sort": "size"}, "three two one"),
        ({"sort": "files"}, "one two three"),
        ({"sort": "popularity"}, "two one three"),
        ({"sort": "Popularity", "order": "asc"}, "three one two"),
        ({"kind": "video"}, "one"),
        ({"kind": "audio, document", "sort": "size"}, "three two"),
        ({"min_size": "2MB", "max_size": "1.95 MiB"}, "two"),
        ({"max_size": "902"}, "one"),
        ({"min_size": "1GB", "max_size": "1MB"}, ""),
        ({"since": "2026-01-03", "until": "2026-01-03"}, "three"),
        ({"since": "1900-01-01", "until": "2026-01-02T12:00+01:00"}, "two"),
        ({"since": "9999-01-01"}, ""),
    ],
)
def test_sorting_and_filters(finder, asked, found):
    assert names(finder, "item", **asked) == [f"item {word}" for word in found.split()]


def test_without_words_everything_is_listed_to_any_depth(finder):
    everything = names(finder)
    assert everything[:3] == ["item one", "item three", "item two"]
    assert len(everything) == finder.catalog.count
    assert names(finder, offset=30) == everything[30:]
    assert set(everything) - set(names(finder, "-fox")) == {each.name for each in RANKED}


def test_a_hash_or_magnet_link_finds_its_torrent(finder):
    entry = finder.catalog.entry(1)
    for query in (entry.infohash.hex().upper(), f"{entry.magnet}&tr={'x' * 5000}"):
        assert names(finder, query) == [BUNNY]
    assert names(finder, "ab" * 20) == names(finder, f"magnet:?xt=urn:btih:{'ab' * 20}") == []


@pytest.mark.parametrize(
    "asked",
    [{"q": "a" * 1001}, {"q": "a " * 101}, {"offset": 10_000}, {"limit": 0}, {"kind": "film"}, {"min_size": "1,5GB"}],
)
def test_a_wrong_request_is_refused_with_what_is_allowed(finder, asked):
    with pytest.raises(UsageError, match=r"up to|Allowed"):
        names(finder, **asked)


@settings(max_examples=400)
@given(
    st.lists(
        st.sampled_from([*"\"-:(*/\\'. ", " OR ", " AND ", "fox", "天", "ﾞ", "\u0640'\u0640"]) | st.text(max_size=3)
    ).map("".join)
)
def test_any_text_is_a_query(finder, query):
    found = finder.search(Search.of({"q": query}))
    assert len(found.hits) == min(found.total, 20)
    marker = Marker(found.words)
    for entry, _ in found.hits:
        assert len(marker.split(entry.name)) % 2
        assert len(marker.files(entry.files()[0], 5, entry.name)) <= entry.file_count


def test_results_equal_a_scan(tmp_path):
    with Curator(tmp_path, Rules()) as curator:
        curator.add(corpus.block(0)[:1500])
        finder, entries, dice = catch_up(curator), list(curator.entries()), random.Random(1)
        questions = [search_truth.question(dice, entries) for _ in range(300)]
        answers = search_truth.scan(entries, questions)
        assert sum(len(answer) > 1 for answer in answers) > 50
        for question, answer in zip(questions, answers, strict=True):
            found = finder.search(Search(question.query, limit=1500))
            assert found.total == len(answer), question
            assert sorted(hit.entry.infohash.hex() for hit in found.hits) == sorted(answer)
        by_size = sorted((entry.size for entry in entries), reverse=True)
        for offset in (0, 900, 20):  # each uses what the one before has learnt
            found = finder.search(Search(sort="size", offset=offset))
            assert [hit.entry.size for hit in found.hits] == by_size[offset : offset + 20]


@pytest.mark.parametrize(
    ("query", "text", "marked"),
    [
        ("bunny 1080p bun", BUNNY, "Big.Buck_<Bunny>-2008[<1080p>]"),
        ("時間 间的 -故事", "我时间的故事", "我<时间的>故事"),
        ("strasse amelie", "Straße™ Ame\u0301lie", "<Straße>™ <Amélie>"),
    ],
)
def test_highlights(query, text, marked):
    parts = Marker(parse(query)).split(text)
    assert "".join(f"<{part}>" if at % 2 else part for at, part in enumerate(parts)) == marked


def test_the_files_that_match_have_what_the_name_lacks():
    paths = ["show/show.mkv", "other.txt", "a/b/pilots.txt", "extras/Pilot.mkv", "show/pilot.srt"]
    assert Marker(parse("show pilot")).files(paths, 10) == [4, 0, 3]
    assert Marker(parse("show pilot")).files(paths, 1, "Show") == [3]


@pytest.mark.parametrize(
    ("name", "files", "kind"),
    [
        ("Album", {"1.FLAC": 30, "2.flac": 30, "booklet.pdf": 50}, "audio"),
        ("Film.2008.1920x1080.DTS5.1", {"film.mkv": 9}, "movie"),
        ("Show.S01E02.720p", {"a.rar": 9, "a.r00": 9, "a.nfo": 1}, "tv"),
        ("Show", {"Season 1/01.avi": 9}, "tv"),
        ("[Group] Anime - 07 [1080p].mkv", {"a.mkv": 9}, "tv"),
        ("Things", {"a.zip": 9}, "archive"),
        ("Nothing", {}, "other"),
    ],
)
def test_kinds(name, files, kind):
    assert kinds_of(name, list(files), list(files.values()))[-1] == kind


@given(st.text(st.characters(max_codepoint=0x500) | st.characters(), min_size=1, max_size=8))
def test_long_texts_fold_as_short_ones_do(text):
    assert [fold(f"{text}/" * 60) for _ in range(2)] == [fold(f"{text}/") * 60] * 2


def test_upward_orders_equal_a_sort_whatever_the_oldest_torrents_are(tmp_path, monkeypatch):
    monkeypatch.setattr(ranking, "OLDEST", 0.2)
    dice, torrents = random.Random(1), corpus.block(0)[:400]
    for each in torrents:
        each.first_seen = dice.randrange(1, 10**9)
    with Curator(tmp_path, Rules()) as curator:
        curator.add(torrents)
        finder = catch_up(curator)
        for sort in ("date", "files"):
            down = finder.search(Search("x264", sort=sort, limit=400))
            for limit in (1, 7, 60):
                up = finder.search(Search("x264", sort=sort, order="asc", limit=limit))
                assert (up.total, up.hits) == (down.total, down.hits[::-1][:limit])
    assert down.total > 60
