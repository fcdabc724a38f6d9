"""An Accelerator loop that saves and restores its state, under whatever the launcher sets up."""

import json

import torch
from accelerate import Accelerator
from checks import places
from transformers import GPT2Config, GPT2LMHeadModel

accelerator = Accelerator()
torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_embd=16, n_layer=2, n_head=2, n_positions=16))
loader = torch.utils.data.DataLoader(torch.randint(50, (4, 8)).repeat(4, 1), batch_size=2)
model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=0.01), loader)
losses = []
for batch in loader:
    loss = model(batch, labels=batch).loss
    accelerator.backward(loss)
    accelerator.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    losses.append(accelerator.gather(loss).mean().item())
accelerator.save_state("state")
accelerator.wait_for_everyone()
accelerator.load_state("state")
gpus = accelerator.gather_for_metrics(list(places(model)), use_gather_object=True)
accelerator.print("RESULT", json.dumps({"type": accelerator.distributed_type.value, "gpus": gpus, "losses": losses}))
