"""After a fault: poisons what was lost, and clears what a skipped batch left in gradients and scalers."""

import threading
import weakref
from typing import Any

import _unstick_in_place as in_place
import _unstick_ranks as ranks
import _unstick_tensors as tensors
import _unstick_updates as updates
import torch
from _unstick_progress import (
    Steps,
    Trainer,
    all_optimisers,
    doubt,
    has_hidden_steps,
    steps_of,
    tensors_in,
    trainers,
    weights_of,
)

NORM = torch.nn.modules.batchnorm._NormBase
KINDS = (
    torch.Tensor,
    torch.UntypedStorage,
    torch.optim.Optimizer,
    torch.amp.GradScaler,
    ranks.DDP,
    torch.nn.RNNBase,
    NORM,
    torch.cuda.CUDAGraph,
)

lock = threading.RLock()
scalers: weakref.WeakSet[Any] = weakref.WeakSet()
errors = 0  # That calls have returned for lost work.
cause = ""
is_any_damaged = False


def poison_weights(some: list[Any], during: str) -> None:
    message = (
        f"{cause}, perhaps during {during}. The weights may be half updated, so make the model and any "
        "optimiser again, and then load a checkpoint"
    )
    for each in some:
        tensors.poison(each, message)


def poison_half_updated(optimiser: Any, steps: Steps) -> None:
    steps.is_updating = False
    if updates.is_in_attempt(optimiser):
        return
    weights = [each for each in weights_of(optimiser) if each.requires_grad]
    poison_weights(weights + list(tensors_in(optimiser.state)), "an optimiser's step")


def judge_updates(leaves: list[Any], everyone: list[Trainer], failing: Trainer | None) -> None:
    """For the leaves that no optimiser has."""
    if any(each.round for each in everyone):
        weights = [each for each in leaves if each.requires_grad]
        poison_weights(updates.half_updated(weights, everyone, failing), "an update of the weights")


def drop_lost_pass(trainer: Trainer) -> None:
    global is_any_damaged
    for optimiser, steps in all_optimisers():
        if steps.trainer not in (None, trainer) or updates.is_in_attempt(optimiser):
            continue
        has_accumulated = trainer.passes - (steps if steps.trainer else trainer).passes_at_step > 1
        steps.has_accumulated = has_accumulated or (steps.has_accumulated and bool(steps.damaged))
        steps.passes_at_step = trainer.passes
        steps.damaged = []
        for weight in weights_of(optimiser):
            if weight.grad is None:
                continue
            if weight.grad.layout == torch.strided:
                steps.damaged.append((weight, doubt(weight.grad)))
            else:
                steps.has_lost_sum |= has_accumulated
                weight.grad = None
        is_any_damaged |= bool(steps.damaged)
    trainer.passes_at_step = trainer.passes
    trainer.has_lost_pass = False


def reset_scalers(failed: list[Trainer]) -> None:
    """A scaler that is left halfway through a batch would refuse every later one."""
    known = {id(each): (each, steps) for each, steps in all_optimisers()}
    for scaler in list(scalers):
        made_at_first_use = [vars(scaler).get("_scale"), vars(scaler).get("_growth_tracker")]
        if any(map(tensors.is_poisoned, tensors_in(made_at_first_use))):
            scaler._scale = scaler._growth_tracker = None
        states = vars(scaler).get("_per_optimizer_states", {})
        for key in [each for each in states if each in known]:
            optimiser, steps = known[key]
            if not any(steps.trainer in (None, each) for each in failed):
                continue
            # A fused step is passed its scale in these, and gradients must not be unscaled twice.
            vars(optimiser).pop("grad_scale", None)
            vars(optimiser).pop("found_inf", None)
            del states[key]
            for weight in weights_of(optimiser):
                weight.grad = None


def renew_recurrent_dropout(objects: list[Any]) -> None:
    """cuDNN's state for it may be lost, and is made anew once the generator has been set.

    That frees the old state, which a graph may still use.
    """
    has_dropout = any(vars(each).get("dropout") for each in objects if isinstance(each, torch.nn.RNNBase))
    if has_dropout and not any(isinstance(each, torch.cuda.CUDAGraph) for each in objects):
        for generator in torch.cuda.default_generators:
            generator.set_state(generator.get_state())


def tensors_among(objects: list[Any]) -> list[Any]:
    """Also notes the optimisers and scalers."""
    for each in objects:
        if isinstance(each, torch.optim.Optimizer):
            steps_of(each)
        elif isinstance(each, torch.amp.GradScaler):
            scalers.add(each)
    kinds = (torch.Tensor, torch.UntypedStorage)
    return [each for each in objects if isinstance(each, kinds) and tensors.is_pythons(each)]


def may_have_stopped_unseen(optimiser: Any, steps: Steps) -> bool:
    """For a step that runs with no hooks around it: in a CUDA graph, or compiled whole."""
    if steps.in_graph is not None and steps.in_graph.take_cut_short():
        return True
    return has_hidden_steps.is_set() and any(each.get_device() >= 0 for each in weights_of(optimiser))


def judge_steps(is_first: bool, failing: Trainer | None) -> list[Any]:
    """Returns the state of the optimisers whose steps had finished."""
    whole: list[Any] = []
    for optimiser, steps in all_optimisers():
        trainer = steps.trainer if steps.is_updating and (is_first or steps.trainer is failing) else None
        is_unfinished = is_first and may_have_stopped_unseen(optimiser, steps)
        if steps.checkpoint.was_lost() or is_unfinished or (trainer is not None and trainer.is_in_step()):
            poison_half_updated(optimiser, steps)
        else:
            whole += tensors_in(getattr(optimiser, "state", {}))
    return whole


def judge_changes(objects: list[Any], found: list[Any]) -> list[Any]:
    """Returns the tensors that now raise. A norm that has lost a change has only missed that batch."""
    if not found or not (losses := in_place.take_losses()):
        return []
    own = [each for each in found if isinstance(each, torch.Tensor)]
    leaves = [each for each in own if each.is_leaf and each.requires_grad]
    owners = [each._buffers for each in objects if isinstance(each, NORM)] + [vars(each) for each in scalers]
    owners += [vars(each).get("state") for each, _ in all_optimisers()]
    looked_after = in_place.starts_of([owners, [each.grad for each in leaves], updates.saved_by_attempts()])
    stepped = in_place.starts_of([weights_of(each) for each, _ in all_optimisers()])
    return in_place.judge(own, looked_after, in_place.starts_of(leaves) - stepped, losses, cause)


def judge_changes_again() -> None:
    """On a thread of its own, since to try a poisoned storage counts as getting its error."""

    def run() -> None:
        with lock, torch._C.DisableTorchFunction():
            objects = tensors.live_objects(*KINDS)
            judge_changes(objects, tensors_among(objects))

    if tensors.library.unstick_python_has_lost_changes():
        thread = threading.Thread(target=run)
        thread.start()
        thread.join()


def repair(objects: list[Any], is_first: bool, thread: int) -> None:
    """`thread` is getting an error, which `is_first` if no thread has had one for this fault."""
    with lock, torch._C.DisableTorchFunction():
        found = tensors_among(objects)
        failing = trainers.get(thread)
        whole = judge_steps(is_first, failing)
        everyone = list(trainers.values())
        for each in everyone:
            each.has_lost_pass |= each.checkpoint.was_lost()
        # The engine changes gradients without the interpreter's lock. The end of its pass repairs again.
        is_engine_running = any(each.is_in_pass for each in everyone)
        weights = [each for optimiser, _ in all_optimisers() for each in weights_of(optimiser)]
        leaves = weights + [each for each in found if isinstance(each, torch.Tensor) and each.is_leaf]
        gradients = [] if is_engine_running else [each.grad for each in leaves if each.grad is not None]
        if not any(each.has_lost_pass for each in everyone):
            whole += gradients
        message = f"{cause}. The work that was to make it may not have run"
        lost = tensors.poison_lost(found + gradients, whole, message)
        stepped = set(map(id, weights))
        judge_updates([each for each in leaves if id(each) not in stepped], everyone, failing)
        lost += judge_changes(objects, found)
        if is_engine_running:
            return

        if tensors.poison_unfound(message):
            renew_recurrent_dropout(objects)
        ranks.check_lost(lost)
        if any(each.has_lost_pass for each in everyone):
            ranks.reset_lone_reducers(objects)
        for weight in weights + [each for each in found if isinstance(each, torch.nn.Parameter)]:
            if weight.is_leaf and weight.grad is not None and tensors.is_poisoned(weight.grad):
                weight.grad = None
        reset_scalers([each for each in everyone if each.has_lost_pass or each is failing])
        for each in everyone:
            if each.has_lost_pass:
                optimised = {id(weight.grad) for weight in weights}
                each.loose = [doubt(one) for one in gradients if id(one) not in optimised]
                drop_lost_pass(each)


def record_error(its_cause: str) -> None:
    global cause, errors
    with lock:
        cause = its_cause
        errors += 1
