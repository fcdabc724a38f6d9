"""`whichmode run` inside a Slurm job, placed as the Slurm recipe tells the reader to."""

import json
import shutil
import subprocess

import pytest
from support import ROOT

pytestmark = pytest.mark.launch

OBSERVE = "whichmode run --simulate-gpus 2 --dir whichmode-runs --steps 3 --expect ddp --report report-%s.json --"


@pytest.mark.parametrize(
    ("script", "command", "tasks"),
    [("torchrun.sbatch", "torchrun --nnodes", 2), ("lightning.sbatch", "python train_lightning.py", 4)],
    ids=["a task per node", "a task per GPU"],
)
def test_every_task_gives_the_verdict_of_the_whole_job(slurm, tmp_path, script, command, tasks):
    folder = shutil.copytree(ROOT / "recipes" / "slurm", tmp_path / "job")
    text = (folder / script).read_text()
    assert text.count(command) == 1
    observe = f"bash -c 'exec {OBSERVE % '$SLURM_PROCID'} \"$@\"' task"
    (folder / script).write_text(text.replace(command, f"{observe} {command}"))

    words = slurm.submitting(["sbatch", script, "--epochs", "100000", "--save", "weights.pt"])
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=240)

    assert done.returncode == 0, done.stdout + done.stderr
    assert not (folder / "weights.pt").exists()
    for task in range(tasks):
        report = json.loads((folder / f"report-{task}.json").read_text())
        (verdict,) = report["verdicts"]
        assert [verdict[key] for key in ("mode", "processes", "gpus_used", "global_batch")] == ["ddp", 4, 4, 32]
        assert report["findings"] == []
