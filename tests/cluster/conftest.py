import tempfile
from pathlib import Path

import pytest
from cluster.hosts import two_hosts
from cluster.scheduler import running_slurm


@pytest.fixture
def hosts(tmp_path_factory):
    """New for each test, so that no process or port outlives it."""
    with two_hosts(tmp_path_factory.mktemp("hosts")) as made:
        yield made


@pytest.fixture(scope="module")
def _slurm():
    # Not under tmp_path: the path of a socket may have only 107 characters.
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder, running_slurm(Path(folder)) as running:
        yield running


@pytest.fixture
def slurm(_slurm):
    yield _slurm
    _slurm.clear()
