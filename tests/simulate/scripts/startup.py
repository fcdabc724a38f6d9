"""When CUDA starts, and what that settles. Each check has a fork of its own, in which it has not started yet."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import torch
import torch.distributed as dist
from checks import placement, raises, run


def in_a_fork(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def use_a_gpu():
    return placement(torch.ones(1).cuda())


def set_before_cuda_starts():
    assert torch.cuda.device_count() == 4
    torch.manual_seed(0)
    os.environ["CUDA_VISIBLE_DEVICES"] = "3,1"
    assert torch.cuda.device_count() == 2 and torch.cuda.get_device_properties(0).pci_bus_id == 3
    with raises("invalid device ordinal"):
        torch.cuda.set_device(2)


def set_after_cuda_starts():
    assert torch.cuda.is_available()
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    assert use_a_gpu() == 0 and torch.cuda.device_count() == 4


def none_visible():
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    assert not torch.cuda.is_available() and not torch.accelerator.is_available()
    assert torch.nn.DataParallel(torch.nn.Linear(1, 1)).device_ids == []
    with raises("No CUDA GPUs are available"):
        use_a_gpu()
    with raises("no GPUs found"):
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)


def fork_after_cuda_starts():
    torch.cuda.device_count()
    assert in_a_fork(use_a_gpu) == 0
    torch.cuda.is_available()
    with raises("Cannot re-initialize CUDA in forked subprocess"):
        in_a_fork(use_a_gpu)


def nccl_without_using_a_gpu():
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    with raises("No backend type associated with device type cpu"):
        dist.all_reduce(torch.ones(1))


def check_nccl_refuses_a_cpu_tensor():
    in_a_fork(nccl_without_using_a_gpu)


def check_visible_devices_set_before_cuda_starts():
    in_a_fork(set_before_cuda_starts)


def check_visible_devices_set_after_cuda_starts():
    in_a_fork(set_after_cuda_starts)


def check_no_visible_devices():
    in_a_fork(none_visible)


def check_fork_after_cuda_starts():
    in_a_fork(fork_after_cuda_starts)


def worker(rank, path):
    os.environ["CUDA_VISIBLE_DEVICES"] = str(rank)
    torch.cuda.set_device(0)  # one index, but two physical GPUs
    dist.init_process_group(init_method=f"file://{path}", rank=rank, world_size=2)
    value = torch.ones(1).cuda()
    dist.all_reduce(value)
    assert value.item() == 2 and dist.get_backend() == "nccl"
    dist.destroy_process_group()


def check_spawn_with_one_visible_gpu_for_each_rank():
    torch.multiprocessing.spawn(worker, args=(os.path.abspath("store"),), nprocs=2)


if __name__ == "__main__":
    run(globals())
