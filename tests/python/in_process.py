"""The module's behaviour in a protected process, on the simulator."""

import unstick

# isort: split
import asyncio
import dataclasses
import math
import pickle
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ctypes import c_uint, c_uint64
from datetime import timedelta
from pathlib import Path

from unstick._seal import SealedMemory

from driver import SOURCE, CudaError, Gpu, kernel, launch

SHORT = 0.05
LONG = 60
gpu = Gpu()


def fault_and_be_told():
    gpu.fault()
    with suppress(CudaError):
        gpu.wait()


def be_refused(function):
    with suppress(CudaError):
        launch(function, threads=5000)


class Events(unittest.TestCase):
    def test_one_copy_of_the_library_is_loaded(self):
        maps = Path("/proc/self/maps").read_text().splitlines()
        self.assertEqual(len({line.split()[4] for line in maps if line.endswith("/libunstick.so.1")}), 1)

    def test_a_fault(self):
        recoveries = unstick.health().recoveries
        fault_and_be_told()
        event = unstick.last_event()
        self.assertEqual(
            (event.kind, event.error, event.kernel, event.device, event.recovered),
            ("fault", "CUDA_ERROR_LAUNCH_FAILED", "give_up", 0, True),
        )
        self.assertIn("give_up", event.text)
        self.assertEqual(event.report["suspects"], ["give_up"])
        self.assertEqual(unstick.health(), unstick.Health("ready", recoveries + 1, None))
        self.assertTrue(unstick.health().is_ready)

    def test_an_event_is_a_frozen_copy(self):
        fault_and_be_told()
        first = unstick.last_event()
        self.assertEqual({first}, {unstick.last_event()})
        be_refused(gpu.quitter)
        self.assertEqual((first.kind, unstick.last_event().number), ("fault", first.number + 1))
        with self.assertRaises(dataclasses.FrozenInstanceError):
            first.kind = "drill"

    def test_a_name_that_is_not_utf8(self):
        name = b"caf\xc3\xa9\xff"
        be_refused(kernel(name, SOURCE.replace(b"give_up", name)))
        event = unstick.last_event()
        self.assertEqual((event.kernel, event.report["kernel"]), ("caf\xe9\ufffd",) * 2)


class Deadline(unittest.TestCase):
    def tearDown(self):
        gpu.wait()

    def test_a_hang_times_out_and_memory_is_kept(self):
        address = gpu.store(42)
        for length in (SHORT, timedelta(seconds=SHORT)):
            with self.assertRaisesRegex(unstick.Timeout, "spin") as caught, unstick.deadline(length):
                gpu.hang()
            self.assertEqual(caught.exception.event, unstick.last_event())
            self.assertEqual(caught.exception.event.report["deadline_ms"], 50)
            self.assertEqual(gpu.read(address), 42)

    def test_it_ends_with_the_block(self):
        before = unstick.last_event()
        with unstick.deadline(SHORT):
            pass
        with suppress(KeyError), unstick.deadline(SHORT):
            raise KeyError
        with suppress(KeyboardInterrupt), unstick.deadline(SHORT):
            raise KeyboardInterrupt
        gpu.spin(4 * SHORT)
        gpu.wait()
        self.assertEqual(unstick.last_event(), before)

    def test_other_threads_are_covered_only_if_asked(self):
        with ThreadPoolExecutor(1) as other:
            with unstick.deadline(SHORT):
                other.submit(gpu.spin, 4 * SHORT).result()
            with self.assertRaises(unstick.Timeout), unstick.deadline(SHORT, all_threads=True):
                other.submit(gpu.hang).result()

    def test_a_fault_can_be_sent_to_another_process(self):
        with self.assertRaises(unstick.Fault) as caught, unstick.deadline(LONG):
            gpu.fault()
        copy = pickle.loads(pickle.dumps(caught.exception))
        self.assertEqual((type(copy), str(copy)), (unstick.Fault, str(caught.exception)))
        self.assertEqual(copy.event.report["kernel"], "give_up")

    def test_the_last_wait_fails_with_an_exception_in_flight(self):
        with self.assertRaises(unstick.Timeout) as caught, unstick.deadline(SHORT):
            gpu.hang()
            raise KeyError
        self.assertIsInstance(caught.exception.__cause__, KeyError)

    def test_an_interruption_is_never_hidden(self):
        for kind in (KeyboardInterrupt, SystemExit):
            for lose in (gpu.fault, fault_and_be_told):
                with self.assertRaises(kind), unstick.deadline(LONG):
                    lose()
                    raise kind

    def test_a_wait_inside_was_told(self):
        for lose, kind, length in ((gpu.hang, unstick.Timeout, SHORT), (gpu.fault, unstick.Fault, LONG)):
            with self.assertRaises(kind) as caught, unstick.deadline(length):
                lose()
                gpu.wait()
            self.assertIsInstance(caught.exception.__cause__, CudaError)
            self.assertEqual(caught.exception.event, unstick.last_event())

    def test_a_later_event_does_not_hide_the_loss(self):
        with self.assertRaises(unstick.Fault) as caught, unstick.deadline(LONG):
            fault_and_be_told()
            be_refused(gpu.quitter)
            raise KeyError
        self.assertEqual(
            (caught.exception.event.kind, unstick.last_event().kind), ("fault", "launch_refused")
        )

    def test_a_loss_that_the_block_handled_raises_nothing(self):
        with unstick.deadline(LONG):
            fault_and_be_told()
        self.assertEqual(unstick.last_event().kind, "fault")

    def test_other_exceptions_pass(self):
        fault_and_be_told()
        with self.assertRaises(KeyError), unstick.deadline(LONG):
            be_refused(gpu.quitter)
            raise KeyError

    def test_the_inner_of_two_wins_and_is_raised_once(self):
        with self.assertRaises(unstick.Timeout) as caught, unstick.deadline(LONG), unstick.deadline(SHORT):
            gpu.hang()
        self.assertIsNone(caught.exception.__cause__)

    def test_bad_arguments(self):
        bad = {
            ValueError: [(0,), (-1,), (math.nan,), (math.inf,), (10**400,), (timedelta(0),)],
            TypeError: [("2",), (None,), (True,), (1, "yes")],
        }
        for kind, cases in bad.items():
            for arguments in cases:
                with self.subTest(arguments), self.assertRaises(kind), unstick.deadline(*arguments):
                    self.fail("the block was run")


class Attempt(unittest.TestCase):
    def tearDown(self):
        gpu.wait()

    def test_a_fault_is_raised_even_if_the_block_has_had_its_error(self):
        for lose in (gpu.fault, fault_and_be_told):
            state = {"done": [1]}
            with self.assertRaisesRegex(unstick.Fault, "give_up") as caught, unstick.attempt(state):
                state["done"].append(2)
                lose()
            self.assertEqual((state, caught.exception.collateral), ({"done": [1]}, False))

    def test_a_good_block_keeps_its_changes(self):
        state = []
        with unstick.attempt(state, deadline=LONG):
            gpu.spin(0)
            state.append(1)
        self.assertEqual(state, [1])

    def test_earlier_work_that_was_lost_stops_it_beginning(self):
        gpu.fault()
        with self.assertRaises(unstick.Fault), unstick.attempt():
            self.fail("the block was run")

    def test_another_threads_fault_is_collateral(self):
        with ThreadPoolExecutor(1) as other, self.assertRaises(unstick.Fault) as caught, unstick.attempt():
            gpu.spin(0)
            other.submit(lambda: (gpu.use(), fault_and_be_told())).result()
        self.assertTrue(caught.exception.collateral)

    def test_a_deadline_and_the_blame_are_the_tasks_own(self):
        async def work(seconds, deadline):
            try:
                with unstick.attempt(deadline=deadline):
                    await asyncio.sleep(0)
                    gpu.spin(seconds)
                    await asyncio.sleep(0)
            except unstick.Timeout as timeout:
                return timeout.collateral

        async def both(*works):
            return await asyncio.gather(*works)

        self.assertEqual(asyncio.run(both(work(4 * SHORT, None), work(0, SHORT))), [None, None])
        self.assertEqual(asyncio.run(both(work(0, LONG), work(10, SHORT))), [True, False])

    def test_an_interruption_is_never_hidden(self):
        with self.assertRaises(KeyboardInterrupt), unstick.attempt():
            gpu.fault()
            raise KeyboardInterrupt

    def test_sealed_memory_is_read_and_not_written_until_it_is_freed(self):
        memory = SealedMemory(0, 100)
        address = c_uint64(memory.start)
        poke = kernel(
            b"fill",
            SOURCE + b".visible .entry fill(\n.param .u64 a,\n.param .u32 n,\n.param .u32 v\n)\n{\nret;\n}\n",
        )
        with unstick.attempt():
            launch(poke, address, c_uint(1), c_uint(7))
        memory.seal()
        with self.assertRaises(unstick.Fault) as caught, unstick.attempt():
            launch(poke, address, c_uint(1), c_uint(8))
        self.assertEqual((caught.exception.event.recovered, gpu.read(address)), (True, 7))
        del memory
        self.assertRaises(CudaError, gpu.read, address)


if __name__ == "__main__":
    unittest.main()
