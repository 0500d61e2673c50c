"""The rows whose workloads are Python programs."""

from dataclasses import replace

from plan import Group, Ratio, Row, Run, Side, Speedup, Time, Turns, overhead, ways_to_blame

TORCH_START = Run(Side.PLAIN, "resnet_faults", (0,))


def torch_recovery(side: Side, at_least: float) -> Row:
    suffix, flag = ("_spare", ", `--spare`") if side is Side.SPARE else ("", "")
    return Row(
        f"torch_fault{suffix}",
        f"ResNet-50, fault to end of next step{flag} (baseline: a new process)",
        (TORCH_START, "start"),
        (Run(side, "resnet_faults", (3,), switches=3), "recover"),
        Speedup(at_least),
    )


TORCH_STEP = overhead(
    "torch_step",
    "ResNet-50 training step, batch of 32",
    Run(Side.UNSTICK, "resnet_steps", (3,)),
    "step",
    Ratio(1.01),
)
TORCH_FIRST_STEP = overhead(
    "torch_start",
    "ResNet-50, from the start of the process to the end of its first step",
    replace(TORCH_START, side=Side.UNSTICK),
    "start",
    Ratio(1.05),
)
TORCH_MEMORY = overhead(
    "torch_memory",
    "ResNet-50, GPU memory in use after that step",
    TORCH_FIRST_STEP.measured[0],
    "memory",
    Ratio(1.02),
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
        [TORCH_STEP, *ways_to_blame(TORCH_STEP, 1.05, sanitized=(1,))],
        Turns(25, sanitizer_s=20),
        warm_up=TORCH_START,
    ),
    Group(3, [TORCH_FIRST_STEP, TORCH_MEMORY], warm_up=TORCH_START),
    Group(1, [torch_recovery(Side.UNSTICK, 20), torch_recovery(Side.SPARE, 100)], warm_up=TORCH_START),
    Group(1, SUITE, warm_up=PLAIN_SUITE),
    Group(1, [JUDGE], warm_up=JUDGING),
    Group(1, JOB),
]
