"""Under `--memory-limit 1GiB`, PyTorch runs out of memory where the free-memory query says, and goes on."""

import json

import torch
from programs import expect

LIMIT = 1 << 30
SIZE = 300 << 20


def filled(value: int) -> torch.Tensor:
    return torch.full((SIZE,), value, dtype=torch.uint8, device="cuda")


def main() -> None:
    free_at_first, total = torch.cuda.mem_get_info()
    expect(total == LIMIT, f"a total of {LIMIT}", total)
    tensors = [filled(value) for value in range(LIMIT // SIZE)]
    free, _ = torch.cuda.mem_get_info()
    reserved = torch.cuda.memory_reserved()
    expect(free == free_at_first - reserved, f"{free_at_first} - {reserved} bytes free", free)

    try:
        filled(0)
    except torch.OutOfMemoryError as error:
        print(error)
    else:
        expect(False, f"no room for {SIZE} bytes with {free} free", "a tensor")
    line = {
        "event": "out_of_memory",
        "memory": "device",
        "requested_bytes": SIZE,
        "free_bytes": free,
        "limit_bytes": LIMIT,
        "largest": [{"bytes": SIZE}] * len(tensors),
    }
    print("announced:", json.dumps(line))

    del tensors[0]
    torch.cuda.empty_cache()
    tensors.append(filled(3))
    ranges = [(tensor.min().item(), tensor.max().item()) for tensor in tensors]
    expect(ranges == [(1, 1), (2, 2), (3, 3)], "tensors of 1, 2 and 3", ranges)


if __name__ == "__main__":
    main()
