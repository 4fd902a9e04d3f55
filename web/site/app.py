"""Joins the site's parts, and gives each refusal the form that its asker reads."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

import anyio.to_thread
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from storage.errors import UsageError
from web.site import api, feeds, pages, torznab
from web.site.guard import Access
from web.site.source import Source

THREADS = 8  # searches at a time; the others wait their turn


async def _refuse(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        error = HTTPException(400, str(error)[:1].upper() + str(error)[1:])
    path: str = request.scope["path"]
    if error.status_code == 403 or path == "/rss":
        response: Response = PlainTextResponse(error.detail, error.status_code)
    else:
        response = (torznab if path == "/api" else api if path.startswith("/api/") else pages).refusal(error)
    response.headers.update(error.headers or {})
    return response


@contextlib.asynccontextmanager
async def _lifespan(_: Starlette) -> AsyncIterator[None]:
    anyio.to_thread.current_default_thread_limiter().total_tokens = THREADS
    yield


def application(source: Source, access: Access) -> ASGIApp:
    routes = [
        Route("/api/search", api.search),
        Route("/api/torrents/{infohash}", api.torrent),
        Route("/api/status", api.status),
        Route("/api/openapi.json", api.description),
        Route("/api", torznab.answer),
        Route("/rss", feeds.rss),
        Route("/", pages.home),
        Route("/search", pages.results),
        Route("/torrent/{infohash}", pages.torrent),
        Route("/status", pages.status),
        Route("/help", pages.guide),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _refuse, UsageError: _refuse}, lifespan=_lifespan)
    app.state.source = source

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        answer: ASGIApp = app
        if scope["type"] == "http":
            try:
                access.check(request := Request(scope))
            except HTTPException as error:
                answer = await _refuse(request, error)
        await answer(scope, receive, send)

    return guarded
