"""Each fault, beside the healthy launch that is most like it."""

import re
from dataclasses import dataclass, field

import pytest
from predict.asking import config, report, rules_of, sbatch

from whichmode import rules

TORCHRUN = "torchrun --nproc_per_node 4 train.py"
TWO_NODES = "--nodes=2 --gpus-per-node=4"
STATIC = "torchrun --nnodes 2 --nproc_per_node 4 --master_addr node1"
C10D = "torchrun --nnodes 2 --nproc_per_node 4 --rdzv_backend c10d --rdzv_endpoint node1:29400"
MACHINES = "accelerate launch --num_machines 2 --main_process_ip node1 --main_process_port 29500"
TASKS = f"{TWO_NODES} --ntasks-per-node=4"
LOCAL_RANK_SCRIPT = """
import argparse, torch
parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int)
parser.parse_args()
torch.nn.parallel.DistributedDataParallel(model.cuda())(x).backward()
"""
RANKED_SCRIPT = """
import torch
torch.distributed.init_process_group("nccl")
torch.nn.parallel.DistributedDataParallel(model.cuda())(x).backward()
"""
SPREAD_SCRIPT = """
from transformers import AutoModel, Trainer
Trainer(AutoModel.from_pretrained("m", device_map="auto")).train()
"""


@dataclass
class Fault:
    """In `text`, {{broken|healthy}} marks what differs."""

    rule: str
    mode: str
    text: str
    kind: str | None = "torch"
    options: dict = field(default_factory=dict)

    def report(self, healthy):
        def choose(text):
            return re.sub(r"\{\{(.*?)\|(.*?)\}\}", lambda pair: pair[1 + healthy], text, flags=re.DOTALL)

        options = {name: choose(each) if isinstance(each, str) else each for name, each in self.options.items()}
        return report(choose(self.text), self.kind, **options)


def cases(rule, *rows):
    return [Fault(rule, *row) for row in rows]


FAULTS = [
    *cases(
        "silent-dataparallel",
        ("dp", "{{|CUDA_VISIBLE_DEVICES=1}} python train.py", "trainer"),
        ("dp", "accelerate launch --num_processes {{1|4}} train.py", "trainer"),
        ("dp", "python run.py {{--do_train|--do_eval}}", None),
    ),
    *cases(
        "idle-gpus",
        ("single", "torchrun {{|--nproc_per_node gpu}} train.py"),
        ("single", "{{python|accelerate launch}} train.py", "accelerate"),
        ("ddp", "{{|CUDA_VISIBLE_DEVICES=2,3}} torchrun --nproc_per_node 2 train.py"),
    ),
    *cases(
        "too-many-processes",
        ("fails", "torchrun --nproc_per_node {{5|4}} train.py"),
        ("fails", "accelerate launch --gpu_ids 0,1 {{|--num_processes 2}} train.py"),
        ("fails", "deepspeed --num_gpus {{8|4}} train.py"),
        ("fails", sbatch("--nodes=2 --gpus={{4|8}}", f"srun {C10D} train.py")),
        ("fails", "python train.py --devices {{8|4}}", "lightning"),
    ),
    *cases(
        "launcher-flag-after-script",
        ("single", "torchrun {{train.py --nproc_per_node 4|--nproc_per_node 4 train.py}}"),
        ("ddp", "accelerate launch train.py {{--num_processes|--num_workers}} 2", "accelerate"),
        ("deepspeed", "deepspeed train.py {{--num_gpus|--epochs}} 2"),
    ),
    *cases(
        "config-leaves-one-process",
        ("dp", "accelerate launch --num_processes 4 {{|--multi_gpu}} t.py", "trainer", {"config": config("NO", 1)}),
        ("single", "accelerate launch t.py", "accelerate", {"config": config("MULTI_GPU", "{{1|4}}")}),
    ),
    *cases(
        "num-processes-per-node",
        ("ddp", MACHINES + " --machine_rank 0 --num_processes {{4|8}} train.py"),
        ("ddp", MACHINES + " --machine_rank 0 --num_processes {{7|8}} train.py"),
        (
            "fails",
            MACHINES + " --machine_rank 0 --multi_gpu --num_processes 2 {{--num_machines 3|}} t.py",
            "torch",
            {"gpus": 1},
        ),
    ),
    *cases(
        "launcher-per-gpu",
        ("unknown", sbatch(TWO_NODES + " --ntasks-per-node={{4|1}}", f"srun {C10D} train.py")),
        ("unknown", sbatch("--ntasks=4 --gres=gpu:4", "{{srun|}} " + TORCHRUN)),
        ("unknown", "mpirun -np {{4|1}} " + TORCHRUN),
    ),
    *cases(
        "launcher-on-one-node",
        ("fails", sbatch(TWO_NODES, "{{|srun}} " + C10D + " train.py")),
        ("ddp", sbatch("--nodes={{2|1}} --gres=gpu:4", TORCHRUN)),
        ("fails", sbatch(TASKS, "export WORLD_SIZE=8\n{{|srun}} python train.py")),
        ("fails", sbatch(TASKS, "{{|srun}} python train.py --devices 4 --num_nodes 2"), "lightning"),
        (
            "deepspeed",
            MACHINES + " --machine_rank 0 --num_processes 8 --use_deepspeed {{|--deepspeed_hostfile hosts}} t.py",
        ),
    ),
    *cases(
        "rank-expanded-early",
        ("fails", sbatch(TWO_NODES, "srun bash -c {{\"|'}}" + STATIC + " --node_rank $SLURM_NODEID t.py{{\"|'}}")),
        ("fails", sbatch(TWO_NODES, "R=$SLURM_PROCID\nsrun {{" + STATIC + "|" + C10D + "}} --node_rank $R t.py")),
        (
            "fails",
            sbatch(TWO_NODES, 'srun {{$C|bash -c "$C"}}').replace(
                "srun", f"C='{STATIC} --node_rank $SLURM_NODEID t.py'; srun"
            ),
        ),
        ("fails", sbatch(TASKS, "export WORLD_SIZE=8 {{RANK=$SLURM_PROCID|}}\nsrun python train.py")),
    ),
    *cases(
        "duplicate-ranks",
        ("fails", sbatch(TWO_NODES, "srun bash -c '" + STATIC + " --node_rank {{0|$SLURM_PROCID}} t.py'")),
        ("fails", sbatch(TWO_NODES, "srun bash -c '" + STATIC + " --node_rank $SLURM_{{LOCALID|NODEID}} t.py'")),
        ("fails", sbatch(TWO_NODES, "srun " + STATIC + " {{|--rdzv_backend c10d --rdzv_endpoint node1}} t.py")),
    ),
    *cases(
        "node-count-mismatch",
        ("fails", sbatch("--nodes={{4|2}} --gres=gpu:4", f"srun {C10D} train.py")),
        ("fails", STATIC + " --node_rank {{2|1}} train.py"),
    ),
    *cases(
        "loopback-master-address",
        ("fails", "torchrun --nnodes 2 --nproc_per_node 4 --node_rank 1 --master_addr {{127.0.0.1|10.0.0.1}} t.py"),
        ("fails", "torchrun --standalone --nnodes {{2|1}} --nproc_per_node 4 train.py"),
        ("fails", sbatch(TASKS, "export MASTER_ADDR={{localhost|$(hostname)}}\nsrun python train.py")),
        ("fails", sbatch(TASKS, "srun python train.py --dist-url tcp://{{127.0.0.1|node1}}:23456")),
        ("fails", sbatch(TWO_NODES, "srun bash -c {{'|\"}}" + C10D + " --rdzv_endpoint $(hostname) t.py{{'|\"}}")),
    ),
    *cases(
        "master-unreachable",
        ("fails", sbatch(TWO_NODES, "srun " + C10D + " --rdzv_endpoint {{$SLURM_JOB_NODELIST|$HEAD}}:29400 t.py")),
    ),
    *cases(
        "rendezvous-unfilled",
        ("fails", sbatch(TWO_NODES, "srun bash -c '" + C10D + " --rdzv_id {{$RANDOM|$SLURM_JOB_ID}} t.py'")),
    ),
    *cases(
        "unsynchronised-copies",
        ("copies", sbatch(TWO_NODES, "srun {{" + TORCHRUN + "|" + C10D + " train.py}}")),
        ("copies", "{{mpirun -np 4 python|torchrun --nproc_per_node 4}} train.py", "trainer"),
        ("copies", "{{|ACCELERATE_USE_CPU=true}} " + TORCHRUN, "accelerate", {"gpus": 0}),
    ),
    *cases(
        "slurm-tasks-mismatch",
        ("fails", sbatch("--gres=gpu:4 --ntasks-per-node={{1|4}}", "srun python t.py --devices 4"), "lightning"),
        ("fails", sbatch("--gres=gpu:4 --ntasks{{|-per-node}}=4", "srun python t.py --devices 4"), "lightning"),
        ("fails", sbatch(TASKS, "srun python t.py fit {{|--trainer.num_nodes 2}}"), "lightning"),
        ("unknown", sbatch(TASKS, "export WORLD_SIZE={{4|$SLURM_NTASKS}}\nsrun python train.py")),
    ),
    *cases(
        "gpus-hidden-from-tasks",
        ("fails", sbatch("--ntasks-per-node=4 --gpus-per-{{task=1|node=4}}", "srun python t.py"), "lightning"),
    ),
    *cases(
        "sbatch-line-ignored",
        ("unknown", "#!/bin/bash\n{{|#}} module load cuda\n#SBATCH --gres=gpu:4\n" + TORCHRUN),
    ),
    *cases(
        "visible-devices-ignored",
        ("dp", "CUDA_VISIBLE_DEVICE{{|S}}=0 python train.py", "trainer"),
        ("dp", "{{|export}} CUDA_VISIBLE_DEVICES=0\npython train.py", "trainer"),
        ("dp", "export CUDA_VISIBLE_DEVICES{{ = |=}}0\npython train.py", "trainer"),
        ("dp", "CUDA_VISIBLE_DEVICES=0 sudo {{|-E}} python train.py", "trainer"),
        ("dp", "CUDA_VISIBLE_DEVICES=0 {{cd src &&|}} python train.py", "trainer"),
        ("dp", "{{python train.py CUDA_VISIBLE_DEVICES=0|CUDA_VISIBLE_DEVICES=0 python train.py}}", "trainer"),
        ("fails", "nohup {{|env}} CUDA_VISIBLE_DEVICES=0 python train.py"),
        ("fails", "CUDA_VISIBLE_DEVICES=0,{{ |}}1 torchrun --nproc_per_node 2 train.py"),
        ("single", "CUDA_VISIBLE_DEVICES=1{{,4|}} python train.py"),
        ("deepspeed", "CUDA_VISIBLE_DEVICES={{2,3|0,1}} deepspeed --num_gpus 2 train.py"),
        ("ddp", "CUDA_VISIBLE_DEVICES=2,3 accelerate launch --gpu_ids {{0,1|all}} train.py"),
    ),
    *cases(
        "pasted-punctuation",
        ("fails", "torchrun {{\u2013|--}}nproc_per_node 4 train.py"),
        ("fails", TORCHRUN + " {{\u2014|--}}lr 1 --title a\u2013b"),
        ("fails", "python {{\u2013|-}}m torch.distributed.run --nproc_per_node 4 train.py"),
        ("fails", sbatch("{{\u2013|--}}gres=gpu:4", TORCHRUN)),
        ("fails", 'torchrun --nproc_per_node {{\u201c4\u201d|"4"}} train.py'),
        ("ddp", TORCHRUN + " --name {{\u201crun\u201d|'\u201crun\u201d'}}"),
    ),
    *cases(
        "broken-continuation",
        ("fails", "torchrun --nproc_per_node 4 \\{{ |}}\n  train.py"),
        ("fails", TORCHRUN + " \\{{ # the rate|}}\n  --lr 1"),
        ("fails", "torchrun --nproc_per_node 4 \\{{ |\n}}train.py my\\ data"),
        ("fails", "torchrun --nproc_per_node 4 \\\n{{  # --standalone \\\n|}}  train.py"),
        ("ddp", TORCHRUN + " {{|\\}}\n  --lr 1"),
        ("ddp", TORCHRUN + " --a 1{{| }}\\\n--lr 1"),
    ),
    *cases(
        "unknown-launcher-flag",
        ("fails", "torchrun --nproc_per_node{{s|}} 4 train.py"),
        ("fails", "{{torchrun|python -m torch.distributed.launch}} --use_env --nproc_per_node 4 train.py"),
        ("fails", "{{python|torchrun}} --nproc_per_node 4 train.py"),
    ),
    *cases(
        "rejected-launcher-settings",
        ("fails", "torchrun --nproc_per_node 4 {{|--no_python}} python train.py"),
        ("fails", "accelerate {{|launch}} train.py"),
        ("fails", "accelerate launch --multi_gpu {{true|}} train.py"),
        ("fails", "python {{|-m}} torch.distributed.run --nproc_per_node 4 train.py"),
        ("fails", "python -m torch.distributed.{{lauch|launch}} --nproc_per_node 4 train.py"),
        ("fails", "{{|export}} N=4; bash -c 'torchrun --nproc_per_node $N train.py'"),
        ("fails", "accelerate launch t.py", "torch", {"config": config("MULTI_GPU", 4, mixed_precision="{{no|'no'}}")}),
        ("fails", "torchrun --nproc_per_node 4 train.py --devices {{2|4}}", "lightning"),
    ),
    *cases("local-rank-fixed", ("unknown", TORCHRUN + " {{--local_rank|--lora_rank}} 0")),
    *cases(
        "local-rank-argument",
        (
            "fails",
            "python -m torch.distributed.launch {{|--use_env}} --nproc_per_node 4 t.py",
            None,
            {"files": {"t.py": LOCAL_RANK_SCRIPT}},
        ),
    ),
    *cases(
        "rank-not-set",
        ("fails", "{{python|torchrun --nproc_per_node 4}} t.py", None, {"files": {"t.py": RANKED_SCRIPT}}),
        ("fails", "{{python|torchrun --nproc_per_node 4}} train.py --fsdp full_shard", "trainer"),
        ("fails", "LOCAL_RANK={{0|-1}} python train.py", "trainer", {"gpus": 1}),
    ),
    *cases(
        "device-map-distributed",
        ("fails", "{{torchrun --nproc_per_node 4|python}} t.py", None, {"files": {"t.py": SPREAD_SCRIPT}}),
    ),
]
each_fault = pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.rule)


@each_fault
def test_fault_is_found(fault):
    found = fault.report(healthy=False)

    assert fault.rule in rules_of(found)
    assert found.verdicts[0].mode == fault.mode


@each_fault
def test_near_miss_is_clean(fault):
    found = fault.report(healthy=True)

    assert rules_of(found) == set()
    assert found.verdicts[0].mode not in ("fails", "unknown", "copies")


def test_every_rule_that_no_run_can_show_has_a_case():
    static = {name for name in rules.names() if {"explain", "run"} & set(rules.rule(name).verbs) == {"explain"}}

    assert static
    assert static <= {fault.rule for fault in FAULTS} <= set(rules.names())


@pytest.mark.parametrize(
    ("text", "options", "corrected"),
    [
        (
            "CUDA_VISIBLE_DEVICES=2,3 python train.py --name 'a b' > log",
            {},
            "CUDA_VISIBLE_DEVICES=2,3 accelerate launch --multi_gpu --num_processes 2 train.py --name 'a b'",
        ),
        ("torchrun --nproc-per-node=8 --tee 3 -m app.train", {}, "torchrun --nproc_per_node 4 --tee 3 -m app.train"),
        ("torchrun train.py --nproc_per_node 4 --lr 1", {}, "torchrun --nproc_per_node 4 train.py --lr 1"),
        (
            "accelerate launch --config_file one.yaml train.py",
            {"files": {"one.yaml": config("NO", 1)}},
            "accelerate launch --multi_gpu --num_processes 4 --config_file one.yaml train.py",
        ),
        ("accelerate launch t.py", {"config": config("FSDP", 1)}, "accelerate launch --num_processes 4 t.py"),
        (
            "export CUDA_VISIBLE_DEVICES=2,3; deepspeed --num_gpus 2 train.py",
            {},
            "deepspeed --include localhost:2,3 train.py",
        ),
    ],
)
def test_the_corrected_command_keeps_the_rest_and_is_healthy(text, options, corrected):
    assert report(text, "trainer", **options).findings[0].fix == corrected
    assert report(corrected, "trainer", **options).findings == []
