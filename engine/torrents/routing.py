"""A listener's place in the ID space, and its routing table (BEP 5 and 42)."""

import hashlib
import heapq
from dataclasses import dataclass

import crc32c

from engine.torrents.lookup import CLOSEST
from storage.rows import BEP42_MASKS

GOOD_SECONDS = 15 * 60
MAX_MISSES = 2


def listener_id(seed: bytes, index: int, count: int, public_ip: bytes) -> bytes:
    """An ID in the index-th of `count` equal parts of the space, valid under BEP 42 if that part has one.

    An IPv4 address has eight valid prefixes, one in each eighth. `public_ip` is empty if there is none.
    """
    rest = hashlib.sha1(seed + b"listener %d" % index).digest()
    top, last = ((4 * index + 1 << 32) + 2 * int.from_bytes(rest[:4])) // (4 * count), rest[19]
    for salt in range(8 if public_ip else 0):
        width = min(len(public_ip), 8)
        masked = int.from_bytes(public_ip[:width]) & BEP42_MASKS[width == 8] | salt << 8 * width - 3
        if (crc := crc32c.crc32c(masked.to_bytes(width))) * count >> 32 == index:
            top, last = crc & ~0x7FF | top & 0x7FF, last & ~7 | salt
    return top.to_bytes(4) + rest[4:19] + bytes([last])


def host_of(address: bytes) -> bytes:
    """An IPv4 address, or an IPv6 /64."""
    return address[: 4 if len(address) == 6 else 8]


@dataclass(slots=True)
class Contact:
    id: int
    address: bytes
    answered_at: float
    misses: int = 0


class RoutingTable:
    """Only nodes that have answered get in, one for each host. The old keep their places while they answer."""

    def __init__(self, own_id: bytes) -> None:
        self.own_id = int.from_bytes(own_id)
        self.contacts: dict[bytes, Contact] = {}  # by host
        self._buckets: list[list[Contact]] = [[] for _ in range(161)]  # by the length of the distance

    def _bucket(self, node_id: int) -> list[Contact]:
        return self._buckets[(node_id ^ self.own_id).bit_length()]

    def wants(self, node_id: bytes, address: bytes) -> bool:
        number = int.from_bytes(node_id)
        bucket = self._bucket(number)
        taken = any(contact.id == number for contact in bucket) or host_of(address) in self.contacts
        return number != self.own_id and len(bucket) < CLOSEST and not taken

    def answered(self, node_id: bytes, address: bytes, now: float) -> None:
        contact = self.contacts.get(host_of(address))
        if contact and contact.address == address:
            contact.answered_at, contact.misses = now, 0
            if contact.id != int.from_bytes(node_id):
                self._remove(contact)
        elif self.wants(node_id, address):
            contact = self.contacts[host_of(address)] = Contact(int.from_bytes(node_id), address, now)
            self._bucket(contact.id).append(contact)

    def missed(self, address: bytes) -> None:
        if (contact := self.contacts.get(host_of(address))) and contact.address == address:
            contact.misses += 1
            if contact.misses >= MAX_MISSES:
                self._remove(contact)

    def closest(self, target: bytes) -> list[Contact]:
        number, good = int.from_bytes(target), (contact for contact in self.contacts.values() if not contact.misses)
        return heapq.nsmallest(CLOSEST, good, key=lambda contact: contact.id ^ number)

    def doubtful(self, now: float) -> Contact | None:
        """The contact that most needs a ping, in time to stay good."""
        due = (c for c in self.contacts.values() if c.misses or now > c.answered_at + GOOD_SECONDS * 2 / 3)
        return min(due, key=lambda contact: contact.answered_at, default=None)

    def _remove(self, contact: Contact) -> None:
        self._bucket(contact.id).remove(self.contacts.pop(host_of(contact.address)))
