"""Holds the table of driver calls against the toolkit, and against what the shim exports."""

import os
import re
import subprocess
import unittest
from pathlib import Path

import support_table

SOURCE = Path(__file__).resolve().parents[2] / "src"
INCLUDE = [f"-I{path}" for path in os.environ["CUDA_INCLUDE"].split(":")]


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def preprocessed(path):
    return output_of(os.environ["CXX"], "-xc++", "-E", "-P", f"-I{SOURCE}", *INCLUDE, SOURCE / path)


def exports(library):
    return {line.split()[-1] for line in output_of("nm", "-D", "--defined-only", library).splitlines()}


ROWS = re.findall(r"\b(CALL|UNDECLARED)\((\w+),", preprocessed("intercept/calls.def"))
NAMES = [name for _, name in ROWS]


class Table(unittest.TestCase):
    maxDiff = None

    def test_has_one_typed_row_for_each_function_of_cuda_h(self):
        header = preprocessed("driver/api.hpp")
        declared = set(re.findall(r"CUresult\s+(cu\w+)\s*\(", header))
        declared |= set(re.findall(r"decltype\(cu\w+\)\s+(cu\w+);", header))
        self.assertGreater(len(declared), 500)
        self.assertEqual({name for kind, name in ROWS if kind == "CALL"}, declared)
        self.assertEqual(len(NAMES), len(set(NAMES)))

    def test_has_all_that_a_program_can_link_to(self):
        linkable = {name for name in exports(os.environ["DRIVER_STUB"]) if re.match("cu[A-Z]", name)}
        self.assertGreater(len(linkable), 500)
        self.assertEqual(linkable - set(NAMES), set())

    def test_the_shim_exports_the_table_and_little_else(self):
        header = (Path(__file__).parents[2] / "include/unstick/unstick.h").read_text()
        own = re.findall(r"^\w.* (unstick_\w+)\(", header, re.MULTILINE)
        for module in Path(__file__).parents[2].glob("python/**/*.py"):
            own += re.findall(r"\bunstick_python_\w+", module.read_text())
        self.assertEqual(exports(os.environ["SHIM"]), {*NAMES, *own, "unstick_shim"})

    def test_the_docs_have_the_current_support_table(self):
        self.assertEqual(support_table.PAGE.read_text(), support_table.updated_page())

    @unittest.skipUnless(os.environ["HAS_GPU_TESTS"] == "ON", "this build has no GPU tests")
    def test_all_that_survives_is_tested_under_a_drill(self):
        ctest = ["env", "ALONE=1", os.environ["CTEST"]]  # Cases that share a process are then listed by name.
        listed = output_of(*ctest, "--test-dir", os.environ["GPU_TESTS"], "-N", "-L", "gpu")
        tests = [row.test for row in support_table.rows() if row.test]
        self.assertGreater(len(tests), 10)
        for test in tests:
            self.assertRegex(listed, rf"(?m): gpu\.{re.escape(test)}[./]drill$")
