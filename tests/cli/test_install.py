"""An installation works wherever it is moved to."""

import os
import subprocess

from harness import BUILD, UNSTICK, CommandTest


class Install(CommandTest):
    def install_and_move_to(self, name):
        first = self.directory / "prefix"
        command = [os.environ["CMAKE"], "--install", BUILD, "--prefix", first]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        prefix = first.rename(self.directory / name)
        self.program = prefix / "bin/unstick"
        return prefix

    def test_moved(self):
        self.assert_children_load(self.install_and_move_to("elsewhere"))

    def test_through_a_symbolic_link(self):
        prefix = self.install_and_move_to("elsewhere")
        self.program = self.directory / "link"
        self.program.symlink_to(prefix / "bin/unstick")
        self.assert_children_load(prefix)

    def test_a_path_with_a_space(self):
        prefix = self.install_and_move_to("my tools")
        self.assert_children_load(prefix)
        self.assertEqual(self.environment_after("run")["LD_LIBRARY_PATH"], f"{prefix}/lib/unstick")
        nested = self.environment_after("run", self.program, "run", env={"LD_LIBRARY_PATH": "/opt/lib"})
        self.assertEqual(nested["LD_LIBRARY_PATH"], f"{prefix}/lib/unstick:/opt/lib")

    def test_the_inner_of_two_installations_wins(self):
        self.install_and_move_to("elsewhere")
        nested = self.environment_after("run", UNSTICK, "run")
        self.assertNotIn("elsewhere", nested["LD_PRELOAD"])

    def test_a_path_with_a_colon_is_refused(self):
        self.install_and_move_to("a:b")
        self.assert_one_line(self.unstick("run", "echo", "ran"), 2, "no ':'")

    def test_a_missing_library_is_refused(self):
        (self.install_and_move_to("elsewhere") / "lib/unstick/libunstick-shim.so").unlink()
        self.assert_one_line(self.unstick("run", "echo", "ran"), 2, "libunstick-shim.so")
