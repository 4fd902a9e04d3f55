"""What runs in Ray's workers. It only passes bytes on, so that a worker starts without loading the kernels.

The engine forks and takes signals, which a worker must not, so it is a process of its own.
"""

import contextlib
import hashlib
import subprocess
import sys
import threading
import time
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

import ray

import engine
from storage.errors import Failure

ROOT = Path(engine.__file__).parent.parent
AGENT_PATIENCE = 3.0  # seconds; the driver looks for new hosts once a second


def release() -> str:
    """Checkouts between two releases have the same version, so the code itself is compared too."""
    files = sorted(path for package in ("engine", "storage") for path in (ROOT / package).rglob("*.py"))
    return f"{engine.VERSION} (code {hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()[:8]})"


class Agent:
    """One on each host. Ray ends it with its driver, and the engine ends with it."""

    def __init__(self, wanted: str, setup: bytes) -> None:
        self._wanted, self._setup = wanted, setup
        self._starting, self._sweeping = threading.Lock(), threading.Lock()
        self._engine: subprocess.Popen[bytes] | None = None

    def exchange(self, orders: bytes) -> bytes:
        self._start()
        return self._ask(self._post, orders)

    def sweep(self, job: bytes) -> bytes:
        self._start()
        with self._sweeping:
            return self._ask(self._jobs, job)

    def _start(self) -> None:
        with self._starting:
            if self._engine:
                return
            if release() != self._wanted:
                raise Failure(f"it has dhtsweep {release()}, but the driver has {self._wanted}. Install the same.")
            (self._post, post), (self._jobs, jobs) = Pipe(), Pipe()
            here = ray.get_runtime_context()
            folder = Path(here.get_temp_dir(), here.get_session_name(), f"dhtsweep-{here.get_node_id()[:8]}")
            folder.mkdir(0o700, parents=True, exist_ok=True)
            self._output, ends = folder / "output", (post.fileno(), jobs.fileno())
            with post, jobs, self._output.open("wb") as output:
                command = [sys.executable, "-m", "engine.cluster.host", str(folder), *map(str, ends)]
                self._engine = subprocess.Popen(command, cwd=ROOT, pass_fds=ends, stdout=output, stderr=output)
            with contextlib.suppress(OSError):  # the next question finds out why
                self._post.send_bytes(self._setup)

    def _ask(self, line: Connection, question: bytes) -> bytes:
        assert self._engine
        try:
            line.send_bytes(question)
            return line.recv_bytes()
        except (EOFError, OSError):
            status, said = self._engine.wait(), self._output.read_text(errors="replace").splitlines()
            raise Failure(said[-1] if said and status > 0 else f"its engine ended with status {status}.") from None


def sweep_zone(job: "list[ray.ObjectRef[bytes]]") -> bytes:
    """The task that Ray places and retries. The job is in a list, so that it travels only to the agent."""
    deadline = time.monotonic() + AGENT_PATIENCE
    while True:
        try:
            agent = ray.get_actor(ray.get_runtime_context().get_node_id())
            return bytes(ray.get(agent.sweep.remote(job[0])))
        except (ValueError, ray.exceptions.RayError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def sit_out(seconds: float) -> None:
    """Takes a failed host's place for zones, so that Ray gives them to others."""
    time.sleep(seconds)
