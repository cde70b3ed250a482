"""Runs the manual's page as it is written."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.making import class_folders, picture
from timm_sattn.cli.commands import app

PAGE = Path(__file__).parents[1] / "docs/walkthrough.md"
NO_TORCH = "import sys; sys.modules['torch'] = None\n"


def test_the_three_ways_to_serve_agree(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    class_folders(tmp_path / "photos", count=12, size=(16, 16))
    picture(1, (50, 30), (150, 140, 30)).save("new.jpg")
    answers = []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.S):
        if language == "bash":
            for line in code.splitlines():
                done = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
                assert done.exit_code == 0, done.output
        elif "onnxruntime" in code:
            answers.append(
                subprocess.check_output([sys.executable, "-c", NO_TORCH + code], text=True)
            )
        else:
            exec(code, {})
            answers.append(capsys.readouterr().out)
    labels, probs = zip(*map(str.split, answers), strict=True)
    assert labels == (labels[0],) * 3
    assert [*map(float, probs)] == pytest.approx([float(probs[0])] * 3, abs=1e-3)
    assert float(probs[0]) < 0.999
