"""How a launcher, srun and an allocation add up across nodes, and the ways in which they do not."""

from __future__ import annotations

import re

from whichmode.launch import count
from whichmode.predict.job import Job, Notes, Rendezvous, Start, Tasks
from whichmode.predict.shell.values import OWN_HOST, is_early, is_known, shown, whole
from whichmode.report import Mode

_LOOPBACK = re.compile(r"(?:\w+://)?(?:localhost|127(?:\.[0-9]+){3}|0\.0\.0\.0|\[::1\]|::1)(?::.*)?")
_HEAD_NODE = 'use the first node: $(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)'
_IN_TASK = "let each task expand it: srun bash -c '... {} $SLURM_NODEID ...', in single quotes"


def layout(job: Job, start: Start, notes: Notes) -> tuple[int | None, int | None]:
    """The nodes of the whole job, and the processes on each."""
    tasks = job.tasks
    if job.allocation and job.allocation.gpus_per_node is None and not (tasks and tasks.gpus_per_node):
        notes.assume("the job gets every GPU of its nodes, although it asks Slurm for none")
    if tasks is None:
        _without_starter(job, start, notes)
        return start.nodes, start.per_node
    if tasks.nodes and tasks.per_node:
        notes.because(f"{tasks.starter} starts {count(tasks.per_node, 'task')} on {_each_of(tasks.nodes)}")
    if not start.sets_ranks:
        _bare_tasks(job, start, tasks, notes)
        if tasks.total and (tasks.nodes is None or tasks.total % tasks.nodes):
            start.visible = 0 if start.visible == 0 else None  # the spread over nodes is not known
            return 1, tasks.total
        return tasks.nodes, tasks.per_node
    return _launcher_in_tasks(job, start, tasks, notes)


def _each_of(nodes: int) -> str:
    return "one node" if nodes == 1 else f"each of {nodes} nodes"


def _name(start: Start) -> str:
    return "accelerate launch" if start.launcher == "accelerate" else start.launcher


def _is_loopback(address: str | None) -> bool:
    return address is None or OWN_HOST in address or bool(_LOOPBACK.fullmatch(address))


def _without_starter(job: Job, start: Start, notes: Notes) -> None:
    meeting, granted = start.rendezvous, job.allocation.nodes if job.allocation else None
    several = (start.nodes or 1) > 1
    if job.allocation and not job.accompanied:
        if several and meeting and granted != 1:
            notes.fail(
                "launcher-on-one-node",
                f"without srun, {_name(start)} runs on the first node only and waits for "
                f"{count((start.nodes or 2) - 1, 'other node')} for ever",
                "start it with srun, one task on each node; for its node rank, " + _IN_TASK.format(meeting.rank_flag),
            )
        elif several and meeting:
            _note_node_count(start, meeting, 1, notes)
        elif granted and granted > 1 and start.nodes == 1 and (start.sets_ranks or start.launcher == "accelerate"):
            notes.warn(
                "launcher-on-one-node",
                f"without srun, {_name(start)} runs on the first node only, and {granted - 1} of {granted} stay idle",
                f"start it with srun, one task on each node, and tell it that there are {granted} nodes",
            )
    elif several and meeting:
        notes.assume(f"the same launch runs on all {start.nodes} nodes" + (", each with its own rank" * meeting.static))
        rank = whole(meeting.rank or 0)
        if meeting.static and rank is not None and rank >= (start.nodes or 0):
            message = f"{meeting.rank_flag} {rank} is past the last of {start.nodes} nodes, which count from 0"
            notes.fail("node-count-mismatch", message, f"number the nodes 0 to {(start.nodes or 1) - 1}")
        if _is_loopback(meeting.address) and not job.accompanied:
            sure = (meeting.static and bool(rank)) or meeting.address_flag == "--standalone"
            # Documentation often shows the first node only, or several launchers on one machine.
            if job.machine.gpus is not None or meeting.address_flag == "--standalone":
                _note_loopback(meeting.address_flag, meeting.address, "use the first node's address", notes, sure)


def _note_loopback(flag: str, address: str | None, fix: str, notes: Notes, sure: bool = True) -> None:
    if flag == "--standalone":
        setting, fix = "--standalone sets the master address to localhost", "drop it, and give --rdzv_endpoint"
    elif address is None:
        setting = f"without {flag} the master address is localhost"
    else:
        setting = f"{flag} is {address}" + ("" if OWN_HOST in address else ", a loopback address")
    (notes.fail if sure else notes.warn)(
        "loopback-master-address", f"{setting}, so each node looks for rank 0 on itself and they never meet", fix
    )


def _note_node_count(start: Start, meeting: Rendezvous, running: int, notes: Notes) -> None:
    effect = "waits for nodes that never come" if running < (start.nodes or 0) else "has no place for the rest"
    notes.fail(
        "node-count-mismatch",
        f"{_name(start)} runs on {count(running, 'node')} but has {meeting.nodes_flag} {start.nodes}, so it {effect}",
        f"make them equal, for instance with {meeting.nodes_flag} $SLURM_NNODES",
    )


def _bare_tasks(job: Job, start: Start, tasks: Tasks, notes: Notes) -> None:
    """srun or mpirun starts the ranks itself."""
    env = job.command.env
    if (tasks.total or 1) == 1:
        return
    early = [name for name in ("RANK", "LOCAL_RANK", "NODE_RANK") if is_early(env.get(name, ""))]
    early += [
        before
        for before, each in zip(["", *start.arguments], start.arguments, strict=False)
        if is_early(each) and "rank" in (before + each).lower()
    ]
    if early:
        notes.warn(
            "rank-expanded-early",
            f"{shown(early[0])} takes its value in the batch script, before {tasks.starter} starts the tasks, so it "
            "is 0 in all of them",
            "set it inside the task: srun bash -c 'RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID python ...'",
        )
        notes.decide(Mode.UNKNOWN)
    if (tasks.nodes or 1) > 1 and "MASTER_ADDR" in env and _is_loopback(env["MASTER_ADDR"]):
        _note_loopback("MASTER_ADDR", env["MASTER_ADDR"], _HEAD_NODE, notes)


def _launcher_in_tasks(job: Job, start: Start, tasks: Tasks, notes: Notes) -> tuple[int | None, int | None]:
    meeting, launchers = start.rendezvous, tasks.total
    if meeting is None and start.launcher == "python":  # RANK and WORLD_SIZE are set by hand
        _bare_tasks(job, start, tasks, notes)
        return tasks.nodes, tasks.per_node
    # One launcher of one process for each GPU is unusual, but sound when they are told their true number.
    as_nodes = start.nodes == launchers and (start.per_node == 1 or tasks.gpus_per_task is not None)
    if (tasks.per_node or 1) > 1 and not as_nodes:
        notes.warn(
            "launcher-per-gpu",
            f"{tasks.starter} starts {tasks.per_node} copies of {_name(start)} on each node, and each of them starts "
            f"{count(start.per_node, 'process') if start.per_node else 'its own processes'}",
            "run one launcher per node: " + ("--ntasks-per-node=1" if tasks.starter == "srun" else "-npernode 1"),
            severity="error",
        )
        clashes = meeting is not None and meeting.static and ((start.nodes or 1) > 1 or start.launcher == "accelerate")
        notes.decide(Mode.FAILS if clashes and (start.nodes or 1) > 1 else Mode.UNKNOWN)
        return None, None
    if meeting is None or launchers is None or start.nodes is None:
        return start.nodes, start.per_node
    if start.nodes == 1 and launchers > 1:
        notes.warn(
            "unsynchronised-copies",
            f"{_name(start)} is told of one node, so the {launchers} nodes run separate jobs that never meet",
            f"pass {meeting.nodes_flag} {launchers}, and the first node's address",
        )
        notes.decide(Mode.COPIES)
        return launchers, start.per_node
    if start.nodes != launchers and not (job.accompanied and launchers < start.nodes):
        _note_node_count(start, meeting, launchers, notes)
    if launchers > 1 and meeting.static:
        _note_node_rank(meeting, launchers, notes)
    if (tasks.nodes or 1) > 1 and _is_loopback(meeting.address):
        _note_loopback(meeting.address_flag, meeting.address, _HEAD_NODE, notes)
    return start.nodes, start.per_node


def _note_node_rank(meeting: Rendezvous, launchers: int, notes: Notes) -> None:
    flag, rank, fix = meeting.rank_flag, meeting.rank, _IN_TASK.format(meeting.rank_flag)
    if rank is not None and is_early(rank):
        message = f"{flag} {rank} is expanded in the batch script, before srun, so every node gets the same rank, 0"
        notes.fail("rank-expanded-early", message, fix)
    elif rank is not None and is_known(rank) and rank.startswith("$"):
        message = f"{flag} gets the text {rank}: srun starts no shell, so nothing expands it"
        notes.fail("rank-expanded-early", message, fix)
    elif rank is None or whole(rank) is not None:
        setting = f"without {flag}" if rank is None else f"with {flag} {rank}"
        notes.fail(
            "duplicate-ranks",
            f"{setting} all {launchers} nodes take the same rank, {rank or 0}, and wait for the others",
            f"use one srun, take the rank from SLURM_NODEID, and {fix}",
        )
