"""Start train.py once per visible GPU with mp.spawn, doing by hand what torchrun does."""

import os
import socket

import torch
import torch.multiprocessing as mp
import train


# The new processes import this file to find the function, so it must be at the top level.
def worker(rank: int, world_size: int) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world_size))
    train.main()


# They must not run this part again.
if __name__ == "__main__":
    train.parse_args()  # report a bad flag once, not once per process
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))  # port 0 asks for any free one
        os.environ["MASTER_ADDR"] = "127.0.0.1"
        os.environ["MASTER_PORT"] = str(unused.getsockname()[1])
    world_size = max(1, torch.cuda.device_count())
    mp.spawn(worker, args=(world_size,), nprocs=world_size)
