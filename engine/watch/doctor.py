"""`doctor`: what on this host would spoil a crawl, and the fix."""

import contextlib
import ipaddress
import math
import os
import select
import shutil
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from engine.net import host
from engine.net.addresses import Endpoint, Resolver, system_resolver
from engine.net.reach import Reach, plan_reach
from engine.net.udp import DOMAINS, open_group
from engine.settings import Settings
from engine.wire.queries import find_node
from storage import bencoding
from storage.errors import Failure
from storage.rows import V4

TRIES, TRY_SECONDS = 3, 1.5
WANTED_BUFFER = 4 << 20
WANTED_DISK = 2 * 10**9  # a sweep of 20 million nodes


class Finding(NamedTuple):
    verdict: str  # ok, warn or FAIL
    topic: str
    text: str

    def __str__(self) -> str:
        return f"{self.verdict:5} {self.topic}: {self.text}"


class Probe(NamedTuple):
    seen_as: dict[Endpoint, host.Address | None]  # for each router that replied
    send_error: str = ""


def probe_routers(routers: list[Endpoint]) -> Probe:
    seen_as: dict[Endpoint, host.Address | None] = {}
    asked, error, node_id = {os.urandom(4): router for router in routers}, "", os.urandom(20)
    with contextlib.ExitStack() as stack:
        families = {router.family for router in routers}
        sockets = {f: stack.enter_context(socket.socket(DOMAINS[f], socket.SOCK_DGRAM)) for f in families}
        for _ in range(TRIES):
            # One query to a host at a time keeps within its allowance, however many ports are listed.
            for tid, router in {r.ip: (t, r) for t, r in asked.items() if r not in seen_as}.values():
                try:
                    query = find_node(node_id, os.urandom(20), tid)
                    sockets[router.family].sendto(query, (str(router.ip), router.port))
                except OSError as failure:
                    error = str(failure.strerror)
            deadline = time.monotonic() + TRY_SECONDS
            while len(seen_as) < len(routers) and (left := deadline - time.monotonic()) > 0:
                for sock in select.select(list(sockets.values()), [], [], left)[0]:
                    _note_reply(*sock.recvfrom(4096), asked, seen_as)
    return Probe(seen_as, error)


def _note_reply(
    data: bytes, source: tuple[str, int], asked: dict[bytes, Endpoint], seen_as: dict[Endpoint, host.Address | None]
) -> None:
    with contextlib.suppress(bencoding.DecodeError, KeyError, TypeError):
        reply = bencoding.decode(data)
        if (router := asked[reply[b"t"]]).ip == ipaddress.ip_address(source[0]):
            own = reply.get(b"ip")
            valid = isinstance(own, bytes) and len(own) == len(router.ip.packed) + 2
            seen_as[router] = ipaddress.ip_address(own[:-2]) if valid else None


def _dns(reach: Reach) -> Finding:
    failed = [name for name, found in reach.resolved.items() if not found]
    if not failed:
        return Finding("ok", "DNS", "every router's name resolves.")
    fix = "Check /etc/resolv.conf, or give --bootstrap IP:PORT."
    return Finding(
        "FAIL" if len(failed) == len(reach.resolved) else "warn", "DNS", f"{', '.join(failed)} did not resolve. {fix}"
    )


def _udp(reach: Reach, probe: Probe) -> Finding:
    if probe.seen_as:
        return Finding("ok", "UDP", f"{len(probe.seen_as)} of {len(reach.routers)} router addresses replied.")
    fix = "Allow outgoing UDP to all ports, and its replies, in this host's and the provider's firewall."
    return Finding("FAIL", "UDP", f"{reach.silence_cause(probe.send_error)}. {fix if reach.routers else ''}".strip())


def _address(probe: Probe, own: list[host.Address]) -> Iterator[Finding]:
    seen = {address for address in probe.seen_as.values() if address and address.version == 4}
    for address in seen:
        if address in own:
            yield Finding("ok", "NAT", f"none: nodes see this host's own address, {address}.")
        else:
            yield Finding(
                "warn",
                "NAT",
                f"nodes see this host as {address}, which is not its own address, so `auto` stays at "
                f"{host.HOME_RATE:.0f} queries a second. If the NAT is a provider's one-to-one mapping, give --rate N.",
            )
    if not seen:
        yield Finding("warn", "NAT", "unknown, as no router told us our address. `auto` assumes that there is one.")
    for public in seen or own:
        if warning := host.ignored_by_libtorrent(public):
            yield Finding("warn", "Address", warning)


def _port(settings: Settings) -> Finding:
    try:
        open_group(V4, "0.0.0.0", settings.port, 1)[0].close()
    except Failure as failure:
        return Finding("FAIL", "Port", str(failure))
    return Finding("ok", "Port", "free.")


def _buffer() -> Finding:
    limit = host.sysctl("net.core.rmem_max") or 0
    if limit >= WANTED_BUFFER:
        return Finding("ok", "Socket buffer", f"net.core.rmem_max is {limit:,}.")
    fix = f"Run: sudo sysctl -w net.core.rmem_max={8 * WANTED_BUFFER}"
    return Finding("warn", "Socket buffer", f"net.core.rmem_max is {limit:,}, so replies drop at high rates. {fix}")


def _conntrack(settings: Settings) -> Finding:
    borne = host.conntrack_rate()
    wanted = (
        {"auto": host.PUBLIC_RATE, "max": math.inf}[settings.rate] if isinstance(settings.rate, str) else settings.rate
    )
    if borne >= wanted:
        return Finding("ok", "Connection tracking", "not in use." if borne == math.inf else "it has room.")
    port = settings.port or "PORT"
    return Finding(
        "warn",
        "Connection tracking",
        f"its table bears {borne:,.0f} queries a second. Raise net.netfilter.nf_conntrack_max, or crawl with "
        f"--port {port}, let that port in, and run: sudo iptables -t raw -A OUTPUT -p udp --sport {port} -j NOTRACK; "
        f"sudo iptables -t raw -A PREROUTING -p udp --dport {port} -j NOTRACK",
    )


def _disk(settings: Settings) -> Finding:
    data = Path(settings.data).absolute()
    folder = next(path for path in (data, *data.parents) if path.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        return Finding("FAIL", "Disk", f"{folder} is not a folder that you can write. Name another with --data.")
    free = shutil.disk_usage(folder).free
    if free >= WANTED_DISK:
        return Finding("ok", "Disk", f"{free / 1e9:,.1f} GB are free.")
    text = f"{free / 1e6:,.0f} MB are free, and 10 million nodes take 900. Free some space, or use another --data."
    return Finding("warn" if free > WANTED_DISK / 20 else "FAIL", "Disk", text)


def examine(
    settings: Settings, resolver: Resolver = system_resolver, prober: Callable[[list[Endpoint]], Probe] = probe_routers
) -> Iterator[Finding]:
    own = host.own_addresses()
    reach = plan_reach(settings, resolver, own)
    probe = prober(reach.routers)
    yield from (_dns(reach), _udp(reach, probe), *_address(probe, own))
    yield from (_port(settings), _buffer(), _conntrack(settings), _disk(settings))
