"""Helpers that tests in any folder import as `support`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CASES = ROOT.parent / "shared" / "cases"
BIN = Path(sys.executable).parent


def environment(**extra):
    """The test's environment, with this interpreter's programs first on PATH."""
    return {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **extra}


def whichmode(*arguments, env=None, timeout=300, **options):
    """Run the real command line."""
    command = [str(BIN / "whichmode"), *map(str, arguments)]
    env = environment(**(env or {}))
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=timeout, **options)


def outside_cases(verb):
    """pytest parameters for the outside bug reports of one verb, or one skip where they are absent."""
    path = CASES / "reports.json"
    if not path.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason="the outside cases are not beside this checkout"))]
    return [pytest.param(case, id=case["id"]) for case in json.loads(path.read_text()) if case["verb"] == verb]


def missing(what, remedy):
    """Skip for want of a system program, or fail where `.ci/run` has promised it."""
    stop = pytest.fail if os.environ.get("WHICHMODE_TEST_EVERYTHING") else pytest.skip
    stop(f"needs {what}: {remedy}")
