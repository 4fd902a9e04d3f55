"""A torrent as the index holds it. A search gives back only its tag: its number and its kind."""

import hashlib
import math
import unicodedata
from pathlib import Path
from typing import get_args

import tantivy

from storage.search import text
from storage.search.kinds import KINDS, Kind, kinds_of
from storage.search.request import Sort
from storage.torrents.catalog import Entry

# Raise the first number whenever a torrent would be indexed differently.
VERSION = f"1, {text.VERSION}, {tantivy.__version__.rpartition(', ')[2]}"  # type: ignore[attr-defined]
LENGTH_WEIGHT = 2  # a name of twice the words needs four times the popularity to rank the same
SHIFT = 32  # most sort keys end in the torrent's number, so that none is like another
_HEAT_STEPS = 1 << 12


def _schema() -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    builder.add_text_field("name", tokenizer_name="whitespace")
    builder.add_text_field("text", tokenizer_name="parts")  # the name and the paths
    builder.add_text_field("kind", tokenizer_name="whitespace", index_option="basic")
    builder.add_unsigned_field("exact", indexed=True)
    builder.add_unsigned_field("number", indexed=True)
    for column in ("tag", *get_args(Sort)):
        builder.add_unsigned_field(column, fast=True)
    return builder.build()


SCHEMA = _schema()


def open_index(path: Path, new: bool = False) -> tantivy.Index:
    """Raises ValueError if it is damaged, or has other fields."""
    if not new and not tantivy.Index.exists(str(path)):
        raise ValueError("it has no list of segments")
    try:
        # The newest first: picking results is several times slower where each match beats those before it.
        index = tantivy.Index(SCHEMA, str(path), sort_by_field="date", sort_order=tantivy.Order.Desc)
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # tantivy's answer to a file cut short; it cannot be imported
            raise
        raise ValueError(str(error)) from None
    index.config_reader("manual")
    parts = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.whitespace())
    index.register_tokenizer("parts", parts.filter(tantivy.Filter.custom_stopword([text.BREAK])).build())
    return index


def _key(value: str) -> int:
    return int.from_bytes(hashlib.blake2b(value.encode(), digest_size=8).digest())


def exact_keys(name: str, pieces: list[str]) -> list[int]:
    """Of the name as it is written, and of its words."""
    return [_key("=" + " ".join(unicodedata.normalize("NFC", name).split())), _key(" ".join(pieces))]


def document(entry: Entry) -> tantivy.Document:
    paths, sizes = entry.files()
    pieces = text.pieces(entry.name)
    name = text.spaced(" ".join(pieces))
    parts = dict.fromkeys(text.BREAK.join(paths).split(text.BREAK))  # each folder once
    parts.pop(entry.name, None)
    rest = text.spaced(text.fold(text.BREAK.join(parts))).replace(text.BREAK, f" {text.BREAK} ")
    # Heat is a logarithm that time does not change, so this order holds without indexing again.
    relevance = entry.heat + LENGTH_WEIGHT * (32 - math.log2(len(name.split()) + 1))
    keys = {
        "relevance": int(relevance * _HEAT_STEPS),
        "popularity": int(entry.heat * _HEAT_STEPS),
        "date": entry.first_seen,
        "files": entry.file_count,
    }
    kinds, found = kinds_of(entry.name, paths, sizes), tantivy.Document()
    found.add_text("name", name)
    found.add_text("text", f"{name} {text.BREAK} {rest}")
    found.add_text("kind", " ".join(kinds))
    for key in exact_keys(entry.name, pieces):
        found.add_unsigned("exact", key)
    for sort, key in keys.items():
        found.add_unsigned(sort, key << SHIFT | entry.number)
    found.add_unsigned("size", entry.size)
    found.add_unsigned("number", entry.number)
    found.add_unsigned("tag", entry.number * len(KINDS) + KINDS.index(kinds[-1]))
    return found


def untagged(tag: int) -> tuple[int, Kind]:
    number, kind = divmod(tag, len(KINDS))
    return number, KINDS[kind]
