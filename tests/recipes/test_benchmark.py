"""The benchmark recipe, as far as it runs without GPUs. Every figure here is made up, and none is a timing."""

import json
import runpy
import shlex
import subprocess
import sys

import pytest
import yaml
from support import ROOT, environment, whichmode

RECIPE = ROOT / "recipes" / "benchmark"
TINY = ["--layers", "1", "--width", "64", "--vocabulary", "256", "--block_size", "16"]
GIB = 2**30
RUNS = [
    {"mode": "single", "gpus": 1, "global_batch": 8, "samples_per_second": [90, 100, 140], "peak_bytes": [2 * GIB]},
    {"mode": "dp", "gpus": 2, "global_batch": 16, "samples_per_second": [120] * 3, "peak_bytes": [3 * GIB, GIB]},
    {"mode": "ddp", "gpus": 2, "global_batch": 16, "samples_per_second": [180] * 3, "peak_bytes": [2 * GIB] * 2},
    {"mode": "dp", "gpus": 4, "failed": True},
    {"mode": "ddp", "gpus": 4, "global_batch": 32, "samples_per_second": [320] * 3, "peak_bytes": [2 * GIB] * 4},
]
RECORD = {"gpus": ["Made-up GPU"] * 4, "torch": "0", "settings": {"batch_size": 8}, "runs": RUNS}

# Runs measure.py on renamed simulated GPUs, where each window takes 2 made-up seconds on rank 0, and 4 on rank 1.
WITH_A_FAKE_CLOCK = """
import itertools, sys, types
import torch
sys.path.insert(0, sys.argv.pop(1))
import measure
torch.cuda.get_device_name = lambda gpu: "Made-up GPU"
torch.cuda.max_memory_allocated = lambda gpu: 1000 + gpu
measure.time = types.SimpleNamespace(perf_counter=itertools.count(0, 2 + 2 * int(measure.os.environ["RANK"])).__next__)
measure.main()
"""

# Runs benchmark.py with made-up results in place of its launches.
WITH_FAKE_LAUNCHES = """
import json, sys
import torch
sys.path.insert(0, sys.argv.pop(1))
import benchmark
runs = {(run["mode"], run["gpus"]): run for run in json.loads(sys.argv.pop(1))}
torch.cuda.get_device_name = lambda gpu: "Made-up GPU"
benchmark.launch = lambda mode, gpus, flags: runs[mode, gpus]
benchmark.main()
"""


def workflow():
    steps = yaml.safe_load((ROOT / ".github/workflows/multi-gpu.yml").read_text())["jobs"]["real-gpus"]["steps"]
    run = next(step for step in steps if step.get("name") == "Benchmark")
    upload = next(step for step in steps if step.get("with", {}).get("name") == "benchmark")
    return ROOT / run["working-directory"], shlex.split(run["run"]), ROOT / upload["with"]["path"]


@pytest.fixture(scope="module")
def results():
    return runpy.run_path(str(RECIPE / "results.py"))


def test_the_table_gives_the_median_the_efficiency_and_each_gpus_memory(results):
    lines = results["table"](RECORD).splitlines()
    assert lines[0] == "4 x Made-up GPU, torch 0; batch_size 8"
    assert lines[4:] == [
        "| single | 1 | 8 | 100.0 (90.0 to 140.0) | 100% | 2.0 |",
        "| dp | 2 | 16 | 120.0 (120.0 to 120.0) | 60% | 3.0, 1.0 |",
        "| ddp | 2 | 16 | 180.0 (180.0 to 180.0) | 90% | 2.0, 2.0 |",
        "| ddp | 4 | 32 | 320.0 (320.0 to 320.0) | 80% | 2.0, 2.0, 2.0, 2.0 |",
        "| dp | 4 | | failed | | |",
    ]


def test_the_plot_draws_the_same_figures(results):
    drawn = [{line.get_label(): list(line.get_ydata()) for line in axes.lines} for axes in results["plot"](RECORD).axes]
    assert drawn == [
        {"DP": [100, 120], "DDP": [100, 180, 320], "ideal": [100, 200, 400]},
        {"DP": [100, 60], "DDP": [100, 90, 80]},
        {"DP": [2, 3], "DDP": [2, 2, 2]},
    ]


def test_there_is_no_efficiency_without_the_one_gpu_run(results, tmp_path):
    results["write"]({**RECORD, "runs": [{"mode": "single", "gpus": 1, "failed": True}, *RUNS[1:]]}, tmp_path)
    assert "| 180.0 (180.0 to 180.0) |  |" in (tmp_path / "results.md").read_text()


@pytest.mark.launch
def test_the_workflows_command_refuses_simulated_gpus():
    folder, command, _ = workflow()
    result = whichmode("run", "--simulate-gpus", 2, "--", *command, cwd=folder)
    assert result.returncode == 1
    assert "These GPUs are simulated" in result.stderr


@pytest.mark.launch
def test_one_launch_refuses_the_cpu():
    command, env = [sys.executable, RECIPE / "measure.py"], environment(CUDA_VISIBLE_DEVICES="")
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert "torch sees none" in result.stderr


@pytest.mark.launch
def test_a_dry_run_makes_each_launch_in_its_mode_and_reports_no_figures(tmp_path):
    command = ["python", RECIPE / "benchmark.py", "--dry_run", *TINY]
    result = whichmode("run", "--simulate-gpus", 2, "--report", "report.json", "--", *command, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    verdicts = json.loads((tmp_path / "report.json").read_text())["verdicts"]
    observed = [(each["mode"], each["gpus_used"], each["global_batch"]) for each in verdicts]
    assert observed == [("single", 1, 8), ("dp", 2, 16), ("ddp", 2, 16)]
    assert not (tmp_path / "out").exists()


@pytest.mark.launch
def test_throughput_counts_every_rank_over_the_slowest_ranks_time(tmp_path):
    (tmp_path / "clock.py").write_text(WITH_A_FAKE_CLOCK)
    flags = [*TINY, "--warmup", 1, "--steps", 3, "--windows", 2, "--result", "result.json"]
    command = ["torchrun", "--standalone", "--nproc_per_node", 2, "clock.py", RECIPE, *flags]
    result = whichmode("run", "--simulate-gpus", 2, "--", *command, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    figures = json.loads((tmp_path / "result.json").read_text())
    assert figures["samples_per_second"] == [8 * 2 * 3 / 4] * 2
    assert figures["peak_bytes"] == [1000, 1001]


@pytest.mark.launch
def test_results_land_where_the_workflow_looks_and_a_failed_launch_fails_the_job(tmp_path):
    folder, _, uploaded = workflow()
    command = ["python", "-c", WITH_FAKE_LAUNCHES, RECIPE, json.dumps(RUNS), "--gpus", 4, 2]
    result = whichmode("run", "--simulate-gpus", 4, "--", *command, cwd=tmp_path)
    assert result.returncode == 1
    assert "Failed: dp on 4." in result.stderr
    out = tmp_path / uploaded.relative_to(folder)
    assert json.loads((out / "results.json").read_text())["runs"] == RUNS
    assert (out / "results.md").read_text() in result.stdout
    assert (out / "results.png").read_bytes().startswith(b"\x89PNG")
