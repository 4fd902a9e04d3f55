"""Any search as RSS. Its items carry Torznab's attributes, so one form serves both."""

from starlette.requests import Request
from starlette.responses import Response

from storage.search.finder import Found
from storage.search.kinds import Kind
from storage.search.request import Search
from web.site.rendering import render, search_of, source_of

CATEGORIES: dict[int, tuple[str, tuple[Kind, ...]]] = {
    2000: ("Movies", ("movie",)),
    3000: ("Audio", ("audio",)),
    4000: ("PC", ("software",)),
    5000: ("TV", ("tv",)),
    7000: ("Books", ("document",)),
    8000: ("Other", ("image", "archive", "other")),
}
_CATEGORY_OF = {kind: number for number, (_, kinds) in CATEGORIES.items() for kind in kinds}


def feed(request: Request, search: Search, found: Found) -> Response:
    values = {"base": str(request.base_url), "search": search, "found": found, "categories": _CATEGORY_OF}
    return render("feed.xml", 200, "application/rss+xml", **values)


def rss(request: Request) -> Response:
    search = search_of(request)
    return feed(request, search, source_of(request).search(search))
