"""`whichmode run` inside a Slurm job, placed as the Slurm recipe tells the reader to."""

import json
import shutil
import subprocess

import pytest
from support import ROOT

pytestmark = pytest.mark.launch

# The shell is there only to give each task a report of its own.
OBSERVE = (
    "bash -c 'exec whichmode run --simulate-gpus 2 --dir whichmode-runs --steps 3 --expect ddp "
    """--report report-$SLURM_PROCID.json -- "$@"' task"""
)


@pytest.mark.parametrize(
    ("size", "script", "command"),
    [
        ("--gpus-per-node=1", "torchrun.sbatch", "torchrun --nnodes"),
        ("--nodes=1", "lightning.sbatch", "python train_lightning.py"),
    ],
    ids=["a task per node", "a task per GPU"],
)
def test_every_task_gives_the_verdict_of_the_whole_job(slurm, tmp_path, size, script, command):
    folder = shutil.copytree(ROOT / "recipes" / "slurm", tmp_path / "job")
    text = (folder / script).read_text()
    assert text.count(command) == 1
    (folder / script).write_text(text.replace(command, f"{OBSERVE} {command}"))

    words = slurm.submitting(["sbatch", size, script, "--epochs", "100000", "--save", "weights.pt"])
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=240)

    assert done.returncode == 0, done.stdout + done.stderr
    assert not (folder / "weights.pt").exists()
    for task in range(2):
        report = json.loads((folder / f"report-{task}.json").read_text())
        (verdict,) = report["verdicts"]
        assert [verdict[key] for key in ("mode", "processes", "gpus_used", "global_batch")] == ["ddp", 2, 2, 16]
        assert report["findings"] == []
