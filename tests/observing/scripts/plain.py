"""A plain torch job whose habits are switched on by the words on its command line."""

import contextlib
import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, Subset, TensorDataset


class Stream(IterableDataset):
    def __init__(self, data, rank, world):
        self.data, self.rank, self.world = data, rank, world

    def __iter__(self):
        return (self.data[index] for index in range(self.rank, len(self.data), self.world))


def make_loader(habits, rank, world):
    data = TensorDataset(torch.randn(96, 6), torch.randn(96, 1))
    options = {"batch_size": 4, "num_workers": 2 if "workers" in habits else 0}
    if "stream" in habits:
        return DataLoader(Stream(data, rank, world), **options)
    if "subset" in habits:
        data = Subset(data, range(rank, len(data), world))
    if "rank-seed" in habits:
        return DataLoader(data, shuffle=True, generator=torch.Generator().manual_seed(rank), **options)
    if "no-sampler" in habits:
        return DataLoader(data, **options)
    return DataLoader(data, sampler=DistributedSampler(data, world, rank, shuffle="in-order" not in habits), **options)


def average_gradients(model, habits, world):
    gradients = [parameter.grad for parameter in model.parameters()]
    if "by-hand" in habits:
        for gradient in gradients:
            dist.all_reduce(gradient)
            gradient /= world
    if "flattened" in habits:
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        dist.all_reduce(flat)
        for gradient, part in zip(gradients, flat.split([each.numel() for each in gradients]), strict=True):
            gradient.copy_(part.view_as(gradient) / world)


def train(rank, world, habits):
    if world > 1 and "no-group" not in habits and not dist.is_initialized():
        dist.init_process_group("gloo", rank=rank, world_size=world)
    torch.manual_seed(0)
    device = torch.device("cuda", rank) if "cuda" in habits else torch.device("cpu")
    bare = model = nn.Sequential(nn.Linear(6, 8), nn.Dropout(0.1), nn.Linear(8, 1)).to(device)
    loader = make_loader(habits, rank, world)
    if "ddp" in habits:
        model = nn.parallel.DistributedDataParallel(bare)
    if "dp" in habits:
        model = nn.DataParallel(bare)
    rate = 0.01 * (1 + rank if "own-rate" in habits else 1)
    optimizers = [torch.optim.SGD(model.parameters(), lr=rate)]
    if "two-optimizers" in habits:
        optimizers = [torch.optim.SGD(bare[index].parameters(), lr=rate) for index in (0, 2)]
    if "unused-optimizer" in habits:
        optimizers.insert(0, torch.optim.Adam(nn.Linear(2, 2).parameters()))
    if "zero" in habits:
        from torch.distributed.optim import ZeroRedundancyOptimizer

        optimizers = [ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=rate)]
    every = 3 if "accumulate" in habits else 1
    for epoch in range(2):
        if hasattr(loader.sampler, "set_epoch") and "no-set-epoch" not in habits:
            loader.sampler.set_epoch(epoch)
        for step, (inputs, targets) in enumerate(loader):
            if "evaluate" in habits:
                with torch.no_grad():
                    model(inputs)
                continue
            updates = (step if "update-at-zero" in habits else step + 1) % every == 0
            quiet = "ddp" in habits and ("never-sync" in habits or not updates)
            with model.no_sync() if quiet else contextlib.nullcontext():
                outputs = (bare if "bypass" in habits else model)(inputs.to(device))
                loss = nn.functional.mse_loss(outputs, targets.to(device))
                loss.backward()
            if "log-loss" in habits:
                dist.all_reduce(loss.detach().clone())
            if updates:
                average_gradients(model, habits, world)
                for optimizer in [] if "no-optimizer" in habits else optimizers:
                    optimizer.step()
                for parameter in model.parameters() if "no-optimizer" in habits else []:
                    parameter.data -= rate * parameter.grad
                model.zero_grad()
            if rank == 0 and "print" in habits:
                print(loss.item().hex())


if __name__ == "__main__":
    train(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)), set(sys.argv[1:]))
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()
