"""The JSON API, and its OpenAPI description."""

from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from storage.search.finder import Hit
from storage.search.kinds import Kind
from storage.search.request import HINTS, MAX_PAGE, allowed
from storage.torrents.exchange import File, stamp
from web.site.rendering import HEADERS, search_of, source_of, torrent_of
from web.site.source import Status


class Summary(msgspec.Struct):
    """A torrent without its files. Times are ISO 8601. What is unknown is null."""

    infohash: str
    infohash_v2: str | None
    name: str
    kind: Kind
    size: int
    file_count: int
    first_seen: str | None
    last_seen: str | None
    popularity: float | None
    seeders: int | None
    leechers: int | None
    scraped_at: str | None
    magnet: str


class Torrent(Summary, kw_only=True):
    files: list[File]


class Results(msgspec.Struct):
    """`total` counts every match. `pending` counts the newest torrents, which are not indexed yet."""

    total: int
    offset: int
    limit: int
    pending: int
    torrents: list[Summary]


class Problem(msgspec.Struct):
    error: str


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, HEADERS, "application/json")


def _facts(hit: Hit) -> tuple[Any, ...]:
    entry, kind = hit
    return (
        *(entry.infohash.hex(), entry.v2.hex() or None, entry.name, kind, entry.size, entry.file_count),
        *(stamp(entry.first_seen), stamp(entry.last_seen), entry.popularity),
        *(entry.seeders, entry.leechers, stamp(entry.scraped_at), entry.magnet),
    )


def search(request: Request) -> Response:
    asked, source = search_of(request), source_of(request)
    found = source.search(asked)
    torrents = [Summary(*_facts(hit)) for hit in found.hits]
    return _json(Results(found.total, asked.offset, asked.limit, source.pending, torrents))


def torrent(request: Request) -> Response:
    hit = torrent_of(request)
    return _json(Torrent(*_facts(hit), files=list(map(File, *hit.entry.files()))))


def status(request: Request) -> Response:
    return _json(source_of(request).status())


def refusal(error: HTTPException) -> Response:
    return _json(Problem(error.detail), error.status_code)


def _parameter(name: str) -> dict[str, Any]:
    as_text = name in ("min_size", "max_size", "since", "until")
    meaning = allowed(name) + f"; more than {MAX_PAGE} gives {MAX_PAGE}" * (name == "limit")
    schema = {"type": "string"} if as_text else msgspec.json.schema(HINTS[name])
    return {"name": name, "in": "query", "description": meaning, "schema": schema}


def description(_: Request) -> Response:
    types = (Results, Torrent, Status, Problem)
    (results, one, figures, problem), schemas = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )

    def get(name: str, summary: str, schema: dict[str, Any], *parameters: dict[str, Any]) -> dict[str, Any]:
        outcomes = {
            "200": ("Success", schema),
            "4XX": ("A wrong request, a missing key, or too many requests", problem),
        }
        responses = {
            code: {"description": meaning, "content": {"application/json": {"schema": body}}}
            for code, (meaning, body) in outcomes.items()
        }
        return {"get": {"operationId": name, "summary": summary, "parameters": parameters, "responses": responses}}

    infohash = {"name": "infohash", "in": "path", "required": True, "schema": {"type": "string"}}
    keys = {
        "header": {"type": "apiKey", "in": "header", "name": "X-Api-Key"},
        "query": {"type": "apiKey", "in": "query", "name": "apikey"},
    }
    return _json(
        {
            "openapi": "3.1.0",
            "info": {"title": "dhtsweep", "version": "1"},
            "paths": {
                "/api/search": get("search", "Search the torrents", results, *map(_parameter, HINTS)),
                "/api/torrents/{infohash}": get("torrent", "One torrent, with its files", one, infohash),
                "/api/status": get("status", "The state of the crawl and the index", figures),
            },
            "components": {"schemas": schemas, "securitySchemes": keys},
            "security": [{}, *({name: []} for name in keys)],
        }
    )
