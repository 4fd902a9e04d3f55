"""Facts about this host that bear on a crawl, and the `auto` rate that follows from them."""

import ipaddress
import logging
import math
import socket
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import psutil

HOME_RATE = 150.0  # 4,500 entries in a NAT that keeps each for 30 s
PUBLIC_RATE = 10_000.0
CLIMB_SECONDS = 5.0  # for each doubling
PROOFS = 8  # replies that must agree on our address
CONNTRACK_SHARE = 0.5  # of the table, that a crawl may fill
# libtorrent drops all packets from these /8s (dht_tracker.cpp).
IGNORED_OCTETS = frozenset((3, 6, 7, 9, 11, 19, 21, 22, 25, 26, 28, 29, 30, 33, 34, 48, 56))
Address = ipaddress.IPv4Address | ipaddress.IPv6Address
log = logging.getLogger("dhtsweep")


class Ceiling(NamedTuple):
    rate: float
    name: str  # a fixed word, for metrics
    advice: str


def own_addresses() -> list[Address]:
    entries = [entry for interface in psutil.net_if_addrs().values() for entry in interface]
    wanted = (socket.AF_INET, socket.AF_INET6)
    return [ipaddress.ip_address(entry.address.partition("%")[0]) for entry in entries if entry.family in wanted]


def sysctl(name: str) -> int | None:
    path = Path("/proc/sys", *name.split("."))
    return int(path.read_text()) if path.exists() else None


def conntrack_rate() -> float:
    """The rate that connection tracking bears. It is on if it holds any entry."""
    if not sysctl("net.netfilter.nf_conntrack_count"):
        return math.inf
    entries, seconds = sysctl("net.netfilter.nf_conntrack_max"), sysctl("net.netfilter.nf_conntrack_udp_timeout")
    return CONNTRACK_SHARE * entries / seconds if entries and seconds else math.inf


def ignored_by_libtorrent(address: Address) -> str | None:
    if address.version == 4 and address.packed[0] in IGNORED_OCTETS:
        return (
            f"libtorrent ignores all of {address.packed[0]}.0.0.0/8, which holds this host's public address "
            f"{address}, so about half of all nodes will not answer. Crawl from another address."
        )
    return None


def ceiling(setting: str | float, loopback: bool, public_for: float | None, tracked_rate: float) -> Ceiling:
    """`public_for` is how many seconds ago replies proved a public address, if they have."""
    if not isinstance(setting, str):
        return Ceiling(setting, "setting", "set by --rate")
    if setting == "max" or loopback:
        return Ceiling(math.inf, "cpu", "limited by CPU; more cores and --procs lift it")
    if public_for is None:
        found = Ceiling(HOME_RATE, "home_router", "safe for a home router; --rate N lifts it")
    else:
        rate = min(PUBLIC_RATE, HOME_RATE * 2 ** min(public_for / CLIMB_SECONDS, 20))
        found = Ceiling(rate, "public_address", "the default on a public address; --rate N lifts it")
    if tracked_rate < found.rate:
        return Ceiling(tracked_rate, "conntrack", "connection tracking would fill; `doctor` says how to lift it")
    return found


def agreed_address(reports: list[int]) -> int:
    """`reports` are the IPv4 addresses under which nodes last saw us. Zeros do not count, and 0 is no agreement."""
    votes = Counter(filter(None, reports))
    return next((value for value, count in votes.items() if count >= max(PROOFS, 0.75 * votes.total())), 0)


class Vantage:
    """Learns from replies whether this host has a public address of its own."""

    def __init__(self, setting: str | float, loopback: bool) -> None:
        self.setting, self.loopback = setting, loopback
        self._seen_as = 0
        self._public_since: float | None = None

    def ceiling(self, now: float, reports: list[int]) -> Ceiling:
        seen_as = agreed_address(reports)
        address = ipaddress.IPv4Address(seen_as)
        if seen_as and seen_as != self._seen_as:
            self._seen_as = seen_as
            if warning := ignored_by_libtorrent(address):
                log.warning("%s", warning)
        public = address.is_global and address in own_addresses()
        self._public_since = (self._public_since or now) if public else None
        public_for = now - self._public_since if self._public_since else None
        return ceiling(self.setting, self.loopback, public_for, conntrack_rate())
