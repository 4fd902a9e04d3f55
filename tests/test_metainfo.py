import hashlib
import random

import pytest
from harness import info_of
from hypothesis import given
from hypothesis import strategies as st

from storage import bencoding
from storage.errors import UsageError
from storage.torrents import metainfo
from storage.torrents.links import magnet, parse_link, read_links
from storage.torrents.record import State
from storage.torrents.rules import DEFAULT_WORDS, Rules

VALUES = st.recursive(
    st.integers(1 - 2**63, 2**63 - 1) | st.binary(max_size=300),
    lambda inner: st.lists(inner) | st.dictionaries(st.binary(max_size=5), inner),
    max_leaves=20,
)
HEX, BASE32 = "c9e15763f722f23e98a29decdfae341b98d53056", "ZHQVOY7XELZD5GFCTXWN7LRUDOMNKMCW"


@given(VALUES)
def test_bencode_survives_a_round_trip(value):
    assert bencoding.decode(bencoding.encode(value)) == value


@pytest.mark.parametrize(
    ("encoding", "name", "path"),
    [
        ("utf-8", "拥抱艳阳天", "é"),
        ("gbk", "拥抱艳阳天", "第01集.mkv"),
        ("gbk", "三体", "a.txt"),
        ("cp932", "となりのトトロ①", "ソフト/表.txt"),  # two of these end in the byte of a backslash
        ("cp1251", "Война и мир", "Том 1.fb2"),
        ("cp1251", "Мы", "a"),
        ("big5", "臥虎藏龍", "字幕.srt"),
        ("cp949", "올드보이", "자막.smi"),
        ("cp874", "ภาพยนตร์ไทย", "เรื่องที่หนึ่ง.mp4"),
        ("cp1252", "Amélie Poulain", "Motörhead.mp3"),
    ],
)
def test_names_are_decoded_and_their_bytes_kept(encoding, name, path):
    raw = [name.encode(encoding), path.encode(encoding)]
    torrent = metainfo.parse(info_of(raw[0], [(raw[1], 7)]))
    assert (torrent.name, torrent.paths, torrent.sizes) == (name, [path], [7])
    assert torrent.raw == ([] if encoding == "utf-8" else raw)


def test_no_name_is_refused():
    dice = random.Random(1)
    for name in (dice.randbytes(dice.randrange(12)) for _ in range(3000)):
        torrent = metainfo.parse(info_of(name))
        assert (torrent.raw or [torrent.name.encode()])[0] == name
    assert [metainfo.parse(info_of(name)).name for name in (b"", b"ab", b"a\0b")] == ["", "ab", "ab"]


def test_utf8_fields_win_and_padding_is_left_out():
    files = [
        {"length": 1, "path": [b"??"], "path.utf-8": ["目录", "一.txt"]},
        {"length": 9, "attr": "p"},
        {"length": 9, "path": ["_____padding_file_0_"]},
        {"length": 2, "path": ["第二个文件.txt".encode("gbk")]},
        {"length": 3, "path": ["..", "..", "/etc", "", "a\\..\\b"]},
    ]
    fields = {"name": b"\xff", "name.utf-8": "名字", "files": files, "pieces": b""}
    torrent = metainfo.parse(bencoding.encode(fields))
    assert (torrent.name, torrent.sizes) == ("名字", [1, 2, 3])
    assert torrent.paths == ["目录/一.txt", "第二个文件.txt", "etc/a/b"]


def test_the_hash_is_that_of_the_raw_bytes():
    info = b"d6:pieces0:4:name1:x6:lengthi1ee"  # out of order
    assert metainfo.info_of(b"d7:comment6:4:info4:info%b1:zi1ee\n" % info) == info
    assert metainfo.parse(info).infohash == hashlib.sha1(info).digest()
    with pytest.raises(metainfo.Refused):
        metainfo.parse_as(info, hashlib.sha256(info).digest()[:20])


@pytest.mark.parametrize(
    "info",
    [
        info_of(length=-1),
        info_of(length=2**64),
        info_of(files=[(b"a", 2**62), (b"b", 2**62)]),
        info_of(length="5"),
        bencoding.encode({"name": "x", "files": []}),
        b"d4:name" + b"l" * 10_000 + b"e" * 10_001,
        b"d4:name1:x6:lengthi1e1:zl" + b"le" * 3_000_000 + b"ee",
        bencoding.encode(
            {"meta version": 2, "file tree": {"d" * 10**6: {str(i): {"": {"length": 1}} for i in range(99)}}}
        ),
    ],
    ids=range(8),
)
def test_what_is_no_torrent_is_refused(info):
    with pytest.raises(metainfo.Refused) as refusal:
        metainfo.parse(info)
    assert refusal.value.state == State.INVALID


FIELDS = st.sampled_from(
    [b"", b"name", b"name.utf-8", b"files", b"length", b"path", b"path.utf-8", b"attr", b"file tree", b"meta version"]
)


@given(st.recursive(st.sampled_from([2, -1, b"p", b"\xff"]), lambda v: st.lists(v) | st.dictionaries(FIELDS, v)))
def test_any_shape_is_a_torrent_or_a_refusal(shape):
    for fields in (shape, {"files": [shape]}, {"meta version": 2, "file tree": shape}, {"length": 1, "name": shape}):
        try:
            torrent = metainfo.parse(bencoding.encode(fields))
        except metainfo.Refused:
            continue
        assert len(torrent.paths) == len(torrent.sizes) > 0


@pytest.mark.parametrize(
    ("text", "refused"),
    [
        ("Some.PURPLE_Walrus-2020", True),
        ("dir/ｐｕｒｐｌｅ　wálrus.mkv", True),  # noqa: RUF001
        ("pur\u200bple walrus", True),
        ("purple walruses", False),
        ("deeppurple walrus", False),
        ("walrus purple", False),
        ("我的紫色海象视频", True),
        ("紫色的海象", False),
        ("看purple walrus吧", True),
        ("a.Zebra123.b", True),
        ("zebra12", False),
        ("myzebra123", False),
    ],
)
@pytest.mark.parametrize("others", [0, 200])
def test_rules_match_whole_words(text, refused, others):
    rules = Rules(["Purple Walrus", "紫色海象", *(f"w{i}" for i in range(others))], [r"zebra\d{3}"])
    assert rules.refuses(text, []) == rules.refuses("name", ["other", text]) == refused
    assert not rules.refuses("purple", ["walrus"])


def test_the_default_words_leave_ordinary_titles_alone():
    titles = ["Children of Men", "Child's Play", "Sex Education", "儿童歌曲", "Детское кино", "Torpedo Pornic"]
    assert not Rules(DEFAULT_WORDS).refuses("name", titles)
    assert all(Rules(DEFAULT_WORDS).refuses("name", [word]) for word in DEFAULT_WORDS)


@pytest.mark.parametrize("rule", [{"words": ["*"]}, {"patterns": ["("]}, {"patterns": ["a*"]}])
def test_a_rule_that_cannot_be_meant_is_an_error(rule):
    with pytest.raises(UsageError, match="block_"):
        Rules(**rule)


@pytest.mark.parametrize(
    "text",
    [
        f"{HEX}\n",
        f"\ufeffMy list\r\n\r\ninfohash;name\r\n{HEX.upper()};{'a' * 40}x\r\n;\r\n",
        f"# note\r{BASE32.lower()}  # mine\r",
        f'1,"MAGNET:?dn=a%20b&xt=urn:btih:{BASE32}&tr=udp://x"\n',
        f"magnet:?xt=urn:btih:{HEX},label\n",
        f"magnet:?xt=urn:btmh:1220{HEX}{'0' * 24}",
    ],
)
def test_a_list_as_people_keep_it(tmp_path, text):
    (tmp_path / "list").write_bytes(text.encode())
    assert [link.hashes for link in read_links([str(tmp_path / "list")])] == [(bytes.fromhex(HEX),)]


@pytest.mark.parametrize("text", [f"{HEX[:-1]}\n{HEX}", f"{HEX}\nwords", "only words", "1.23E+39\n"])
def test_a_broken_list_names_its_line(tmp_path, text):
    (tmp_path / "list").write_text(text)
    with pytest.raises(UsageError, match="line"):
        list(read_links([str(tmp_path / "list")]))


@given(st.text(), st.sampled_from([b"", b"2" * 32, b"1" * 32]))
def test_a_magnet_link_gives_its_hashes_back(name, v2):
    assert set(parse_link(magnet(b"1" * 20, v2, name)).hashes) == {b"1" * 20, v2[:20] or b"1" * 20}
