"""Common bugs of PyTorch programs, in PyTorch's own kernels."""

from functools import partial
from types import SimpleNamespace

import torch
from scene import SMALL, TOO_LONG, Bug, Case, Scene, Work, assert_at, main
from torch import nn
from torch.nn import functional

SIDE, CLASSES, WIDTH = 1024, 1000, 128
LOSS_KERNEL = "nll_loss_forward_reduce_cuda_kernel_2d"
EMBEDDING_KERNEL = "vectorized_gather_kernel"


def marks(count: int) -> torch.Tensor:
    return (1000 + torch.arange(count) % 251).float()


class TorchScene(Scene):
    def __init__(self) -> None:
        super().__init__()
        self.a, self.b, self.weights, self.angles = (torch.rand(SIDE, SIDE).cuda() for _ in range(4))
        self.side = torch.cuda.Stream()
        a, b, weights = self.a, self.b, self.weights
        sums = torch.empty(SIDE, device="cuda")
        self.stages = [
            lambda: torch.mul(a, 0.5, out=b),
            lambda: torch.tanh(b, out=a),
            lambda: torch.mm(a, weights, out=b),
            lambda: torch.sum(b, 1, out=sums),
            lambda: torch.add(b, sums, out=a),
            lambda: torch.clamp(a, -1, 1, out=b),
            lambda: torch.cumsum(b, 1, out=a),
            lambda: torch.sin(a, out=b),
            lambda: torch.maximum(b, weights, out=a),
        ]

    def marked(self, count: int) -> torch.Tensor:
        return marks(count).cuda()

    def is_marked(self, array: torch.Tensor) -> bool:
        return torch.equal(array.cpu(), marks(len(array)))

    def address(self, array: torch.Tensor) -> int:
        return array.data_ptr()

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def capture(self, work: Work) -> Work:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        return graph.replay

    def keep_side_busy(self, launches: int) -> None:
        with torch.cuda.stream(self.side):
            for _ in range(launches):
                torch.mm(self.angles, self.angles).cos_()


def random_ids(*shape: int) -> torch.Tensor:
    return torch.randint(CLASSES, shape).cuda()


def spoiler(tensor: torch.Tensor, value: float, place: int = 37) -> Work:
    return lambda: tensor.view(-1)[place].fill_(value)


def freeable(*shape: int) -> tuple[list[torch.Tensor], Work]:
    """Return a list that holds a tensor with a segment to itself, and a function that frees the segment."""
    torch.cuda.empty_cache()
    held = [torch.zeros(shape, device="cuda")]

    def free() -> None:
        held.clear()
        torch.cuda.empty_cache()

    return held, free


def bad_label(scene: TorchScene) -> Bug:
    labels = random_ids(SIDE)
    return Bug(
        LOSS_KERNEL,
        assert_at("Loss.cu:"),
        lambda _: functional.cross_entropy(scene.a, labels),
        spoiler(labels, SIDE),
    )


def bad_token(scene: TorchScene) -> Bug:
    tokens = random_ids(8, 64)
    return Bug(
        EMBEDDING_KERNEL,
        assert_at("IndexKernelUtils.cu:"),
        lambda _: functional.embedding(tokens, scene.a),
        spoiler(tokens, SIDE),
    )


def training(_: TorchScene, bad_input: str) -> Bug:
    layers = [nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True) for _ in range(4)]
    model = nn.Sequential(nn.Embedding(CLASSES, WIDTH), *layers, nn.Linear(WIDTH, CLASSES)).cuda()
    optimiser = torch.optim.AdamW(model.parameters())
    tokens, labels = random_ids(8, 64), random_ids(8 * 64)

    def step(_: bool) -> None:
        optimiser.zero_grad()
        functional.cross_entropy(model(tokens).flatten(0, 1), labels).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()

    if bad_input == "label":
        return Bug(LOSS_KERNEL, assert_at("Loss.cu:"), step, spoiler(labels, CLASSES))
    return Bug(EMBEDDING_KERNEL, assert_at("IndexKernelUtils.cu:"), step, spoiler(tokens, CLASSES))


def bad_gather(scene: TorchScene) -> Bug:
    columns = random_ids(SIDE, 8)
    return Bug(
        "_scatter_gather_elementwise_kernel",
        assert_at("ScatterGatherKernel.cu:"),
        lambda _: scene.a.gather(1, columns),
        spoiler(columns, -1),
    )


def bad_index(scene: TorchScene) -> Bug:
    rows, columns = random_ids(4096), random_ids(4096)
    return Bug(
        "index_elementwise_kernel",
        assert_at("IndexKernel.cu:"),
        lambda _: scene.a[rows, columns],
        spoiler(columns, SIDE),
    )


def bad_probability(scene: TorchScene) -> Bug:
    """The assert is in a lambda, and the kernel has the same short name as many others."""
    probabilities = torch.rand(SIDE, SIDE).cuda()
    return Bug(
        "binary_cross_entropy_out_cuda",
        assert_at("Loss.cu:"),
        lambda _: functional.binary_cross_entropy(probabilities, scene.weights),
        spoiler(probabilities, 1.5),
        shown="elementwise_kernel",
    )


def released_storage(scene: TorchScene) -> Bug:
    """Sharded training frees a parameter in this way, which leaves it a null pointer."""
    parameter = torch.rand(SIDE, SIDE).cuda()
    return Bug(
        "sigmoid_kernel_cuda",
        ["a read", "near null"],
        lambda _: torch.sigmoid(parameter, out=scene.b),
        lambda: parameter.untyped_storage().resize_(0),
        shown="elementwise_kernel",
    )


def freed_graph_input(_: TorchScene) -> Bug:
    held, free = freeable(1 << 15, 512)
    return Bug("softmax_warp_forward", ["a read", "freed"], lambda _: held[0].softmax(1), free)


def overrun(scene: TorchScene, step: int) -> Bug:
    """Another library hands over an array with the wrong length."""
    array = scene.among_others(SMALL)
    interface = {"shape": (TOO_LONG,), "typestr": "<f4", "data": (array.data_ptr(), False), "version": 2}
    too_long = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
    return Bug(
        "FillFunctor<float>",
        ["a write"],
        lambda bad: (too_long if bad else array)[::step].fill_(-7),
        shown="elementwise_kernel",
        may_decline=True,
    )


PROCESSES = [
    [
        Case("bad_label_in_training", partial(training, bad_input="label")),
        Case("bad_token_in_training", partial(training, bad_input="token")),
    ],
    [
        Case("bad_gather_first_launch", bad_gather, cold=True),
        Case("bad_label_graph", bad_label, before=5, behind=4, graph=True),
        Case("bad_probability_long", bad_probability, before=130, behind=170),
        Case("released_storage", released_storage),
        Case("overrun", partial(overrun, step=1)),
    ],
    [
        Case("bad_index_busy", bad_index, before=6, behind=5, busy=True),
        Case("bad_token_graph", bad_token, before=2, behind=7, graph=True),
        Case("freed_graph_input", freed_graph_input, graph=True),
        Case("overrun_strided_graph", partial(overrun, step=512), graph=True),
    ],
]

if __name__ == "__main__":
    main(TorchScene, PROCESSES)
