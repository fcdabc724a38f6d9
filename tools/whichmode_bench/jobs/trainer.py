"""The shortest Trainer launch, so that start-up weighs as much as it ever will."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

data = [{"input_ids": row, "labels": row} for row in torch.randint(50, (8, 8))]
model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2))
Trainer(model, TrainingArguments("out", max_steps=1, save_strategy="no"), train_dataset=data).train()
