"""Which sender owns an address. Each owns one range of the store's places."""

import ctypes
import socket
import struct

from storage.compiled import inline
from storage.rows import PLACE_MULTIPLIER, V4, place_of

SO_ATTACH_REUSEPORT_CBPF = 51


@inline
def owner_of(host: int, senders: int) -> int:
    return (place_of(host) >> 16) * senders >> 16


def places_of(owner: int, senders: int) -> tuple[int, int]:
    """The range of places whose hosts `owner_of` gives to a sender."""
    return -(-(owner << 16) // senders) << 16, -(-(owner + 1 << 16) // senders) << 16


def steer(sock: socket.socket, family: int, senders: int) -> None:
    """`owner_of` in classic BPF, so that the kernel hands each reply to the socket of its sender."""
    load, to_x, xor_x, multiply, shift, give = 0x20, 0x07, 0xAC, 0x24, 0x74, 0x16
    ip_header = 2**32 - 0x100000  # SKF_NET_OFF
    if family == V4:
        program = [(load, ip_header + 12)]
    else:
        program = [(load, ip_header + 8), (to_x, 0), (load, ip_header + 12), (xor_x, 0)]
    program += [(multiply, PLACE_MULTIPLIER), (shift, 16), (multiply, senders), (shift, 16), (give, 0)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HxxI", *step) for step in program))
    sock.setsockopt(
        socket.SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, struct.pack("HP", len(program), ctypes.addressof(code))
    )
