"""A real Ray cluster on loopback, for the tests and the benchmark. Each node has an address of its own."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Self

import platformdirs
import psutil

from storage.errors import Failure

HEAD = "127.0.0.2"
# Left alone, Ray finds its own IP by aiming a socket at 8.8.8.8. Its switch for that also forbids a second node,
# so `ray start` is told the answer, and only what it starts sees the switch.
_START = """
import os, sys, ray._private.services as services, ray.scripts.scripts as scripts
services.node_ip_address_from_perspective = lambda *_: sys.argv[3]
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
scripts.main()
"""


class LocalCluster:
    """Drivers need `environment` too."""

    def __init__(self, nodes: int) -> None:
        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            raise Failure("Ray runs only in a network namespace that has nothing but loopback.")
        self.address, self.folder = f"{HEAD}:6379", Path(tempfile.mkdtemp(prefix="ray-"))
        self.nodes: dict[str, subprocess.Popen[bytes]] = {}
        self._started = 0
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")  # or the head asks which cloud it is in
        self.environment = os.environ | {
            "HOME": str(self.folder),
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "DHTSWEEP_CACHE": os.environ.get("DHTSWEEP_CACHE") or platformdirs.user_cache_dir("dhtsweep"),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",  # or the head reports that reporting is off
            "RAY_health_check_period_ms": "1000",  # a dead node is known as such in 5 s, not 15
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": os.urandom(16).hex(),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        try:
            for _ in range(nodes):
                self.add()
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self.nodes):
            self.kill(name)
        shutil.rmtree(self.folder, ignore_errors=True)

    def add(self) -> str:
        """Start a node, and return its name once it is up."""
        ip, self._started = f"127.0.0.{2 + self._started}", self._started + 1
        role = f"--head --include-dashboard=false --no-monitor --temp-dir={self.folder}"
        options = f"start --node-ip-address {ip} --block --num-cpus=1 --object-store-memory={1 << 29}"
        options += " --include-log-monitor=false --min-worker-port=0 --max-worker-port=0"
        options += f" {role}" if ip == HEAD else f" --address={self.address}"
        environment = self.environment | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "PYTHONUNBUFFERED": "1"}
        node = self.nodes[ip] = subprocess.Popen(
            [sys.executable, "-c", _START, *options.split()],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        said = b""
        for line in node.stdout or ():
            said += line
            if b"block forever" in line:
                return ip
        raise Failure(f"Ray did not start:\n{said.decode()}")

    def processes(self, name: str) -> list[psutil.Process]:
        root = psutil.Process(self.nodes[name].pid)
        return [root, *root.children(recursive=True)]

    def kill(self, name: str) -> None:
        """All of a node's processes at once, as when its machine dies."""
        for process in self.processes(name):
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.nodes.pop(name).communicate()
