"""What users stored with a release must open, whole, in every later one. The samples are never edited."""

import json
from pathlib import Path

import pytest

import whichmode
from whichmode import Report
from whichmode.claims.read import Claim, read_claims
from whichmode.errors import InputError

STORED = Path(__file__).parent / "stored"
REPORT = json.loads((STORED / "report-1.json").read_text())


def test_a_format_1_report_loses_nothing():
    again = Report.from_dict(REPORT).to_dict()
    for kind in ("verdicts", "findings"):
        for stored, read in zip(REPORT[kind], again[kind], strict=True):
            assert {key: read[key] for key in stored} == stored


def test_a_field_added_later_is_skipped_and_another_format_is_refused():
    later = {**REPORT, "verdicts": [{**each, "added": 1} for each in REPORT["verdicts"]]}
    assert Report.from_dict(later) == Report.from_dict(REPORT)
    with pytest.raises(InputError, match="format 2"):
        Report.from_dict({**REPORT, "format": 2})


def test_every_claim_key_keeps_its_meaning():
    path = STORED / "claims-1.md"
    assert read_claims(path) == [
        Claim(
            path=path,
            line=3,
            command='torchrun --nnodes 2 --node_rank "$NODE_RANK" train.py\n',
            expected={"mode": "ddp", "processes": 4, "global_batch": 16, "reported": "ParallelMode.DISTRIBUTED"},
            gpus=2,
            nodes=2,
            findings=frozenset({"same-batches", "uneven-batches"}),
            ends="hang",
            timeout=90,
            cwd="..",
            env={"ACCELERATE_USE_CPU": "true", "SEED": "010"},
        ),
        Claim(
            path=path,
            line=21,
            command="python train.py\n",
            expected={"mode": "fails", "processes": None},
            ends="error",
            untested="needs a TPU",
        ),
    ]


def test_the_public_names():
    assert sorted(whichmode.__all__) == ["Finding", "Mode", "Report", "Verdict", "observe"]
