"""A skipped batch leaves no trace. The program doesn't import unstick."""

import importlib.util
import tempfile
import unittest
from contextlib import suppress

import torch
from common import ASSERT, LOST, Case, contents, gpu, new_thread, on_real_gpu
from model import WORDS, Batch, Model, batches, outcome
from torch import optim

STEPS = 4
# Both passes, in the first batch and in later ones. A real fault takes time, so some cases have fewer.
EVERYWHERE = {"forward": (0, 2), "backward": (0, 3)}
BACKWARD_FIRST = {"backward": (0,), "forward": (2,)}
FORWARD_FIRST = {"forward": (0,), "backward": (2,)}


def needs(module):
    return unittest.skipUnless(importlib.util.find_spec(module), f"needs {module}")


def usual_step(model, optimiser, batch):
    optimiser.zero_grad()
    loss = model(batch)
    loss.backward()
    optimiser.step()


class Training(Case):
    def train(self, make, step, bad, count=STEPS, **of_model):
        model = Model(**of_model)
        state = make(model)
        state = state if isinstance(state, tuple) else (state,)
        failed = []
        some = batches(count, **bad)
        for batch in some:
            try:
                step(model, *state, batch)
            except RuntimeError:
                failed.append(batch.fault)
        self.assertEqual(failed, [each.fault for each in some if each.fault])
        return outcome(model, state[0]), [contents(each.state_dict()) for each in state[1:]]

    def assert_no_trace(self, make, step, bad, **options):
        self.assertEqual(self.train(make, step, bad, **options), self.train(make, step, {}, **options))

    def test_each_optimiser(self):
        def closure_step(model, optimiser, batch):
            def closure():
                optimiser.zero_grad()
                loss = model(batch)
                loss.backward()
                return loss

            optimiser.step(closure)

        kinds = [
            each for each in vars(optim).values() if isinstance(each, type) and each is not optim.Optimizer
        ]
        self.assertGreater(len(kinds), 12)
        for number, kind in enumerate(kinds):
            is_sparse = kind is optim.SparseAdam
            options = {optim.SGD: {"momentum": 0.9}, optim.LBFGS: {"max_iter": 2}}.get(kind, {})
            with self.subTest(kind.__name__):
                self.assert_no_trace(
                    lambda model: kind((model.words if is_sparse else model).parameters(), lr=0.1, **options),  # noqa: B023
                    closure_step if kind is optim.LBFGS else usual_step,
                    (FORWARD_FIRST, BACKWARD_FIRST)[number % 2],
                    is_sparse=is_sparse,
                )

    def test_gradients_that_are_cleared_after_the_step(self):
        for set_to_none in (True, False):

            def step(model, optimiser, batch, set_to_none=set_to_none):
                model(batch).backward()
                optimiser.step()
                optimiser.zero_grad(set_to_none)

            with self.subTest(set_to_none):
                self.assert_no_trace(lambda it: optim.AdamW(it.parameters(), foreach=True), step, EVERYWHERE)

    def test_late_in_a_run_where_only_the_step_waits(self):
        def step(model, optimiser, scaler, batch):
            scaler.scale(model(batch)).backward()
            scaler.unscale_(optimiser)
            scaler.step(optimiser)
            scaler.update()
            optimiser.zero_grad(set_to_none=False)

        bad = {"forward": (19, 21), "backward": (20, 21)}
        self.assert_no_trace(lambda it: optim.Adam(it.parameters()), usual_step, bad, count=23)
        self.assert_no_trace(
            lambda it: (optim.Adam(it.parameters()), torch.amp.GradScaler(gpu.TYPE)), step, bad, count=23
        )

    def test_a_scaler_with_clipping_and_a_schedule(self):
        def step(model, optimiser, scaler, schedule, batch):
            optimiser.zero_grad()
            with torch.autocast(gpu.TYPE, torch.bfloat16):
                loss = model(batch)
            scaler.scale(loss).backward()
            if not optimiser.defaults["fused"]:
                scaler.unscale_(optimiser)
                torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
            scaler.step(optimiser)
            scaler.update()
            schedule.step()

        for fused, bad in ((False, FORWARD_FIRST), (False, BACKWARD_FIRST), (True, EVERYWHERE)):

            def make(model, fused=fused):
                optimiser = optim.Adam(model.parameters(), fused=fused)
                scaler = torch.amp.GradScaler(gpu.TYPE, growth_interval=2)
                return optimiser, scaler, optim.lr_scheduler.ExponentialLR(optimiser, 0.5)

            with self.subTest((fused, bad)):
                self.assert_no_trace(make, step, bad)

    @staticmethod
    def accumulate(some):
        """Returns the outcome, and the errors of the steps."""
        model = Model()
        optimiser, good, errors = optim.Adam(model.parameters()), 0, []
        for batch in some:
            with suppress(RuntimeError):
                model(batch).backward()
            good += batch.fault is None
            if batch.fault is None and good % 2 == 0:
                try:
                    optimiser.step()
                except RuntimeError as error:
                    errors.append(str(error))
                optimiser.zero_grad()
        return outcome(model, optimiser), errors

    def test_accumulation_keeps_the_micro_batches_around_a_bad_forward_pass(self):
        self.assertEqual(self.accumulate(batches(6, forward=(0, 1, 3, 4))), self.accumulate(batches(6)))

    def test_a_sum_that_a_backward_pass_has_spoilt_is_never_applied(self):
        ended, errors = self.accumulate(batches(6, backward=(3,)))
        self.assertEqual(len(errors), 1)
        self.assertIn("the gradients since the last step were lost", errors[0])
        good = batches(6)
        self.assertEqual(ended, self.accumulate(good[:2] + good[4:])[0])

    def test_updates_by_hand_never_apply_part_of_a_lost_pass(self):
        def train(some):
            model, errors = Model(), 0
            for batch in some:
                try:
                    loss = model(batch)
                    loss.backward()
                    loss.item()
                except RuntimeError:
                    errors += 1
                    continue
                for weight in model.parameters():
                    weight.data -= weight.grad
                    weight.grad.zero_()
            return contents(dict(model.state_dict())), errors

        good = batches(4)
        self.assertEqual(train(batches(4, backward=(2,))), (train(good[:2] + good[3:])[0], 2))

    def test_weights_that_are_half_updated_raise(self):
        class Faulty(optim.Optimizer):
            @torch.no_grad()
            def step(self):
                for number, weight in enumerate(self.param_groups[0]["params"]):
                    if number == 1:
                        gpu.fault()
                    weight -= weight.grad

        model, batch = Model(), batches(1)[0]
        optimiser = Faulty(model.parameters(), {})
        usual_step(model, optimiser, batch)
        self.take_error()
        for weight in model.parameters():
            with self.assertRaisesRegex(RuntimeError, f"{LOST}.*half updated"):
                weight.sum()

    @staticmethod
    def update_by_hand(model, batch, change, fault_before=None):
        model.zero_grad()
        model(batch).backward()
        for number, weight in enumerate(model.parameters()):
            if number == fault_before:
                gpu.fault()
            with torch.no_grad():
                change(weight)

    def assert_half_updated(self, model):
        for weight in model.parameters():
            with self.assertRaisesRegex(RuntimeError, f"{LOST}.*half updated"):
                weight.sum()

    def test_weights_that_are_half_updated_by_hand_raise(self):
        changes = {
            "directly": lambda it: it.sub_(it.grad),
            "by_data": lambda it: it.data.add_(it.grad * -0.1),
        }
        for steps_before, (name, change) in enumerate(changes.items()):
            with self.subTest(name), new_thread() as run:
                model, batch = Model(), batches(1)[0]
                for _ in range(steps_before):
                    run(self.update_by_hand, model, batch, change)
                with self.assertRaisesRegex(RuntimeError, ASSERT):
                    run(self.update_by_hand, model, batch, change, 2)
                    run(gpu.synchronize)
                self.assert_half_updated(model)

    def test_an_update_by_hand_that_the_error_cuts_short(self):
        def update(model, batch, last):
            model(batch).backward()
            for number, weight in enumerate(model.parameters()):
                weight.data.sub_(weight.grad)
                if number == last:
                    gpu.synchronize()
                    gpu.fault()
                    gpu.synchronize()

        for steps_before in (0, 2):
            with self.subTest(steps_before), new_thread() as run:
                model, batch = Model(), batches(1)[0]
                for _ in range(steps_before):
                    run(update, model, batch, None)
                with self.assertRaisesRegex(RuntimeError, ASSERT):
                    run(update, model, batch, 1)
                self.assert_half_updated(model)

    def test_an_update_by_hand_that_the_error_cuts_short_between_two_phases(self):
        def update(model, batch, must_fault):
            gradients = torch.autograd.grad(model(batch), model.parameters())
            for weight in model.parameters():
                weight.data.mul_(0.9)
            if must_fault:
                gpu.synchronize()
                gpu.fault()
                gpu.synchronize()
            for weight, gradient in zip(model.parameters(), gradients, strict=True):
                weight.data.sub_(gradient)

        model, batch = Model(), batches(1)[0]
        with new_thread() as run, self.assertRaisesRegex(RuntimeError, ASSERT):
            run(update, model, batch, False)
            run(update, model, batch, True)
        self.assert_half_updated(model)

    @on_real_gpu
    def test_each_weight_of_a_long_list_that_is_half_updated_raises(self):
        def update():
            torch.cat(list(model)).sum().backward()
            gpu.synchronize()
            torch.cuda._sleep(10**8)
            with torch.no_grad():
                torch._foreach_mul_(list(model), 0.9)
                gpu.fault()
                torch._foreach_sub_(list(model), [each.grad for each in model])
            gpu.synchronize()

        model = torch.nn.ParameterList(torch.ones(2) for _ in range(150)).cuda()
        with new_thread() as run, self.assertRaisesRegex(RuntimeError, ASSERT):
            run(update)
        self.assert_half_updated(model)

    def test_a_model_whose_input_is_updated_by_hand_is_whole(self):
        def search_for_input():
            given = gpu.upload(torch.ones(4)).requires_grad_()
            model.layers[0](given).sum().backward()
            given.data.add_(given.grad.sign())
            gpu.synchronize()
            gpu.fault()
            on_host = torch.nn.Linear(2, 2)
            self.take_error()
            return on_host

        model = Model()
        with new_thread() as run:
            self.assertTrue(run(search_for_input).weight.isfinite().all())
        self.assertEqual(contents(model.state_dict()), contents(Model().state_dict()))

    def test_weights_that_are_only_given_gradients_or_first_values_are_whole(self):
        def make_another():
            model(batches(1)[0]).backward()
            layer = gpu.make(torch.nn.Linear, 2, 2)
            gpu.synchronize()
            gpu.fault()
            self.take_error()
            return layer

        model = Model()
        with new_thread() as run:
            self.assertTrue(gpu.download(run(make_another).weight).isfinite().all())
        self.assertEqual(contents(model.state_dict()), contents(Model().state_dict()))

    def test_a_batch_that_updates_by_hand_skip_leaves_no_trace(self):
        def train(**bad):
            model = Model()
            for batch in batches(STEPS, **bad):
                with suppress(RuntimeError):
                    self.update_by_hand(model, batch, lambda it: it.sub_(it.grad))
                    if batch.fault:
                        gpu.synchronize()
            return contents(dict(model.state_dict()))

        with new_thread() as run:
            self.assertEqual(run(lambda: train(**EVERYWHERE)), run(train))

    @on_real_gpu
    def test_a_step_in_a_graph_is_taken_whole_or_raises(self):
        table, places = torch.zeros(4).cuda(), torch.zeros(2, 1, dtype=torch.long).cuda()

        class LooksUp(optim.Optimizer):
            @torch.no_grad()
            def step(self):
                for weight in self.param_groups[0]["params"]:
                    weight += 1
                    table[places[1]]

        weights = [torch.zeros(1).cuda().requires_grad_() for _ in range(2)]
        optimiser, graph = LooksUp(weights, {}), torch.cuda.CUDAGraph()
        optimiser.step()
        with torch.cuda.graph(graph):
            table[places[0]]
            optimiser.step()
        for place in (0, 1):
            places.zero_()
            graph.replay()
            self.assertEqual(contents(weights), [[2 + place]] * 2)
            places[place] = 100
            graph.replay()
            self.take_error()
        with self.assertRaisesRegex(RuntimeError, f"{LOST}.*half updated"):
            weights[0].sum()

    def test_a_step_that_raised_long_ago_is_not_taken_for_one_cut_short(self):
        model, batch = Model(), batches(1)[0]
        optimiser = optim.SparseAdam(model.parameters())
        with self.assertRaisesRegex(RuntimeError, "dense gradients"):
            usual_step(model, optimiser, batch)
        gpu.fault()
        self.take_error()
        self.assertEqual(contents(model.state_dict()), contents(Model().state_dict()))

    @on_real_gpu
    def test_a_program_that_forbids_waits(self):
        model, batch = Model(), batches(1)[0]
        torch.cuda.set_sync_debug_mode(2)
        usual_step(model, optim.SGD(model.parameters()), batch)
        self.assertEqual(torch.cuda.get_sync_debug_mode(), 2)
        torch.cuda.set_sync_debug_mode(0)

    def test_a_fault_just_after_a_step_spares_it(self):
        def step(model, optimiser, batch):
            usual_step(model, optimiser, batch)
            if should_fault:
                gpu.fault()
                self.take_error()

        outcomes = []
        for should_fault in (True, False):  # noqa: B007
            outcomes.append(self.train(lambda it: optim.Adam(it.parameters()), step, {}))
        self.assertEqual(*outcomes)

    def test_gradients_that_are_only_asked_for_raise_once(self):
        model = Model()
        bad, good = batches(1, backward=(0,))
        wanted = contents(torch.autograd.grad(model(good), model.parameters()))
        with self.assertRaises(RuntimeError):
            contents(torch.autograd.grad(model(bad), model.parameters()))
        self.assertEqual(contents(torch.autograd.grad(model(good), model.parameters())), wanted)

    @needs("accelerate")
    def test_accelerate(self):
        from accelerate import Accelerator

        accelerator = Accelerator(
            cpu=gpu.TYPE == "cpu", mixed_precision="fp16" if gpu.TYPE == "cuda" else "no"
        )

        def step(model, optimiser, batch):
            with accelerator.autocast():
                loss = model(batch)
            accelerator.backward(loss)
            accelerator.clip_grad_norm_(model.parameters(), 0.01)
            optimiser.step()
            optimiser.zero_grad()

        def make(model):
            accelerator.free_memory()
            return accelerator.prepare(optim.AdamW(model.parameters()))

        self.assert_no_trace(make, step, EVERYWHERE)

    @needs("pytorch_lightning")
    def test_lightning(self):
        import pytorch_lightning as lightning

        class Automatic(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.model = Model()

            def configure_optimizers(self):
                return optim.Adam(self.parameters())

            def training_step(self, batch):
                with suppress(RuntimeError):
                    loss = self.model(batch)
                    return loss if loss.isfinite() else None

        class Manual(Automatic):
            automatic_optimization = False

            def training_step(self, batch):
                with suppress(RuntimeError):
                    self.optimizers().zero_grad()
                    self.manual_backward(self.model(batch))
                    self.optimizers().step()

        def fit(module, bad):
            trainer = lightning.Trainer(
                accelerator=gpu.TYPE,
                devices=1,
                max_epochs=1,
                barebones=True,
                default_root_dir=self.enterContext(tempfile.TemporaryDirectory()),
            )
            trainer.fit(module, iter(batches(STEPS, **bad)))
            return outcome(module.model, trainer.optimizers[0])

        wanted = fit(Automatic(), {})
        self.assertEqual(fit(Automatic(), {"forward": (0, 2)}), wanted)
        self.assertEqual(fit(Manual(), EVERYWHERE), wanted)

    @on_real_gpu
    def test_a_pinned_loader(self):
        def train(bad):
            model = Model()
            optimiser = optim.Adam(model.parameters())
            rows = [(torch.arange(3) + each) % WORDS for each in range(STEPS)]
            for place in bad:
                rows.insert(place, torch.full((3,), 1000))
            for ids in torch.utils.data.DataLoader(rows, batch_size=None, num_workers=1, pin_memory=True):
                with suppress(RuntimeError):
                    usual_step(model, optimiser, Batch(ids.cuda(non_blocking=True), None))
            return outcome(model, optimiser)

        self.assertEqual(train((0, 3)), train(()))


if __name__ == "__main__":
    unittest.main()
