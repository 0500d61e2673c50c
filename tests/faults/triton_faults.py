"""Common bugs of Triton kernels, among other Triton kernels and PyTorch's."""

from functools import partial
from pathlib import Path

import torch
import triton
import triton.language as tl
from scene import BAD_PLACE, COUNT, GARBAGE, SMALL, TOO_LONG, Bug, Case, assert_at, line_of, main
from torch_faults import TorchScene, freeable, spoiler

BLOCK = tl.constexpr(1024)
GRID = (COUNT // BLOCK.value,)


@triton.jit
def own_places():
    return tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def leaky_relu(source, result):
    x = tl.load(source + own_places())
    tl.store(result + own_places(), tl.where(x > 0, x, 0.01 * x))


@triton.jit
def centre_rows(source, result):
    x = tl.load(source + own_places())
    tl.store(result + own_places(), x - tl.sum(x) / BLOCK)


@triton.jit
def swish_gate(source, result):
    x = tl.load(source + own_places())
    tl.store(result + own_places(), x * tl.sigmoid(x))


@triton.jit
def halve_values(source, result):
    tl.store(result + own_places(), tl.load(source + own_places()) / 2)


# Triton drops asserts unless it is debugging.
@triton.jit(debug=True)
def look_up_ids(ids, source, result):
    chosen = tl.load(ids + own_places())
    tl.device_assert(chosen >= 0, "negative id")
    tl.store(result + own_places(), tl.load(source + chosen))


@triton.jit
def gather_rows(ids, source, result):
    rows = tl.load(ids + own_places())
    tl.store(result + own_places(), tl.load(source + 64 * rows + own_places() % 64))


@triton.jit
def copy_segments(ids, source, result):
    start = tl.multiple_of(tl.load(ids + tl.program_id(0)), 16)
    tl.store(result + own_places(), tl.load(source + start + tl.arange(0, BLOCK)))


@triton.jit
def sum_group(addresses, source, result):
    other = tl.load(addresses + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(result + own_places(), tl.load(source + own_places()) + tl.load(other + tl.arange(0, BLOCK)))


@triton.jit
def write_markers(result, length, step: tl.constexpr):
    tl.store(result + step * own_places(), -7.0, own_places() < length)


class TritonScene(TorchScene):
    def __init__(self) -> None:
        super().__init__()
        a, b = self.a, self.b
        self.stages = [
            lambda: leaky_relu[GRID](a, b),
            lambda: centre_rows[GRID](b, a),
            self.stages[0],
            lambda: swish_gate[GRID](b, a),
            *self.stages[1:],
        ]


def bad_id(scene: TritonScene, kernel: triton.JITFunction, words: list[str], value: int, place: int) -> Bug:
    ids = torch.zeros(COUNT, dtype=torch.int64, device="cuda")
    return Bug(
        kernel.__name__, words, lambda _: kernel[GRID](ids, scene.a, scene.b), spoiler(ids, value, place)
    )


def failed_assert(scene: TritonScene) -> Bug:
    line = line_of("tl.device_assert(", Path(__file__).read_text())
    return bad_id(scene, look_up_ids, assert_at(f"triton_faults.py:{line}"), -1, BAD_PLACE)


def far_read(scene: TritonScene) -> Bug:
    return bad_id(scene, gather_rows, ["a read"], GARBAGE, BAD_PLACE)


def misaligned(scene: TritonScene) -> Bug:
    """One segment breaks the kernel's promise of alignment."""
    return bad_id(scene, copy_segments, [], 3, 37)


def empty_result(scene: TritonScene) -> Bug:
    """An empty tensor has a null pointer."""
    empty = torch.empty(0, device="cuda")
    return Bug(
        "halve_values",
        ["a write", "near null"],
        lambda bad: halve_values[GRID](scene.a, empty if bad else scene.b),
    )


def freed_graph_result(scene: TritonScene) -> Bug:
    held, free = freeable(16 * COUNT)
    return Bug("halve_values", ["a write", "freed"], lambda _: halve_values[GRID](scene.a, held[0]), free)


def host_read(scene: TritonScene) -> Bug:
    """Triton refuses a CPU tensor as an argument, but can't see one in a table of addresses."""
    on_host = torch.ones(COUNT)
    addresses = torch.full(GRID, scene.weights.data_ptr(), device="cuda")
    return Bug(
        "sum_group",
        ["a read", "host memory"],
        lambda _: sum_group[GRID](addresses, scene.a, scene.b),
        lambda: addresses[37].fill_(on_host.data_ptr()),
        may_not_fault=True,
    )


def overrun(scene: TritonScene, step: int) -> Bug:
    array = scene.among_others(SMALL)

    def launch(bad: bool) -> None:
        length = (TOO_LONG if bad else SMALL) // step
        write_markers[(triton.cdiv(length, BLOCK.value),)](array, length, step)

    return Bug("write_markers", ["a write"], launch, may_decline=True)


PROCESSES = [
    [
        Case("assert_long", failed_assert, before=140, behind=160),
        Case("assert_graph", failed_assert, before=7, behind=5, graph=True),
        Case("null_write_first_launch", empty_result, cold=True),
        Case("freed_write_graph", freed_graph_result, graph=True),
        Case("overrun", partial(overrun, step=1)),
    ],
    [
        Case("far_read_busy", far_read, busy=True),
        Case("misaligned", misaligned),
        Case("misaligned_graph", misaligned, before=2, behind=2, graph=True),
        Case("host_read", host_read),
        Case("overrun_strided_graph", partial(overrun, step=512), graph=True),
    ],
]

if __name__ == "__main__":
    main(TritonScene, PROCESSES)
