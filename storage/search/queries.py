"""A search as tantivy's queries."""

from collections.abc import Iterable, Iterator

from tantivy import FieldType, Occur, Query

from storage.search.request import Search
from storage.search.schema import SCHEMA, SHIFT
from storage.search.text import is_unspaced, spaced
from storage.search.words import Clause, Phrase, Words

_LAST = (1 << SHIFT) - 1


def term(field: str, value: str | int) -> Query:
    return Query.term_query(SCHEMA, field, value, "basic")


def between(field: str, least: int | None, most: int | None) -> Query:
    return Query.range_query(SCHEMA, field, FieldType.Unsigned, least, most)


def every(queries: Iterable[Query], but: Iterable[Query] = ()) -> Query:
    parts = [(Occur.Must, query) for query in list(queries) or [Query.all_query()]]
    parts += [(Occur.MustNot, query) for query in but]
    return parts[0][1] if len(parts) == 1 else Query.boolean_query(parts)


def either(queries: Iterable[Query]) -> Query:
    parts = [(Occur.Should, query) for query in queries]
    return parts[0][1] if len(parts) == 1 else Query.boolean_query(parts)


def phrase(field: str, text: Phrase) -> Query:
    words = spaced(text).split()
    pairs = {at for at, word in enumerate(words) if len(word) == 2 and is_unspaced(word)}
    # A pair stands between its two characters and implies them. They are far more common, so leave them out.
    placed = [(at, word) for at, word in enumerate(words) if at - 1 not in pairs and at + 1 not in pairs]
    return Query.phrase_query(SCHEMA, field, [*placed]) if len(placed) > 1 else term(field, placed[0][1])


def clauses(field: str, wanted: Iterable[Clause]) -> list[Query]:
    return [either(phrase(field, text) for text in clause) for clause in wanted]


def excluded(words: Words) -> list[Query]:
    return [phrase("text", text) for text in words.excluded]


def filters(search: Search, also: Clause) -> Iterator[Query]:
    if also:
        yield from clauses("text", [also])
    if search.kind:
        yield either(term("kind", kind) for kind in search.kind)
    if search.min_size is not None or search.max_size is not None:
        yield between("size", search.min_size, search.max_size)
    if search.since is not None or search.until is not None:
        times = search.since or 0, _LAST if search.until is None else search.until
        since, until = (min(max(0, time), _LAST) for time in times)
        yield between("date", since << SHIFT, until << SHIFT | _LAST)
