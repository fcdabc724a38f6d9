"""What goes into a prediction and what comes out of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from whichmode.launch import ScriptKind
from whichmode.report import Finding, Verdict

Launcher = Literal["python", "torchrun", "torch.distributed.launch", "accelerate", "deepspeed", "mpirun", "srun", "tpu"]
KindSource = Literal["given", "script", "flags"]


def _no_file(path: str) -> str | None:
    return None


@dataclass(frozen=True, kw_only=True)
class Machine:
    """Where a launch would run. The default is any machine at all; `whichmode.machine` describes real ones."""

    gpus: int | None = None  # per node, before the command's own CUDA_VISIBLE_DEVICES; None when not known
    env: Mapping[str, str] = field(default_factory=dict)
    read: Callable[[str], str | None] = _no_file  # the text of a file that the command names, or None
    follows_scripts: bool = False  # into the shell scripts that the text runs, submits or sources
    # Where accelerate would look for its config, given the command's variables. None when nobody can look.
    accelerate_config: Callable[[Mapping[str, str]], str] | None = None


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """One launch in shell text."""

    line: int
    end_line: int
    launcher: Launcher  # the innermost: `srun torchrun` is torchrun, `srun python` is srun
    script: str | None  # the path, or the name after -m, with known variables expanded
    program: str  # the script and its arguments as written, on one line: the text for `launch.Launch`
    kind: ScriptKind | None
    kind_source: KindSource | None
    trains: bool | None  # False when it only infers or evaluates, None when nothing tells
    dataparallel_on_several_gpus: bool  # Trainer would fall back to DataParallel on a machine with several GPUs
    verdict: Verdict
    findings: list[Finding]
