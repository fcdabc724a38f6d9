"""Bug reports from outside, through the real command line, with the config where accelerate reads it."""

import json
import re

import pytest
from support import outside_cases, whichmode


@pytest.mark.parametrize("case", outside_cases("explain"))
def test_outside_case(case, tmp_path):
    if case["accelerate_config"]:
        (tmp_path / "accelerate").mkdir()
        (tmp_path / "accelerate" / "default_config.yaml").write_text(case["accelerate_config"])
    options = ["--gpus", case["gpus"], "--script-kind", case["script_kind"], "--format", "json", "--file", "-"]
    done = whichmode("explain", *options, input=case["input"], env={"HF_HOME": str(tmp_path)}, cwd=tmp_path)

    assert done.returncode == int(case["expects_finding"]), done.stdout + done.stderr
    report = json.loads(done.stdout)
    verdict = report["verdicts"][0]
    assert verdict["mode"] == (case["expected_mode"] or verdict["mode"])
    assert verdict["processes"] == (case["expected_processes"] or verdict["processes"])
    if case["must_mention"]:
        text = "\n".join(f"{finding['message']} {finding['fix']}" for finding in report["findings"])
        assert re.search(case["must_mention"], text, re.IGNORECASE), text
