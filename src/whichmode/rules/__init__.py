"""The catalogue of faults: one YAML file in `catalogue/` is the source of a rule, its page and its log signatures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from whichmode.report import Finding, Severity

_CATALOGUE = Path(__file__).parent / "catalogue"

# The headings of the troubleshooting index, in its order.
SYMPTOMS = {
    "slow": "It is slow, or GPUs sit idle",
    "wrong": "It runs, but the model is worse",
    "hang": "It hangs",
    "start": "It fails at launch",
    "crash": "It crashes during training",
    "log": "A log line looks wrong",
    "tool": "whichmode could not decide",
}


@dataclass(frozen=True, kw_only=True)
class Rule:
    """`what`, `why` and `fix` are Markdown for the rule's page. `help` is its fix in one plain line."""

    name: str
    title: str
    severity: Severity
    symptom: str  # a key of SYMPTOMS
    verbs: Sequence[str]
    what: str
    why: str
    fix: str
    help: str
    errors: Sequence[str] = ()  # exact text, as people paste it into a search box
    signatures: Sequence[Mapping[str, Any]] = field(default=(), repr=False)  # read by `diagnose`


@cache
def rule(name: str) -> Rule:
    text = (_CATALOGUE / f"{name}.yaml").read_text(encoding="utf-8")
    return Rule(name=name, **yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def names() -> list[str]:
    return sorted(path.stem for path in _CATALOGUE.glob("*.yaml"))


def finding(
    name: str,
    message: str,
    *,
    fix: str | None = None,
    severity: Severity | None = None,
    path: str | None = None,
    line: int | None = None,
    evidence: Sequence[str] = (),
) -> Finding:
    """A finding with the rule's own severity and help, unless the caller knows better."""
    defined = rule(name)
    return Finding(
        rule=name,
        severity=severity or defined.severity,
        message=message,
        fix=fix or defined.help,
        path=path,
        line=line,
        evidence=list(evidence),
    )
