"""Turns an info dictionary (BEP 3, 47 and 52) into a torrent."""

import hashlib
from collections.abc import Iterator
from typing import Any

import chardetng_py

from storage import bencoding
from storage.torrents.record import MAX_FILES, MAX_SIZE, MAX_TEXT, State, Torrent, hashes_of, safe_paths

MAX_METADATA = 30 << 20  # as in libtorrent
# The detector's names are the web's, where they stand for these wider codecs.
CODECS = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "Big5": "big5hkscs", "windows-874": "cp874"}
PADDING = b"_____padding_file_"
Name = tuple[bytes, bool]  # and whether it says that it is UTF-8


class Refused(ValueError):
    """The bytes will never be stored."""

    def __init__(self, reason: str, state: State = State.INVALID) -> None:
        super().__init__(reason)
        self.state = state


def matches(info: bytes, infohash: bytes) -> bool:
    return hashlib.sha1(info).digest() == infohash or hashlib.sha256(info).digest()[:20] == infohash


def info_of(torrent_file: bytes) -> bytes:
    """The raw info dictionary. Encoding it again could change its hash."""
    at = 1
    try:
        while torrent_file.startswith(b"d") and not torrent_file.startswith(b"e", at):
            key, start = bencoding.decode_at(torrent_file, at)
            at = bencoding.end_of(torrent_file, start)
            if key == b"info":
                return torrent_file[start:at]
    except bencoding.DecodeError as error:
        raise Refused(str(error)) from None
    raise Refused("it has no info dictionary")


def _is_padding(file: dict[bytes, Any]) -> bool:
    return isinstance(attributes := file.get(b"attr"), bytes) and b"p" in attributes


def _size(file: dict[bytes, Any]) -> Any:
    return file.get(b"length", 0 if b"symlink path" in file else None)


def _listed(files: list[dict[bytes, Any]]) -> Iterator[tuple[Name, Any]]:
    for file in files:
        if not _is_padding(file):
            declared = file.get(b"path.utf-8")
            parts = declared if declared and isinstance(declared, list) else file[b"path"]
            if not (parts and parts[-1].startswith(PADDING)):
                yield (b"/".join(parts), parts is declared), _size(file)


def _in_tree(tree: dict[bytes, Any], folder: bytes) -> Iterator[tuple[Name, Any]]:
    for name, branch in tree.items():
        if name:
            yield from _in_tree(branch, folder + b"/" + name if folder else name)
        elif not _is_padding(branch):
            yield (folder, False), _size(branch)


def _decoded(names: list[Name]) -> list[str]:
    evidence = b" ".join([raw for raw, declared in names if not declared and not raw.isascii()])
    encoding = CODECS.get(guess := chardetng_py.detect(evidence.replace(b"\0", b"") + b" ", allow_utf8=True), guess)
    return [raw.decode("utf-8" if declared else encoding, "replace").replace("\0", "") for raw, declared in names]


def _files(fields: dict[bytes, Any], v1: bool) -> tuple[list[Name], list[Any]]:
    declared = fields.get(b"name.utf-8")
    name = (declared, True) if declared and isinstance(declared, bytes) else (fields.get(b"name", b""), False)
    if not v1:
        files = _in_tree(fields[b"file tree"], b"")
    else:
        files = _listed(fields[b"files"]) if b"files" in fields else iter([(name, fields[b"length"])])
    names, sizes, text = [name], [], len(name[0])
    for path, size in files:
        names.append(path)
        sizes.append(size)
        text += len(path[0])
        if text > MAX_TEXT or len(sizes) > MAX_FILES:
            raise Refused(f"it has more than {MAX_FILES:,} files, or {MAX_TEXT >> 20} MiB of names")
    return names, sizes


def parse(info: bytes) -> Torrent:
    try:
        fields = bencoding.decode(info)
        if fields.get(b"private") not in (None, 0, b"0"):
            raise Refused("it is private", State.PRIVATE)
        v2 = hashlib.sha256(info).digest() if fields.get(b"meta version") == 2 else b""
        v1 = not v2 or b"pieces" in fields
        names, sizes = _files(fields, v1)
        name, *paths = _decoded(names)
    except bencoding.DecodeError as error:
        raise Refused(str(error)) from None
    except (AttributeError, LookupError, TypeError):  # any field may be missing, or of any type
        raise Refused("it lists no files in a known form") from None
    if not sizes or not all(isinstance(size, int) and size >= 0 for size in sizes) or sum(sizes) > MAX_SIZE:
        raise Refused("its files have no possible lengths")
    paths, raw = safe_paths(paths), [raw for raw, _ in names]
    unchanged = "\0".join([name, *paths]).encode() == b"\0".join(raw)
    return Torrent(hashlib.sha1(info).digest() if v1 else v2[:20], name, paths, sizes, v2, [] if unchanged else raw)


def parse_as(info: bytes, infohash: bytes) -> Torrent:
    """`info` matches the hash, but a v1 torrent has no SHA-256 and a v2 torrent no SHA-1."""
    torrent = parse(info)
    if infohash not in hashes_of(torrent.infohash, torrent.v2):
        raise Refused("its hash is of another version")
    return torrent
