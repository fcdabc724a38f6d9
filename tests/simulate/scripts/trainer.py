"""A tiny Trainer job: prints its losses, then evaluates, resumes from a checkpoint and tries mixed precision."""

import json
import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

folder, per_device, *precisions = sys.argv[1:]
tokens = torch.randint(50, (32, 8), generator=torch.Generator().manual_seed(0))
data = [{"input_ids": row, "labels": row} for row in tokens]


def make(**options):
    set_seed(0)
    config = GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=int(per_device),
        max_steps=4,
        learning_rate=0.01,
        logging_steps=1,
        save_steps=2,
        disable_tqdm=True,
        **options,
    )
    return Trainer(GPT2LMHeadModel(config), arguments, train_dataset=data, eval_dataset=data)


def losses(trainer, **options):
    trainer.train(**options)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


trainer = make()
result = {"losses": losses(trainer), "evaluation": trainer.evaluate()["eval_loss"], "device": str(trainer.model.device)}
result["wrapper"] = type(trainer.model_wrapped).__name__
trainer.accelerator.wait_for_everyone()
result["resumed"] = losses(make(), resume_from_checkpoint=f"{folder}/checkpoint-2")
for precision in precisions:
    trainer.accelerator.state._reset_state()
    result[precision] = losses(make(**{precision: True}))
if trainer.is_world_process_zero():
    print("RESULT", json.dumps(result))
