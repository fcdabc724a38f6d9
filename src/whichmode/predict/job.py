"""The records that a prediction passes through: who runs a command, what it starts, and what was learnt."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from whichmode import rules
from whichmode.launch import Launch, ScriptKind
from whichmode.predict.records import Launcher, Machine
from whichmode.predict.shell.command import Command
from whichmode.predict.shell.values import Word, shown
from whichmode.report import Finding, Mode, Severity


@dataclass(frozen=True, kw_only=True)
class Tasks:
    """The copies of a command that srun or mpirun starts, or that an sbatch allocation has room for."""

    starter: Literal["sbatch", "srun", "mpirun"]
    nodes: int | None = 1
    per_node: int | None = 1
    total: int | None = 1
    gpus_per_node: int | None = None
    gpus_per_task: int | None = None  # where each task sees only its own
    options: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Job:
    """A command that is a launcher or python, freed of its wrappers."""

    command: Command
    machine: Machine
    allocation: Tasks | None = None
    tasks: Tasks | None = None
    watched: bool = False  # under `whichmode run`
    accompanied: bool = False  # other launches of the same text may run at the same time


@dataclass(frozen=True, kw_only=True)
class Rendezvous:
    """How the launchers of several nodes find each other. Values may be symbols; None means not given."""

    address: str | None
    rank: str | None
    static: bool  # each launcher must be told its rank
    address_flag: str
    rank_flag: str
    nodes_flag: str


@dataclass(kw_only=True)
class Start:
    """What one run of a launcher starts. Counts are None where they cannot be known."""

    launcher: Launcher
    program: list[Word]
    visible: int | None  # the GPUs that each process sees
    is_module: bool = False
    per_node: int | None = 1
    nodes: int | None = 1
    sets_ranks: bool = False  # LOCAL_RANK and its kin
    rank_argument: str | None = None  # the flag that it adds to the script's arguments
    engine: Literal["fsdp", "deepspeed", "megatron"] | None = None
    cpu: bool = False  # accelerate and Trainer are told to use the CPU
    accumulation: str | None = None
    ranks_per_replica: int | None = 1  # above 1 under tensor, context or sequence parallelism
    rendezvous: Rendezvous | None = None
    given: frozenset[str] = frozenset()  # the launcher's options that came ahead of the script

    @property
    def script(self) -> str | None:
        return self.program[0].value if self.program else None

    @property
    def arguments(self) -> list[str]:
        return [word.value for word in self.program[1:]]

    def launch(self, kind: ScriptKind | None = None) -> Launch:
        written = " ".join(word.written for word in self.program)
        return Launch(f"-m {written}" if self.is_module else written, kind)


@dataclass
class Notes:
    """Reasons, assumptions and findings, gathered while one launch is worked out."""

    path: str | None
    line: int
    reasons: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    outcome: Mode | None = None  # set where a fault decides the mode, whatever the script is

    def because(self, reason: str) -> None:
        self.reasons.append(shown(reason))

    def assume(self, assumption: str) -> None:
        self.assumptions.append(shown(assumption))

    def decide(self, mode: Mode) -> None:
        if self.outcome is None or mode is Mode.FAILS:
            self.outcome = mode

    def warn(
        self, rule: str, message: str, fix: str | None = None, *, severity: Severity = "warning", line: int = 0
    ) -> None:
        self.findings.append(
            rules.finding(
                rule, shown(message), fix=fix and shown(fix), severity=severity, path=self.path, line=line or self.line
            )
        )

    def fail(self, rule: str, message: str, fix: str | None = None, *, line: int = 0) -> None:
        self.warn(rule, message, fix, severity="error", line=line)
        self.decide(Mode.FAILS)

    def has(self, *names: str) -> bool:
        return any(finding.rule in names for finding in self.findings)
