"""Torznab, as Prowlarr, Sonarr and Radarr speak it."""

import re
import time
from collections.abc import Mapping

from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from storage.errors import UsageError
from storage.search.finder import Found
from storage.search.kinds import Kind
from storage.search.request import MAX_PAGE, Search
from storage.search.words import Clause, as_title
from web.site.feeds import CATEGORIES, feed
from web.site.rendering import render, source_of

IDENTIFIERS = ("imdbid", "tmdbid", "tvdbid", "tvmazeid", "traktid", "rid")  # torrents carry none of these
_CODES = {401: 100, 400: 201, 429: 500}


def _error(code: int, description: str, status: int = 200) -> Response:
    """With any other status, clients report a failed connection in place of the cause."""
    return render("error.xml", status, "application/xml", code=code, description=description)


def refusal(error: HTTPException) -> Response:
    status = error.status_code
    return _error(_CODES.get(status, 900), error.detail, 200 if status in (400, 401) else status)


def _number(name: str, text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text := text.strip()):
        raise UsageError(f"{name} cannot be {text[:80]!r}. Allowed: a whole number.")
    return int(text)


def _episodes(season_text: str, episode_text: str) -> Clause:
    """The ways in which names tell of a season, or of one episode."""
    if not season_text:
        episode = _number("ep", episode_text) if episode_text else None
        return () if episode is None else (f"{episode:02}", f"e{episode:02}", f"s01e{episode:02}")
    season = _number("season", season_text.lower().removeprefix("s"))
    if "/" in episode_text:  # a daily show: the season is the year
        return (" ".join([str(season), *(f"{_number('ep', part):02}" for part in episode_text.split("/", 1))]),)
    stem = f"s{season:02}"
    if not episode_text:
        whole = (stem, f"s{season}", f"season {season}", f"season {season:02}", *[str(season)] * (season > 1900))
        return (*whole, *(f"{stem}e{n:02}{more}" for n in range(100) for more in ("", f"e{n + 1:02}")))
    episode = _number("ep", episode_text.lower().removeprefix("e"))
    before, this, after = (f"e{max(0, episode + step):02}" for step in (-1, 0, 1))
    doubles = (stem + this + after, stem + before + this)
    return (stem + this, f"{stem} {this}", f"s{season}e{episode}", f"{season}x{episode:02}", *doubles)


def _kinds(categories: str) -> tuple[Kind, ...]:
    wanted = {_number("cat", text) // 1000 * 1000 for text in categories.split(",") if text.strip()}
    return tuple(kind for number, (_, kinds) in CATEGORIES.items() if number in wanted for kind in kinds)


def _search(function: str, asked: Mapping[str, str]) -> tuple[Search, Clause]:
    search = Search.of(
        {name: asked.get(name) for name in ("q", "offset")} | {"limit": asked.get("limit", str(MAX_PAGE))}
    )
    search = replace(search, kind=_kinds(asked.get("cat", "")))
    if "maxage" in asked:
        search = replace(search, since=int(time.time()) - 86400 * _number("maxage", asked["maxage"]))
    if function == "search":
        return search, ()
    search = replace(search, q=as_title(search.q), kind=search.kind or ("video",))
    if function == "movie":
        return search, (str(_number("year", asked["year"])),) if "year" in asked else ()
    return search, _episodes(asked.get("season", ""), asked.get("ep", ""))


def answer(request: Request) -> Response:
    asked = {name.lower(): text.strip() for name, text in request.query_params.items() if text.strip()}
    function = asked.get("t", "").lower()
    if function == "caps":
        return render("caps.xml", 200, "application/xml", categories=CATEGORIES, most=MAX_PAGE)
    if function not in ("search", "tvsearch", "movie"):
        return _error(202, "No such function") if function else _error(200, "Missing parameter (t)")
    search, also = _search(function, asked)
    hopeless = ("cat" in asked and not _kinds(asked["cat"])) or (not search.q and asked.keys() & IDENTIFIERS)
    return feed(request, search, Found(0, []) if hopeless else source_of(request).search(search, also))
