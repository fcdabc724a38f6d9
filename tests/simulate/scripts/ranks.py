"""What the ranks of a plain torch job do. Runs under torchrun with two processes on four GPUs."""

import copy
import os
import socket
from unittest import mock

import torch
import torch.distributed as dist
from checks import placement, places, raises, run
from torch import nn
from torch.nn.parallel import DistributedDataParallel

RANK = int(os.environ["RANK"])


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))


def check_collectives():
    assert dist.is_nccl_available() and dist.get_backend() == "nccl"
    value = torch.tensor([RANK + 1.0], device="cuda")
    dist.all_reduce(value, dist.ReduceOp.AVG)
    assert value.item() == 1.5
    whole = torch.tensor(4 + 3 * RANK, device="cuda")
    dist.all_reduce(whole, dist.ReduceOp.AVG)
    assert whole.item() == 5
    gathered, objects = torch.empty(2, device="cuda"), [None, None]
    dist.all_gather_into_tensor(gathered, value * RANK, group=dist.new_group([0, 1]))
    dist.all_gather_object(objects, RANK)
    assert gathered.tolist() == [0, 1.5] and objects == [0, 1]
    dist.reduce_scatter_tensor(value, gathered)
    assert value.item() == 3 * RANK
    dist.barrier(device_ids=[RANK])
    dist.barrier()
    assert dist.get_backend(dist.new_group(backend="gloo")) == "gloo"


def check_collectives_see_only_memory():
    loss = torch.full((2, 2), float(RANK), device="cuda", requires_grad=True) * 1
    for shape in ((8,), (2, 2, 2)):
        gathered = torch.empty(shape, device="cuda")
        dist.all_gather_into_tensor(gathered, loss)
        assert gathered.flatten().tolist() == [0] * 4 + [1] * 4
    with torch.inference_mode():
        parts = [torch.empty((), dtype=torch.bool, device="cuda") for _ in range(2)]
        dist.all_gather(parts, torch.tensor(bool(RANK), device="cuda"))
    assert parts == [False, True]


def check_ddp_with_sync_batch_norm_equals_one_process():
    whole, inputs = network(), torch.randn(8, 4)
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole)).to(RANK)
    wrapper = DistributedDataParallel(synced, device_ids=[RANK], output_device=RANK)
    assert wrapper.device_ids == [RANK]
    wrapper(inputs[RANK::2]).square().mean().backward()
    whole(inputs).square().mean().backward()
    torch.testing.assert_close(synced[0].weight.grad, whole[0].weight.grad)
    torch.testing.assert_close(synced[1].running_var, whole[1].running_var)


def check_ddp_refuses_a_model_left_on_the_cpu():
    with raises("device_ids and output_device arguments only work with"):
        DistributedDataParallel(network(), device_ids=[RANK])
    with raises("No backend type associated with device type cpu"):
        DistributedDataParallel(network())


def check_ddp_accepts_a_computed_parameter():
    model = network().cuda()
    model.extra = nn.Parameter(torch.ones(2, device="cuda") * 0.1)
    assert places(DistributedDataParallel(model, device_ids=[RANK])) == {RANK}


def check_two_ranks_on_one_gpu():
    group = dist.new_group()  # NCCL connects at the first collective, not here
    message = f"Duplicate GPU detected : rank {RANK} and rank {1 - RANK} both on CUDA device"
    with raises(message):
        dist.all_reduce(torch.ones(1, device="cuda:2"), group=group)
    with raises(message):
        DistributedDataParallel(network().to(0), process_group=dist.new_group())
    with raises(message):
        dist.new_group(device_id=torch.device("cuda:0"))
    with torch.cuda.device(0):
        dist.barrier(dist.new_group())  # NCCL guesses a GPU from the rank
        with raises(message):
            dist.broadcast_object_list([RANK], group=dist.new_group())


def check_ranks_that_may_share_an_index():
    value = torch.ones(1, device="cuda:0")
    dist.all_reduce(value, group=dist.new_group(backend="gloo"))
    with mock.patch.object(socket, "gethostname", return_value=f"node{RANK}"):
        dist.all_reduce(value, group=dist.new_group())
    assert value.item() == 4


def check_fsdp2():
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    for options in ({"mesh": dist.device_mesh.init_device_mesh("cuda", (2,))}, {"mp_policy": MixedPrecisionPolicy()}):
        torch.manual_seed(0)
        whole, inputs, during = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 2)), torch.randn(8, 4), []
        model = copy.deepcopy(whole)
        fully_shard(model[0], **options)
        fully_shard(model, **options)
        model[1].register_forward_pre_hook(lambda layer, _, during=during: during.append(placement(layer.weight)))
        model(inputs[RANK::2].cuda()).square().mean().backward()
        whole(inputs).square().mean().backward()
        assert places(model) == {RANK} and during == [RANK] and model[0].weight.to_local().shape == (4, 4)
        torch.testing.assert_close(model[0].weight.grad.full_tensor(), whole[0].weight.grad)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        torch.optim.AdamW(model.parameters()).step()


def check_fsdp1():
    from torch.distributed.fsdp import FullyShardedDataParallel

    torch.manual_seed(0)
    whole, inputs = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 2)), torch.randn(8, 4)
    model = FullyShardedDataParallel(copy.deepcopy(whole), device_id=RANK, sync_module_states=True)
    for network, batch in ((model, inputs[RANK::2]), (whole, inputs)):
        optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
        network(batch).square().mean().backward()
        optimizer.step()
    assert places(model) == {RANK}
    torch.testing.assert_close(model.state_dict()["0.weight"], whole[0].weight)


def check_tensor_parallel():
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    torch.manual_seed(0)
    whole, inputs = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 2)).cuda(), torch.randn(8, 4).cuda()
    plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
    model = parallelize_module(copy.deepcopy(whole), dist.device_mesh.init_device_mesh("cuda", (2,)), plan)
    assert places(model) == {RANK}
    torch.testing.assert_close(model(inputs) + 0, whole(inputs))


if __name__ == "__main__":
    torch.cuda.set_device(RANK)
    dist.init_process_group("nccl", device_id=torch.device("cuda", RANK))
    run(globals())
    dist.barrier()
