"""BROKEN: sharded_once.py with the sampler left over from a plain DDP script."""

# whichmode: ignore-file[data-sharded-twice]

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

accelerator = Accelerator()
torch.manual_seed(0)
features = torch.randn(128, 8)
dataset = TensorDataset(features, features[:, :4].argmax(dim=1))
loader = DataLoader(dataset, batch_size=8, sampler=DistributedSampler(dataset))  # WRONG: prepare shards it again.

model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
accelerator.print(f"{accelerator.distributed_type}, with a global batch of {8 * accelerator.num_processes}")

for inputs, labels in loader:
    loss = nn.functional.cross_entropy(model(inputs), labels)
    accelerator.backward(loss)
    optimizer.step()
    optimizer.zero_grad()
accelerator.print(f"one epoch: {len(loader)} updates, loss {loss.item():.3f}")
accelerator.end_training()
