"""A claim's card says no more than was tested."""

import pytest
from whichmode_site.cards import with_cards

from whichmode.errors import InputError


def card(block):
    return with_cards(f"```bash\ntorchrun train.py\n```\n\n```whichmode\ngpus: 2\nmode: ddp\n{block}\n```\n")


@pytest.mark.parametrize(
    ("block", "tone", "says"),
    [
        ("", "mode-ddp", "on 2 simulated GPUs"),
        ("findings: [same-batches]", "severity-warning", "/rules/same-batches.md"),
        ("ends: hang", "severity-error", "it hangs"),
        ("untested: it needs a TPU", "mode-untested", "**Not tested**"),
    ],
)
def test_only_a_healthy_tested_launch_looks_healthy(block, tone, says):
    assert f'class="claim {tone}"' in card(block) and says in card(block)


def test_a_malformed_claim_stops_the_build():
    with pytest.raises(InputError, match="did you mean 'processes'"):
        card("proceses: 2")
