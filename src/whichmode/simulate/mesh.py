"""Device meshes and FSDP. A mesh on "cuda" is built on the CPU, and what is laid on it counts as on this rank's GPU."""

from __future__ import annotations

import importlib
import os
from typing import Any

from .patching import Function, wrap
from .placements import Placements


def install(torch: Any, places: Placements) -> None:
    if not torch.distributed.is_available():
        return

    @wrap(torch.distributed.device_mesh.DeviceMesh, "__init__")
    def _(original: Function, mesh: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
        if device_type == "cuda":
            gpus, dist = places.gpus, torch.distributed
            if not dist.is_initialized():
                dist.init_process_group()
            if not gpus.initialised():  # as DeviceMesh does when the script has chosen no GPU
                gpus.select(int(os.environ.get("LOCAL_RANK", dist.get_rank() % max(gpus.count(), 1))))
            if places.mesh_gpu is None:
                _place_gathered_parameters(places)
            places.mesh_gpu = places.last_used = gpus.current()
            device_type = "cpu"
        original(mesh, device_type, *args, **kwargs)


def _place_gathered_parameters(places: Placements) -> None:
    """During a forward pass, FSDP2 swaps each shard for a plain parameter that holds the whole."""
    try:
        module = importlib.import_module("torch.distributed.fsdp._fully_shard._fsdp_param")
    except ImportError:  # before torch 2.6
        return

    @wrap(module.FSDPParam, "to_unsharded")
    def _(original: Function, parameter: Any) -> None:
        original(parameter)
        places.put(parameter._unsharded_param, places.mesh_gpu)
