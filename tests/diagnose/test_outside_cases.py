import re

import pytest
from support import outside_cases

from whichmode.diagnose import diagnose
from whichmode.report import faults


@pytest.mark.parametrize("case", outside_cases("diagnose"))
def test_case(case):
    report = diagnose([case["input"]], gpus=case["gpus"])
    [verdict] = report.verdicts
    assert case["expected_mode"] in (None, verdict.mode)
    assert case["expected_processes"] in (None, verdict.processes)
    assert bool(faults(report)) == case["expects_finding"]
    assert "unknown-error" not in [each.rule for each in report.findings]
    if case["must_mention"]:
        root = report.findings[0]
        assert re.search(case["must_mention"], f"{root.message} {root.fix}", re.IGNORECASE)
