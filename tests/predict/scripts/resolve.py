"""What the installed launchers make of each case on standard input, with only GPUs and process creation replaced."""

import base64
import contextlib
import io
import json
import logging
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
from accelerate import PartialState
from accelerate.commands import launch as accelerate_launch
from accelerate.commands.config import config_args
from accelerate.commands.utils import CustomArgumentParser
from deepspeed.launcher import runner as deepspeed_runner
from torch.distributed import launch as legacy_launch
from torch.distributed import run as torchrun

CONFIG = Path("default_config.yaml")
ACCELERATE = CustomArgumentParser()
accelerate_launch.launch_command_parser(ACCELERATE.add_subparsers())
installed = 0


class Started(BaseException):
    """Raised in place of starting processes, with their number on each node, the nodes and their environment."""


def device_count():
    listed = torch.cuda._parse_visible_devices()
    return next((place for place, index in enumerate(listed) if index >= installed), len(listed))


def elastic_launch(config, entrypoint):
    if config.rdzv_endpoint.startswith("None:"):
        raise OSError("the host None does not resolve")
    raise Started(config.nproc_per_node, config.max_nodes, {**os.environ, "LOCAL_RANK": "0"})


def run_deepspeed(command, env, quiet):
    os.environ.update(env)
    deepspeed_runner.main(command[1:])


def simple_launcher(arguments):
    raise Started(1, arguments.num_machines, accelerate_launch.prepare_simple_launcher_cmd_env(arguments)[1])


def deepspeed_popen(command, env):
    (slots,) = json.loads(base64.urlsafe_b64decode(command[4].partition("=")[2])).values()
    raise Started(len(slots), 1, {**env, "LOCAL_RANK": "0", "CUDA_VISIBLE_DEVICES": ",".join(map(str, slots))})


def launch(words):
    match words:
        case ["accelerate", *rest]:
            accelerate_launch.launch_command(ACCELERATE.parse_args(rest))
        case ["torchrun", *rest]:
            torchrun.run(torchrun.parse_args(rest))
        case ["python", "-m", "torch.distributed.launch", *rest]:
            legacy_launch.launch(legacy_launch.parse_args(rest))
        case ["deepspeed", *rest]:
            deepspeed_runner.main(rest)


def resolve(case):
    global installed
    installed = case["gpus"]
    CONFIG.unlink(missing_ok=True)
    if case["config"]:
        CONFIG.write_text(case["config"])
    try:
        with patch.dict(os.environ, case["env"]):
            launch(case["words"])
    except Started as started:
        per_node, nodes, env = started.args
    except (Exception, SystemExit) as error:
        return {"refused": repr(error)}
    with patch.dict(os.environ, env, clear=True):
        cpu = env.get("ACCELERATE_USE_CPU", "").lower() == "true"
        joined = PartialState._prepare_backend(None, cpu)[1].value
        engine = next((name for name in ("deepspeed", "fsdp") if f"ACCELERATE_USE_{name.upper()}" in env), None)
        visible = 0 if cpu else device_count()
    return {"per_node": per_node, "nodes": nodes, "joined": joined, "engine": engine, "visible": visible}


def main():
    logging.disable(logging.CRITICAL)
    torch.cuda.device_count = torch.accelerator.device_count = device_count
    torch.cuda.is_available = torch.accelerator.is_available = lambda: device_count() > 0
    torch.accelerator.current_accelerator = lambda check_available=False: (
        None if check_available and not device_count() else torch.device("cuda")
    )
    torchrun.elastic_launch = elastic_launch
    accelerate_launch._run_subprocess = run_deepspeed
    accelerate_launch.simple_launcher = simple_launcher
    accelerate_launch.check_cuda_p2p_ib_support = lambda: True
    accelerate_launch.default_config_file = config_args.default_config_file = str(CONFIG)
    sys.modules["accelerate.utils.launch"].is_port_in_use = lambda port: False
    deepspeed_runner.subprocess = SimpleNamespace(Popen=deepspeed_popen)
    deepspeed_runner.get_accelerator = lambda: SimpleNamespace(
        device_count=device_count, visible_devices_envs=lambda: ["CUDA_VISIBLE_DEVICES"]
    )
    cases = json.load(sys.stdin)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        resolved = [resolve(case) for case in cases]
    parsers = {
        "accelerate": accelerate_launch.launch_command_parser(),
        "torchrun": torchrun.get_args_parser(),
    }
    with patch("argparse.ArgumentParser.parse_args", lambda self, args: self):
        parsers["deepspeed"] = deepspeed_runner.parse_args()
    options = {
        name: {flag: action.nargs != 0 for flag, action in parser._option_string_actions.items()}
        for name, parser in parsers.items()
    }
    Path("resolved.json").write_text(json.dumps({"cases": resolved, "options": options}))


main()
