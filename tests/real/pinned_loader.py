"""Upload from pinned memory, whose allocator polls events: in a DataLoader, then on a thread for each job."""

import threading

import torch
from disturbance import ASSERT_TEXT, FAULT_WANTED, expect_error

JOBS, BAD_JOB, OUT_OF_RANGE = 24, 5, 99
table = torch.arange(JOBS * 2).square()


def run_job(on_gpu: torch.Tensor, batch: torch.Tensor, job: int) -> None:
    def look_up(indices: torch.Tensor) -> int:
        looked_up = [on_gpu[each.cuda(non_blocking=True)] for each in (indices, batch, batch)]
        return int(torch.stack(looked_up).sum())

    if job != BAD_JOB:
        print(job, look_up(batch), flush=True)
    elif FAULT_WANTED:
        expect_error(lambda: look_up((batch + OUT_OF_RANGE).pin_memory()), ASSERT_TEXT)


def main() -> None:
    batches = torch.utils.data.DataLoader(range(JOBS * 2), batch_size=2, num_workers=1, pin_memory=True)
    epoch = iter(batches)
    on_gpu = table.cuda()
    for job, batch in enumerate(epoch):
        run_job(on_gpu, batch, job)

    def pin_and_run(job: int) -> None:
        run_job(on_gpu, torch.tensor([job, job + 1]).pin_memory(), job)

    for job in range(JOBS):
        thread = threading.Thread(target=pin_and_run, args=(job,))
        thread.start()
        thread.join()


if __name__ == "__main__":
    main()
