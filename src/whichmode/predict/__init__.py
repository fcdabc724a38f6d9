"""Shell text to predictions. Nothing here executes its input, imports torch or opens a file itself."""

from __future__ import annotations

from whichmode.launch import ScriptKind
from whichmode.predict.records import Machine, Prediction

__all__ = ["Machine", "Prediction", "holds_launch", "predict"]


def predict(
    text: str,
    machine: Machine,
    *,
    kind: ScriptKind | None = None,
    path: str | None = None,
    first_line: int = 1,
) -> list[Prediction]:
    """One prediction for each launch in a command, shell script, sbatch file or README block.

    Where `machine.gpus` is None, the findings are those that hold on any machine. Placeholders such as `<script>` and
    TPU launchers raise none. Lines count from `first_line`. Text past the limits on size and nesting is an `InputError`.
    """
    raise NotImplementedError


def holds_launch(text: str) -> bool:
    """Whether shell text starts a Python program or submits a batch job, other than through whichmode itself."""
    raise NotImplementedError
