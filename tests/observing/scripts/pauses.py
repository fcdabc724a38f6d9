"""Trains, and stops at the places that its command line names until the test creates a file of that name."""

import ctypes
import os
import sys
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

RANK = int(os.environ.get("RANK", 0))


def pause(name):
    if name in sys.argv:
        print(f"paused at {name} in {os.getpid()}", flush=True)
    while name in sys.argv and not os.path.exists(name):
        time.sleep(0.05)


class Samples(Dataset):
    def __len__(self):
        return 32 if "uneven" in sys.argv and RANK == 0 else 40

    def __getitem__(self, index):
        if index == 36:
            pause("loader")
        return torch.full((3,), float(index + RANK))


def main():
    model = torch.nn.Linear(3, 1)
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    for step, batch in enumerate(DataLoader(Samples(), batch_size=4, num_workers=int("loader" in sys.argv))):
        optimizer.zero_grad()
        model(batch).mean().backward()
        optimizer.step()
        if step == 5 and RANK == 0:
            pause("middle")
            if "reduce-on-one" in sys.argv:
                dist.barrier()
        if step == 6 and "gil" in sys.argv:
            ctypes.PyDLL(None).system(b"until [ -e gil ]; do sleep 0.1; done")
    if dist.is_initialized():
        dist.barrier()


try:
    main()
    print("trained", flush=True)
finally:
    open(f"saved-{RANK}", "w").close()
