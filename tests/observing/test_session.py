"""`whichmode.observe()`. Forked workers are covered by test_modes.py, and kernels by the notebooks."""

import os
import subprocess
import sys

import pytest
from live import SCRIPTS
from support import environment

import whichmode

IN_PROCESS = """
import subprocess, sys, whichmode

with whichmode.observe() as run:
    import plain, torch
    plain.train(0, 1, {"accumulate"})
    subprocess.run([sys.executable, plain.__file__], check=True)
print([(str(each.mode), each.global_batch) for each in run.report.verdicts], run.report.findings)
print(hasattr(torch.autograd.backward, "__wrapped__"))
with whichmode.observe(simulate_gpus=2):
    pass
"""


@pytest.mark.launch
def test_this_process_and_a_subprocess_each_get_a_verdict_and_late_simulation_is_refused():
    command = [sys.executable, "-c", IN_PROCESS]
    done = subprocess.run(command, cwd=SCRIPTS, env=environment(), capture_output=True, text=True)
    assert done.stdout == "[('single', 12), ('single', 4)] []\nFalse\n", done.stderr
    assert "torch is already imported in this process. Restart the kernel" in done.stderr


def test_an_error_passes_through_and_the_environment_is_put_back():
    before = dict(os.environ)
    with pytest.raises(KeyError), whichmode.observe() as run:
        raise KeyError("<b>")
    assert dict(os.environ) == before
    assert [each.mode for each in run.report.verdicts] == ["fails"]
    assert "&lt;b&gt;" in run._repr_html_()


@pytest.mark.parametrize("gpus", [-1, "2", 1.5, True])
def test_a_bad_gpu_count_is_named(gpus):
    with pytest.raises(Exception, match="simulate_gpus must be a whole number"), whichmode.observe(gpus):
        pass
