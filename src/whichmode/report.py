"""What every verb returns, and its JSON form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from enum import Enum
from typing import Any, Literal

from whichmode.errors import InputError

FORMAT = 1

Basis = Literal["observed", "predicted", "log"]
Hardware = Literal["gpu", "cpu", "simulated"]
Severity = Literal["info", "warning", "error"]


class Mode(str, Enum):
    """How a launch trains. Members compare equal to their strings: `Mode.DDP == "ddp"`."""

    SINGLE = "single"
    DP = "dp"
    DDP = "ddp"
    FSDP = "fsdp"
    DEEPSPEED = "deepspeed"
    SPLIT = "split"
    COPIES = "copies"
    FAILS = "fails"
    UNKNOWN = "unknown"

    def __str__(self) -> str:
        return str(self.value)


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """The mode of one launch. What is not known is `None`."""

    mode: Mode
    basis: Basis
    hardware: Hardware | None = None
    processes: int | None = None
    gpus_used: int | None = None
    global_batch: int | None = None
    reported: str | None = None
    assumptions: list[str] = field(default_factory=list)
    path: str | None = None
    line: int | None = None
    gpus_visible: int | None = None
    arithmetic: str | None = None
    reasons: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One fault or note. `evidence` holds quoted lines, such as where each rank waits."""

    rule: str
    severity: Severity
    message: str
    fix: str | None = None
    path: str | None = None
    line: int | None = None
    evidence: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Report:
    """One verdict per launch, and the findings, most important first."""

    verdicts: list[Verdict] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """The report in format 1, ready for `json.dump`."""
        verdicts = [{**asdict(verdict), "mode": verdict.mode.value} for verdict in self.verdicts]
        return {"format": FORMAT, "verdicts": verdicts, "findings": [asdict(finding) for finding in self.findings]}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Report:
        """Read a stored report. Fields that a later release added are skipped."""
        if data.get("format") != FORMAT:
            raise InputError(f"this is report format {data.get('format')!r}; this release reads format {FORMAT}")
        try:
            verdicts = [Verdict(**_known(Verdict, {**item, "mode": Mode(item["mode"])})) for item in data["verdicts"]]
            return cls(verdicts, [Finding(**_known(Finding, item)) for item in data["findings"]])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"this is not a whole report: {error}") from None

    def __str__(self) -> str:
        from whichmode.render import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from whichmode.render import as_html

        return as_html(self)


def faults(report: Report) -> list[Finding]:
    """The findings that warn or err: these decide exit statuses and claims."""
    return [finding for finding in report.findings if finding.severity != "info"]


def _known(record: type[Verdict] | type[Finding], item: Mapping[str, Any]) -> dict[str, Any]:
    return {each.name: item[each.name] for each in fields(record) if each.name in item}
