"""Who may ask, and how often."""

import base64
import contextlib
import hmac
import ipaddress
import math
import time
from collections.abc import Sequence

from starlette.exceptions import HTTPException
from starlette.requests import Request

MAX_ADDRESSES = 100_000  # whose rates are remembered; beyond it, the longest silent is forgotten
BURST_SECONDS = 10
FOR_PROGRAMS = ("/api", "/rss")


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(text)
        return getattr(address, "ipv4_mapped", None) or address
    return None


def _password(request: Request) -> bytes:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    with contextlib.suppress(ValueError):
        return base64.b64decode(token).partition(b":")[2] if scheme.lower() == "basic" else b""
    return b""


class Access:
    """`hosts` are the names that the site answers to, besides loopback's own; None is any."""

    def __init__(self, hosts: Sequence[str] | None, password: str, key: str, rate: float) -> None:
        self._hosts = None if hosts is None else {"localhost", *(host.strip().lower() for host in hosts)}
        self._password, self._key, self._rate = password.encode(), key.encode(), rate
        self._paid_until: dict[object, float] = {}

    def check(self, request: Request) -> None:
        """Raises HTTPException. The rate comes before the password, so that guessing is slow."""
        self._check_host(request.headers.get("host", "").lower())
        if wait := self.charge(request.client.host if request.client else "", time.monotonic()):
            raise HTTPException(429, "Request limit reached", {"Retry-After": str(math.ceil(wait))})
        keyed = self._key and request.scope["path"].startswith(FOR_PROGRAMS)
        key = request.headers.get("x-api-key") or request.query_params.get("apikey", "")
        if keyed and hmac.compare_digest(key.encode(), self._key):
            return
        if (keyed or self._password) and not (
            self._password and hmac.compare_digest(_password(request), self._password)
        ):
            challenge = {"WWW-Authenticate": 'Basic realm="dhtsweep", charset="UTF-8"'} if self._password else {}
            raise HTTPException(401, f"The {'API key' if keyed else 'password'} is missing or wrong.", challenge)

    def _check_host(self, host: str) -> None:
        """Otherwise any web page could read the site, by pointing a name of its own at loopback."""
        name, _, port = host.rpartition(":")
        name = (name if port.isdecimal() else host).removeprefix("[").removesuffix("]")
        if self._hosts is not None and name not in self._hosts and not getattr(_address(name), "is_loopback", False):
            raise HTTPException(403, "The site does not answer to this name. Use localhost, or add it to site_hosts.")

    def charge(self, client: str, now: float) -> float:
        """How long the client must wait first; 0 if it may ask now."""
        address = _address(client)
        if address and address.is_loopback:
            return 0
        who = address.packed[:8] if address else None  # one IPv6 host has a whole /64
        paid = max(now, self._paid_until.pop(who, now))
        wait = max(0, paid - now - BURST_SECONDS)
        self._paid_until[who] = paid if wait else paid + 1 / self._rate
        if len(self._paid_until) > MAX_ADDRESSES:
            del self._paid_until[next(iter(self._paid_until))]
        return wait
