"""`explain` on every claim of the guide, whose figures other tests observe."""

import pytest
from support import ROOT

from whichmode.claims.read import Claim, read_claims
from whichmode.machine import this_machine
from whichmode.predict import explain

CLAIMS = [claim for claim in read_claims(ROOT / "docs", ROOT / "recipes") if isinstance(claim, Claim)]

# Scripts that do what only a run can show, each with words from the assumption that it breaks.
BROKEN_ASSUMPTIONS = {}


def predicted(claim, home):
    env = {"HF_HOME": str(home), **claim.env}
    if claim.nodes > 1:
        env |= {"NODE_RANK": "0", "MASTER_ADDR": "node1"}
    return explain(claim.command, this_machine(env, [claim.folder], claim.gpus))


def disagreements(claim, verdict):
    """A figure that `explain` leaves open disagrees with nothing."""
    stated = {key: getattr(verdict, key) for key in claim.expected}
    return {key: value for key, value in stated.items() if value not in (claim.expected[key], None, "unknown")}


@pytest.mark.parametrize("claim", CLAIMS, ids=lambda claim: f"{claim.path.relative_to(ROOT)}:{claim.line}")
def test_prediction_agrees_with_the_claim(claim, tmp_path):
    verdict = predicted(claim, tmp_path).verdicts[-1]

    if wrong := disagreements(claim, verdict):
        excuses = [words for name, words in BROKEN_ASSUMPTIONS.items() if name in claim.command]
        assert any(words in each for words in excuses for each in verdict.assumptions), (wrong, claim.expected)


def test_most_claims_are_predicted_outright(tmp_path):
    verdicts = [(claim, predicted(claim, tmp_path).verdicts[-1]) for claim in CLAIMS]
    right = sum(verdict.mode == claim.expected["mode"] for claim, verdict in verdicts)

    assert right >= 0.8 * len(CLAIMS) > 0
