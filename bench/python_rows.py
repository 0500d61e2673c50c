"""The rows whose workloads are Python programs."""

from plan import (
    Figure,
    Group,
    Ratio,
    Row,
    Run,
    Side,
    Speedup,
    Target,
    Time,
    Turns,
    overhead,
    peers_of_trace,
    with_options,
)

TORCH_START = Run(Side.PLAIN, "resnet_faults", (0,))
# Starting takes most of the time, so the process that is timed to its first step goes on to the faults.
TORCH_FAULTS = Run(Side.UNSTICK, "resnet_faults", (2,), switches=2)
SPARE_FAULTS = Run(Side.SPARE, "resnet_faults", (3,), switches=3)


def first_step(name: str, what: str, figure: str, at_most: float) -> Row:
    return Row(name, f"ResNet-50, {what}", (TORCH_START, figure), (TORCH_FAULTS, figure), Ratio(at_most))


def torch_recovery(name: str, which: str, measured: Figure, target: Target) -> Row:
    work = f"ResNet-50, fault to end of next step, {which} (baseline: a new process)"
    return Row(name, work, (TORCH_START, "start"), measured, target)


def with_and_without_options(step: Row) -> list[Row]:
    return [step, *with_options(step, trace=Ratio(1.06), deadline=Ratio(1.03))]


def decoding(figure: str, how: str) -> list[Row]:
    work = f"Decoding a token with a small Llama, {how}"
    run = Run(Side.UNSTICK, "llama_tokens", (7,))
    return with_and_without_options(overhead(f"decode_{figure}", work, run, figure, Ratio(1.02)))


TORCH_STEP = overhead(
    "torch_step",
    "ResNet-50 training step, batch of 32",
    Run(Side.UNSTICK, "resnet_steps", (3,)),
    "step",
    Ratio(1.02),
)
START_AND_FAULTS = [
    first_step("torch_start", "from the start of the process to the end of its first step", "start", 1.05),
    first_step("torch_memory", "GPU memory in use after that step", "memory", 1.02),
    first_step("torch_resident", "resident memory after that step", "rss", 1.05),
    torch_recovery("torch_fault", "the first", (TORCH_FAULTS, "first"), Time(0.25)),
    torch_recovery("torch_fault_later", "the second", (TORCH_FAULTS, "later"), Time(0.06)),
]
SPARE = torch_recovery("torch_fault_spare", "`--spare`", (SPARE_FAULTS, "recover"), Speedup(100))
SERVING = Run(Side.UNSTICK, "server", (3,), switches=3)
SERVER = Row(
    "server_fault",
    "A small Llama, bad request to next answer (baseline: a new server, which loads the model again)",
    (SERVING, "restarted"),
    (SERVING, "recover"),
    None,
)

PLAIN_SUITE, FAULTY_SUITE = Run(Side.PLAIN, "suite", (0,)), Run(Side.UNSTICK, "suite", (3,), switches=3)
SUITE = [
    Row(
        "pytest_fault",
        "`pytest --unstick`, a faulting test and the next (baseline: a new process, to its first test)",
        (PLAIN_SUITE, "start"),
        (FAULTY_SUITE, "fault"),
        Time(0.5),
    ),
    Row(
        "pytest_pass",
        "`pytest --unstick`, a passing test",
        (PLAIN_SUITE, "test"),
        (FAULTY_SUITE, "test"),
        Ratio(1, 100e-6),
    ),
]
JUDGING = Run(Side.UNSTICK, "judging", switches=4)
JUDGE = Row(
    "judge",
    "Judging 10 kernels, of which 2 fault and 2 hang (baseline: a worker that is respawned)",
    (JUDGING, "respawned"),
    (JUDGING, "in_process"),
    None,
)
IN_ATTEMPTS = Run(Side.UNSTICK, "job_attempts", switches=3)
JOB = [
    Row(
        "job_step",
        "ResNet-50 step of two ranks, in an attempt with a group (baseline: the same job, with no attempt)",
        (IN_ATTEMPTS, "bare"),
        (IN_ATTEMPTS, "in_attempt"),
        Ratio(1.03),
    ),
    Row(
        "job_fault",
        "That job, from a bad step's start to the next one's end (baseline: torchrun's restart)",
        (Run(Side.PLAIN, "job_restarts"), "recover"),
        (IN_ATTEMPTS, "recover"),
        Speedup(5),
    ),
]

GROUPS = [
    Group(
        1,
        [*with_and_without_options(TORCH_STEP), *peers_of_trace(TORCH_STEP, sanitized=(1,))],
        Turns(25, sanitizer_s=20),
        warm_up=TORCH_START,
    ),
    Group(1, [*decoding("eager", "eager"), *decoding("graph", "by a CUDA graph")], Turns(25)),
    Group(3, START_AND_FAULTS, warm_up=TORCH_START),
    Group(1, [SPARE], warm_up=TORCH_START),
    Group(1, [SERVER]),
    Group(1, SUITE, warm_up=PLAIN_SUITE),
    Group(1, [JUDGE], warm_up=JUDGING),
    Group(1, JOB),
]
