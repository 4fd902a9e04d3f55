"""ZeroMQ pipes that carry packed arrays."""

import os
import shutil
import struct
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zmq

from storage.compiled import Array
from storage.errors import Failure

Socket = zmq.Socket[bytes]
_HEAD = struct.Struct("<5q")


class Kind(IntEnum):
    REPLIES = 0
    CONTACTS = 1
    ROWS = 2
    EDGES = 3


class Head(NamedTuple):
    kind: int
    family: int
    era: int  # the sweep, or for rows the writer's generation; messages of another are dropped
    number: int = 0  # of the replies before the contacts, or the receipt wanted for rows
    sender: int = 0


def pack(head: Head, *arrays: Array) -> bytes:
    return b"".join([_HEAD.pack(*head), *(array.view(np.uint8).data for array in arrays)])


def unpack(socket: Socket) -> tuple[Head, Array] | None:
    """The next message, if one is waiting."""
    try:
        data = socket.recv(zmq.NOBLOCK, copy=False).buffer
    except zmq.Again:
        return None
    return Head(*_HEAD.unpack_from(data)), np.frombuffer(data, np.uint8, offset=_HEAD.size)


class Pipes:
    """The folder of the ipc sockets, private to the user."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.remove()
        try:
            folder.mkdir(0o700)
        except OSError as error:
            raise Failure(
                f"cannot create {folder}: {error.strerror}. Free some space, or use another --data."
            ) from None
        # A socket's path has 107 bytes at most; through a descriptor, any folder is short.
        self._descriptor = os.open(folder, os.O_DIRECTORY)

    def address(self, name: str, same_process: bool = False) -> str:
        return f"inproc://{name}" if same_process else f"ipc:///proc/self/fd/{self._descriptor}/{name}"

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def listen(address: str, limit: int) -> Socket:
    """`limit` counts messages."""
    socket: Socket = zmq.Context.instance().socket(zmq.PULL)
    socket.linger, socket.rcvhwm = 0, limit
    socket.bind(address)
    return socket


def connect(address: str, limit: int) -> Socket:
    socket: Socket = zmq.Context.instance().socket(zmq.PUSH)
    socket.linger, socket.sndhwm, socket.reconnect_ivl, socket.sndtimeo = 0, limit, 10, 200
    socket.sndbuf = 1 << 20  # a whole batch in one write
    socket.connect(address)
    return socket
