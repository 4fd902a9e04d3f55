"""Runs the site: its socket, its server, and the process that keeps its index up to date."""

import ipaddress
import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from pathlib import Path

from engine.net.addresses import split_host_port
from engine.settings import Settings
from storage.errors import Failure, UsageError
from storage.search.editions import catalog_inode
from storage.search.upkeep import follow
from storage.torrents.catalog import open_filtered

MAX_CONNECTIONS = 500
MAX_HEAD_BYTES = 64 << 10
RESTART_SECONDS = 2
FIRST_INDEX_SECONDS = 5
log = logging.getLogger("dhtsweep")


def _index(folder: Path) -> None:
    """In a process of its own, so that it never holds the interpreter while a search waits."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", level=logging.INFO)
    os.nice(5)

    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(0)  # the index survives being left at any moment

    threading.Thread(target=leave_with_parent, daemon=True).start()
    follow(folder)


def _keep_indexing(folder: Path) -> None:
    while True:
        child = multiprocessing.get_context("spawn").Process(target=_index, args=(folder,), daemon=True)
        child.start()
        child.join()
        time.sleep(RESTART_SECONDS)
        log.warning("The indexer ended with status %s, and is started again.", child.exitcode)


def _bound(site: str) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(*split_host_port(site), type=socket.SOCK_STREAM)[0]
        sock = socket.socket(family, kind, protocol)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(address)
    except (OSError, UnicodeError) as error:
        raise Failure(f"cannot listen on {site}: {error}. Name another address with --site.") from None
    return sock


def serve(settings: Settings) -> None:
    folder, sock = Path(settings.data), _bound(settings.site)
    local = ipaddress.ip_address(sock.getsockname()[0]).is_loopback
    if not (local or settings.site_public or (settings.site_password and settings.site_api_key)):
        raise UsageError(
            f"others can reach {settings.site}. Set site_password and site_api_key, or let anyone in with --public."
        )
    if catalog_inode(folder):
        open_filtered(folder, settings.rules()).env.close()
    threading.Thread(target=_keep_indexing, args=(folder,), daemon=True).start()

    import uvicorn

    from web.site.app import application
    from web.site.guard import Access
    from web.site.source import Source

    source = Source(folder)
    source.follow(FIRST_INDEX_SECONDS)
    hosts = (split_host_port(settings.site)[0], *settings.site_hosts) if local else None
    access = Access(hosts, settings.site_password, settings.site_api_key, settings.site_rate)
    config = uvicorn.Config(
        application(source, access),
        http="h11",  # the other parser sets no limit on a request's head
        h11_max_incomplete_event_size=MAX_HEAD_BYTES,
        loop="asyncio",
        ws="none",
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=2,
        log_level="error",
        access_log=False,  # what people search for is their own affair
        server_header=False,
    )
    sock.listen(MAX_CONNECTIONS)
    log.info("The site is at http://%s/", settings.site)
    uvicorn.Server(config).run([sock])
