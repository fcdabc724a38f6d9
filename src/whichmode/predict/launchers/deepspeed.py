"""The `deepspeed` launcher: one process for each GPU that its filters leave."""

from __future__ import annotations

import posixpath
import re

from whichmode.launch import count
from whichmode.predict import gpus
from whichmode.predict.devices import VISIBLE
from whichmode.predict.job import Job, Notes, Start
from whichmode.predict.launchers.usage import REJECTED, note_usage, number
from whichmode.predict.options import Grammar, is_true, names, read_options
from whichmode.predict.shell.values import is_known, whole

GRAMMAR = Grammar(
    valued=names(
        """hostfile include exclude num_nodes num_gpus num_accelerators master_port master_addr node_rank launcher
        launcher_args enable_each_rank_log autotuning bind_core_list ssh_port venv_script log_level min_elastic_nodes
        max_elastic_nodes"""
    ),
    switches=names(
        """help module no_python no_local_rank no_ssh no_ssh_check force_multi save_pid bind_cores_to_rank quiet
        elastic_training"""
    ),
    short={"-h": "help", "-H": "hostfile", "-i": "include", "-e": "exclude", "-q": "quiet"},
)
_HOST = re.compile(r"^[ \t]*([^\s#]+)[ \t]+slots=([0-9]{1,3})\b", re.MULTILINE)
Pool = dict[str, list[int]]  # the GPU indices on each host


def start(job: Job, notes: Notes) -> Start:
    options = read_options(job.command.words[1:], GRAMMAR)
    note_usage("deepspeed", options, GRAMMAR, job, notes)
    flags = dict(options.values)
    if "num_accelerators" in flags:
        flags["num_gpus"] = flags.pop("num_accelerators")
    started = Start(
        launcher="deepspeed",
        program=options.program,
        is_module="module" in flags,
        visible=None,
        per_node=None,
        sets_ranks=True,
        rank_argument=None if "no_local_rank" in flags or options.opaque else "--local_rank",
        cpu=is_true(job.command.env.get("ACCELERATE_USE_CPU")),
        given=frozenset(options.values),
    )
    filters = [name for name in ("include", "exclude") if name in flags]
    counts = [name for name in ("num_gpus", "num_nodes") if name in flags and whole(flags[name]) != -1]
    if filters and counts:
        notes.fail(
            REJECTED, f"deepspeed refuses --{counts[0]} together with --{filters[0]}", f"keep only --{filters[0]}"
        )
    elif options.opaque:
        started.nodes = None
    elif "hostfile" in flags:
        _on_hosts(flags, started, job, notes)
    else:
        _on_this_machine(flags, started, job, notes)
    return started


def _on_this_machine(flags: dict[str, str], started: Start, job: Job, notes: Notes) -> None:
    devices, present = job.command.env.get(VISIBLE), gpus.installed(job)
    overriding = next((name for name in ("num_gpus", "include", "exclude") if name in flags), None)
    started.visible = present if overriding and devices else gpus.visible(job, notes)
    if (whole(flags.get("num_nodes")) or 1) > 1:
        started.nodes = whole(flags["num_nodes"])
        notes.assume("deepspeed finds the other nodes in /job/hostfile; without one it refuses --num_nodes")
    else:
        notes.assume("there is no /job/hostfile, which would take deepspeed to other nodes")
    if "num_gpus" in flags and whole(flags["num_gpus"]) != -1:
        started.per_node = number("--num_gpus", flags["num_gpus"], notes)
        notes.because(f"deepspeed --num_gpus {flags['num_gpus']} starts that many processes, from GPU 0 up")
    elif overriding in ("include", "exclude"):
        pool = _filtered({"localhost": list(range(present))} if present else {}, flags)
        started.per_node = len(pool["localhost"]) if pool and "localhost" in pool else None
        notes.because(f"deepspeed starts one process for each GPU that --{overriding} {flags[overriding]} leaves")
        if pool and present and max(pool.get("localhost") or [0]) >= present:
            notes.fail(REJECTED, f"--include {flags['include']} names a GPU past this machine's {present}", "list 0 up")
        started.visible = started.per_node
    else:
        started.per_node = started.visible or None
        notes.because("deepspeed starts one process for each visible GPU")
    if overriding and devices and is_known(devices):
        taken = ",".join(map(str, range(min(started.per_node or 0, 64))))
        if devices == (taken if overriding == "num_gpus" else flags[overriding].partition(":")[2]):
            started.visible = started.per_node  # both name the same GPUs, so no harm is done
        elif overriding != "num_gpus" or started.per_node:
            instead = f"takes GPUs {taken}" if overriding == "num_gpus" else "follows that flag"
            notes.warn(
                "visible-devices-ignored",
                f"with --{overriding}, deepspeed ignores {VISIBLE}={devices} and {instead}",
                f"drop --{overriding}, or choose the GPUs with --include localhost:{devices} alone",
            )


def _on_hosts(flags: dict[str, str], started: Start, job: Job, notes: Notes) -> None:
    path = flags["hostfile"]
    text = job.machine.read(posixpath.join(job.command.folder, path)) if is_known(path) else None
    pool = _filtered({host: list(range(int(slots))) for host, slots in _HOST.findall(text or "")}, flags)
    started.visible = gpus.installed(job)
    started.nodes, started.per_node = whole(flags.get("num_nodes")), whole(flags.get("num_gpus"))
    if not pool:
        notes.because(f"the hostfile {path}, which lists the nodes, cannot be read from here")
        return
    sizes = [len(slots) for slots in pool.values() if slots][: started.nodes]
    started.nodes = len(sizes)
    if started.per_node is None and len(set(sizes)) == 1:
        started.per_node = sizes[0]
    if "include" in flags or "exclude" in flags:
        started.visible = started.per_node
    notes.because(f"deepspeed starts one process for each slot that it takes of {count(len(sizes), 'host')} in {path}")


def _filtered(pool: Pool, flags: dict[str, str]) -> Pool | None:
    """Apply `--include` or `--exclude`, written as `host:0,1@other`."""
    text = flags.get("include", flags.get("exclude"))
    if text is None:
        return pool
    named: Pool = {}
    for entry in text.split("@"):
        host, colon, slots = entry.partition(":")
        indices = [whole(slot) for slot in slots.split(",")] if colon else pool.get(host, [None])
        if None in indices:
            return None
        named[host] = [index for index in indices if index is not None]
    if "include" in flags:
        return named
    return {host: [slot for slot in slots if slot not in named.get(host, ())] for host, slots in pool.items()}
