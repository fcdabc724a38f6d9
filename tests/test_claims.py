"""Every claim in the guide, run as its own test. Those that need a cluster run in tests/cluster."""

import shutil

import pytest
from support import guide_claims, missing, require_passed

from whichmode.claims.verify import verify

pytestmark = pytest.mark.launch


@pytest.mark.parametrize("claim", guide_claims(on_cluster=False))
def test_claim(claim):
    if "mpirun" in getattr(claim, "command", "") and not shutil.which("mpirun"):
        missing("Open MPI", "apt install openmpi-bin")
    require_passed(verify(claim))
