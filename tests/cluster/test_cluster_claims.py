"""Every claim of the guide that needs several nodes or Slurm, run as its own test."""

import subprocess
import sys

import pytest
from cluster.hosts import on_each
from cluster.scheduler import GPUS_PER_NODE
from support import guide_claims, require_passed

from whichmode.claims.verify import verify

pytestmark = pytest.mark.launch

_HUB_MODELS = {"causal-lm-trainer": "distilbert/distilgpt2"}
_DOWNLOAD = """
import sys
from huggingface_hub import snapshot_download
snapshot_download(sys.argv[1], allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns="*/*")
"""


@pytest.mark.parametrize("claim", guide_claims(on_cluster=True))
def test_claim(claim, request, monkeypatch):
    assert claim.nodes <= 2 and claim.gpus <= GPUS_PER_NODE, "the test cluster is smaller than this claim's"
    if "sbatch" in claim.command or "srun" in claim.command:
        slurm = request.getfixturevalue("slurm")
        outcome = verify(claim, cluster=lambda _, words: slurm.submitting(words))
    else:
        hosts = request.getfixturevalue("hosts")
        # Like many compute nodes, these cannot reach the Hub.
        if claim.folder.name in _HUB_MODELS:
            subprocess.run([sys.executable, "-c", _DOWNLOAD, _HUB_MODELS[claim.folder.name]], check=True)
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        outcome = verify(claim, cluster=lambda _, words: on_each(hosts, words))
    require_passed(outcome)
