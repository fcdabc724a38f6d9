"""Batch arithmetic and corrected commands, written once for every verb."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

ScriptKind = Literal["trainer", "accelerate", "torch", "lightning"]


def count(number: int, noun: str) -> str:
    """`1 GPU`, `4 GPUs`, `2 processes`."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}{'es' if noun.endswith(('s', 'ch')) else 's'}"


@dataclass(frozen=True)
class Batch:
    """The samples in one optimizer update."""

    per_replica: int
    replicas: int = 1
    accumulation: int = 1
    unit: str = "GPU"

    @property
    def total(self) -> int:
        return self.per_replica * self.replicas * self.accumulation

    def __str__(self) -> str:
        accumulated = f" x {self.accumulation} accumulated" if self.accumulation > 1 else ""
        return f"{self.per_replica} per {self.unit} x {count(self.replicas, self.unit)}{accumulated} = {self.total}"


@dataclass(frozen=True)
class Launch:
    """A training program apart from its launcher.

    `program` is shell text: `train.py --lr 1e-4`, or `-m package.train --lr 1e-4`.
    """

    program: str
    kind: ScriptKind | None = None

    @classmethod
    def of_words(cls, words: Sequence[str], kind: ScriptKind | None = None) -> Launch:
        return cls(shlex.join(words), kind)

    def with_python(self) -> str:
        return f"python {self.program}"

    def with_torchrun(self, processes: int | str) -> str:
        return f"torchrun --nproc_per_node {processes} {self.program}"

    def with_accelerate(self, processes: int | None = None) -> str:
        # Both flags are needed to beat a config file that says `distributed_type: 'NO'`.
        flags = f"--multi_gpu --num_processes {processes} " if processes and processes > 1 else ""
        return f"accelerate launch {flags}{self.program}"

    def for_ddp(self, gpus: int) -> str:
        """How to train this program with DDP on `gpus` GPUs of one machine."""
        if self.kind in ("trainer", "accelerate"):
            return self.with_accelerate(gpus)
        if self.kind == "lightning":
            return f'set Trainer(devices={gpus}, strategy="ddp"), then: {self.with_python()}'
        return f"wrap the model in DistributedDataParallel, then: {self.with_torchrun(gpus)}"
