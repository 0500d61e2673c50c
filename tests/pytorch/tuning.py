"""Triton's autotuner skips a configuration that faults or hangs."""

import unittest
from types import SimpleNamespace

import torch
import triton
import unstick
from common import Case, gpu, on_real_gpu, values

GOOD, FAULTS, HANGS = range(3)


class Tuning(Case):
    def setUp(self):
        super().setUp()
        unstick.skip_bad_configs(deadline=0.5)

    def tune(self, *kinds):
        """Triton's own autotuner, around a kernel that needs no compiler."""

        def add_one(sums, kind, **_):
            if kind != GOOD:
                sums += 100
            {FAULTS: gpu.fault, HANGS: gpu.hang}.get(kind, lambda: None)()

        def time(call, quantiles):
            call()
            gpu.synchronize()
            return [1.0] * len(quantiles)

        configs = [triton.Config({"kind": each}) for each in kinds]
        kernel = SimpleNamespace(run=add_one, fn=add_one)
        tuner = triton.runtime.Autotuner(kernel, ["sums", "kind"], configs, [], None, None, do_bench=time)
        sums = gpu.upload(torch.zeros(1))
        tuner.run(sums)
        return tuner.best_config.kwargs["kind"], values(sums)

    def test_a_bad_configuration_is_skipped_and_its_writes_are_undone(self):
        self.assertEqual(self.tune(FAULTS, HANGS, GOOD), (GOOD, [0]))

    def test_with_no_good_one_the_failure_is_raised(self):
        with self.assertRaises(unstick.Timeout):
            self.tune(FAULTS, HANGS)

    @on_real_gpu
    def test_a_compiled_kernel(self):
        from tuned_kernel import double

        given = torch.arange(64.0).cuda()
        doubled = torch.empty_like(given)
        double[(1,)](given, doubled)
        self.assertEqual((double.best_config.kwargs, doubled.tolist()), ({"most": 64}, (given * 2).tolist()))


if __name__ == "__main__":
    unittest.main()
