import os
import shutil
import subprocess
import sys
import zipfile

from harness import ROOT


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert "dhtsweep = crawler:main" in next(tmp_path.glob("site/*/entry_points.txt")).read_text()
    command = [sys.executable, "-m", "crawler", "--demo", "1000", "--metrics", "off"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "DHTSWEEP_CACHE": str(tmp_path / "cache")}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Compiling") == 1
    assert "True coverage" in result.stdout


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
