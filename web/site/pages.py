"""The pages."""

import bisect
import functools
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple, get_args
from urllib.parse import urlencode

from markupsafe import Markup, escape
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from storage.errors import UsageError
from storage.search import display
from storage.search.finder import Found
from storage.search.kinds import KINDS, Kind
from storage.search.marks import Marker
from storage.search.request import HINTS, MAX_DEPTH, Search, Sort
from storage.search.words import parse
from storage.torrents.catalog import Entry
from web.site import tree
from web.site.rendering import render, search_of, source_of, torrent_of

FILES_SHOWN, FILES_TRIED = 3, 12  # for each result
FILES_A_PAGE, FILES_ALONE = 20_000, 70_000  # that are looked through; the largest torrents get a link instead


class Row(NamedTuple):
    entry: Entry
    kind: Kind
    title: Markup
    files: list[tuple[Markup, int]]
    more: bool  # other files may match


def _marked(marker: Marker, text: str) -> Markup:
    parts = marker.split(display.shown(text))
    return Markup("".join(f"<mark>{escape(part)}</mark>" if at % 2 else escape(part) for at, part in enumerate(parts)))


def _rows(found: Found) -> Iterator[Row]:
    marker = Marker(found.words)
    unexplained = {entry.number: entry.file_count for entry, _ in found.hits if not marker.explains(entry.name)}
    smallest = sorted(unexplained, key=unexplained.__getitem__)
    budget = FILES_A_PAGE if len(smallest) > 1 else FILES_ALONE
    opened = smallest[: bisect.bisect_right(list(accumulate(map(unexplained.__getitem__, smallest))), budget)]
    for entry, kind in found.hits:
        files, more = [], entry.number in unexplained
        if entry.number in opened:
            paths, sizes = entry.files()
            matching = marker.files(paths, FILES_TRIED, entry.name)
            files = [(_marked(marker, paths[i]), sizes[i]) for i in matching[:FILES_SHOWN]]
            more = not 0 < len(matching) <= FILES_SHOWN
        yield Row(entry, kind, _marked(marker, display.title(entry)), files, more)


def _address(asked: dict[str, str], path: str = "", **changes: object) -> str:
    return f"{path}?{urlencode({name: value for name, value in (asked | changes).items() if value})}"


def _page(request: Request, template: str, asked: dict[str, str] | None = None, **values: Any) -> Response:
    address = functools.partial(_address, asked or {})
    return render(template, source=source_of(request), asked=asked or {}, address=address, **values)


def home(request: Request) -> Response:
    if "q" in request.query_params:
        return results(request)
    newest, popular = (source_of(request).search(Search(sort=sort, limit=10)) for sort in ("date", "popularity"))
    known = popular._replace(hits=[hit for hit in popular.hits if hit.entry.heat])
    return _page(request, "home.html", newest=list(_rows(newest)), popular=list(_rows(known)))


def results(request: Request) -> Response:
    search = search_of(request)
    found = source_of(request).search(search)
    if found.by_hash and found.hits:
        return RedirectResponse(f"/torrent/{found.hits[0].entry.infohash.hex()}", 303)
    asked = {name: text for name, text in request.query_params.items() if name in HINTS and text.strip()}
    asked["kind"] = ",".join(search.kind)
    values = {"search": search, "found": found, "rows": list(_rows(found)), "reach": min(found.total, MAX_DEPTH)}
    return _page(request, "results.html", asked, kinds=KINDS, sorts=get_args(Sort), **values)


def torrent(request: Request) -> Response:
    entry, kind = torrent_of(request)
    asked = {name: request.query_params.get(name, "").strip() for name in ("q", "file", "depth", "offset")}
    numbers = [asked[name] or "0" for name in ("file", "depth", "offset")]
    if not all(re.fullmatch("[0-9]{1,9}", number) for number in numbers):
        raise UsageError("file, depth and offset must be whole numbers.")
    first, depth, offset = map(int, numbers)
    marker, (paths, sizes) = Marker(parse(asked["q"])), entry.files()
    matching = marker.files(paths, tree.PAGE * 10) if asked["q"] else []
    return _page(
        request,
        "torrent.html",
        asked,
        entry=entry,
        kind=kind,
        matching=[(_marked(marker, paths[i]), sizes[i]) for i in matching[: tree.PAGE]],
        more=len(matching) > tree.PAGE,
        listing=tree.listing(paths, sizes, first, depth, offset),
        offset=offset,
        step=tree.PAGE,
    )


def status(request: Request) -> Response:
    return _page(request, "status.html", figures=source_of(request).status())


def guide(request: Request) -> Response:
    return _page(request, "help.html", base=str(request.base_url))


def refusal(error: HTTPException) -> Response:
    return render("refusal.html", error.status_code, asked={}, message=error.detail)
