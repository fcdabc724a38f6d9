"""The `signatures` of the rule files, and the errors that only echo another."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from whichmode import rules
from whichmode.diagnose.template import Template


@dataclass(frozen=True, eq=False, kw_only=True)
class Signature:
    """One way in which a fault shows in a log. Of a rule's signatures that match, the first one speaks."""

    rule: str
    order: int
    texts: Mapping[str, str]  # template -> the library that prints it, with a version if it no longer does
    says: str  # the finding's message; it may use the values that every template names
    help: str | None = None  # instead of the rule's
    proves: Literal["fails", "dp", "ddp", "fsdp", "deepspeed"] | None = None
    when: str | None = None  # counts only in a log that also holds this clue
    # A symptom yields to any cause. A hint also needs a failed job. A note is printed by jobs that go on.
    role: Literal["cause", "symptom", "hint", "note"] = "cause"


def _signature(rule: str, order: int, written: Mapping[str, Any]) -> Signature:
    return Signature(rule=rule, order=order, **written)


@cache
def signatures() -> list[tuple[Template, Signature]]:
    found = (
        _signature(name, order, written)
        for name in rules.names()
        for order, written in enumerate(rules.rule(name).signatures)
    )
    return [(Template(text), signature) for signature in found for text in signature.texts]


# What launchers, and ranks that outlive the first to fail, have to say.
ECHOES = [
    Template(text)
    for text in (
        "ChildFailedError",
        "ProcessRaisedException",
        "ProcessExitedException",
        "SignalException",
        "CalledProcessError: Command {} python",
        "CalledProcessError: Command {} torchrun",
        "CalledProcessError: Command {} accelerate",
        "CalledProcessError: Command {} deepspeed",
        "CalledProcessError: Command {} mpirun",
        "CalledProcessError: Command {} srun",
        "An issue was found when launching the training",
        "Connection closed by peer",
        "Connection reset by peer",
        "Connection was likely closed",
        "Broken pipe",
        "Socket closed",
        "Socket unexpectedly closed",
        "failed to recv, got 0 bytes",
        "remote process exited or there was a network error",
        "NCCL communicator was aborted",
        "RendezvousClosedError",
        "RendezvousGracefulExitError",
        "is killed by signal: Terminated",
        "is killed by signal: Hangup",
    )
]
