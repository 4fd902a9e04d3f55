"""Whom a crawl may reach: its routers, its address families and its gates."""

import logging
from dataclasses import dataclass

from engine.net.addresses import Endpoint, Resolver, resolve
from engine.net.gate import Gate, build_gates, permitted
from engine.net.host import Address
from engine.net.ranges import parse_range, read_ranges
from engine.settings import Settings
from storage.errors import UsageError
from storage.rows import V4, V6

ANY, LOOPBACK = ("0.0.0.0", "::"), ("127.0.0.1", "::1")
log = logging.getLogger("dhtsweep")


@dataclass
class Reach:
    settings: Settings
    resolver: Resolver
    resolved: dict[str, list[Endpoint]]
    loopback: bool  # every bootstrap address is loopback, so nothing else is contacted
    gates: list[Gate]
    families: list[int]

    @property
    def routers(self) -> list[Endpoint]:
        found = dict.fromkeys(endpoint for endpoints in self.resolved.values() for endpoint in endpoints)
        return [router for router in found if router.family in self.families and permitted(self.gates, router)]

    @property
    def own_ips(self) -> dict[int, str]:
        """What to bind, by family."""
        return {family: (LOOPBACK if self.loopback else ANY)[family] for family in self.families}

    def resolve_again(self) -> None:
        found = resolve(self.settings.bootstrap, self.resolver)
        self.resolved = {name: endpoints or self.resolved[name] for name, endpoints in found.items()}

    def read_exclusions(self, entries: tuple[str, ...]) -> None:
        ranges = list(read_ranges(entries))
        self.gates = build_gates(self.loopback, map(parse_range, self.settings.allow), ranges)
        if entries:
            log.info("Ranges excluded: %s.", f"{len(ranges):,}")

    def silence_cause(self, send_error: str) -> str:
        """The likely reason why nobody answers."""
        if not self.resolved:
            return "the bootstrap list is empty, and no stored node replies. Add a --bootstrap HOST:PORT"
        if not any(self.resolved.values()):
            return f"{', '.join(self.resolved)} did not resolve. Check DNS, or give --bootstrap IP:PORT"
        if not self.routers:
            return "the routers' names resolve only to addresses that may not be contacted. DNS may be filtered"
        if send_error:
            return f"sending fails with {send_error}. Check this host's network and firewall"
        routers = ", ".join(map(str, self.routers[:4]))
        if self.loopback:
            return f"no DHT node is listening at {routers}"
        return f"{routers} did not reply. A firewall probably blocks UDP; `doctor` checks"


def plan_reach(settings: Settings, resolver: Resolver, own: list[Address]) -> Reach:
    resolved = resolve(settings.bootstrap, resolver)
    endpoints = [endpoint for found in resolved.values() for endpoint in found]
    loopback = bool(endpoints) and all(endpoint.ip.is_loopback for endpoint in endpoints)
    unexcluded = build_gates(loopback, map(parse_range, settings.allow), ())
    has_ipv6 = settings.ipv6 and any(ip.version == 6 and permitted(unexcluded, Endpoint(ip, 1)) for ip in own)
    families = [V4, V6] if has_ipv6 else [V4]
    if loopback:
        families = [family for family in families if any(endpoint.family == family for endpoint in endpoints)]
    reach = Reach(settings, resolver, resolved, loopback, unexcluded, families)
    reach.read_exclusions(settings.exclude)
    refused = []
    for name, found in resolved.items():
        if not found:
            log.warning("%s did not resolve.", name)
        elif not set(found) & set(reach.routers):
            if permitted(reach.gates, found[0]):
                cause = "IPv6 is off, or this host has no global IPv6 address"
            else:
                cause = "it is excluded" if permitted(unexcluded, found[0]) else "it is not public, and not in `allow`"
            refused.append((name == str(found[0]), f"{name} may not be contacted: {cause}."))
    if refused and len(refused) == len(resolved) and all(literal for literal, _ in refused):
        raise UsageError(refused[0][1])
    for _, message in refused:
        log.warning("%s", message)
    return reach
