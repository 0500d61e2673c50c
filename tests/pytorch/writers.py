"""A lost change to a tensor is noticed, whatever was to make it. The program doesn't import unstick."""

import threading
import time
import unittest
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from changes import BAD, BATCHES, MODES, Changes, can_follow_blocks
from common import ASSERT, gpu, hold_up, moved, new_thread, on_real_gpu, values
from torch import nn, optim
from torch.nn import Parameter
from torch.utils._pytree import tree_leaves


def some_tensors(value=0.0):
    return [gpu.upload(torch.full([1], value)) for _ in range(3)]


class Writers(Changes):
    def setUp(self):
        super().setUp()
        # A kernel's first launch waits for the GPU.
        gpu.copy_in_foreign_kernel(self.table[:1], self.table[:1])
        torch._foreach_add_(some_tensors(), some_tensors())
        gpu.synchronize()

    def lose(self, change):
        """In a turn that seems to succeed."""
        for batch in (1, BAD, 1):
            with suppress(RuntimeError):
                gpu.synchronize()
                self.score(batch)
                change()
        gpu.synchronize()


class Lists(Writers):
    def test_averages_of_the_weights(self):
        for mode in MODES:
            with self.subTest(mode), mode():
                averages, weights = some_tensors(), some_tensors(8.0)
                self.lose(lambda: torch._foreach_lerp_(averages, weights, 0.5))  # noqa: B023
                for each in averages:
                    self.assert_stale(each)
                self.assertEqual([values(each) for each in weights], [[8]] * 3)

    def test_copies_and_one_that_is_then_overwritten(self):
        copies, given = some_tensors(), some_tensors(8.0)
        self.lose(lambda: torch._foreach_copy_(copies, given))
        self.assertEqual(values(copies[0].copy_(given[0])), [8])
        self.assert_stale(copies[1])

    def test_an_operation_that_only_reads(self):
        given = some_tensors(8.0)
        self.lose(lambda: torch._foreach_add(given, 1))
        self.assertEqual([values(each) for each in given], [[8]] * 3)

    @can_follow_blocks
    def test_totals_are_right_if_each_batch_waits_before_it_is_counted(self):
        totals, count = some_tensors(), 0
        for batch in range(BATCHES):
            with suppress(RuntimeError):
                torch._foreach_add_(totals, [self.score(batch)] * 3)
                gpu.synchronize()
                count += 1
        self.assertEqual(([values(each) for each in totals], count), ([[8]] * 3, 4))

    def test_totals_that_the_host_has_counted_before_it_waits(self):
        totals, count = some_tensors(), 0
        for batch in range(BAD + 1):
            with suppress(RuntimeError):
                torch._foreach_add_(totals, [self.score(batch)] * 3)
                count += 1
                gpu.synchronize()
        self.assert_stale(totals[0])

    @on_real_gpu
    def test_the_parts_of_a_split(self):
        parts, whole = some_tensors(), torch.ones(3).cuda()
        self.lose(lambda: torch.split_with_sizes_copy(whole, [1] * 3, out=parts))
        self.assert_stale(parts[2])
        self.assertEqual(values(whole), [1] * 3)

    @on_real_gpu
    def test_the_first_operation_of_a_graph(self):
        for add in (torch._foreach_add_, lambda some, amount: some[0].add_(amount)):
            with self.subTest(add), torch.inference_mode():
                graph, totals = torch.cuda.CUDAGraph(), some_tensors()
                add(totals, 1)
                with torch.cuda.graph(graph):
                    add(totals, 1)
                self.lose(graph.replay)
                self.assert_stale(totals[0])

    @on_real_gpu
    def test_the_operation_with_the_most_arguments_gets_them_all(self):
        def stepped(**options):
            weight = Parameter(torch.arange(4.0).cuda())
            optimiser = optim.AdamW([weight], 0.1, (0.5, 0.6), 0.2, 0.3, True, maximize=True, **options)
            for each in (3, 1):
                weight.grad = weight.detach() * each
                optimiser.step()
            return weight

        torch.testing.assert_close(stepped(fused=True), stepped(foreach=False))


class Weights(Writers):
    def test_a_change_outside_the_optimisers_step(self):
        def train():
            weight.sum().backward()
            optimiser.step()
            self.lose(lambda: weight.data.clamp_(-1, 1))

        weight = Parameter(gpu.upload(torch.ones(1)))
        optimiser = optim.SGD([weight], lr=0.1)
        with new_thread() as run:
            run(train)
        self.assert_stale(weight)

    def test_loading_weights_mends_them(self):
        model = moved(nn.Linear(1, 1, bias=False))
        best = {"weight": gpu.upload(torch.ones(1, 1))}
        with new_thread() as run:
            run(self.lose, lambda: model.load_state_dict(best))
        self.assert_stale(model.weight)
        model.load_state_dict(best)
        self.assertEqual((type(model.weight), values(model.weight)), (Parameter, [[1]]))

    def test_a_weight_that_is_given_other_memory(self):
        weight = Parameter(gpu.upload(torch.zeros(1)))
        with new_thread() as run:
            run(self.lose, lambda: weight.data.add_(1))
        weight.data = gpu.upload(torch.ones(1))
        self.assertEqual((type(weight), values(weight)), (Parameter, [1]))

    def test_an_average_that_wants_gradients_while_another_thread_has_no_optimiser(self):
        average = Parameter(gpu.upload(torch.zeros(1)))
        with new_thread() as other, new_thread() as run:
            other(lambda: torch.autograd.grad(average * 2, average))
            run(self.lose, lambda: torch._foreach_add_([average.data], 1))
        self.assert_stale(average)

    @can_follow_blocks
    def test_a_change_after_the_step_is_whole_if_the_next_batch_faults_at_once(self):
        def train():
            for batch in range(BATCHES):
                with suppress(RuntimeError):
                    gpu.store(is_bad=batch == BAD + 1)
                    optimiser.zero_grad()
                    weight.sum().backward()
                    optimiser.step()
                    hold_up()
                    weight.data.add_(10)

        weight = Parameter(gpu.upload(torch.zeros(1)))
        optimiser = optim.SGD([weight], lr=1)
        with new_thread() as run:
            run(train)
        self.assertEqual(values(weight), [36])

    def test_an_update_by_hand_behind_a_lost_pass_is_not_counted(self):
        def train():
            done = 0
            for batch in range(BATCHES):
                with suppress(RuntimeError):
                    weight.grad, loss = None, weight.sum()
                    loss.register_hook(lambda gradient: (self.score(batch), gradient)[1])  # noqa: B023
                    loss.backward()
                    weight.data.sub_(weight.grad)
                    done += 1
            return done

        weight = Parameter(gpu.upload(torch.zeros(1)))
        with new_thread() as run:
            self.assertEqual((run(train), values(weight)), (4, [-4]))

    def assert_half_updated(self, weights, update):
        """It is given what comes between the two weights' changes, in its second turn."""
        for between in (lambda: self.score(BAD), lambda: values(self.score(BAD))):
            with self.subTest(between):
                both = weights()
                with new_thread() as run, self.assertRaisesRegex(RuntimeError, ASSERT):
                    run(update, both, int)
                    run(update, both, between)
                    run(gpu.synchronize)
                for each in both:
                    with self.assertRaisesRegex(RuntimeError, "half updated"):
                        values(each)

    def test_an_update_by_hand_in_hooks(self):
        def update(weights, between):
            def change(weight):
                if changed:
                    between()
                changed.append(weight.data.sub_(1))

            changed = []
            hooks = [each.register_post_accumulate_grad_hook(gpu.as_hook(change)) for each in weights]
            (weights[0] + weights[1]).backward()
            for each in hooks:
                each.remove()

        self.assert_half_updated(lambda: [Parameter(each) for each in some_tensors()[:2]], update)

    def test_an_update_by_hand_in_kernels_from_outside_pytorch(self):
        def update(weights, between):
            (weights[0] + weights[1]).backward()
            gpu.copy_in_foreign_kernel(weights[0].grad, weights[0])
            gpu.synchronize()
            between()
            gpu.copy_in_foreign_kernel(weights[1].grad, weights[1])

        for parts in (lambda: some_tensors()[:2], lambda: gpu.upload(torch.zeros(3))[1:].split(1)):
            self.assert_half_updated(lambda: [Parameter(each) for each in parts()], update)  # noqa: B023

    def test_an_update_by_hand_on_a_thread_whose_number_the_next_one_gets(self):
        def update(batch):
            with gpu.this_thread(), suppress(RuntimeError):
                (weights[0] + weights[1]).backward()
                weights[0].data.sub_(1)
                self.score(batch)
                weights[1].data.sub_(1)

        weights = [Parameter(each) for each in some_tensors()[:2]]
        for batch in (1, BAD, 1):
            thread = threading.Thread(target=update, args=(batch,))
            thread.start()
            thread.join()
            while Path(f"/proc/self/task/{thread.native_id}").exists():
                time.sleep(0.001)
        with suppress(RuntimeError):
            gpu.synchronize()
        for each in weights:
            with self.assertRaisesRegex(RuntimeError, "half updated"):
                values(each)

    def test_a_change_by_hand_after_a_lost_pass(self):
        def train():
            loss = weight.sum()
            loss.register_hook(lambda gradient: (self.score(BAD), gradient)[1])
            with self.assertRaisesRegex(RuntimeError, ASSERT):
                loss.backward()
            self.lose(lambda: weight.data.add_(1))

        weight = Parameter(gpu.upload(torch.zeros(1)))
        with new_thread() as run:
            run(train)
        self.assert_lost(weight)


class Readers(Writers):
    def test_a_change_of_shape_or_of_storage_writes_nothing(self):
        def reshape():
            given.unsqueeze_(0).t_().transpose_(0, 1).squeeze_(0)[None].squeeze_((0,))[None].squeeze_()
            given.as_strided_([2], [1]).resize_(1).resize_(2)
            for source in ([given], [storage], [storage, 1, [1], [1]]):
                given.new_empty(0).set_(*source)
            written.unsqueeze_(0).squeeze_(0).add_(1)

        given, written = (gpu.upload(torch.tensor([1.0, 2.0])) for _ in range(2))
        storage = given.untyped_storage()
        self.lose(reshape)
        self.assertEqual(values(given), [1, 2])
        self.assert_stale(written)

    @on_real_gpu
    def test_layers_only_read_their_weights(self):
        def answers():
            return [tree_leaves(each(given))[0] for each in layers]

        def serve():
            sum(each.sum() for each in answers()).backward()  # So an update by hand might follow.
            for mode in MODES:
                with mode():
                    wanted = answers()
                    self.lose(answers)
                    torch.testing.assert_close(answers(), wanted)

        layers = [nn.LSTM(8, 8, 2), nn.GRU(8, 8, bidirectional=True), nn.RNN(8, 8), nn.Linear(8, 8)]
        layers += [nn.Conv1d(8, 8, 3), nn.Conv2d(8, 8, 3), nn.ConvTranspose2d(8, 8, 3), nn.PReLU()]
        layers += [nn.GroupNorm(2, 8), nn.TransformerEncoderLayer(8, 2, 8, dropout=0)]
        layers, given = nn.ModuleList(layers).cuda(), torch.randn(8, 8, 8).cuda()
        with new_thread() as run:
            run(serve)


class ForeignKernels(Writers):
    def foreign_loop(self, copy, waits_before, kind=torch.as_tensor):
        given, results = kind(gpu.upload(torch.ones(1))), kind(gpu.upload(torch.zeros(BATCHES)))
        for batch in range(BAD, BAD + 2):
            with suppress(RuntimeError):
                if waits_before:
                    gpu.synchronize()
                self.score(batch)
                copy(given, results[batch:])
                if not waits_before:
                    gpu.synchronize()
                    break
        self.assertEqual(values(given), [1])
        return results

    def test_what_a_kernel_from_outside_pytorch_was_to_write(self):
        for kind in (torch.as_tensor, Parameter):
            with self.subTest(kind):
                self.assert_stale(self.foreign_loop(gpu.copy_in_foreign_kernel, waits_before=True, kind=kind))

    @can_follow_blocks
    def test_such_a_kernel_in_the_block_that_gets_the_error(self):
        self.assertEqual(values(self.foreign_loop(gpu.copy_in_foreign_kernel, waits_before=False))[BAD], 0)

    @on_real_gpu
    def test_such_a_kernel_in_a_graph(self):
        graph, given, written = torch.cuda.CUDAGraph(), torch.ones(1).cuda(), torch.zeros(1).cuda()
        gpu.copy_in_foreign_kernel(given, written)
        with torch.cuda.graph(graph):
            gpu.copy_in_foreign_kernel(given, written)
        self.foreign_loop(lambda *_: graph.replay(), waits_before=True)
        self.assert_stale(written)
        self.assertEqual(values(given), [1])

    @on_real_gpu
    def test_compiled_code_in_inference_mode(self):
        with torch.inference_mode():
            add = torch.compile(lambda given, written: written.add_(given * 2))
            given, total = torch.ones(1).cuda(), torch.zeros(1).cuda()
            add(given, total)
            self.foreign_loop(lambda *_: add(given, total), waits_before=True)
            self.assert_stale(total)
            self.assertEqual(values(given), [1])

    def written_by_passes(self, waits_before):
        def keep(gradient, batch):
            self.score(batch)
            gpu.copy_in_foreign_kernel(gradient, kept[batch:])

        def train():
            optimiser = optim.SGD([given])
            for _ in range(20):  # So that no wait follows each pass.
                optimiser.step()
            for batch in range(BAD - 1, BAD + 2):
                with suppress(RuntimeError):
                    if waits_before:
                        gpu.synchronize()
                    doubled = given * 2
                    doubled.register_hook(gpu.as_hook(partial(keep, batch=batch)))
                    torch.autograd.grad(doubled, given)
                    if not waits_before:
                        gpu.synchronize()

        kept, given = gpu.upload(torch.zeros(BATCHES)), gpu.upload(torch.ones(1)).requires_grad_()
        with new_thread() as run:
            run(train)
        return kept

    def test_such_a_kernel_in_a_backward_pass_that_seemed_to_succeed(self):
        self.assert_stale(self.written_by_passes(waits_before=True))

    @can_follow_blocks
    def test_such_a_kernel_in_a_backward_pass_whose_block_gets_the_error(self):
        self.assertEqual(values(self.written_by_passes(waits_before=False))[BAD], 0)

    @can_follow_blocks
    @unittest.skipIf(gpu.TYPE == "cuda", "the GPU's kernel here is Triton's")
    def test_weights_that_an_extension_may_write_outlive_an_accumulated_pass(self):
        def use_weight(gradient, batch):
            self.score(batch)
            gpu.copy_in_foreign_kernel(gradient, weight)

        def train():
            optimiser.step()
            for batch in range(BATCHES):
                try:
                    doubled = weight * 2
                    doubled.register_hook(gpu.as_hook(partial(use_weight, batch=batch)))
                    doubled.backward()
                except RuntimeError:
                    yield batch

        weight = Parameter(gpu.upload(torch.ones(1)))
        optimiser = optim.SGD([weight])
        with new_thread() as run:
            self.assertEqual((run(list, train()), values(weight)), ([BAD], [1]))

    @on_real_gpu
    def test_such_a_kernel_in_a_captured_backward_pass(self):
        def run_pass():
            doubled = given * 2
            doubled.register_hook(lambda gradient: gpu.copy_in_foreign_kernel(gradient, kept))
            torch.autograd.grad(doubled, given)

        graph, kept, given = torch.cuda.CUDAGraph(), torch.zeros(1).cuda(), torch.ones(1).cuda()
        given.requires_grad_()
        with new_thread() as run:
            run(run_pass)
        with torch.cuda.graph(graph):
            run_pass()
        self.lose(graph.replay)
        self.assert_stale(kept)


if __name__ == "__main__":
    unittest.main()
