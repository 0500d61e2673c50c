"""Captures and requests that a replay must refuse, in one line and with status 2."""

import json
import os
import random
import shutil

from captures import BUILT, HERE, UNSTICK, CaptureTest, manifest_of

SAMPLE = HERE / "format_1.capture"


def as_frame(data):
    """zstd's plainest form: one raw block, with no checksum."""
    return (
        b"\x28\xb5\x2f\xfd\xa0"
        + len(data).to_bytes(4, "little")
        + (len(data) << 3 | 1).to_bytes(3, "little")
        + data
    )


def leaves(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from leaves(value)


class Refusals(CaptureTest):
    def setUp(self):
        self.copy = self.directory / "copy"
        shutil.rmtree(self.copy, ignore_errors=True)
        shutil.copytree(SAMPLE, self.copy)

    def forge(self, manifest):
        """Alters both copies of the manifest, so that only its contents can give it away."""
        text = json.dumps(manifest).encode()
        (self.copy / "manifest.json").write_bytes(text)
        frames = (SAMPLE / "data").read_bytes()[: manifest_of(SAMPLE)["data_bytes"]]
        (self.copy / "data").write_bytes(frames + as_frame(text))

    def assert_refused(self, words, *options, **how):
        said = self.replay(*options, self.copy, status=2, **how)
        self.assertRegex(said, r"\Aunstick: [^\n]+\n\Z")
        self.assertIn(words, said)

    def test_the_path_may_be_typed_in_several_ways(self):
        self.forge(manifest_of(SAMPLE))
        for each in ("copy", "copy/", "./copy/manifest.json"):
            self.assertIn("reproduced", self.replay(each))

    def test_a_directory_of_captures_is_not_one(self):
        self.assertIn(f"name one of the captures in it, such as {SAMPLE}", self.replay(HERE, status=2))

    def test_a_missing_or_special_file(self):
        (self.copy / "data").unlink()
        self.assert_refused("its data can't be read: No such file")
        os.mkfifo(self.copy / "data")
        self.assert_refused("its data can't be read")

    def test_every_truncation(self):
        for name in ("manifest.json", "data"):
            whole = (SAMPLE / name).read_bytes()
            for length in (0, 1, len(whole) // 2, len(whole) - 1):
                (self.copy / name).write_bytes(whole[:length])
                self.assert_refused("can't replay")
            (self.copy / name).write_bytes(whole)

    def test_an_altered_manifest_or_piece(self):
        path = self.copy / "manifest.json"
        path.write_text(path.read_text().replace('"shared_bytes": 0', '"shared_bytes": 4'))
        self.assert_refused("altered")
        shutil.copy(SAMPLE / "manifest.json", path)
        piece = manifest_of(SAMPLE)["buffers"][0]["pieces"][0]
        data = bytearray((SAMPLE / "data").read_bytes())
        data[piece["offset"] + piece["stored"] - 5] ^= 1
        (self.copy / "data").write_bytes(data)
        self.assert_refused("altered")

    def test_a_newer_format(self):
        (self.copy / "manifest.json").write_text('{"version": 2}')
        self.assert_refused("its format is 2, and this unstick reads format 1")

    def test_an_oversized_one(self):
        os.truncate(self.copy / "manifest.json", 1 << 30)
        self.assert_refused("larger than 16 MiB")
        (self.copy / "manifest.json").write_text("[" * 1_000_000)
        self.assert_refused("nested too deeply")
        manifest = manifest_of(SAMPLE)
        piece = manifest["buffers"][0]["pieces"][0] | {"bytes": 8 << 20}
        manifest["buffers"][0] |= {"bytes": 8 << 20, "pieces": [piece] * 513}
        self.forge(manifest)
        self.assert_refused("too much memory")

    def test_one_for_another_gpu(self):
        self.forge(manifest_of(SAMPLE) | {"architecture": 120, "gpu": "Other\x1b[2J"})
        self.assert_refused("no GPU here has its compute capability, 12.0")
        self.assertNotIn("\x1b", self.replay(self.copy, status=2))

    def test_one_that_the_gpu_has_no_room_for(self):
        manifest = manifest_of(SAMPLE)
        manifest["mapped"][0]["bytes"] = 8 << 30
        self.forge(manifest)
        self.assert_refused("needs 8.0 GiB of the GPU's memory")

    def test_one_that_may_lack_the_guilty_launch_gives_no_answer(self):
        manifest = manifest_of(SAMPLE) | {"has_all_suspects": False}
        manifest["launches"][0] |= {"kernel": "linger", "arguments": ["00" * 8]}
        self.forge(manifest)
        self.assert_refused("may have been left out")

    def test_a_gpu_under_mps(self):
        self.assert_refused("MPS", env={"SIM_MPS": 1})

    def test_bad_options(self):
        self.assert_refused("--launch needs a number from 1 to 1", "--launch", "2")
        self.assert_refused("--deadline needs", "--deadline", "5")
        self.assert_refused("'absent.cubin' is none: No such file", "--with", "absent.cubin")
        self.assert_refused("'' is none", "--with", "")
        self.assert_refused("program.py' can't be loaded", "--with", HERE / "program.py")

    def test_rebuilt_code_that_does_not_match(self):
        text = (BUILT / "kernels.ptx").read_text()
        other = self.directory / "other.ptx"
        other.write_text(text.replace("reveal_through", "renamed"))
        self.assert_refused("no kernel reveal_through", "--with", other)
        other.write_text(text.replace("reveal_through", "renamed").replace("store_at", "reveal_through"))
        self.assert_refused("parameter 2", "--with", other)

    def test_a_run_that_could_not_capture_does_not_start(self):
        (self.directory / "file").touch()
        for options, words in ((["file/under"], "Not a directory"), (["x", "--trace=off"], "needs tracing")):
            said = self.call(UNSTICK, "run", "--capture", *options, "--", "echo", "started", status=2)
            self.assertEqual(said.stdout, "")
            self.assertIn(words, said.stderr)

    def test_no_forged_field_crashes_a_replay(self):
        chosen = random.Random(20)
        values = (0, 1, -1, 2**32, 2**64 - 1, 0.5, "", "0x0", "0x7fffffffffff", "../x", None, True, [], {})
        for _ in range(150):
            manifest = manifest_of(SAMPLE)
            parent, key = chosen.choice(list(leaves(manifest)))
            parent[key] = chosen.choice(values)
            self.forge(manifest)
            result = self.try_replay("--in-place", "--deadline=1s", self.copy)
            self.assertIn(result.returncode, (0, 1, 2), f"{key} = {parent[key]!r}")
            self.assertEqual(result.returncode == 2, not result.stdout, f"{key} = {parent[key]!r}")
