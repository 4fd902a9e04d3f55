"""A receiver: reads its sockets, checks and parses the replies, and passes them to their senders."""

import contextlib
import math
import select
import socket
import time

import zmq

from engine.counters import Count
from engine.net.udp import make_batch, receive
from engine.procs.crew import Crew
from engine.procs.pipes import Head, Kind, connect, pack
from engine.sweep.shard import MAX_REPLIES
from engine.wire.packets import make_packets
from engine.wire.replies import gather, make_harvest

RECEIVE_BATCH = 256
PIPE_MESSAGES = 16
# Seconds between rounds. Fuller batches cost less a reply; short rests keep round trips exact.
SHORTEST_REST, LONGEST_REST = 0.0005, 0.02
BUFFER_BYTES_A_SECOND = 1e9  # at the highest rates; a rest must not let a small buffer overflow


def run_receiver(crew: Crew, index: int) -> None:
    senders = range(index, crew.senders, crew.receivers)
    pipes = {sender: connect(crew.inbox(sender), PIPE_MESSAGES) for sender in senders}
    batches = {family: make_batch(make_packets(RECEIVE_BATCH, family)) for family in crew.sockets}
    sockets = {group[sender].fileno(): (family, sender) for family, group in crew.sockets.items() for sender in senders}
    buffer = next(iter(crew.sockets.values()))[0].getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
    rest = min(LONGEST_REST, buffer * crew.senders / BUFFER_BYTES_A_SECOND)
    harvest, poller = make_harvest(MAX_REPLIES), select.poll()
    for descriptor in sockets:
        poller.register(descriptor, select.POLLIN)
    while True:
        behind, handed = False, 0
        for descriptor, _ in poller.poll():
            family, sender = sockets[descriptor]
            batch, counts = batches[family], crew.board.socket_counts(family, sender)
            sweep = int(crew.control["sweep"])
            harvest.used[:] = 0
            for _ in range(MAX_REPLIES // RECEIVE_BATCH):
                count = receive(descriptor, batch)
                gather(batch.packets, count, crew.board.secret, sweep, int(1000 * crew.now()), harvest, counts)
                if count < RECEIVE_BATCH:
                    break
            else:
                behind = True
            replies, contacts = harvest.used.tolist()
            if replies:
                head = Head(Kind.REPLIES, family, sweep, replies)
                message = pack(head, harvest.replies[:replies], harvest.contacts[:contacts])
                outcome = Count.SENDER_BUSY
                with contextlib.suppress(zmq.Again):
                    pipes[sender].send(message, copy=False)
                    outcome = Count.HANDED
                counts[outcome] += replies
                handed += replies
        if not behind and not crew.leisurely:
            time.sleep(min(rest, SHORTEST_REST * math.sqrt(1 + handed)))
