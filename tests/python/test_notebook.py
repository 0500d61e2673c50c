"""`%load_ext unstick` in a real ipykernel, on the simulator."""

from installation import SIMULATED, TOO_LATE
from staged import HERE, StagedTest


class Notebook(StagedTest):
    needs = ("ipykernel", "jupyter_client")

    def run_cells(self, *cells):
        return self.python(HERE / "notebook.py", *cells, env=SIMULATED | {"HOME": self.directory})

    def test_each_cell_has_its_own_fault_and_variables_live_on(self):
        cells = {
            "%load_ext unstick": "",
            "import driver, time; gpu = driver.Gpu(); address = gpu.store(42)": "",
            "gpu.fault()": "Fault: the work failed: CUDA_ERROR_LAUNCH_FAILED in give_up",
            "gpu.read(address)": "42",
            "gpu.fault(); gpu.wait()": "CudaError: 719",
            "gpu.fault(); {}[1]": "KeyError: 1",
            "gpu.read(address) + 1": "43",
            "^Cgpu.hang()": "KeyboardInterrupt: ",
            "^Cgpu.hang(); time.sleep(9)": "KeyboardInterrupt: ",
            "^Cgpu.hang(); gpu.wait()": "KeyboardInterrupt: ",
            "import unstick; gpu.read(address), unstick.health().recoveries": "(42, 6)",
        }
        self.assertEqual(self.run_cells(*cells).stdout.splitlines(), list(cells.values()))

    def test_it_says_how_to_start_if_cuda_came_first(self):
        said = self.run_cells("import driver", "%load_ext unstick").stdout
        self.assertRegex(said, f"UsageError: .*{TOO_LATE}.*unstick run -- jupyter lab")
