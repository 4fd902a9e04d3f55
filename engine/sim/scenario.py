"""The conditions of a simulated network."""

from dataclasses import dataclass

MIN_NODES, MAX_NODES = 10, 30_000_000


@dataclass(frozen=True)
class Scenario:
    nodes: int = 1_000_000  # in routing tables
    seed: int = 1
    epoch: int = 0  # the same network later: the young nodes have been replaced
    silent: float = 0.4  # share of nodes that never answer
    loss: float = 0.05  # share of round trips lost
    rtt_ms: float = 120.0  # the median
    know: float = 0.85  # chance that a node holds a neighbour for which it has room
    polluters: float = 0.01  # share of answering nodes that invent contacts
    broken: float = 0.005  # share of answering nodes that send errors and cut packets
    sybils: int = 0  # of the nodes, live ones whose IDs share their first 40 bits
    link_rate: float = 0.0  # queries a second that the crawler's link carries; 0 for any number
    nat_entries: int = 0  # destinations that the crawler's NAT holds for 30 s each; 0 for no NAT
    torrents: int = 0
    family: int = 0
