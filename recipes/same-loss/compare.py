"""Compare the logs of train.py with the first one, update by update. Exits with 1 if any differs."""

import argparse
import csv
import math
from itertools import cycle
from pathlib import Path

Log = dict[str, list[float]]
COLUMNS = ("samples", "loss", "gradient_norm")


def read(path: Path) -> Log:
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, restval=""))
    if not rows or not set(COLUMNS) <= set(rows[0]):
        raise ValueError(f"it needs the columns {', '.join(COLUMNS)}, and a row for each update")
    return {name: [float(row[name]) for row in rows] for name in COLUMNS}


def compare(first: Log, other: Log, tolerance: float) -> tuple[bool, str]:
    """Whether the runs are the same, and why."""
    if first["samples"] != other["samples"]:
        ours, theirs = (f"{len(log['samples'])} updates of {log['samples'][0]:g} samples" for log in (other, first))
        return False, f"{ours}, against {theirs}"
    # Adam and clipping both hide a gradient of the wrong size from the loss, so compare its norm too.
    pairs = {name: list(zip(first[name], other[name], strict=True)) for name in ("loss", "gradient_norm")}
    for name, values in pairs.items():
        for update, (expected, found) in enumerate(values, start=1):
            if not math.isfinite(found) or not math.isclose(expected, found, rel_tol=tolerance):
                return False, f"{name} is {found:.5f} at update {update}, against {expected:.5f}"
    return True, f"the loss is never more than {max(abs(a - b) for a, b in pairs['loss']):.0e} away"


def plot(logs: dict[Path, Log], target: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.6, 3.4), layout="constrained")
    axes = figure.subplots()
    # Equal runs lie on top of each other, so each is drawn in a way that leaves the earlier ones visible.
    styles = [
        {"color": "#b8c4d0", "linewidth": 8},
        {"color": "#0072b2", "linewidth": 1.5},
        {"color": "black", "linestyle": "", "marker": ".", "markersize": 5},
        {"color": "#d55e00", "linestyle": "--", "marker": "s", "markersize": 3},
    ]
    for (path, log), style in zip(logs.items(), cycle(styles)):
        axes.plot(log["samples"], log["loss"], label=path.stem, gid=f"run-{path.stem}", **style)
    axes.set(xlabel="samples seen", ylabel="training loss")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower left")
    target.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.hashsalt": "fixed"}):  # the same logs give the same file
        figure.savefig(target, metadata={"Date": None} if target.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=Path, help="the log of the run that the others should match")
    parser.add_argument("others", type=Path, nargs="+")
    parser.add_argument("--tolerance", type=float, default=1e-4, help="the largest relative difference allowed")
    parser.add_argument("--plot", type=Path, help="an .svg or .png file for the curves; needs matplotlib")
    args = parser.parse_args()

    logs = {}
    for path in (args.first, *args.others):
        try:
            logs[path] = read(path)
        except (OSError, ValueError, csv.Error) as error:
            parser.error(f"cannot read {path}: {error}")
    verdicts = {path: compare(logs[args.first], logs[path], args.tolerance) for path in args.others}
    for path, (same, reason) in verdicts.items():
        print(f"{path.stem}: {'same' if same else 'DIFFERENT'}: {reason}")
    if args.plot:
        plot(logs, args.plot)
    raise SystemExit(0 if all(same for same, _ in verdicts.values()) else 1)


if __name__ == "__main__":
    main()
