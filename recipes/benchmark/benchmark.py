"""Time DataParallel against DDP on 1 to N GPUs of this machine, and write a table and a plot."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import measure
import results
import torch


def launch(mode: str, gpus: int, flags: list[str]) -> dict[str, Any]:
    """Each launch gets new processes, so that none inherits another's memory or warm caches."""
    if mode == "ddp":  # torch.distributed.run is torchrun
        words = ["-m", "torch.distributed.run", "--standalone", f"--nproc_per_node={gpus}", measure.__file__]
    else:
        words = [measure.__file__, f"--data_parallel={gpus}"]
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        status = subprocess.run([sys.executable, *words, *flags, f"--result={result}"]).returncode
        return {"mode": mode, "gpus": gpus, "failed": True} if status else json.loads(result.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, parents=[measure.workload_flags()])
    parser.add_argument("--gpus", type=measure.positive, nargs="+", help="the GPU counts to try (default: 1 to all)")
    parser.add_argument("--out", type=Path, default=Path("out"), help="a folder for the results")
    args = parser.parse_args()
    measure.require_gpus(args)
    visible = torch.cuda.device_count()
    counts = sorted({1, *(args.gpus or range(1, visible + 1))})  # one GPU is the baseline for the efficiency
    if counts[-1] > visible:
        parser.error(f"--gpus asks for {counts[-1]}, but torch sees {visible}")

    settings = {name: value for name, value in vars(args).items() if name not in ("gpus", "out") and value}
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in settings.items()]
    plan = [("single", 1), *((mode, count) for count in counts[1:] for mode in ("dp", "ddp"))]
    runs = [launch(mode, count, flags) for mode, count in plan]

    if args.dry_run:
        print("Dry run: nothing was measured.")
    else:
        names = [torch.cuda.get_device_name(gpu) for gpu in range(counts[-1])]
        record = {"gpus": names, "torch": torch.__version__, "settings": settings, "runs": runs}
        results.write(record, args.out)
        print(f"\n{results.table(record)}\nWritten to {args.out}")
    if failed := [f"{run['mode']} on {run['gpus']}" for run in runs if run.get("failed")]:
        raise SystemExit(f"Failed: {', '.join(failed)}. The errors are above; if memory ran out, lower --batch_size.")


if __name__ == "__main__":
    main()
