"""Transaction ids that prove which address was asked.

Four bytes: a 4-bit serial, then the asked port in 28 bits, enciphered by three Feistel rounds whose
key is a SipHash-1-3 of the IP, the serial and the sweep. A receiver needs no memory of queries, and
a reply from another port still names the node that was asked. The sender then requires that very
query to be unanswered.
"""

from storage.compiled import Array, inline
from storage.machine import mix, shift_right

SERIALS = 16


@inline
def _rotate(value: int, bits: int) -> int:
    return int(value << bits | shift_right(value, 64 - bits))


@inline
def _round(a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    a, c = a + b, c + d
    b, d = _rotate(b, 13) ^ a, _rotate(d, 16) ^ c
    a, c = _rotate(a, 32) + d, c + b
    return a, _rotate(b, 17) ^ c, _rotate(c, 32), _rotate(d, 21) ^ a


@inline
def siphash(secret: Array, first: int, second: int, third: int) -> int:
    """SipHash-1-3 of 23 bytes: the low seven bytes of `third` count."""
    a, b = secret[0] ^ 0x736F6D6570736575, secret[1] ^ 0x646F72616E646F6D
    c, d = secret[0] ^ 0x6C7967656E657261, secret[1] ^ 0x7465646279746573
    for word in (first, second, third | 23 << 56):
        a, b, c, d = _round(a, b, c, d ^ word)
        a ^= word
    c ^= 0xFF
    for _ in range(3):
        a, b, c, d = _round(a, b, c, d)
    return int(a ^ b ^ c ^ d)


@inline
def query_hash(secret: Array, sweep: int, host: int, low: int, serial: int) -> int:
    return siphash(secret, host, low, sweep * SERIALS + serial)


@inline
def _pad(hashed: int, turn: int, half: int, bits: int) -> int:
    return mix(hashed + (turn << 16 | half)) & (1 << bits) - 1


@inline
def make_tid(hashed: int, serial: int, port: int) -> int:
    check = _pad(hashed, 1, port, 12)
    port ^= _pad(hashed, 2, check, 16)
    return serial << 28 | (check ^ _pad(hashed, 3, port, 12)) << 16 | port


@inline
def serial_of(tid: int) -> int:
    return tid >> 28


@inline
def asked_port(hashed: int, tid: int) -> int:
    """The port that was asked, or -1 if the id is not one of ours."""
    check = tid >> 16 & 0xFFF ^ _pad(hashed, 3, tid & 0xFFFF, 12)
    port = tid & 0xFFFF ^ _pad(hashed, 2, check, 16)
    return port if check == _pad(hashed, 1, port, 12) else -1


@inline
def target_of(top: int, hashed: int) -> int:
    """The first 64 bits of a target: 32 chosen ones, then 32 that nobody can foresee."""
    return int(top << 32 | shift_right(hashed, 32))
