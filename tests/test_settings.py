import tomllib

import msgspec
import pytest
from harness import ROOT, run

from engine.settings import Settings, load


def test_config_toml_lists_every_setting_at_its_default():
    listed = tomllib.loads((ROOT / "config.toml").read_text())
    assert listed == msgspec.json.decode(msgspec.json.encode(Settings()))


def test_flags_override_the_file_and_exclusions_add_up(tmp_path):
    (tmp_path / "skip.txt").touch()
    path = tmp_path / "my.toml"
    path.write_bytes(b'\xef\xbb\xbfRate = "MAX"\r\nprocs = 3\r\ndata = "d"\r\nexclude = ["skip.txt"]\r\n')
    settings = load(path, {"procs": "5", "exclude": ["1.1.1.1"], "bootstrap": ["[::1]:5"]})
    expected = {"exclude": (str(tmp_path / "skip.txt"), "1.1.1.1"), "bootstrap": ("[::1]:5",)}
    assert settings == Settings(data=str(tmp_path / "d"), procs=5, rate="max", **expected)


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("prcs = 2", [], ["'prcs'", "procs, port"]),
        ("procs = -1", [], ["procs", "1 to 128"]),
        ("procs = true", [], ["procs"]),
        ('rate = "fast"', [], ["rate", '"auto", "max"']),
        ("rate = nan", [], ["rate"]),
        ('bootstrap = ["nowhere"]', [], ["bootstrap", "HOST:PORT"]),
        ('allow = ["10/8"]', [], ["allow"]),
        ("port =", [], ["line 1"]),
        ("", ["--rate", "0"], ["--rate"]),
        ("", ["--port", "70000"], ["--port", "65535"]),
        ("", ["--metrics", "9881"], ["--metrics", "HOST:PORT"]),
        ("", ["--duration", "nan"], ["--duration"]),
        ("", ["--exclude", "1.2.3.4/40"], ["1.2.3.4/40"]),
        ("", ["--nonsense"], ["--nonsense"]),
    ],
)
def test_a_wrong_setting_gets_one_line(tmp_path, text, flags, words):
    (tmp_path / "config.toml").write_text(text + "\n")
    result = run("--bootstrap", "127.0.0.1:1", "--once", *flags, cwd=tmp_path)
    assert result.returncode == 2
    assert len(result.stderr.splitlines()) == 1
    assert all(word in result.stderr for word in words), result.stderr
