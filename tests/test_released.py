"""A demo store of each released format, with what the release that wrote it printed."""

import json
import re
import zipfile

import pytest
from harness import ROOT, run

FADING = re.compile(r'"popularity":[^,]*')


@pytest.mark.parametrize("archive", sorted(ROOT.glob("tests/released/*.zip")), ids=lambda path: path.stem)
def test_a_released_store_opens_whole_and_can_be_merged(tmp_path, archive):
    with zipfile.ZipFile(archive) as files:
        files.extractall(tmp_path / "old")
    assert run("merge", tmp_path / "old", "--data", tmp_path / "new").returncode == 0
    outputs = json.loads((tmp_path / "old/outputs.json").read_text())
    for folder, commands in (("old", outputs), ("new", list(outputs)[:1])):
        for command in commands:
            printed = run(*command.split(), "--data", tmp_path / folder).stdout
            assert FADING.sub("", printed) == FADING.sub("", outputs[command])
