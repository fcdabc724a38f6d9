"""Bug reports from outside, through the command line, with the config where accelerate reads it."""

import io
import json
import re

import pytest
from support import outside_cases

from whichmode.cli import main


@pytest.mark.parametrize("case", outside_cases("explain"))
def test_outside_case(case, tmp_path, monkeypatch, capsys):
    if case["accelerate_config"]:
        (tmp_path / "accelerate").mkdir()
        (tmp_path / "accelerate" / "default_config.yaml").write_text(case["accelerate_config"])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(case["input"].encode())))
    options = ["--gpus", str(case["gpus"]), "--script-kind", case["script_kind"], "--format", "json", "--file", "-"]
    status = main(["explain", *options])
    report = json.loads(capsys.readouterr().out)

    assert status == int(case["expects_finding"]), report
    verdict = report["verdicts"][0]
    assert verdict["mode"] == (case["expected_mode"] or verdict["mode"])
    assert verdict["processes"] == (case["expected_processes"] or verdict["processes"])
    if case["must_mention"]:
        text = "\n".join(f"{finding['message']} {finding['fix']}" for finding in report["findings"])
        assert re.search(case["must_mention"], text, re.IGNORECASE), text
