"""What DistributedDataParallel and FSDP2 keep of a step, which a failed one leaves halfway.

This rests on their private parts.
"""

import hashlib
from typing import TYPE_CHECKING, Any

import torch

from ._abi import library

if TYPE_CHECKING:
    from ._snapshot import Snapshot

# These are None between steps, where a release of PyTorch has them.
OF_FSDP_GROUP = (
    "_all_gather_result",
    "_post_reduce_event",
    "_reshard_after_forward_event",
    "_all_reduce_state",
)
OF_FSDP_STEP = ("all_gather_state", "reduce_scatter_state", "iter_forward_root", "post_optim_event")
OF_FSDP_WEIGHT = ("grad_offload_event", "_sharded_post_forward_param", "_sharded_post_forward_param_data")


def is_ddp(module: object) -> bool:
    return "reducer" in vars(module) and hasattr(module, "_update_process_group")


def is_fsdp(module: object) -> bool:
    return hasattr(type(module), "_get_fsdp_state")


def settle_buckets(ddp: Any) -> None:
    """DDP lays out its buckets again after its first step, by a collective. At other times this is idle."""
    if ddp.reducer._rebuild_buckets():
        ddp._has_rebuilt_buckets = True


def reset(ddp: Any) -> None:
    """All its ranks must do this, or none."""
    if ddp.static_graph and not ddp._static_graph_delay_allreduce_enqueued:
        raise RuntimeError("DDP with static_graph can't go on once its first step has failed")
    ddp._update_process_group(ddp.process_group)


def layout_of(ddp: Any) -> str:
    """A digest of its buckets."""
    numbers = {id(each): number for number, each in enumerate(ddp.parameters())}
    buckets = ddp.reducer._get_zeros_like_grad_buckets()
    layout = [[numbers.get(id(each)) for each in bucket.parameters()] for bucket in buckets]
    return hashlib.sha256(repr(layout).encode()).hexdigest()


def groups_of(module: Any) -> list[Any]:
    state = module._get_fsdp_state()
    groups = vars(state).get("_fsdp_param_groups", [vars(state).get("_fsdp_param_group")])
    return [each for each in groups if each is not None]


def clear(owner: object, names: tuple[str, ...]) -> None:
    vars(owner).update(dict.fromkeys(vars(owner).keys() & names))


def unsharded_sums(weight: Any) -> Any:
    """The gradient that passes without a reduction have added up, if any."""
    gathered = vars(weight).get("_unsharded_param")
    return (
        getattr(weight, "unsharded_accumulated_grad", None) is not None
        or getattr(gathered, "grad", None) is not None
    )


def reset_fsdp(module: Any) -> None:
    """The gathered weights are dropped, since they may be lost, and FSDP makes them again."""
    state = module._get_fsdp_state()
    idle = type(state._training_state).IDLE
    state._training_state = idle
    state._modules_to_run_forward.clear()
    state._state_ctx.post_backward_final_callback_queued = False
    for each in (state._state_ctx, state._comm_ctx):
        clear(each, OF_FSDP_STEP)
    for name in ("post_forward_order", "reduce_scatter_states", "_last_post_reduce_events"):
        vars(state._comm_ctx).get(name, []).clear()
    for group in groups_of(module):
        group._training_state = idle
        group._post_forward_indices.clear()
        clear(group, (*OF_FSDP_GROUP, "_partial_reduce_output"))
        group._sharded_state = type(group._sharded_state).SHARDED
        for weight in group.fsdp_params:
            clear(weight, (*OF_FSDP_WEIGHT, "unsharded_accumulated_grad"))
            vars(weight).pop("_unsharded_param", None)
            weight.all_gather_outputs, weight._unsharded_inner_tensors = [], []
            weight.to_sharded()
    if state._is_root and hasattr(module, "reset_iter_state"):
        module.reset_iter_state()


def check_group(ranks: int) -> None:
    if ranks > 1 and not library.unstick_python_is_agreeing():
        raise ValueError(
            "a model that several ranks train can't be put back on one alone: give the attempt a group"
        )


def save(snapshot: "Snapshot", module: Any) -> None:
    """Call before the module's own attributes are saved."""
    if is_ddp(module):
        check_group(module.process_group.size())
        snapshot.ddps.append(module)
        if module.process_group.size() == 1:
            snapshot.first_steps.append(lambda: reset(module))
    elif is_fsdp(module):
        check_group(torch.distributed.get_world_size())
        groups = groups_of(module)
        if any(
            each._partial_reduce_output is not None or any(map(unsharded_sums, each.fsdp_params))
            for each in groups
        ):
            raise ValueError(
                "FSDP holds gradients that are not reduced yet: put all the micro-batches in one attempt"
            )
        module.reshard()
        snapshot.first_steps.insert(0, lambda: reset_fsdp(module))  # So the root comes last.
