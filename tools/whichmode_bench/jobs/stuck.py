"""Makes one update and stops, in Python or in a call that holds the GIL."""

import ctypes
import sys
import time

import torch

model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters())
model(torch.ones(1, 2)).sum().backward()
optimizer.step()
print("stopping", file=sys.stderr, flush=True)
(ctypes.PyDLL(None) if sys.argv[1] == "gil" else time).sleep(20)
