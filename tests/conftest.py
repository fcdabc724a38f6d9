import os

import pytest
from support import ROOT, environment

# Claims and scripts call `python` and `torchrun` by name, also where pytest was started by its path.
os.environ["PATH"] = environment()["PATH"]

# Launches that run as the guide shows them use the launchers' default port, so they must take turns.
_DEFAULT_PORT = {"test_claims.py", "test_notebooks.py"}


def _group(item):
    """Tests of one group run in one worker, and so share their costly fixtures."""
    path = item.path.relative_to(ROOT / "tests")
    if path.name in _DEFAULT_PORT:
        return "guide"
    return path.parts[0] if path.parts[0] in ("cluster", "site") else path.stem


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
    items.sort(key=lambda item: _group(item) != "guide")  # the longest group starts first
