"""The tool as users get it: in an environment of its own, outside the checkout, with torch somewhere else."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from live import SCRIPTS
from support import BIN, ROOT, find_python

pytestmark = pytest.mark.launch


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def from_a_wheel(folder):
    call(BIN / "python", "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT)
    call(find_python("3.10") or sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    call(BIN / "pip", "--python", folder / "venv/bin/python", "install", "--no-compile", *folder.glob("*.whl"))
    return folder / "venv", folder / "venv/bin/whichmode"


def from_git_under_pipx(folder):
    source = folder / "source"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    for words in (["init"], ["add", "."], ["-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-m", "t"]):
        call("git", *words, cwd=source)
    homes = {name: str(folder / name) for name in ("PIPX_HOME", "PIPX_BIN_DIR", "PIPX_MAN_DIR")}
    call(BIN / "pipx", "install", f"git+file://{source}", env={**os.environ, **homes}, cwd=folder)
    return folder / "PIPX_HOME/venvs/whichmode", folder / "PIPX_BIN_DIR/whichmode"


@pytest.mark.parametrize("install", [from_a_wheel, from_git_under_pipx])
def test_every_verb_works_and_torch_is_not_pulled_in(tmp_path, install):
    venv, program = install(tmp_path)
    packages = {path.name for path in venv.glob("lib/*/site-packages/*")}
    assert "whichmode" in packages
    assert "torch" not in packages

    work = tmp_path / "a project"
    work.mkdir()
    shutil.copy(SCRIPTS / "plain.py", work)
    (work / "claim.md").write_text("```bash\npython plain.py cuda dp\n```\n```whichmode\ngpus: 2\nmode: dp\n```\n")
    (work / "README.md").write_text("```bash\npython absent.py --do_train --output_dir out\n```\n")
    (work / "log").write_text("RuntimeError: CUDA error: invalid device ordinal\n")
    env = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}

    def report(verb, *arguments):
        command = [program, verb, "--format", "json", *arguments]
        return json.loads(subprocess.run(command, cwd=work, env=env, capture_output=True, text=True).stdout)

    call(program, "run", "--expect", "single", "--steps", 1, "--", "python", "plain.py", cwd=work, env=env)
    assert report("verify", "claim.md")["claims"][0]["status"] == "passed"
    explained = report("explain", "--gpus", "4", "--script-kind", "trainer", "--", "python", "absent.py")
    assert explained["verdicts"][0]["mode"] == "dp"
    assert report("diagnose", "log")["findings"][0]["rule"] == "too-many-processes"
    assert report("check", "README.md")["findings"][0]["rule"] == "silent-dataparallel"
