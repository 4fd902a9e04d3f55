"""Splits a zone among hosts."""

from storage.zone import MAX_ZONE_BITS

FEWEST_HOSTS = 3  # so that there is work left for those that join


def split(zone: str, hosts: int) -> list[str]:
    """Large zones first, since each costs a start and an end; then small ones, so that the hosts finish together."""
    hosts, room = max(hosts, FEWEST_HOSTS), MAX_ZONE_BITS - len(zone)
    finest = min((8 * hosts - 1).bit_length(), room)
    zones, done, whole = [], 0, 1 << finest
    while done < whole:
        spare = max(1, min(whole // (2 * hosts), (whole - done) // hosts)).bit_length() - 1
        zones.append(zone + f"{whole | done:b}"[1 : 1 + finest - spare])
        done += 1 << spare
    return zones
