"""`unstick.attempt` and `unstick.seal`, with PyTorch's objects."""

import asyncio
import threading
import unittest
from contextlib import nullcontext, suppress

import torch
import unstick
from common import Case, contents, gpu, new_thread, on_real_gpu, values
from model import Model, batches, outcome
from torch import optim
from torch.nn.functional import embedding


class HalfDone(optim.Adam):
    must_fault = False

    def step(self):
        super().step()
        if self.must_fault:
            gpu.fault()
            self.param_groups[0]["params"][0].data.add_(1)


class Attempts(Case):
    def setUp(self):
        super().setUp()
        self.table = gpu.upload(torch.arange(100.0)[:, None])
        self.ids = [gpu.upload(torch.tensor([each])) for each in (1000, 1, 2, 3)]

    def train(self, **bad):
        model = Model(has_norm=True)
        optimiser, scaler = HalfDone(model.parameters()), torch.amp.GradScaler(gpu.TYPE, growth_interval=2)
        schedule = optim.lr_scheduler.ExponentialLR(optimiser, 0.5)
        for batch in batches(3, **bad):
            optimiser.must_fault = batch.fault == "step"
            raising = self.assertRaises(unstick.Fault) if batch.fault else nullcontext()
            with raising, unstick.attempt(model, optimiser, scaler, schedule):
                scaler.scale(model(batch)).backward()
                scaler.step(optimiser)
                scaler.update()
                schedule.step()
                optimiser.zero_grad(set_to_none=False)
        return outcome(model, optimiser), contents([scaler.state_dict(), schedule.state_dict()])

    def test_all_of_a_training_step_is_put_back(self):
        wanted = self.train()
        for place in ("forward", "backward", "step"):
            with self.subTest(place):
                self.assertEqual(self.train(**{place: (0, 2)}), wanted)

    def test_an_update_by_hand_is_put_back(self):
        def update(model, batch):
            with unstick.attempt(model):
                model(batch).backward()
                for number, weight in enumerate(model.parameters()):
                    if number == 2:
                        gpu.fault()
                    weight.data.sub_(weight.grad)

        model = Model()
        with new_thread() as run, self.assertRaises(unstick.Fault):
            run(update, model, batches(1)[0])
        self.assertEqual(contents(model.state_dict()), contents(Model().state_dict()))

    def test_a_sum_of_gradients_is_put_back(self):
        def train(is_optimiser_given=True, **bad):
            model = Model()
            optimiser = optim.Adam(model.parameters())
            for batch in batches(3, **bad):
                with suppress(unstick.Fault), unstick.attempt(optimiser if is_optimiser_given else model):
                    model(batch).backward()
            optimiser.step()
            return outcome(model, optimiser)

        self.assertEqual(train(backward=(1, 2)), train())
        self.assertEqual(train(is_optimiser_given=False, backward=(2,)), train())

    def test_tensors_are_put_back_in_place_after_any_exception(self):
        expanded, generator = self.ids[1].expand(3), torch.Generator()
        address, state = self.table.data_ptr(), generator.get_state()
        with self.assertRaises(KeyError), unstick.attempt({"all": [self.table, expanded]}, generator):
            self.table += 1
            self.ids[1] += 1
            torch.rand(1, generator=generator)
            raise KeyError
        self.assertEqual(
            (self.table.data_ptr(), values(self.table[5]), values(expanded)), (address, [5], [1] * 3)
        )
        self.assertTrue(generator.get_state().equal(state))

    def test_a_modules_plain_attributes_and_an_inner_optimiser_are_put_back(self):
        model = Model()
        model.cache, model.calls = [self.table], 0
        outer = optim.SGD(model.parameters())
        outer.inner = optim.Adam(model.parameters())
        with self.assertRaises(unstick.Fault), unstick.attempt(model, outer):
            model(batches(1)[0]).backward()
            outer.inner.step()
            model.eval().calls += 1
            model.cache.append(self.table.add_(1))
            gpu.fault()
        self.assertEqual(
            (model.calls, model.training, len(model.cache), values(self.table[5])), (0, True, 1, [5])
        )
        self.assertEqual(outer.inner.state, {})

    def test_a_step_from_before_it_that_was_cut_short_is_not_excused(self):
        model = Model()
        optimiser = HalfDone(model.parameters())
        model(batches(1)[0]).backward()
        optimiser.must_fault = True
        with self.assertRaises(RuntimeError):
            optimiser.step()
            with unstick.attempt(optimiser):
                self.fail("the block was run")
        self.assert_lost(model.words.weight)

    def test_a_hang_times_out(self):
        with self.assertRaises(unstick.Timeout) as caught, unstick.attempt(self.table, deadline=0.2):
            self.table += 1
            gpu.hang()
        self.assertFalse(caught.exception.collateral)
        self.assertEqual(values(self.table[5]), [5])

    def test_the_backward_pass_has_the_deadline_too(self):
        weight = gpu.upload(torch.ones(1)).requires_grad_()
        weight.register_hook(lambda _: gpu.hang())
        with self.assertRaises(unstick.Timeout), unstick.attempt(weight, deadline=0.2):
            (weight * 2).sum().backward()
        self.assertIsNone(weight.grad)

    def test_only_the_guilty_task_fails(self):
        async def serve(request):
            for _ in range(3):
                try:
                    with unstick.attempt():
                        await asyncio.sleep(0)
                        answer = embedding(self.ids[request], self.table) * 2
                        await asyncio.sleep(0)
                        return answer.item()
                except unstick.Fault as fault:
                    if not fault.collateral:
                        return "failed"

        async def serve_all():
            return await asyncio.gather(*map(serve, (1, 0, 2, 3)))

        self.assertEqual(asyncio.run(serve_all()), [2, "failed", 4, 6])

    def test_threads_count_exactly_through_each_others_faults(self):
        counts = [gpu.upload(torch.zeros(1)) for _ in range(3)]
        own_faults = [0] * 3

        def count(thread):
            with gpu.this_thread():
                for number in range(30):
                    while True:
                        try:
                            with unstick.attempt(counts[thread]):
                                counts[thread].add_(1)
                                if thread == 0 and number % 10 == 5:
                                    gpu.fault()
                            break
                        except unstick.Fault as fault:
                            if not fault.collateral:
                                own_faults[thread] += 1
                                break

        threads = [threading.Thread(target=count, args=(each,)) for each in range(3)]
        for each in threads:
            each.start()
        for each in threads:
            each.join()
        self.assertEqual((contents(counts), own_faults), ([[27], [30], [30]], [3, 0, 0]))

    def test_what_cannot_be_put_back_is_refused_before_the_block(self):
        with self.assertRaisesRegex(TypeError, "can't put back a bytearray"), unstick.attempt([bytearray(1)]):
            self.fail("the block was run")

    def test_an_empty_shard_outlives_the_next_fault(self):
        padded = gpu.upload(torch.ones(2))
        with self.assertRaises(unstick.Fault), unstick.attempt(padded[:0]):
            gpu.fault()
        gpu.fault()
        self.take_error()
        self.assertEqual(values(padded), [1, 1])

    @on_real_gpu
    def test_sealed_weights_work_and_cannot_be_written(self):
        model, batch = Model(), batches(1)[0]
        model.layers[2].weight = model.layers[0].weight
        with torch.no_grad():
            wanted = values(model(batch))
            unstick.seal(model)
            self.assertIs(model.layers[2].weight, model.layers[0].weight)
            with self.assertRaises(unstick.Fault) as caught, unstick.attempt(model):
                model.layers[0].weight.fill_(1)
            self.assertEqual(caught.exception.event.error, "CUDA_ERROR_ILLEGAL_ADDRESS")
            self.assertEqual(values(model(batch)), wanted)

    @on_real_gpu
    def test_cupys_arrays_are_put_back(self):
        import cupy

        array = cupy.arange(4)
        with self.assertRaises(unstick.Fault), unstick.attempt(array):
            array += 1
            gpu.fault()
        self.assertEqual(array.tolist(), [0, 1, 2, 3])


if __name__ == "__main__":
    unittest.main()
