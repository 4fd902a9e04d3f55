import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from harness import ROOT


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs Python on the unpacked wheel. Compiling takes a minute, so one copy with bounds checks serves both tests."""
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
        packed = set(wheel.namelist())
    assert {str(path.relative_to(ROOT)) for path in ROOT.glob("web/**/*.*") if path.suffix != ".pyc"} <= packed
    assert "dhtsweep = crawler:main" in next(folder.glob("site/*/entry_points.txt")).read_text()
    settings = {"PYTHONPATH": str(folder / "site"), "DHTSWEEP_CACHE": str(folder / "cache"), "NUMBA_BOUNDSCHECK": "1"}

    def python(*arguments):
        command, environment = [sys.executable, *arguments], os.environ | settings
        result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=400)
        assert result.returncode == 0, result.stderr
        return result

    return python


def test_the_wheel_runs_outside_the_checkout(installed):
    result = installed("-m", "crawler", "--demo", "1000", "--torrents", "--metrics", "off")
    assert result.stderr.count("Compiling") == 1
    assert "True coverage" in result.stdout
    assert (
        installed("-m", "crawler", "search", "--data", "data-demo", "--limit", "5", "--json").stdout.count("magnet:")
        == 5
    )


def test_ten_million_hostile_datagrams_with_bounds_checks_on(installed):
    assert int(installed(ROOT / "tests/fuzz.py").stdout) >= 10_000_000


def test_an_edit_to_a_callee_in_another_file_is_compiled_afresh(tmp_path):
    shutil.copytree(ROOT / "storage", tmp_path / "storage")
    caller = "from storage.callee import step\nfrom storage.compiled import kernel\n"
    (tmp_path / "storage/caller.py").write_text(caller + "@kernel\ndef run(x: int) -> int:\n    return step(x)\n")
    environment = os.environ | {"DHTSWEEP_CACHE": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}

    def result(value):
        callee = f"from storage.compiled import inline\n@inline\ndef step(x):\n    return x + {value}\n"
        (tmp_path / "storage/callee.py").write_text(callee)
        command = [sys.executable, "-c", "from storage.caller import run; print(run(0))"]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
        return int(done.stdout), "Compiling" in done.stderr

    assert [result(1), result(1), result(2)] == [(1, True), (1, False), (2, True)]
