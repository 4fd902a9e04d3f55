"""Every test process runs in a network namespace of its own, where the kernel allows one."""

import os
import shutil

import pytest

from engine.sim.isolation import isolate

ISOLATED = isolate()
os.environ["OPENBLAS_NUM_THREADS"] = "1"

from hypothesis import settings  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
LONGEST = ("test_install.py", "test_a_hundred_sweeps", "test_cluster.py", "test_kill_9")


def pytest_collection_modifyitems(items):
    """Each of four workers gets a quarter of the list. Started late, a long test would keep the others waiting."""
    groups = [[item for item in items if name in item.nodeid] for name in LONGEST]
    count, items[:] = len(items), [item for item in items if not any(item in group for group in groups)]
    for quarter, group in enumerate(groups):
        items[quarter * count // 4 : quarter * count // 4] = group


@pytest.fixture
def need():
    """Skips a test that lacks a program or a namespace; in CI, fails it."""

    def check(*programs, namespace=False):
        missing = [name for name in programs if not shutil.which(name)] + ["a namespace"] * (namespace and not ISOLATED)
        if missing:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)}")

    return check


@pytest.fixture
def launch(tmp_path):
    """Starts crawls, and kills what is left of them afterwards."""
    from harness import Crawl

    crawls = []

    def start(*arguments, **options):
        crawls.append(Crawl(tmp_path, *arguments, **options))
        return crawls[-1]

    yield start
    for crawl in crawls:
        crawl.kill()
