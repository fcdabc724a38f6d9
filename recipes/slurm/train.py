"""Train a language model with an Accelerator. It knows nothing of Slurm: the launcher tells it all it needs."""

import argparse
import socket

import torch
from accelerate import Accelerator
from task import add_arguments, load, next_token_loss
from torch.utils.data import DataLoader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    args = parser.parse_args()

    accelerator = Accelerator()
    rank, world_size = accelerator.process_index, accelerator.num_processes
    print(f"rank {rank} of {world_size}: {accelerator.device} on {socket.gethostname()}\n", end="", flush=True)
    accelerator.print(f"mode: DistributedType.{accelerator.distributed_type.name}")
    accelerator.print(f"global batch: {args.batch_size} x {world_size} = {args.batch_size * world_size}")

    torch.manual_seed(0)
    model, samples = load(args)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
    loader = DataLoader(samples, batch_size=args.batch_size, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

    for epoch in range(args.epochs):
        total = torch.zeros((), device=accelerator.device)
        for batch in loader:
            loss = next_token_loss(model(batch), batch)
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
            total += loss.detach()
        mean_loss = accelerator.reduce(total, "mean").item() / len(loader)
        accelerator.print(f"epoch {epoch}: loss {mean_loss:.4f}", flush=True)

    if args.save:
        accelerator.save(accelerator.get_state_dict(model), args.save)  # only the first process writes
    accelerator.end_training()


if __name__ == "__main__":
    main()
