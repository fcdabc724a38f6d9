"""What the GitHub workflows must, and must never, do."""

import shutil
import subprocess

import pytest
import yaml
from support import ROOT

PATHS = sorted((ROOT / ".github" / "workflows").glob("*.yml"))
WORKFLOWS = {path.stem: yaml.load(path.read_text(), yaml.BaseLoader) for path in PATHS}


def commands(name):
    return [step["run"].strip() for job in WORKFLOWS[name]["jobs"].values() for step in job["steps"] if "run" in step]


def test_actionlint_accepts_them():
    actionlint = shutil.which("actionlint")
    if not actionlint:
        pytest.skip("needs actionlint on PATH")
    result = subprocess.run([actionlint, *PATHS], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_self_hosted_runner_never_runs_a_forks_code():
    hosted = [
        each for each in WORKFLOWS.values() if "self-hosted" in str([j["runs-on"] for j in each["jobs"].values()])
    ]
    assert hosted
    assert all(set(each["on"]) <= {"push", "schedule", "workflow_dispatch"} for each in hosted)


@pytest.mark.parametrize("name", ["tests", "upstream"])
def test_the_cpu_jobs_run_the_whole_check(name):
    assert commands(name)[-1] == ".ci/run"


@pytest.mark.parametrize(("gpus", "status"), [(0, 1), (1, 1), (2, 0)])
def test_the_gpu_job_fails_with_fewer_than_two_gpus(gpus, status, tmp_path):
    (gate,) = (line for command in commands("multi-gpu") for line in command.split("\n") if "device_count" in line)
    (tmp_path / "torch.py").write_text(f"class cuda:\n    device_count = lambda: {gpus}\n")
    assert subprocess.run(["bash", "-c", gate], cwd=tmp_path, capture_output=True).returncode == status
