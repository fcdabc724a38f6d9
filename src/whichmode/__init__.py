"""Find out which parallel mode a PyTorch launch really gets. Only the names in `__all__` are public."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from whichmode.report import Finding, Mode, Report, Verdict

if TYPE_CHECKING:
    from whichmode.observing.session import Observation

__version__ = "0.1.0"
__all__ = ["Finding", "Mode", "Report", "Verdict", "observe"]


def observe(simulate_gpus: int | None = None) -> AbstractContextManager[Observation]:
    """Observe the training done inside a `with` block; read `.report` on the value that it yields.

    It covers this process, forked workers and subprocesses, and gives one verdict per launch.
    """
    from whichmode.observing.session import observing

    return observing(simulate_gpus)
