"""A lost change to an older tensor is never taken as done. The program doesn't import unstick."""

import asyncio
import gc
import linecache
import os
import runpy
import signal
import tempfile
import threading
import time
import unittest
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from unittest import mock

import torch
from changes import BAD, BATCHES, MODES, Changes, can_follow_blocks
from common import ASSERT, gpu, hold_up, moved, new_thread, on_real_gpu, values
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import embedding
from torch.testing._internal.two_tensor import TwoTensor

LOOP = """\
for batch in range(4):
    try:
        wait()
        results[batch] = score(batch)
    except RuntimeError:
        continue
"""


@contextmanager
def span():
    yield


class Timer:
    def __enter__(self):
        return self

    def __exit__(self, *_):
        gpu.synchronize()


class Meter:
    def __init__(self):
        self.sum, self.count = gpu.upload(torch.zeros(1)), 0

    def add(self, value):
        self.sum += value


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [gpu.upload(torch.zeros(2, 1)) for _ in range(3)]

    def write(self, position, value):
        for layer in self.layers:
            layer[position] = value

    def forward(self, position, value):
        self.write(position, value)


class InPlace(Changes):
    def made_stale(self, tensor):
        for batch in (BAD, 1):
            with suppress(RuntimeError):
                gpu.synchronize()
                tensor.add_(self.score(batch))
        return tensor

    def test_a_total_of_batches_that_seemed_to_succeed(self):
        for mode in MODES:
            with self.subTest(mode), mode():
                meter = Meter()
                for batch in range(BATCHES):
                    try:
                        gpu.synchronize()  # As the batch's upload does.
                        meter.add(self.score(batch))
                    except RuntimeError:
                        continue
                self.assert_stale(meter.sum)

    def test_a_total_that_is_kept_outside_the_block(self):
        total = gpu.upload(torch.zeros(1))
        for batch in range(BAD + 2):
            try:
                gpu.synchronize()
                score = self.score(batch)
            except RuntimeError:
                continue
            total += score
        self.assert_stale(total)

    def test_a_total_that_the_host_has_counted_before_it_waits(self):
        for mode in MODES:
            with self.subTest(mode), mode():
                meter = Meter()
                for batch in range(BAD + 1):
                    with suppress(RuntimeError):
                        meter.add(self.score(batch))
                        meter.count += 1
                        gpu.synchronize()
                self.assert_stale(meter.sum)

    def test_a_loop_that_never_waits(self):
        total = gpu.upload(torch.zeros(1))
        for batch in range(BATCHES):
            with suppress(RuntimeError):
                total += self.score(batch)
        with suppress(RuntimeError):
            gpu.synchronize()
        self.assert_stale(total)

    def test_results_with_a_hole(self):
        for mode in MODES:
            with self.subTest(mode), mode():
                results = gpu.upload(torch.zeros(BATCHES, 1))
                for batch in range(BAD + 2):
                    with suppress(RuntimeError):
                        gpu.synchronize()
                        results[batch] = self.score(batch)
                self.assert_stale(results)

    def test_a_job_that_another_thread_has_returned_from(self):
        meter = Meter()
        with new_thread() as run:
            run(lambda: meter.add(self.score(BAD)))
        self.assert_stale(meter.sum)

    def test_a_loop_that_waits_only_now_and_then(self):
        total, each_batchs = gpu.upload(torch.zeros(1)), [gpu.upload(torch.zeros(1)) for _ in range(BATCHES)]
        for batch in range(BATCHES):
            with suppress(RuntimeError):
                for _ in range(2):
                    total += self.score(batch)
                each_batchs[batch] += 1
                if batch == BAD + 1:
                    gpu.synchronize()
        self.assert_stale(total)
        self.assert_stale(each_batchs[BAD])

    def test_a_wait_that_an_early_exit_skips(self):
        def log(batch):
            if batch not in (0, BAD + 1):
                return
            gpu.synchronize()

        total = gpu.upload(torch.zeros(1))
        for batch in range(BATCHES):
            with suppress(RuntimeError):
                for _ in range(2):
                    total += self.score(batch)
                log(batch)
        self.assert_stale(total)

    def test_each_batchs_result_if_a_turn_has_no_wait(self):
        def after_a_handler(batch, score):
            try:
                1 / (batch - BAD)
            except ZeroDivisionError:
                return
            score.item()

        def in_a_loop(batch, score):
            for _ in [] if batch == BAD else [batch]:
                score.item()

        waits = (
            after_a_handler,
            in_a_loop,
            lambda batch, score: batch != BAD and bool(score),
            lambda batch, score: float((score, 0)[batch == BAD]),
            lambda batch, score: [score.item() for each in [batch] if each != BAD],
        )
        for wait in waits:
            with self.subTest(wait):
                results = gpu.upload(torch.zeros(BATCHES, 2, 1))
                for batch in range(BAD + 2):
                    with suppress(RuntimeError):
                        hold_up()
                        score = self.score(batch)
                        for column in range(2):
                            results[batch, column] = score
                        wait(batch, score)
                self.assert_stale(results)

    def test_a_total_whose_wait_is_sometimes_for_the_hosts_data(self):
        total = gpu.upload(torch.zeros(1))
        for batch in range(BAD + 2):
            with suppress(RuntimeError):
                hold_up()
                score = self.score(batch)
                for _ in range(2):
                    total += score
                shown = 0 if batch == BAD else score
                float(shown)
        self.assert_stale(total)

    def test_results_whose_wait_is_sometimes_for_the_hosts_data(self):
        def in_a_tensor_each(batch, score):
            for _ in range(1):
                results[batch][0] = score

        def now_and_then(batch, score):
            if batch == BAD:
                results[BAD][0] = score

        def while_any_is_left(batch, score):
            left = [BAD] * (batch == BAD)
            while left:
                results[left.pop()][0] = score

        for keep in (in_a_tensor_each, now_and_then, while_any_is_left):
            with self.subTest(keep):
                results = [gpu.upload(torch.zeros(1, 1)) for _ in range(BATCHES)]
                for batch in range(BAD + 2):
                    with suppress(RuntimeError):
                        hold_up()
                        score = self.score(batch)
                        keep(batch, score)
                        float((score, 0)[batch == BAD])
                self.assert_stale(results[BAD])

    def test_what_a_hook_keeps_of_each_batch(self):
        def keep(_module, _inputs, output):
            kept[batch] = output

        model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Identity())
        model[1].register_forward_hook(keep)
        kept = gpu.upload(torch.zeros(BATCHES, 1))
        for batch in range(BAD + 2):
            with suppress(RuntimeError):
                for _ in range(1):
                    model(self.score(batch))
                if batch != BAD:
                    gpu.synchronize()
        self.assert_stale(kept)

    def test_a_thread_for_each_request(self):
        def handle(batch):
            with gpu.this_thread(), suppress(RuntimeError):
                gpu.synchronize()
                total.add_(self.score(batch))

        total = gpu.upload(torch.zeros(1))
        for batch in range(BAD + 2):
            thread = threading.Thread(target=handle, args=(batch,))
            thread.start()
            thread.join()
        with suppress(RuntimeError):
            gpu.synchronize()
        self.assert_stale(total)

    def test_a_task_that_leaves_its_block_after_another_has_had_the_error(self):
        async def add():
            with suppress(RuntimeError):
                total.add_(self.score(BAD))
                await asyncio.sleep(0)

        async def take_error():
            self.take_error()

        async def both():
            await asyncio.gather(add(), take_error())

        total = gpu.upload(torch.zeros(1))
        asyncio.run(both())
        self.assert_stale(total)

    @can_follow_blocks
    def test_a_bystanders_cache_serves_on_after_a_lost_tensor_has_failed_its_request(self):
        async def serve(requests):
            cache, answers = caches.pop(), []
            for request in requests:
                with suppress(RuntimeError):
                    score = self.score(request)
                    cache[0] = score
                    await asyncio.sleep(0)
                    answers += values(score + cache[0])
            return answers

        async def both():
            return await asyncio.gather(serve((BAD, 1, 1, 1)), serve((3, 3, 3, 3)))

        caches = [gpu.upload(torch.zeros(2, 1)) for _ in range(2)]
        for answers, wanted in zip(asyncio.run(both()), (2, 6), strict=True):
            self.assertEqual(answers[-2:], [wanted] * 2)

    def test_a_change_that_had_finished_is_kept(self):
        for mode in MODES:
            with self.subTest(mode), mode():
                total = gpu.upload(torch.zeros(1))
                with suppress(RuntimeError):
                    total += 1
                with suppress(RuntimeError):
                    (self.table + 1).neg().abs()
                    values(self.score(BAD))
                self.assertEqual(values(total), [1])

    @unittest.skipIf(gpu.TYPE == "cuda", "needs no GPU, and forks slowly with one")
    def test_a_forked_child_can_change_its_own_tensors(self):
        def keep_busy():
            with torch.inference_mode():
                while not is_over.is_set():
                    torch._foreach_zero_(on_host)

        is_over, on_host = threading.Event(), [torch.zeros(1) for _ in range(1000)]
        # An operation's first call takes a lock of the C library's, which can hang a child in plain PyTorch.
        torch._foreach_zero_([on_host[0].clone().div_(2)])
        threading.Thread(target=keep_busy).start()
        self.addCleanup(is_over.set)
        for _ in range(20):
            if not (child := os.fork()):
                signal.alarm(20)
                on_host[0].clone().div_(2)
                os._exit(0)
            self.assertEqual(os.waitpid(child, 0)[1], 0)

    @can_follow_blocks
    def test_totals_are_right_if_each_batch_waits_before_it_is_counted(self):
        for mode in MODES:
            with self.subTest(mode), mode():
                meter, squares = Meter(), gpu.upload(torch.zeros(1))
                for batch in range(BATCHES):
                    with suppress(RuntimeError):
                        score = self.score(batch)
                        meter.add(score)
                        squares += score * score
                        gpu.synchronize()
                        meter.count += 1
                self.assertEqual((values(meter.sum), values(squares), meter.count), ([8], [26], 4))

    @can_follow_blocks
    def test_a_cache_serves_the_requests_after_the_one_that_failed(self):
        def by_a_module(request, cache):
            for position in range(2):
                cache(position, self.score(request))
            return values(sum(cache.layers).sum())

        def by_hand(request, cache):
            for position in range(2):
                cache.write(position, self.score(request))
            return values(sum(cache.layers).sum())

        for mode, answer in product(MODES, (by_a_module, by_hand)):
            with self.subTest((mode, answer)), mode():
                cache, answers = Cache(), []
                for request in range(BATCHES):
                    with suppress(RuntimeError):
                        answers.append(answer(request, cache))
                self.assertEqual(answers, [0, 6, 18, 24])

    @can_follow_blocks
    def test_a_cache_serves_on_if_the_very_first_request_fails(self):
        cache, answers = Cache(), []
        for request in (BAD, 1):
            try:
                for position in range(2):
                    cache.write(position, self.score(request))
                    with suppress(Exception):  # Another block of the same frame.
                        str(position)
                answers.append(values(sum(cache.layers).sum()))
            except RuntimeError:
                answers.append(None)
        self.assertEqual(answers, [None, 6])

    def test_a_cache_that_is_emptied_first_serves_on_in_any_python(self):
        cache, answers = Cache(), []
        for request in range(BATCHES):
            with suppress(RuntimeError):
                for layer in cache.layers:
                    layer.zero_()
                cache.write(0, self.score(request))
                answers.append(values(sum(cache.layers).sum()))
        self.assertEqual(answers, [0, 3, 9, 12])

    def test_a_models_state_if_a_turn_has_no_wait(self):
        for mode in MODES:
            with self.subTest(mode), mode():
                cache = Cache()
                for batch in range(BAD + 2):
                    with suppress(RuntimeError):
                        hold_up()
                        score = self.score(batch)
                        for _ in range(3):
                            cache(int(batch == BAD), score)
                        (gpu.synchronize, int)[batch == BAD]()
                self.assert_stale(cache.layers[0])

    def test_a_loop_within_the_block_that_counts_its_turns(self):
        def by_a_number():
            count = 0
            with suppress(RuntimeError):
                for batch in range(BATCHES):
                    keep(batch)
                    count += 1

        def by_a_list(done):
            while True:
                keep(len(done))
                done.append(None)

        def by_its_variable():
            try:
                for batch in range(BATCHES):
                    keep(batch)
            except RuntimeError:
                return batch

        def by_a_count_that_is_read_afterwards():
            with suppress(RuntimeError):
                count = 0
                for batch in range(BATCHES):
                    keep(batch)
                    count += 1
            return count

        def by_what_it_returns(done):
            for batch in range(BATCHES):
                done.append(keep(batch))

        def in_a_helper(done):
            def count(batch):
                keep(batch)
                done.append(batch)

            for batch in range(BATCHES):
                count(batch)

        def keep(batch):
            gpu.synchronize()
            results[batch] = self.score(batch)

        loops = (by_a_number, by_its_variable, by_a_count_that_is_read_afterwards)
        for loop in (*loops, lambda: by_a_list([]), lambda: by_what_it_returns([]), lambda: in_a_helper([])):
            with self.subTest(loop):
                results = gpu.upload(torch.zeros(BATCHES, 1))
                with suppress(RuntimeError):
                    loop()
                self.assert_stale(results)

    @can_follow_blocks
    def test_a_loop_within_the_block_that_waits_before_it_counts(self):
        total, count = gpu.upload(torch.zeros(1)), 0
        with suppress(RuntimeError):
            for batch in range(BATCHES):
                total += self.score(batch)
                gpu.synchronize()
                count += 1
        self.assertEqual((values(total), count), ([1], BAD))

    @can_follow_blocks
    def test_a_helper_that_waits_before_it_counts(self):
        def keep(batch):
            """This line has no code."""
            results[batch] = self.score(batch)
            gpu.synchronize()
            done.append(batch)

        results, done = gpu.upload(torch.zeros(BATCHES, 1)), []
        for batch in range(BATCHES):
            with suppress(RuntimeError):
                keep(batch)
        self.assertEqual((values(results[:, 0]), done), ([0, 1, 0, 3, 4], [0, 1, 3, 4]))

    def test_a_block_that_has_ended_within_the_one_that_gets_the_error(self):
        results = gpu.upload(torch.zeros(BATCHES, 1))
        with suppress(RuntimeError):
            with suppress(RuntimeError):
                results[BAD] = self.score(BAD)
            gpu.synchronize()
        self.assert_stale(results)

    @can_follow_blocks
    def test_a_cache_serves_on_under_managers_that_catch_nothing(self):
        def in_spans():
            with span(), sdpa_kernel(SDPBackend.MATH):
                cache.write(0, self.score(request))
            with span():
                return values(cache.layers[0][0])

        def under_a_timer():
            timer = Timer()  # Its class can't be told from the source.
            with timer:
                cache.write(0, self.score(request))
            return values(cache.layers[0][0])

        for answer in (in_spans, under_a_timer):
            with self.subTest(answer):
                cache, answers = Cache(), []
                for request in (1, BAD, 3):  # noqa: B007
                    with suppress(RuntimeError):
                        answers += answer()
                self.assertEqual(answers, [1, 3])

    def test_a_script_that_is_edited_as_it_runs(self):
        for edit_at in range(2):
            with self.subTest(edit_at), tempfile.NamedTemporaryFile("w", suffix=".py") as file:
                Path(file.name).write_text(LOOP)

                def score(batch, edit_at=edit_at):
                    if batch == edit_at:
                        Path(file.name).write_text("\n" * 2 + LOOP)
                        linecache.checkcache(file.name)  # As to print any traceback does.
                    return self.score(batch)

                results = gpu.upload(torch.zeros(BATCHES, 1))
                runpy.run_path(file.name, {"results": results, "score": score, "wait": gpu.synchronize})
                self.assert_stale(results)

    def test_no_finalizer_runs_on_another_thread(self):
        class Garbage:
            def __del__(self):
                threads.append(threading.current_thread())

        threads, total = [], gpu.upload(torch.zeros(1))
        with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
            Path(file.name).write_text("litter(); total += 1\n" + "total\n" * 5000)

            def litter():
                gc.collect()
                garbage = Garbage()
                garbage.cycle = garbage

            runpy.run_path(file.name, {"total": total, "litter": litter})
        gc.collect()
        self.assertEqual(threads, [threading.current_thread()])

    @can_follow_blocks
    def test_generated_files_leave_nothing(self):
        def run_files(count):
            for _ in range(count):
                with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
                    Path(file.name).write_text(LOOP)
                    runpy.run_path(file.name, {"results": results, "score": float, "wait": gpu.synchronize})
            gc.collect()
            return len(gc.get_objects())

        results = gpu.upload(torch.zeros(BATCHES, 1))
        before = run_files(5)
        self.assertLess(run_files(50) - before, 50)

    @can_follow_blocks
    def test_a_file_that_is_run_again(self):
        cache = gpu.upload(torch.zeros(1))
        with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
            Path(file.name).write_text(
                "try:\n cache.copy_(score(batch))\n wait()\nexcept Exception:\n pass\n"
            )
            for batch in (0, 1, 1, 1, BAD):
                scope = {"cache": cache, "score": self.score, "batch": batch, "wait": gpu.synchronize}
                runpy.run_path(file.name, scope)
                gc.collect()
        self.assertEqual(values(cache), [1])

    def test_a_clean_up_within_the_block_that_gets_the_error(self):
        class Swapped:
            def __enter__(self):
                state.fill_(1)

            def __exit__(self, *_):
                state.fill_(0)

        def by_finally():
            state.fill_(1)
            try:
                self.score(BAD)
            finally:
                state.fill_(0)

        def by_a_manager():
            with Swapped():
                self.score(BAD)

        for evaluate in (by_finally, by_a_manager):
            with self.subTest(evaluate):
                state = gpu.upload(torch.zeros(1))
                with suppress(RuntimeError):
                    evaluate()
                    gpu.synchronize()
                self.assert_stale(state)

    def test_a_count_that_is_spelled_out(self):
        total, count = gpu.upload(torch.zeros(1)), 0
        for batch in range(BAD + 1):
            with suppress(RuntimeError):
                total += self.score(batch)
                count = count + 1
                gpu.synchronize()
        self.assert_stale(total)

    def test_a_handler_that_native_code_calls_again(self):
        def handle(batch):
            with suppress(RuntimeError):
                if batch == BAD:
                    total.add_(self.score(batch))
                else:
                    gpu.synchronize()

        total = gpu.upload(torch.zeros(1))
        list(map(handle, range(BATCHES)))
        self.assert_stale(total)

    def test_each_way_to_go_on_after_an_error(self):
        def step(batch):
            gpu.synchronize()
            total.add_(self.score(batch))

        def unless_it_is_another_error():
            for batch in range(BATCHES):
                try:
                    step(batch)
                except RuntimeError as error:
                    if "CUDA" in str(error):
                        continue
                    raise

        def as_another_class():
            for batch in range(BATCHES):
                with suppress(LookupError):
                    try:
                        step(batch)
                    except RuntimeError as error:
                        raise LookupError from error

        @contextmanager
        def skipping():
            with suppress(RuntimeError):
                yield

        def by_a_manager():
            for batch in range(BATCHES):
                with skipping():
                    step(batch)

        def by_finally():
            for batch in range(BATCHES):
                try:
                    step(batch)
                finally:
                    continue  # noqa: B012

        for loop in (unless_it_is_another_error, as_another_class, by_a_manager, by_finally):
            with self.subTest(loop):
                total = gpu.upload(torch.zeros(1))
                loop()
                self.assert_stale(total)

    def test_a_thread_whose_block_ends_while_another_gets_the_error(self):
        def all_objects(*args, real=gc.get_objects):
            is_searching.set()
            time.sleep(0.2)
            return real(*args)

        def bystander():
            with gpu.this_thread():
                with suppress(RuntimeError):
                    total.add_(self.score(BAD))
                    has_added.set()
                    is_searching.wait()
                    self.table.neg()
                    counted.append(BAD)
                with suppress(RuntimeError):
                    gpu.synchronize()

        total, counted = gpu.upload(torch.zeros(1)), []
        has_added, is_searching = threading.Event(), threading.Event()
        thread = threading.Thread(target=bystander)
        with mock.patch("gc.get_objects", all_objects):
            thread.start()
            has_added.wait()
            self.take_error()
            thread.join()
        with suppress(RuntimeError):
            gpu.synchronize()
        self.assertEqual(counted, [BAD])
        self.assert_stale(total)

    @can_follow_blocks
    def test_one_that_is_changed_just_before_a_checked_wait_keeps_what_it_held(self):
        def outside_any_loop():
            with gpu.this_thread():
                total.add_(self.score(BAD))
                try:
                    gpu.synchronize()
                except RuntimeError:
                    total.add_(1)

        total = gpu.upload(torch.ones(1))
        thread = threading.Thread(target=outside_any_loop)
        thread.start()
        thread.join()
        with suppress(RuntimeError):
            gpu.synchronize()
        self.assertEqual(values(total), [2])

    def test_it_serves_again_once_it_is_overwritten(self):
        for mode in MODES:
            with self.subTest(mode), mode():
                staging, outputs = gpu.upload(torch.zeros(1)), {}
                view = staging[None]
                for batch in range(BATCHES):
                    try:
                        gpu.synchronize()
                        staging.copy_(self.score(batch))
                        outputs[batch] = staging * 2
                    except RuntimeError:
                        self.assert_stale(staging)
                        self.assert_lost(outputs.pop(BAD))
                self.assertEqual({type(staging), type(view)}, {torch.Tensor})
                self.assertEqual(
                    {key: values(each) for key, each in outputs.items()}, {0: [0], 1: [2], 4: [8]}
                )

    def test_an_overwrite_that_is_lost_too_lifts_nothing(self):
        total = self.made_stale(gpu.upload(torch.zeros(1)))
        with self.assertRaisesRegex(RuntimeError, ASSERT):
            self.score(BAD)
            total.zero_()
        self.assert_stale(total)

    def test_a_tensor_that_another_wraps(self):
        inner = [gpu.upload(torch.zeros(1)) for _ in range(2)]
        self.made_stale(TwoTensor(*inner))
        self.assert_stale(inner[0])

    def test_code_with_no_source(self):
        total = gpu.upload(torch.zeros(1))
        scope = {"total": total, "score": self.score, "wait": gpu.synchronize}
        exec(f"try:\n total += score({BAD}); count = 1; wait()\nexcept RuntimeError: pass", scope)
        self.assert_stale(total)

    @can_follow_blocks
    def test_a_task_is_told_in_its_own_block(self):
        async def add(total, batch):
            try:
                total += self.score(batch)
                await asyncio.sleep(0)
                gpu.synchronize()
            except RuntimeError as error:
                return str(error)

        async def both():
            return await asyncio.gather(add(totals[0], BAD), add(totals[1], 1))

        totals = [gpu.upload(torch.ones(1)) for _ in range(2)]
        for each in asyncio.run(both()):
            self.assertRegex(each, ASSERT)
        self.assertEqual([values(each) for each in totals], [[1], [1]])

    def test_a_norm_has_only_missed_the_batch(self):
        norm = moved(torch.nn.BatchNorm1d(1))
        for batch in range(BATCHES):
            with suppress(RuntimeError):
                gpu.synchronize()
                norm(self.score(batch).expand(2, 1) + self.table[:2])
        self.assertEqual(values(norm.num_batches_tracked), 3)

    @on_real_gpu
    def test_a_total_in_a_graph(self):
        graph, total, index = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda"), self.ids[1].clone()
        with torch.cuda.graph(graph):
            hold_up()
            total += embedding(index, self.table)[0]
        for batch in (1, -1, 1):
            with suppress(RuntimeError):
                gpu.synchronize()
                index.copy_(self.ids[batch])
                graph.replay()
        self.assert_stale(total)

    @on_real_gpu
    def test_a_models_state_in_a_graph_if_a_turn_has_no_wait(self):
        graph, cache, index = torch.cuda.CUDAGraph(), Cache(), self.ids[1].clone()
        with torch.cuda.graph(graph):
            hold_up()
            cache(0, embedding(index, self.table)[0])
        for batch in (1, -1, 1):
            with suppress(RuntimeError):
                index.copy_(self.ids[batch])
                for _ in range(1):
                    graph.replay()
                if batch != -1:
                    gpu.synchronize()
        self.assert_stale(cache.layers[0])


if __name__ == "__main__":
    unittest.main()
