"""Train a language model with FSDP2. The numbered comments mark what differs from DDP."""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.utils.data import DataLoader, DistributedSampler


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.mlp(x)


def load(args: argparse.Namespace) -> tuple[nn.Module, torch.Tensor]:
    """The model, on the CPU, and the samples. Put your own here."""
    text = args.text.read_text(encoding="utf-8") if args.text else " ".join(map(str, range(540)))
    if args.model:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32, use_cache=False)
        tokens = AutoTokenizer.from_pretrained(args.model)(text, verbose=False)["input_ids"]
    else:
        model = nn.Sequential(nn.Embedding(256, 64), Block(), Block(), nn.Linear(64, 256, bias=False))
        tokens = list(text.encode())
    if len(tokens) < args.block_size:
        raise SystemExit(f"the text has {len(tokens)} tokens, fewer than --block_size {args.block_size}")
    return model.train(), torch.tensor(tokens).unfold(0, args.block_size, args.block_size)


def train(args: argparse.Namespace, device: torch.device) -> None:
    rank, world_size = dist.get_rank(), dist.get_world_size()
    # 1. Build the same model in every process. Unlike DDP, FSDP2 does not copy the first one's weights to the rest.
    torch.manual_seed(0)
    model, samples = load(args)
    torch.manual_seed(1 + rank)  # so that dropout differs between the processes

    # 2. No model.to(device): the whole model may not fit. Shard each block, which also moves it, and then the rest.
    mesh = dist.init_device_mesh(device.type, (world_size,))
    precision = MixedPrecisionPolicy(param_dtype=torch.bfloat16 if args.bf16 else None, reduce_dtype=torch.float32)
    block_classes = getattr(model, "_no_split_modules", None) or ["Block"]  # Transformers models name theirs
    for module in reversed(list(model.modules())):
        if type(module).__name__ in block_classes:
            fully_shard(module, mesh=mesh, mp_policy=precision)
    fully_shard(model, mesh=mesh, mp_policy=precision)

    # 3. Make the optimizer only now, because sharding replaced the parameters.
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)

    sampler = DistributedSampler(samples)
    loader = DataLoader(samples, batch_size=args.batch_size, sampler=sampler)
    if rank == 0:
        held = sum(parameter.to_local().numel() for parameter in model.parameters())
        print(f"mode: fsdp; this process holds {held:,} of {sum(p.numel() for p in model.parameters()):,} parameters")
        print(f"global batch: {args.batch_size} x {world_size} = {args.batch_size * world_size}")

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        total = torch.zeros((), device=device)
        for batch in loader:
            batch = batch.to(device)
            output = model(batch)
            logits = getattr(output, "logits", output)
            loss = nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1).float(), batch[:, 1:].flatten())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            total += loss.detach()
        dist.all_reduce(total)
        if rank == 0:
            print(f"epoch {epoch}: loss {total.item() / (len(loader) * world_size):.4f}")

    if args.save:
        # 4. Gathering the weights is a collective: every process calls it, and only the first receives them.
        weights = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True, cpu_offload=True))
        if rank == 0:
            torch.save(weights, args.save)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a causal language model on the Hub, or a folder (default: a tiny one)")
    parser.add_argument("--text", type=Path, help="a UTF-8 text file (default: a run of numbers)")
    parser.add_argument("--block_size", type=int, default=16, help="tokens per sample; use 512 or more on a GPU")
    parser.add_argument("--batch_size", type=int, default=8, help="samples per GPU")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--lr", type=float, default=1e-3, help="use about 5e-5 for a pretrained model")
    parser.add_argument("--bf16", action="store_true", help="compute in bfloat16; the shards stay in float32")
    parser.add_argument("--save", type=Path, help="a file for the trained weights")
    args = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("FSDP2 needs one process per GPU. Start it with: torchrun --nproc_per_node gpu train.py")

    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(args, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
