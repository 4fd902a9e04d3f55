"""Which torrents match, and in what order.

Relevance is a series of tiers, the best first. Within one, a key that was worked out when indexing
sets the order, so no match has to be scored.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import cast

from tantivy import Order, Query, Searcher

from storage.search import queries
from storage.search.kinds import KINDS
from storage.search.marks import Marker
from storage.search.queries import between, either, every, term
from storage.search.request import Search
from storage.search.schema import exact_keys
from storage.search.text import pieces, spaced
from storage.search.words import Clause, Words

MANY = 5000  # matches; fewer take no time to speak of
COMMON = 0.02  # if each word is in a larger share of all names, their order is not worth its time
SPARE = 200
OLDEST = 0.01  # of all torrents


class Ranker:
    """Over one state of the index. `floors` outlives it."""

    def __init__(self, searcher: Searcher, floors: dict[tuple[str, str], int], name_of: Callable[[int], str]) -> None:
        self.searcher, self._floors, self._name_of = searcher, floors, name_of

    def rank(self, search: Search, words: Words, also: Clause, depth: int) -> tuple[int, list[int]]:
        """How many match, and the tags of the first `depth` of them."""
        filters, unwanted = list(queries.filters(search, also)), queries.excluded(words)
        sort = "date" if search.sort == "relevance" and not words.clauses else search.sort
        if not search.q and not filters:
            return self.searcher.num_docs, self._of_all(sort, search.order, depth)
        as_written, same_words = exact_keys(search.q, pieces(search.q))
        named = every([term("exact", as_written), *filters])
        match = every([*queries.clauses("text", words.clauses), *filters], unwanted)
        if search.q and words == Words():
            match = named
        elif self.searcher.doc_freq("exact", as_written) and self._top(every([named], [match]), sort)[0]:
            match = either([match, named])  # a name may look like operators
        if search.order == "asc" and sort in ("date", "files") and (least := self._least(match, sort, depth)):
            return self._top(match, sort)[0], least
        if sort != "relevance":
            return self._top(match, sort, depth, search.order)[:2]
        total, best, _ = self._top(match, sort, 4 * depth)

        def top(query: Query) -> list[int]:
            return self._top(query, sort, depth)[1]

        def tiers() -> Iterator[list[int]]:
            yield from map(top, (named, every([term("exact", same_words), match])))
            in_name = queries.clauses("name", words.clauses)
            if len(in_name) > 1 and self._has_rare_word(words):
                yield top(every([queries.phrase("name", words.in_order), *in_name, *filters], unwanted))
            if total > MANY and depth <= SPARE:  # a look at a few names is quicker than a second pass
                explains = Marker(words).explains
                yield list(islice((tag for tag in best if explains(self._name_of(tag))), depth))
            yield top(every([*in_name, *filters], unwanted))
            if len(in_name) > 1:
                yield top(every([either(in_name), match]))

        found: dict[int, None] = {}
        for tier in tiers() if total > 1 else ():
            found |= dict.fromkeys(tier)
            if len(found) >= min(depth, total):
                break
        return total, list(found | dict.fromkeys(best))[:depth]

    def _has_rare_word(self, words: Words) -> bool:
        most = max(MANY, COMMON * self.searcher.num_docs)
        return any(self.searcher.doc_freq("name", word) <= most for word in spaced(words.in_order).split())

    def _least(self, match: Query, sort: str, depth: int) -> list[int]:
        """Against the index's order each match beats those before it, which is slow. The oldest give a bound first."""
        oldest = between("tag", None, int(OLDEST * self.searcher.num_docs) * len(KINDS))
        _, tags, bound = self._top(every([match, oldest]), sort, depth, "asc")
        return self._top(every([match, between(sort, None, bound)]), sort, depth, "asc")[1] if tags[depth - 1 :] else []

    def _of_all(self, sort: str, order: str, depth: int) -> list[int]:
        """An earlier answer tells which keys can be among the first, and tantivy skips the others quickly."""
        floor, tags = self._floors.get((sort, order)), list[int]()
        if floor is not None:
            near = between(sort, floor, None) if order == "desc" else between(sort, None, floor)
            _, tags, last = self._top(near, sort, max(depth, SPARE), order)
        if len(tags) < depth:
            _, tags, last = self._top(Query.all_query(), sort, depth + SPARE, order)
        self._floors[sort, order] = last
        return tags[:depth]

    def _top(self, query: Query, sort: str, depth: int = 1, order: str = "desc") -> tuple[int, list[int], int]:
        """The count, the first tags, and the key of the last of them."""
        direction = Order.Desc if order == "desc" else Order.Asc
        result = self.searcher.search(query, depth, order_by_field=sort, order=direction)
        hits = result.hits
        tags = self.searcher.fast_field_values("tag", [address for _, address in hits]) if hits else []
        return result.count, cast(list[int], tags), hits[-1][0] if hits else 0  # type: ignore[attr-defined]
