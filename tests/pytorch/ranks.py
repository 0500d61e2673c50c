"""Jobs of several ranks, which torchrun starts: `ranks.py BACKEND [CASE...]`. Every rank runs every case."""

import faulthandler
import logging
import os
import pickle
import random
import sys
import time
import unittest
from contextlib import nullcontext, suppress
from types import FunctionType
from unittest import mock

# NCCL refuses two ranks on one GPU unless it takes them for two hosts, which then talk over sockets.
os.environ.update(NCCL_HOSTID=f"rank-{os.environ['RANK']}", NCCL_SOCKET_IFNAME="lo", NCCL_NET="Socket")

import torch
import unstick
from common import Case, contents, gpu, hold_up, values
from model import WORDS, Batch, Model
from torch import distributed, nn, optim
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
FAULTS = int(os.environ.get("FAULTS", "10"))
PLACES = ("forward", "backward", "step", "before")
# Processes that fault at the same moment can stall a real GPU, so there two in a step come a little apart.
IS_APART = gpu.TYPE == "cuda"


class HalfDone(optim.Adam):
    must_fault = False

    def step(self):
        super().step()
        if self.must_fault:
            gpu.fault()


def as_ddp(model, **options):
    # Each layer has its own bucket, so a fault in the backward pass comes among the collectives.
    return DistributedDataParallel(model, bucket_cap_mb=1e-5, **options)


def as_fsdp(model):
    mesh = init_device_mesh(gpu.TYPE, (RANKS,))
    for each in (*model.layers, model):
        fully_shard(each, mesh=mesh)
    return model


def local(value):
    if isinstance(value, dict):
        return {key: local(each) for key, each in value.items()}
    return getattr(value, "_local_tensor", value)


def seeded_faults(seed, count):
    """For each bad step, the ranks that fault and where. The first step is bad, and once two ranks are."""
    chosen = random.Random(seed)
    steps = [0, *chosen.sample(range(1, count + 4), count - 2)]
    faults = {step: {chosen.randrange(RANKS): PLACES[number % 4]} for number, step in enumerate(steps)}
    places = ("before", "later") if IS_APART else ("forward", "forward")
    faults[steps[-1]] = dict(zip(chosen.sample(range(RANKS), 2), places, strict=True))
    return faults


class OnEachRank(Case):
    def setUp(self):
        super().setUp()
        faulthandler.dump_traceback_later(int(os.environ.get("PATIENCE", "120")), exit=True)


@unittest.skipIf(torch.__version__ < "2.8", "an attempt with a group needs PyTorch 2.8")
class Together(OnEachRank):
    def train(self, wrap, steps, faults, is_skipping=False, **options):
        model = wrap(Model(has_norm=True))
        optimiser, failures = HalfDone(model.parameters(), 0.01), {}
        for step in range(steps):
            if is_skipping and step in faults:
                continue
            place = faults.get(step, {}).get(RANK)
            ids = (torch.arange(3) * (RANK + 1) + step) % WORDS
            batch = Batch(gpu.upload(ids + 1000 if place == "forward" else ids), place)
            optimiser.must_fault = place == "step"
            if place in ("before", "later"):
                time.sleep(0.5 if place == "later" else 0)
                gpu.fault()
            together = unstick.attempt(model, optimiser, group=distributed.group.WORLD, **options)
            try:
                with nullcontext() if is_skipping else together:
                    optimiser.zero_grad()
                    loss = model(batch)
                    if place == "hang":
                        gpu.hang()
                    if place == "raise":
                        raise KeyError("no such sample")
                    loss.backward()
                    optimiser.step()
            except (unstick.Error, KeyError) as failure:
                failures[step] = failure
                if step not in faults or "has ended" in str(failure):
                    raise
        state = local(dict(model.state_dict())), local(optimiser.state_dict())
        return contents(state), failures

    def assert_skips(self, wrap, faults, **options):
        steps = max(faults) + 3
        ended, failures = self.train(wrap, steps, faults, **options)
        self.assertEqual(failures.keys(), faults.keys(), failures)
        self.assertEqual(ended, self.train(wrap, steps, faults, is_skipping=True)[0])
        return failures

    def assert_skips_seeded(self, wrap, seed):
        self.train(wrap, 1, {})  # The ranks first meet with no fault on its way.
        faults = seeded_faults(seed, FAULTS)
        for step, failure in self.assert_skips(wrap, faults).items():
            self.assertIsInstance(failure, unstick.Fault)
            self.assertEqual(set(failure.ranks), faults[step].keys(), failure)
            self.assertRegex(
                str(failure), f"on rank {failure.ranks[0]}, .*ASSERT. in .*(insist|[iI]ndex|gather)"
            )
            self.assertEqual(failure.event.report["rank"], failure.ranks[0])

    def test_ddp(self):
        self.assert_skips_seeded(as_ddp, seed=RANKS)

    def test_fsdp(self):
        self.assert_skips_seeded(as_fsdp, seed=RANKS + 1)

    def test_a_deadline_names_the_rank_that_hung(self):
        failure = self.assert_skips(as_ddp, {2: {1: "hang"}}, deadline=1 + RANK * IS_APART)[2]
        self.assertIsInstance(failure, unstick.Timeout)
        self.assertEqual(failure.ranks, (1,))

    def test_any_exception_fails_all_ranks(self):
        failure = self.assert_skips(lambda it: as_ddp(it, gradient_as_bucket_view=True), {1: {0: "raise"}})[1]
        self.assertIs(type(failure), KeyError if RANK == 0 else unstick.Error)
        self.assertIn("no such sample", str(failure))

    def test_further_faults_during_the_repair(self):
        from unstick._communicators import Channel
        from unstick._snapshot import Snapshot

        def faulting_once(owner, name, rank):
            original, is_due = getattr(owner, name), [rank == RANK]

            def fault_first(*arguments):
                if is_due[0]:
                    is_due[0] = False
                    gpu.fault()
                    if owner is Channel:
                        gpu.synchronize()
                return original(*arguments)

            return mock.patch.object(owner, name, fault_first)

        self.train(as_ddp, 1, {})
        with faulting_once(Snapshot, "restore", 0), faulting_once(Channel, "try_out", 1):
            self.assert_skips(as_ddp, {1: {1: "backward"}})

    def test_the_gradients_of_a_sharded_model_beside_it_start_no_collective(self):
        sharded = as_fsdp(Model())
        optimiser = optim.Adam(sharded.parameters())
        sharded(Batch(gpu.upload(torch.arange(3)), None)).backward()
        optimiser.step()
        self.train(as_ddp, 1, {})
        self.assert_skips(as_ddp, {1: {1: "backward"}})

    def test_other_groups_work_afterwards(self):
        pair, on_host = distributed.new_group([0, 1]), distributed.new_group(backend="gloo")

        def add_up():
            ones = gpu.upload(torch.ones(1)), torch.ones(1)
            if RANK < 2:
                distributed.all_reduce(ones[0], group=pair)
            distributed.all_reduce(ones[1], group=on_host)
            return values(ones[0]), ones[1].item()

        wanted = add_up()
        with self.assertRaises(unstick.Fault), unstick.attempt(group=distributed.group.WORLD):
            if RANK == 0:
                gpu.fault()
                gpu.synchronize()
            add_up()
        self.assertEqual(add_up(), wanted)
        for each in (pair, on_host):
            distributed.destroy_process_group(each)

    def test_a_model_that_is_held_by_another_object_is_repaired(self):
        class Holder:
            state_dict = None

        holder = Holder()
        holder.model = as_ddp(Model())
        for place in (None, "backward", None):
            batch = Batch(gpu.upload(torch.arange(3)), place if RANK == 0 else None)
            raising = self.assertRaises(unstick.Fault) if place else nullcontext()
            with raising, unstick.attempt(holder, group=distributed.group.WORLD):
                holder.model(batch).backward()
        with self.assertRaisesRegex(ValueError, "give the attempt a group"), unstick.attempt(holder):
            self.fail("the block was run")

    def test_a_send_to_a_rank_outside_the_group_ends_its_job(self):
        alone, _ = distributed.new_subgroups(1)
        # gloo can't send from a GPU.
        message = torch.zeros(1, device="cuda" if distributed.get_backend() == "nccl" else "cpu")
        transfer = distributed.recv if RANK % 2 else distributed.send
        with self.assertRaisesRegex(unstick.Error, "ranks outside"), unstick.attempt(group=alone):
            transfer(message, RANK ^ 1)

    def test_a_good_step_leaves_nothing_in_the_store(self):
        store = distributed.distributed_c10d._get_default_store()
        counts = []
        for _ in range(2):
            for _ in range(20):
                with unstick.attempt(group=distributed.group.WORLD):
                    pass
            counts.append(store.num_keys())
        self.assertLess(counts[1] - counts[0], 10)


class Unmodified(OnEachRank):
    def test_a_rank_that_skips_no_collective_goes_on(self):
        def train(is_disturbed):
            model = as_ddp(Model())
            optimiser = optim.Adam(model.parameters())
            for step in range(4):
                if is_disturbed and step == 1 + RANK % 2:
                    with suppress(RuntimeError):
                        gpu.fault()
                        gpu.synchronize()
                optimiser.zero_grad()
                model(Batch(gpu.upload(torch.arange(3) + RANK % 2), None)).backward()
                optimiser.step()
                gpu.synchronize()
            return contents(dict(model.state_dict()))

        self.assertEqual(train(True), train(False))

    def test_ranks_that_agree_by_themselves_to_skip_a_batch_go_on(self):
        def train(steps):
            model = as_ddp(Model())
            optimiser = optim.Adam(model.parameters())
            for step in steps:
                ids = torch.arange(3) + (1000 if (step, RANK) == (2, 1) else step % 3)
                failed = 0
                try:
                    loss = model(Batch(gpu.upload(ids), None))
                    loss.item()
                except RuntimeError:
                    failed = 1
                failures = torch.tensor(failed, device=gpu.TYPE)
                distributed.all_reduce(failures)
                if not failures.item():
                    optimiser.zero_grad()
                    loss.backward()
                    optimiser.step()
            return contents(dict(model.state_dict()))

        self.assertEqual(train([0, 1, 2, 3]), train([0, 1, 3]))

    def reasons_to_give_up(self, *steps):
        """The error doesn't stay sticky here, so that the cases can go on."""
        reasons = []
        patch = mock.patch.object(sys.modules["_unstick_ranks"], "give_up", reasons.append)
        patch.start()
        try:
            for each in steps:
                each()
            gpu.synchronize()
        except RuntimeError:
            pass
        patch.stop()
        return " ".join(reasons)

    def lost_result(self, operation):
        operation()  # A kernel's first launch waits for the GPU.
        hold_up()
        gpu.synchronize()
        made = []
        self.reasons_to_give_up(hold_up, gpu.fault, lambda: made.append(operation()))
        return made[0]

    @unittest.skipUnless(RANK == 1, "one rank is enough")
    def test_a_lost_change_or_backward_pass_is_sticky(self):
        model, ids = Model(has_norm=True), gpu.upload(torch.arange(3))
        flag, total = (gpu.upload(torch.zeros(1)) for _ in range(2))
        changes = (
            lambda: flag.fill_(1),
            lambda: torch._foreach_zero_([total]),
            lambda: model(Batch(ids, None)),
        )
        for change in changes:
            self.assertIn("lost a change", self.reasons_to_give_up(gpu.fault, change))

        given, written = gpu.upload(torch.zeros(64)), gpu.upload(torch.zeros(64))
        reasons = self.reasons_to_give_up(lambda: gpu.fault_in_foreign_kernel(given, written))
        self.assertIn("a kernel from outside PyTorch", reasons)

        plain = Model()
        optimiser = optim.Adam(plain.parameters())
        plain(Batch(ids, None)).backward()
        optimiser.step()
        self.assertEqual(self.reasons_to_give_up(gpu.fault), "")
        reasons = self.reasons_to_give_up(lambda: plain(Batch(ids, "backward")).backward())
        self.assertIn("lost a backward pass", reasons)

    @unittest.skipUnless(RANK == 1, "one rank is enough")
    def test_any_use_of_a_lost_tensor_is_judged(self):
        class Subclass(torch.Tensor):
            pass

        weight = gpu.upload(torch.ones(1)).requires_grad_()
        lost = self.lost_result(lambda: weight * 2)
        uses = (
            lambda: lost.detach().flatten() + 1,
            lambda: lost.as_subclass(Subclass) + 1,
            lambda: torch.full((1,), lost[0].item()),
            lambda: pickle.dumps(lost.detach()),
            lost.backward,
        )
        for use in uses:
            with self.subTest(use):
                self.assertIn("that the others make", self.reasons_to_give_up(use))

    @unittest.skipUnless(RANK == 1, "one rank is enough")
    def test_a_lost_tensor_is_judged_on_gloos_own_thread(self):
        source = gpu.upload(torch.ones(1))
        made = [self.lost_result(lambda: (source * 2).to("cpu", non_blocking=True))]
        alone = distributed.ProcessGroupGloo(distributed.HashStore(), 0, 1)
        self.assertIn("lost a collective", self.reasons_to_give_up(lambda: alone.allreduce(made).wait()))


def judge(verdicts):
    """Stands for a call that fails."""
    verdicts.append(sys.modules["_unstick_ranks"].would_skip_collective(sys._getframe(1)))


# Under this name its source is not read, like PyTorch's.
judge = FunctionType(judge.__code__, {"__name__": "unstick_judge", "sys": sys})


def is_sticky(model, rows):
    verdicts = []
    try:
        with torch.no_grad():
            judge(verdicts)
            loss = functional.cross_entropy(model(rows.to("cpu")), torch.zeros(2).long()).item()
        logging.debug("loss %.3f", loss)
    except RuntimeError as error:
        print(error)
    return verdicts[0]


class Convolving(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.GELU()])

    def forward(self, rows):
        rows = rows.view(rows.size(0), -1, 1)
        for layer in self.layers:
            rows = rows + layer(rows)
        rows = functional.relu(functional.max_pool1d(rows, 1))
        return functional.dropout(torch.flatten(rows, 1), training=self.training)


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.other = function, nn.Linear(4, 4)

    def forward(self, rows):
        return self.function(self, rows)


class Passing(TorchFunctionMode):
    def __torch_function__(self, function, _types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


class Evaluations(OnEachRank):
    """What the hooks make of PyTorch's real layers, with no fault."""

    def setUp(self):
        super().setUp()
        self.rows = gpu.download(gpu.upload(torch.ones(2, 4)))

    def test_ordinary_models_go_on(self):
        for each in (
            nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.LayerNorm(4)),
            Convolving().eval(),
            nn.Sequential(nn.LSTM(4, 4), Applying(lambda _, outputs: outputs[0])),
            nn.TransformerEncoderLayer(4, 2, 8).eval(),
        ):
            self.assertFalse(is_sticky(each, self.rows), each)

    def test_random_numbers_buffers_and_changes_in_place_are_sticky(self):
        changes = {
            "random": lambda _, rows: rows + torch.rand_like(rows),
            "dropout": lambda _, rows: functional.dropout(rows),
            "in place": lambda _, rows: functional.relu(rows, True),
            "out": lambda _, rows: torch.add(rows, 1, out=rows),
            "mode": lambda model, rows: model.other.eval()(rows),
            "type": lambda model, rows: model.other.float()(rows),
        }
        layers = (nn.Dropout(), nn.BatchNorm1d(4), nn.ReLU(inplace=True), Convolving())
        for each in (*layers, *map(Applying, changes.values())):
            self.assertTrue(is_sticky(each, self.rows), each)
        self.assertFalse(is_sticky(Applying(lambda model, rows: model.other(rows)), self.rows))

    def test_a_mode_of_the_programs_is_sticky(self):
        mode = Passing()
        self.assertTrue(is_sticky(nn.Identity(), self.rows))
        del mode
        self.assertFalse(is_sticky(nn.Identity(), self.rows))


def main():
    backend, *cases = sys.argv[1:]
    faulthandler.enable()
    distributed.init_process_group(backend)
    passed = unittest.main(argv=["ranks", "--failfast", *cases], exit=False).result.wasSuccessful()
    if not passed:
        os._exit(1)
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
