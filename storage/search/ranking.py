"""Which torrents match, and in what order.

Relevance is a series of tiers, the best first. Within one, a key that was worked out when indexing
sets the order, so no match has to be scored.
"""

from collections.abc import Iterator
from typing import cast

from tantivy import Order, Query, Searcher

from storage.search import queries
from storage.search.queries import between, either, every, term
from storage.search.request import Search
from storage.search.schema import exact_keys
from storage.search.text import pieces
from storage.search.words import Clause, Words

MAX_ORDER_CHECKS = 50_000  # beyond so many matches, the order of the words is not worth its time
SPARE = 200


class Ranker:
    """Over one state of the index. `floors` outlives it."""

    def __init__(self, searcher: Searcher, floors: dict[tuple[str, str], int]) -> None:
        self.searcher, self._floors = searcher, floors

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
        total, best, _ = self._top(match, sort, depth, "desc" if sort == "relevance" else search.order)
        if sort != "relevance" or total < 2:
            return total, best

        def tiers() -> Iterator[Query]:
            yield named
            yield every([term("exact", same_words), match])
            in_name = queries.clauses("name", words.clauses)
            if len(in_name) > 1 and total <= MAX_ORDER_CHECKS:
                yield every([queries.phrase("name", words.in_order), *in_name, *filters], unwanted)
            yield every([*in_name, *filters], unwanted)
            if len(in_name) > 1:
                yield every([either(in_name), match])

        found: dict[int, None] = {}
        for tier in tiers():
            found |= dict.fromkeys(self._top(tier, sort, depth)[1])
            if len(found) >= min(depth, total):
                break
        return total, list(found | dict.fromkeys(best))[:depth]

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
