"""Fills in templates. Whatever goes into one is escaped and loses its control characters."""

import email.utils
from pathlib import Path
from typing import Any

import jinja2
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from storage.output import printable
from storage.search import display
from storage.search.finder import Hit
from storage.search.request import Search
from storage.torrents.exchange import stamp
from web.site.source import Source

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self';"
    " form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(
    n="{:,}".format,
    size=display.size,
    popularity=display.popularity,
    day=display.day,
    counted=display.counted,
    name=display.title,
    shown=display.shown,
    stamp=stamp,
    rfc822=lambda seconds: email.utils.formatdate(seconds),
)


def render(template: str, status: int = 200, media: str = "text/html", **values: Any) -> Response:
    return Response(_TEMPLATES.get_template(template).render(values), status, HEADERS, f"{media}; charset=utf-8")


def source_of(request: Request) -> Source:
    source: Source = request.app.state.source
    return source


def search_of(request: Request) -> Search:
    return Search.of({**request.query_params, "kind": ",".join(request.query_params.getlist("kind"))})


def torrent_of(request: Request) -> Hit:
    if not (hit := source_of(request).torrent(request.path_params["infohash"])):
        raise HTTPException(404, "No torrent with this infohash is stored.")
    return hit
