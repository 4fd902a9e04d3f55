"""Runs a command and measures all of its processes from outside."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

GRACE_SECONDS = 10


@dataclass
class Usage:
    launched: float  # time.monotonic()
    seconds: float
    cpu: float
    peak_mb: float
    written_bytes: int
    status: int
    interrupted: bool
    output: str


def _memory_mb(process: psutil.Process) -> float:
    """Anonymous and shared memory, each page once. Mapped files are the page cache's."""
    kilobytes = 0
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with contextlib.suppress(OSError):
                lines = Path(f"/proc/{member.pid}/smaps_rollup").read_text().splitlines()
                kilobytes += sum(int(line.split()[1]) for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem")))
    return kilobytes / 1000


def measure(command: list[str], timeout: float, enough: Callable[[], bool] = lambda: False) -> Usage:
    """The command is interrupted after `timeout` seconds, or once `enough` says so."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        launched, peak, interrupted, checked = time.monotonic(), 0.0, 0.0, 0.0
        child = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, start_new_session=True)
        try:
            while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
                time.sleep(0.02)
                if (now := time.monotonic()) < checked + 0.5:
                    continue
                peak, checked = max(peak, _memory_mb(psutil.Process(child.pid))), now
                if not interrupted and (now > launched + timeout or enough()):
                    interrupted = now
                    os.killpg(child.pid, signal.SIGINT)
                elif interrupted and now > interrupted + GRACE_SECONDS:
                    os.killpg(child.pid, signal.SIGKILL)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        child.returncode, used = os.waitstatus_to_exitcode(ended[1]), ended[2]
        output.seek(0)
        cpu, seconds = used.ru_utime + used.ru_stime, time.monotonic() - launched
        return Usage(
            launched, seconds, cpu, peak, 512 * used.ru_oublock, child.returncode, bool(interrupted), output.read()
        )
