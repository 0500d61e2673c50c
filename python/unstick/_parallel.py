"""What DistributedDataParallel and FSDP2 keep of a step, which a failed one leaves halfway.

This rests on their private parts.
"""

import hashlib
from typing import TYPE_CHECKING, Any

import torch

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


def ddps_in(value: object) -> list[Any]:
    if isinstance(value, torch.nn.Module):
        return [value] if is_ddp(value) else ddps_in(list(value.children()))
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [ddp for each in parts for ddp in ddps_in(each)]


def settle_buckets(ddp: Any) -> bool:
    """DDP lays out its buckets again after its first step, by a collective. False if that is still to come."""
    if ddp.reducer._rebuild_buckets():
        ddp._has_rebuilt_buckets = True
    return bool(ddp._has_rebuilt_buckets or ddp.find_unused_parameters)


def reset(ddp: Any) -> None:
    """All its ranks must do this, or none."""
    ddp._update_process_group(ddp.process_group)


def reset_all(state: object) -> str:
    """Returns a digest of their buckets."""
    layouts = []
    for ddp in ddps_in(state):
        reset(ddp)
        numbers = {id(each): number for number, each in enumerate(ddp.parameters())}
        for bucket in ddp.reducer._get_zeros_like_grad_buckets():
            layouts.append([numbers.get(id(each)) for each in bucket.parameters()])
    return hashlib.sha256(repr(layouts).encode()).hexdigest()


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


def save(snapshot: "Snapshot", module: Any) -> None:
    """Call before the module's own attributes are saved."""
    if is_ddp(module) and module.process_group.size() == 1:
        snapshot.first_steps.append(lambda: reset(module))
    elif is_fsdp(module):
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
