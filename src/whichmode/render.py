"""Reports as terminal text, JSON, GitHub annotations and notebook HTML. Users' text stays text in each."""

from __future__ import annotations

import html
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import TextIO

from whichmode.report import Finding, Mode, Report, Verdict

Line = list[tuple[str, str]]  # pieces of text, each with a rich style

MEANINGS = {
    Mode.SINGLE: "one process on one device",
    Mode.DP: "DataParallel, one process driving several GPUs",
    Mode.DDP: "DistributedDataParallel, gradients averaged across processes",
    Mode.FSDP: "fully sharded data parallel",
    Mode.DEEPSPEED: "several processes under DeepSpeed",
    Mode.SPLIT: "one model laid across devices",
    Mode.COPIES: "separate copies that never exchange gradients",
    Mode.FAILS: "it never reaches a forward pass",
    Mode.UNKNOWN: "the evidence does not decide",
}
_MODE_STYLES = {Mode.DP: "yellow", Mode.COPIES: "red", Mode.FAILS: "red", Mode.UNKNOWN: "yellow"}
_SEVERITY_STYLES = {"info": "cyan", "warning": "yellow", "error": "red"}
_ANNOTATION_LEVELS = {"info": "notice", "warning": "warning", "error": "error"}
# Control codes, line separators, bidirectional overrides and the stand-ins for undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _place(item: Verdict | Finding) -> str:
    if item.path is None:
        return "" if item.line is None else f"line {item.line}: "
    # A line that starts with :: is a command to GitHub Actions.
    path = f"./{item.path}" if item.path.lstrip().startswith("::") else item.path
    return f"{path}: " if item.line is None else f"{path}:{item.line}: "


def _gpus(verdict: Verdict) -> str | None:
    if verdict.hardware == "cpu":
        return "none (CPU)" if not verdict.gpus_visible else f"0 of {verdict.gpus_visible} visible (CPU)"
    simulated = " (simulated on the CPU)" if verdict.hardware == "simulated" else ""
    if verdict.gpus_used is None:
        return simulated.strip(" ()") or None
    visible = "" if verdict.gpus_visible is None else f" of {verdict.gpus_visible} visible"
    return f"{verdict.gpus_used}{visible}{simulated}"


def verdict_lines(verdict: Verdict) -> Iterator[Line]:
    basis = {"observed": "", "predicted": " (predicted)", "log": " (from the log)"}[verdict.basis]
    style = f"bold {_MODE_STYLES.get(verdict.mode, 'green')}"
    yield [
        (_place(verdict) or "whichmode: ", "bold"),
        (verdict.mode, style),
        (f": {MEANINGS[verdict.mode]}{basis}", ""),
    ]
    rows = [
        ("processes", verdict.processes),
        ("GPUs used", _gpus(verdict)),
        ("global batch", verdict.arithmetic or verdict.global_batch),
        ("reported", verdict.reported),
        *(("because", reason) for reason in verdict.reasons),
        *(("assuming", assumption) for assumption in verdict.assumptions),
    ]
    for label, value in rows:
        if value is not None:
            yield [(f"  {label:<14}", "dim"), (str(value), "")]


def finding_lines(finding: Finding) -> Iterator[Line]:
    label = f"{finding.severity}[{finding.rule}]"
    yield [
        (_place(finding), "bold"),
        (label, f"bold {_SEVERITY_STYLES[finding.severity]}"),
        (f": {finding.message}", ""),
    ]
    for quoted in finding.evidence:
        yield [("  | ", "dim"), (quoted, "")]
    if finding.fix:
        yield [("  help: ", "bold"), (finding.fix, "")]


def report_lines(report: Report) -> Iterator[Line]:
    for verdict in report.verdicts:
        yield from verdict_lines(verdict)
    for finding in report.findings:
        yield from finding_lines(finding)


def _plain(line: Line) -> str:
    return "".join(printable(text) for text, _ in line)


def write_lines(lines: Iterable[Line], stream: TextIO) -> None:
    """Write in one piece, so that another process's output cannot land in the middle."""
    if stream.isatty() and not os.environ.get("NO_COLOR"):
        from rich.console import Console
        from rich.text import Text

        texts = [Text.assemble(*((printable(text), style) for text, style in line)) for line in lines]
        if texts:
            Console(file=stream).print(Text("\n").join(texts), soft_wrap=True)
    else:
        stream.write("".join(f"{_plain(line)}\n" for line in lines))
    stream.flush()


def say(message: str, stream: TextIO) -> None:
    write_lines([[("whichmode: ", "bold"), (message, "")]], stream)


def as_text(report: Report) -> str:
    return "\n".join(map(_plain, report_lines(report)))


def as_json(report: Report) -> str:
    return json.dumps(report.to_dict(), indent=2)


def as_html(report: Report) -> str:
    return f'<pre class="whichmode-report" style="white-space: pre-wrap">{html.escape(as_text(report))}</pre>'


def _annotation(finding: Finding) -> str:
    def data(text: str) -> str:
        return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))

    properties = {"file": finding.path, "line": finding.line, "title": finding.rule}
    written = ",".join(
        f"{key}={data(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
        if value is not None
    )
    message = finding.message + (f"\nhelp: {finding.fix}" if finding.fix else "")
    return f"::{_ANNOTATION_LEVELS[finding.severity]} {written}::{data(message)}"


def write_report(report: Report, output_format: str, stream: TextIO) -> None:
    if output_format == "json":
        stream.write(f"{as_json(report)}\n")
    elif output_format == "github":
        stream.writelines(f"{_annotation(finding)}\n" for finding in report.findings)
    else:
        write_lines(report_lines(report), stream)
