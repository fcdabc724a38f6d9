"""The benchmark's figures as JSON, a Markdown table and a plot."""

import json
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

from matplotlib.figure import Figure

Record = dict[str, Any]
GIB = 2**30


def rows(record: Record) -> list[dict[str, Any]]:
    """The runs that finished, each with its throughput and, if the one-GPU run finished too, its efficiency."""
    finished = [
        {**run, "throughput": median(run["samples_per_second"])} for run in record["runs"] if not run.get("failed")
    ]
    baseline = next((row["throughput"] for row in finished if row["gpus"] == 1), None)
    return [{**row, "efficiency": baseline and row["throughput"] / (row["gpus"] * baseline)} for row in finished]


def hardware(record: Record) -> str:
    cards = ", ".join(f"{count} x {name}" for name, count in Counter(record["gpus"]).items())
    return f"{cards}, torch {record['torch']}"


def table(record: Record) -> str:
    settings = dict(record["settings"])
    if "model" in settings:  # these describe the built-in model
        settings = {name: value for name, value in settings.items() if name not in ("layers", "width", "vocabulary")}
    lines = [
        f"{hardware(record)}; " + ", ".join(f"{name} {value}" for name, value in settings.items()),
        "",
        "| Mode | GPUs | Global batch | Samples/s (slowest to fastest) | Efficiency | Peak GiB on each GPU |",
        "|---|--:|--:|--:|--:|---|",
    ]
    for row in rows(record):
        speed = (
            f"{row['throughput']:.1f} ({min(row['samples_per_second']):.1f} to {max(row['samples_per_second']):.1f})"
        )
        efficiency = f"{row['efficiency']:.0%}" if row["efficiency"] else ""
        memory = ", ".join(f"{peak / GIB:.1f}" for peak in row["peak_bytes"])
        lines.append(f"| {row['mode']} | {row['gpus']} | {row['global_batch']} | {speed} | {efficiency} | {memory} |")
    lines += [f"| {run['mode']} | {run['gpus']} | | failed | | |" for run in record["runs"] if run.get("failed")]
    return "\n".join(lines) + "\n"


def plot(record: Record) -> Figure:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    figure.suptitle(hardware(record))
    speed, efficiency, memory = figure.subplots(1, 3)
    finished, counts = rows(record), sorted({run["gpus"] for run in record["runs"]})
    for mode, color, marker in (("dp", "#d55e00", "s"), ("ddp", "#0072b2", "o")):
        curve = [row for row in finished if row["mode"] in ("single", mode)]
        gpus, style = [row["gpus"] for row in curve], {"label": mode.upper(), "color": color, "marker": marker}
        speed.plot(gpus, [row["throughput"] for row in curve], **style)
        efficiency.plot(gpus, [100 * (row["efficiency"] or float("nan")) for row in curve], **style)
        memory.plot(gpus, [max(row["peak_bytes"]) / GIB for row in curve], **style)
    if finished and finished[0]["gpus"] == 1:
        speed.plot(counts, [count * finished[0]["throughput"] for count in counts], ":", color="gray", label="ideal")
    labels = {speed: "samples per second", efficiency: "scaling efficiency, %", memory: "peak GiB on the fullest GPU"}
    for axes, label in labels.items():
        axes.set(xlabel="GPUs", ylabel=label, xticks=counts, ylim=(0, 1.05 * axes.get_ylim()[1]))
    speed.legend()
    return figure


def write(record: Record, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps(record, indent=2), encoding="utf-8")
    (folder / "results.md").write_text(table(record), encoding="utf-8")
    plot(record).savefig(folder / "results.png", dpi=150)
