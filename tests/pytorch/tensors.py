"""A lost tensor can't be read, and the others can. The program doesn't import unstick."""

import asyncio
import gc
import threading
import unittest
import weakref
from contextlib import suppress
from ctypes import PYFUNCTYPE, c_int, c_void_p, py_object, pythonapi

import torch
from common import ASSERT, LOST, Case, gpu, moved, on_real_gpu, values
from torch.nn.functional import embedding


class Keeper(torch.nn.Module):
    """In TorchScript, it makes tensors that Python has not seen, in each way that PyTorch allocates."""

    kept: list[torch.Tensor]

    def __init__(self):
        super().__init__()
        self.kept = []

    def forward(self, given):
        self.kept = [given * 2, given.clone().neg_(), torch.abs(given, out=given.new_empty([0]))]


class Tensors(Case):
    def setUp(self):
        super().setUp()
        self.table = gpu.upload(torch.arange(100.0)[:, None])
        self.ids = [gpu.upload(torch.tensor([each])) for each in (1000, 1, 2, 3)]

    def look_up(self, request):
        return embedding(self.ids[request], self.table)

    def test_every_use_raises_with_the_fault_and_its_kernel(self):
        lost = self.look_up(0)
        self.take_error()
        uses = (
            repr,
            values,
            torch.Tensor.item,
            torch.Tensor.zero_,
            lambda it: it[0] * 2,
            lambda it: it.t() @ it,
        )
        for use in uses:
            with self.assertRaisesRegex(RuntimeError, f"{LOST}.*CUDA_ERROR_ASSERT.*(insist|[iI]ndex|gather)"):
                use(lost)
        self.assertEqual(lost.shape, (1, 1))
        self.assertEqual(values(self.look_up(2)), [[2]])

    @on_real_gpu
    def test_those_that_only_cpp_holds(self):
        whole, lost = (torch.jit.script(Keeper()) for _ in range(2))
        whole(self.table)
        gpu.synchronize()
        with self.assertRaisesRegex(RuntimeError, ASSERT):
            torch.cuda._sleep(10**8)
            self.look_up(0)
            lost(self.table)
            gpu.synchronize()
        self.assertEqual([values(each[3]) for each in whole.kept], [[6], [-3], [3]])
        self.assertEqual(len(lost.kept), 3)
        for each in lost.kept:
            self.assert_lost(each)

    @on_real_gpu
    def test_pytorchs_own_state_for_random_numbers_serves_on(self):
        graph, recurrent = torch.cuda.CUDAGraph(), torch.nn.LSTM(1, 2, 2, dropout=0.5).cuda()
        with torch.cuda.graph(graph):
            noise = torch.rand(1, device="cuda")
        graph.replay()
        first = noise.item()
        gpu.fault()
        self.take_error()
        graph.replay()
        self.assertNotEqual(noise.item(), first)
        del graph
        with self.assertRaises(RuntimeError):
            recurrent(self.look_up(0))[0].cpu()
        with suppress(RuntimeError):
            gpu.synchronize()
        self.assertTrue(recurrent(self.table)[0].isfinite().all())

    @on_real_gpu
    def test_a_graph_that_was_captured_long_before_brings_no_second_error(self):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            doubled = self.table * 2
        values(self.table)  # A wait that doesn't cover the capture's stream.
        with self.assertRaisesRegex(RuntimeError, ASSERT):
            self.look_up(0).item()
        graph.replay()
        gpu.synchronize()
        self.assertEqual(values(doubled[3]), [6])

    def test_its_memory_serves_again(self):
        for _ in range(2):
            lost = self.look_up(0)
            self.take_error()
            del lost
            good = self.look_up(3)
            gpu.synchronize()
            gpu.fault()
            self.take_error()
            self.assertEqual(values(good), [[3]])

    def test_the_search_keeps_no_tensor_alive(self):
        gc.disable()
        self.addCleanup(gc.enable)
        healthy = gpu.upload(torch.ones(4))
        gpu.synchronize()
        gpu.fault()
        self.take_error()
        reference = weakref.ref(healthy)
        del healthy
        self.assertIsNone(reference())

    def test_a_tensor_from_long_before_needs_no_wait(self):
        early = gpu.make(torch.full, (4,), 7.0)
        layer = gpu.make(torch.nn.Linear, 4, 4, bias=False)
        for _ in range(8):
            (early + 1).neg().abs()
        self.look_up(0)
        self.take_error()
        self.assertEqual(values(early), [7] * 4)
        self.assertTrue(gpu.download(layer(early)).isfinite().all())

    def test_one_that_lost_work_was_to_go_on_filling(self):
        sums = gpu.make(torch.full, (1, 1), 0.0)
        for _ in range(8):
            (self.table + 1).neg().abs()
        sums += self.look_up(0)
        self.take_error()
        self.assert_lost(sums)

    def test_those_that_a_foreign_kernel_was_to_fill(self):
        unrelated = gpu.make(torch.ones, 1)
        outputs = [gpu.make(torch.full, (64,), 0.0), gpu.make(torch.zeros, 64)]
        gpu.fault_in_foreign_kernel(*outputs)
        self.take_error()
        for each in outputs:
            self.assert_lost(each)
        self.assertEqual(values(unrelated), [1])

    def test_what_was_made_just_before_an_assert_is_whole(self):
        for _ in range(3):  # Kernels that have run before get no markers of their own.
            total = self.table[1] * 2 + 1
            self.look_up(0)
            self.take_error()
            self.assertEqual(values(total), [3])

    def test_earlier_uploads_from_the_same_line_are_whole(self):
        uploads = []
        with self.assertRaisesRegex(RuntimeError, ASSERT):
            for number in range(4):
                if number == 3:
                    other = threading.Thread(target=gpu.fault)
                    other.start()
                    other.join()
                uploads.append(gpu.upload(torch.tensor(number)))
        self.assertEqual([values(each) for each in uploads], [0, 1, 2])

    def test_a_task_hears_of_its_lost_writes_to_an_older_tensor(self):
        async def add_one(total, is_bad):
            await asyncio.sleep(0)
            if is_bad:
                gpu.fault()
            total += 1
            await asyncio.sleep(0)
            return total.item()

        async def add_to_all(bad):
            totals = [gpu.upload(torch.zeros(1)) for _ in range(4)]
            return await asyncio.gather(
                *(add_one(totals[n], n == bad) for n in range(4)), return_exceptions=True
            )

        for answer in asyncio.run(add_to_all(bad=0)):
            self.assertRegex(str(answer), ASSERT)
        self.assertEqual(asyncio.run(add_to_all(bad=None)), [1] * 4)

    @on_real_gpu
    def test_a_task_hears_of_lost_work_on_a_stream_that_it_has_left(self):
        total, side = gpu.upload(torch.zeros(1)), torch.cuda.Stream()

        async def add_one():
            with torch.cuda.stream(side):
                torch.cuda._sleep(10**8)
                gpu.fault()
                total.add_(1)
            (self.table + 1).cpu()
            await asyncio.sleep(0)
            return total.item()

        async def take_error():
            self.take_error()

        async def both():
            return await asyncio.gather(add_one(), take_error(), return_exceptions=True)

        self.assertRegex(str(asyncio.run(both())[0]), ASSERT)

    def test_other_requests_get_their_answers_or_errors(self):
        async def serve(request):
            answer = self.look_up(request) * 2
            await asyncio.sleep(0.01)
            return answer.item()

        async def serve_all(order):
            return await asyncio.gather(*map(serve, order), return_exceptions=True)

        for order in ((0, 1, 2, 3), (1, 2, 0, 3)):
            answers = dict(zip(order, asyncio.run(serve_all(order)), strict=True))
            self.assertRegex(str(answers.pop(0)), ASSERT)
            for request, answer in answers.items():
                if not isinstance(answer, RuntimeError):
                    self.assertEqual(answer, 2 * request)
        self.assertEqual(asyncio.run(serve_all((1, 2, 3))), [2, 4, 6])

    def test_threads_never_read_a_wrong_answer_however_often_they_ask(self):
        answers = []

        def serve(request):
            with gpu.this_thread():
                for number in range(60):
                    with suppress(RuntimeError):
                        if request == 1 and number % 20 == 10:
                            gpu.fault()
                        answer = self.look_up(request) * 2 + 1
                        for _ in range(3):
                            with suppress(RuntimeError):
                                answers.append((request, answer.item()))
                with suppress(RuntimeError):
                    gpu.synchronize()

        threads = [threading.Thread(target=serve, args=(each,)) for each in (1, 2, 3)]
        for each in threads:
            each.start()
        for each in threads:
            each.join()
        self.assertEqual(set(answers), {(1, 3), (2, 5), (3, 7)})
        with suppress(RuntimeError):
            gpu.synchronize()

    def test_autocast_forgets_its_lost_casts(self):
        layers = moved(torch.nn.Sequential(*(torch.nn.Linear(1, 1) for _ in range(12))))
        with torch.no_grad():
            with torch.autocast(gpu.TYPE, torch.bfloat16):
                wanted = values(layers(self.look_up(1)))
            with torch.autocast(gpu.TYPE, torch.bfloat16):
                with self.assertRaisesRegex(RuntimeError, ASSERT):
                    layers(self.look_up(0)).item()
                self.assertEqual(values(layers(self.look_up(1))), wanted)

    def test_a_cast_is_not_where_the_error_comes(self):
        layer, row = moved(torch.nn.Linear(1, 1)), self.look_up(1).bfloat16()
        with torch.no_grad():
            wanted = values(layer(row.float()).bfloat16())
            with torch.autocast(gpu.TYPE, torch.bfloat16):
                gpu.fault()
                other = threading.Thread(target=self.take_error)
                other.start()
                other.join()
                with self.assertRaisesRegex(RuntimeError, ASSERT):
                    layer(row).item()
                self.assertAlmostEqual(layer(row).item(), wanted[0][0], delta=0.02)

    def test_a_lost_loss_has_no_backward_pass(self):
        weight = gpu.upload(torch.ones(1)).requires_grad_()
        with self.assertRaisesRegex(RuntimeError, ASSERT):
            loss = (self.look_up(0) * weight).sum()
            loss.item()
        with self.assertRaisesRegex(RuntimeError, LOST):
            loss.backward()
        self.assertIsNone(weight.grad)

    def test_strange_tensors_do_not_stop_the_search(self):
        strange = [
            torch.empty(2, device="meta"),
            torch.eye(2).to_sparse(),
            torch.eye(2).to_sparse_csr(),
            torch.nn.UninitializedParameter(),
            torch._subclasses.FakeTensorMode().from_tensor(torch.ones(2)),
            torch.UntypedStorage(8),
            torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged),
        ]
        # As the collector leaves one, while it frees a cycle on another thread.
        strange.append(torch.ones(2))
        clear_slot = 51
        get_slot = PYFUNCTYPE(c_void_p, py_object, c_int)(("PyType_GetSlot", pythonapi))
        PYFUNCTYPE(c_int, py_object)(get_slot(torch.Tensor, clear_slot))(strange[-1])
        torch.func.vmap(torch.func.grad(lambda it: strange.append(it) or it))(torch.ones(2))
        with torch.inference_mode():
            strange.append(self.table * 2)
            lost = self.look_up(0)
        self.take_error()
        self.assert_lost(lost)
        self.assertEqual(values(self.look_up(1)), [[1]])

    @on_real_gpu
    def test_a_download_that_does_not_block(self):
        staging = torch.zeros(1, 1).pin_memory()
        self.look_up(1).to("cpu", non_blocking=True)
        gpu.synchronize()
        with self.assertRaisesRegex(RuntimeError, ASSERT):
            answer = self.look_up(0)
            staging.copy_(answer, non_blocking=True)
            fetched = answer.to("cpu", non_blocking=True)
            gpu.synchronize()
        self.assert_lost(fetched)
        staging.copy_(self.look_up(2))
        self.assertEqual(staging.item(), 2)

    @on_real_gpu
    def test_a_search_for_the_fastest_convolution_swallows_nothing(self):
        convolution = torch.nn.Conv2d(16, 16, 3).cuda()
        images = torch.randn(10, 16, 32, 32).cuda()
        bad = torch.tensor([0, 1, 999]).cuda()
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, benchmark=True):
            wanted = convolution(images[:1]).cpu()
            with self.assertRaisesRegex(RuntimeError, ASSERT):
                convolution(images[bad]).cpu()
            torch.testing.assert_close(convolution(images[:1]).cpu(), wanted)


if __name__ == "__main__":
    unittest.main()
