"""Finds the launches in shell text, behind wrappers, inner shells, sbatch, srun and mpirun."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass, field, replace

from whichmode.predict import limits
from whichmode.predict.devices import VISIBLE
from whichmode.predict.job import Job, Tasks
from whichmode.predict.launchers import mpirun, python, slurm
from whichmode.predict.options import names
from whichmode.predict.records import Machine
from whichmode.predict.shell import syntax
from whichmode.predict.shell.command import Command, Slip
from whichmode.predict.shell.expand import Budget, Variables
from whichmode.predict.shell.values import RESERVED, Word, is_known, shown, symbol, whole
from whichmode.predict.shell.walk import Frame, Shell

_SHELLS = names("bash sh zsh dash")
_CONTAINERS = names("docker podman singularity apptainer enroot")
_REMOTE = names("ssh pdsh clush blaunch")
_WRAPPERS = _CONTAINERS | names(
    """env nohup time exec command sudo nice ionice timeout stdbuf setsid taskset numactl unbuffer xvfb-run nsys uv
    poetry pdm pipenv pixi hatch conda mamba micromamba whichmode salloc"""
)
_NEEDS_RUN = names("uv poetry pdm pipenv pixi hatch conda mamba micromamba whichmode")
_NAMING_OPTIONS = names("--python -p --with -n --name --extra --group -J --job-name -o --output -e --error --prolog")
_LAUNCHERS = {
    "torchrun": "torchrun",
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torch.distributed.launch",
    "accelerate": "accelerate",
    "accelerate-launch": "accelerate-launch",
    "accelerate.commands.launch": "accelerate-launch",
    "accelerate.commands.accelerate_cli": "accelerate",
    "deepspeed": "deepspeed",
    "deepspeed.launcher.runner": "deepspeed",
}
_MPI = names("mpirun mpiexec mpiexec.hydra mpirun.openmpi mpirun.mpich")
_STARTERS = {*_LAUNCHERS, *_SHELLS, *_WRAPPERS, *_MPI, "srun", "sbatch"}
_SCRIPT_ENDINGS = (".sh", ".bash", ".sbatch", ".slurm")
_SBATCH_SWITCHES = names("--wait -W --parsable --exclusive --requeue --no-requeue --hold -H --quiet -Q -v --test-only")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


@dataclass(frozen=True)
class _Context:
    machine: Machine
    allocation: Tasks | None = None
    tasks: Tasks | None = None
    watched: bool = False
    outer: Command | None = None  # the command that started this shell


@dataclass
class Found:
    jobs: list[Job] = field(default_factory=list)
    unread: list[Command] = field(default_factory=list)  # they run a shell script that is not there
    error_line: int | None = None


def find_jobs(text: str, machine: Machine, path: str | None, first_line: int) -> Found:
    finder = _Finder()
    text = RESERVED.sub("\ufffd", text)
    source = syntax.parse(text)
    context, env = _Context(machine), dict(machine.env)
    if (options := slurm.directives(text)) is not None:
        context, env = _submitted(options, context, env)
    finder.shell(env, context).walk(Frame(source, path, first_line))
    jobs = finder.found.jobs
    overlapping = finder.reaches_other_hosts or any(
        job.command.background and (job.command.repeated or len(jobs) > 1) for job in jobs
    )
    row = syntax.first_error_row(source)
    return Found(
        [replace(job, accompanied=overlapping) for job in jobs],
        finder.found.unread,
        None if row is None else first_line + row,
    )


def _submitted(options: dict[str, str], context: _Context, env: dict[str, str]) -> tuple[_Context, dict[str, str]]:
    granted = slurm.allocation(options)
    env = {name: value for name, value in env.items() if name != VISIBLE} | slurm.batch_variables(granted)
    if granted.gpus_per_node:
        env[VISIBLE] = ",".join(map(str, range(min(granted.gpus_per_node, 256))))
    return replace(context, allocation=granted, tasks=None), env


def _inner_start(values: list[str]) -> int | None:
    """Where the wrapped command begins. Wrappers have too many options to list, so look for the command itself."""
    for index, value in enumerate(values[1:], 1):
        if values[index - 1] in _NAMING_OPTIONS or value.startswith("-") or _ASSIGNMENT.match(value):
            continue
        name = value.rpartition("/")[2]
        is_subcommand = index == 1 and name == "exec"
        if not is_subcommand and (
            name in _STARTERS or python.is_interpreter(name) or name.endswith((".py", *_SCRIPT_ENDINGS))
        ):
            return index
    return None


class _Finder:
    def __init__(self) -> None:
        self.found = Found()
        self.budget = Budget()
        self.reaches_other_hosts = False

    def shell(self, env: dict[str, str], context: _Context, folder: str = "") -> Shell:
        granted = context.allocation.gpus_per_node if context.allocation else None
        return Shell(
            Variables(dict(env), dict(env)),
            run=lambda command: self.command(self._inherit(command, context.outer), context),
            read=lambda path: self._read(path, context),
            budget=self.budget,
            gpus=granted or context.machine.gpus,
            per_task=context.tasks is not None,
            folder=folder,
        )

    @staticmethod
    def _inherit(command: Command, outer: Command | None) -> Command:
        if outer is None:
            return command
        return replace(
            command,
            background=command.background or outer.background,
            repeated=command.repeated or outer.repeated,
            unexported=command.unexported | outer.unexported,
            slips=outer.slips + command.slips,
            assumptions=outer.assumptions + command.assumptions,
        )

    def _read(self, path: str, context: _Context) -> str | None:
        text = context.machine.read(path) if context.machine.follows_scripts and is_known(path) else None
        return text and self.budget.spend(RESERVED.sub("\ufffd", text))

    def command(self, command: Command, context: _Context) -> None:
        with self.budget:
            name, values = command.name, command.values
            if name in _LAUNCHERS:
                self._launcher(command, context)
            elif python.is_interpreter(name):
                self._python(command, context)
            elif name.endswith(".py") and "/" in values[0]:
                self._python(replace(command, words=[Word.plain("python"), *command.words]), context)
            elif name in _SHELLS:
                self._inner_shell(command, context)
            elif name.endswith(_SCRIPT_ENDINGS):
                self._script(command, values, dict(command.env), context)
            elif name == "sbatch":
                self._sbatch(command, context)
            elif name in _REMOTE:
                self.reaches_other_hosts = True
            elif name in _STARTERS:
                self._wrapper(command, context)
            elif (re.fullmatch("[0-9,]+", name) and command.env.get(VISIBLE, "").endswith(",")) or (name.startswith(VISIBLE) and "=" in "".join(values[:2])):
                self._spaced_devices(command, context)

    def _spaced_devices(self, command: Command, context: _Context) -> None:
        if (index := _inner_start(command.values)) is not None:
            slip = Slip("spaced-assignment", command.place.line, command.name)
            self.command(replace(command, words=command.words[index:], slips=[*command.slips, slip]), context)

    def _add(self, command: Command, context: _Context) -> None:
        self.found.jobs.append(
            Job(
                command=command,
                machine=context.machine,
                allocation=context.allocation,
                tasks=context.tasks,
                watched=context.watched,
            )
        )
        limits.enforce(len(self.found.jobs), limits.LAUNCHES, "launches")

    def _launcher(self, command: Command, context: _Context) -> None:
        name, rest = _LAUNCHERS[command.name], command.words[1:]
        if name == "accelerate":
            if not rest or rest[0].value != "launch":
                return
            name, rest = "accelerate-launch", rest[1:]
        if (rest or command.slips) and not (rest and rest[0].value in ("-h", "--help", "--version")):
            self._add(replace(command, words=[Word.plain(name), *rest]), context)

    def _python(self, command: Command, context: _Context) -> None:
        found = python.invocation(command.words[1:])
        if found is None:
            if len(command.words) == 1 and command.slips:
                self._add(replace(command, words=[*command.words, Word(symbol("the next line"), "")]), context)
            return
        target = found.program[0].value
        if target in _LAUNCHERS if found.is_module else target.rpartition("/")[2] in _LAUNCHERS:
            self._launcher(replace(command, words=found.program), context)
        else:
            self._add(command, context)

    def _wrapper(self, command: Command, context: _Context) -> None:
        name, values = command.name, command.values
        index = _inner_start(values)
        if index is None or (name in _NEEDS_RUN and "run" not in values[:index]) or values[:2] == ["command", "-v"]:
            return
        own, words, env = values[1:index], command.words[index:], dict(command.env)
        assumptions = list(command.assumptions)
        if name == "srun":
            context = replace(context, tasks=slurm.step(slurm.read_options(own), context.allocation))
            env |= self._task_variables(context, env)
        elif name == "salloc":
            context, env = _submitted(slurm.read_options(own), context, env)
        elif name in _MPI:
            tasks, passed = mpirun.tasks(own, context.allocation)
            context, env = replace(context, tasks=tasks), env | passed | mpirun.TASK_VARIABLES
        elif name == "whichmode":
            simulated = whole(slurm.read_options(own).get("simulate-gpus"))
            machine = context.machine if simulated is None else replace(context.machine, gpus=simulated)
            context = replace(context, watched=True, machine=machine)
        else:
            for before, value in zip(values, own, strict=False):
                if _ASSIGNMENT.match(value):
                    env.update([value.partition("=")[::2]])
                elif name == "env" and before in ("-u", "--unset"):
                    env.pop(value, None)
            if name in _CONTAINERS:
                assumptions.append("the container sees the same GPUs, files and variables as this shell")
        if words[0].value.endswith(".py"):
            words = [Word.plain("python"), *words]
        self.command(replace(command, words=words, env=env, assumptions=assumptions), context)

    @staticmethod
    def _task_variables(context: _Context, env: dict[str, str]) -> dict[str, str]:
        assert context.tasks is not None
        variables = slurm.batch_variables(context.tasks) | slurm.TASK_VARIABLES
        if seen := context.tasks.gpus_per_task or (VISIBLE not in env and context.tasks.gpus_per_node):
            variables[VISIBLE] = ",".join(map(str, range(min(seen, 256))))
        return variables

    def _inner_shell(self, command: Command, context: _Context) -> None:
        values, index = command.values, 1
        while index < len(values) and values[index].startswith(("-", "+")):
            option, index = values[index], index + 1
            if not option.startswith("--") and "c" in option and index < len(values):
                self._text(values[index], command, values[index + 2 :], dict(command.env), context)
                return
            index += not option.startswith("--") and option.endswith("o")
        if index < len(values):
            self._script(command, values[index:], dict(command.env), context)
        elif command.stdin:
            self._text(command.stdin, command, [], dict(command.env), context)

    def _text(self, text: str, command: Command, arguments: list[str], env: dict[str, str], context: _Context) -> None:
        shell = self.shell(env, replace(context, outer=command), command.folder)
        shell.set_arguments(arguments)
        shell.walk(Frame(syntax.parse(self.budget.spend(text)), command.place.path, fixed=command.place))

    def _script(self, command: Command, values: list[str], env: dict[str, str], context: _Context) -> None:
        path = posixpath.normpath(posixpath.join(command.folder, values[0]))
        text = self._read(path, context)
        if text is None:
            if not context.watched:
                self.found.unread.append(replace(command, words=[Word.plain(command.name), Word.plain(shown(path))]))
            return
        shell = self.shell(env, replace(context, outer=command), command.folder)
        shell.set_arguments(values[1:])
        shell.walk(Frame(syntax.parse(text), path))

    def _sbatch(self, command: Command, context: _Context) -> None:
        values = command.values
        index = next((each for each in range(1, len(values)) if _is_batch_file(values, each)), len(values))
        options = slurm.read_options(values[1:index])
        inline = options.get("wrap") or (command.stdin if index == len(values) else None)
        if inline is None and index == len(values):
            return
        text = inline or self._read(posixpath.join(command.folder, values[index]), context) or ""
        context, env = _submitted((slurm.directives(text) or {}) | options, context, dict(command.env))
        env.update(each.partition("=")[::2] for each in options.get("export", "").split(",") if "=" in each)
        if inline:
            self._text(inline, command, [], env, context)
        else:
            self._script(command, values[index:], env, context)


def _is_batch_file(values: list[str], index: int) -> bool:
    before = values[index - 1]
    takes_value = before.startswith("-") and "=" not in before and (len(before) == 2 or before.startswith("--"))
    return not values[index].startswith("-") and (not takes_value or before in _SBATCH_SWITCHES)
