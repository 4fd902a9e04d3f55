"""Countries, cities and networks, from MaxMind-format databases that the user names."""

import ipaddress
from collections.abc import Iterable
from typing import Any

import maxminddb
import numpy as np

from storage.compiled import Array
from storage.errors import Failure, UsageError
from storage.rows import V4

# Where GeoLite2, DB-IP, IPinfo and ip-location-db keep each fact.
PATHS = {
    "country": ("country.iso_code", "country_code", "country"),
    "city": ("city.names.en", "city"),
    "asn": ("autonomous_system_number", "asn"),
    "network": ("autonomous_system_organization", "as_name", "name"),
}
FIELDS = tuple(PATHS)


def _fact(record: Any, field: str) -> str | None:
    for path in PATHS[field]:
        value = record
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value and isinstance(value, str | int):
            return f"AS{value}" if field == "asn" and isinstance(value, int) else str(value)
    return None


class _Ranges:
    """The parts of one database that have been looked up: each range is read once."""

    def __init__(self, reader: maxminddb.Reader, family: int, names: dict[str, dict[str, int]]) -> None:
        self.reader, self.family, self.names = reader, family, names
        self.firsts, self.lasts = np.zeros((2, 0), np.uint64)
        self.facts = np.zeros((0, len(FIELDS)), np.int32)

    def find(self, hosts: Array) -> Array:
        """For sorted hosts, the number of each fact; -1 for none."""
        at = np.searchsorted(self.firsts, hosts, "right") - 1
        missing = hosts[(at < 0) | (hosts > self.lasts[at])] if len(self.firsts) else hosts
        if len(missing):
            self._learn(missing.tolist())
            at = np.searchsorted(self.firsts, hosts, "right") - 1
        return np.asarray(self.facts[at])

    def _learn(self, hosts: list[int]) -> None:
        spans, facts, last, bits = [], [], -1, 32 if self.family == V4 else 64
        for host in hosts:
            if host > last:
                address = ipaddress.IPv4Address(host) if self.family == V4 else ipaddress.IPv6Address(host << 64)
                record, length = self.reader.get_with_prefix_len(address)
                rest = (1 << max(0, bits - length)) - 1
                last = host | rest
                spans.append((host & ~rest, last))
                facts.append([self._number(field, _fact(record, field)) for field in FIELDS])
        firsts, lasts = np.array(spans, np.uint64).T
        at = np.searchsorted(self.firsts, firsts)
        self.firsts, self.lasts = np.insert(self.firsts, at, firsts), np.insert(self.lasts, at, lasts)
        self.facts = np.insert(self.facts, at, facts, axis=0)

    def _number(self, field: str, text: str | None) -> int:
        return -1 if text is None else self.names[field].setdefault(text, len(self.names[field]))


class Locator:
    """The first database that knows a fact gives it."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.names: dict[str, dict[str, int]] = {field: {} for field in FIELDS}  # each text has a number
        self._ranges: list[_Ranges] = []
        for path in paths:
            try:
                reader = maxminddb.open_database(path)
            except (OSError, ValueError, maxminddb.InvalidDatabaseError) as error:
                cause = error.strerror if isinstance(error, OSError) else "it is not an unpacked .mmdb file"
                raise UsageError(f"cannot read the location database {path}: {cause}.") from None
            self._ranges += [_Ranges(reader, f, self.names) for f in range(1 + (reader.metadata().ip_version == 6))]

    def __bool__(self) -> bool:
        return bool(self._ranges)

    def locate(self, rows: Array, family: int) -> dict[str, Array]:
        """For each field, the number of each row's text in `names`; -1 where it is unknown."""
        hosts = rows["host"].astype(np.uint64)
        order, found = np.argsort(hosts), np.full((len(rows), len(FIELDS)), -1, np.int32)
        try:
            for ranges in reversed([ranges for ranges in self._ranges if ranges.family == family]):
                facts = ranges.find(hosts[order])
                found[order] = np.where(facts >= 0, facts, found[order])
        except maxminddb.InvalidDatabaseError as error:
            raise Failure(f"a location database is damaged: {error}") from None
        return dict(zip(FIELDS, found.T, strict=True))

    def matching(self, field: str, wanted: set[str]) -> list[int]:
        return [number for text, number in self.names[field].items() if text.upper() in wanted]
