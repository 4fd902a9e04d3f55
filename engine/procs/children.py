"""Child processes that never outlive their parent, and whose messages go through it."""

import contextlib
import ctypes
import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping

import psutil

from storage.errors import Failure

PR_SET_PDEATHSIG, PR_SET_NAME = 1, 15
MAX_CRASHES, CRASH_SECONDS = 3, 60  # kills from outside do not count
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
log = logging.getLogger("dhtsweep")


def fork(name: str, job: Callable[[], None]) -> multiprocessing.process.BaseProcess:
    """Forking shares the compiled kernels, so a child is at work within milliseconds."""
    parent = os.getpid()

    def run() -> None:
        for number in (*STOP_SIGNALS, signal.SIGHUP):  # the parent decides the order of stopping
            signal.signal(number, signal.SIG_IGN)
        libc = ctypes.CDLL(None)
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        libc.prctl(PR_SET_NAME, f"dht-{name}".encode(), 0, 0, 0)
        if os.getppid() == parent:
            job()

    process = multiprocessing.get_context("fork").Process(target=run, name=name)
    process.start()
    return process


def usage_of(pids: Mapping[str, int | None]) -> dict[str, tuple[float, int]]:
    """CPU seconds and resident bytes."""
    found = {}
    for name, pid in pids.items():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            found[name] = sum(process.cpu_times()[:2]), process.memory_info().rss
    return found


class _Relay(logging.Handler):
    def __init__(self, channel: socket.socket) -> None:
        super().__init__()
        self.channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        self.channel.send(bytes([record.levelno]) + self.format(record).encode()[-8000:])


class Children:
    def __init__(self) -> None:
        self.restarts: dict[str, int] = {}
        self._jobs: dict[str, tuple[Callable[[], None], ...]] = {}
        self._processes: dict[str, multiprocessing.process.BaseProcess] = {}
        self._crashes: deque[float] = deque(maxlen=MAX_CRASHES)
        self._mail, self._slot = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._mail.setblocking(False)

    def start(self, name: str, *jobs: Callable[[], None]) -> None:
        """Further jobs run as threads of the same process."""
        self._jobs[name] = jobs
        self.restarts[name] = self.restarts.get(name, -1) + 1
        self._processes[name] = fork(name, lambda: self._run(jobs))

    def restart(self, name: str) -> None:
        self.start(name, *self._jobs[name])

    def watch(self, seconds: float) -> list[str]:
        """Wait, pass on messages, and return the names of those that died. Raises a child's failure."""
        multiprocessing.connection.wait([self._mail, *(p.sentinel for p in self._processes.values())], seconds)
        dead = {name: process for name, process in self._processes.items() if process.exitcode is not None}
        with contextlib.suppress(BlockingIOError):
            while letter := self._mail.recv(8192):
                if letter[0] == logging.CRITICAL:
                    raise Failure(letter[1:].decode(errors="replace"))
                log.log(letter[0], "%s", letter[1:].decode(errors="replace"))
        for name, process in dead.items():
            log.warning("%s ended with status %s; starting it again.", name, process.exitcode)
            if process.exitcode != -signal.SIGKILL:
                self._crashes.append(time.monotonic())
            self._processes.pop(name).close()
        if len(self._crashes) == MAX_CRASHES and self._crashes[0] > time.monotonic() - CRASH_SECONDS:
            raise Failure("the workers keep crashing. This is a fault in dhtsweep; please report the messages above.")
        return list(dead)

    def usage(self) -> dict[str, tuple[float, int]]:
        pids = {"supervisor": os.getpid(), **{name: process.pid for name, process in self._processes.items()}}
        return usage_of(pids)

    def kill(self) -> None:
        for process in self._processes.values():
            process.kill()
        for process in self._processes.values():
            process.join()

    def _run(self, jobs: tuple[Callable[[], None], ...]) -> None:
        with contextlib.suppress(OSError):  # a worker that preempts another throws away its cache
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        log.handlers = [_Relay(self._slot)]
        for job in jobs[1:]:
            threading.Thread(target=_guarded, args=(job,), daemon=True).start()
        _guarded(jobs[0])


def _guarded(job: Callable[[], None]) -> None:
    """Any thread's failure ends the whole process, so that it can be started again."""
    try:
        job()
    except Failure as failure:
        log.critical("%s", failure)
    except Exception:
        log.exception("Internal error.")
    os._exit(1)
