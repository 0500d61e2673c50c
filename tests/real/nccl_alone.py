"""Two ranks call NCCL's C interface. With --fault one loses a collective, and both reconnect."""

import ctypes
import multiprocessing
import os
import sys
from importlib.metadata import distributions
from multiprocessing.connection import Connection

import cupy

RANKS, INT32, SUM = 2, 2, 0
CRASH = cupy.RawKernel('extern "C" __global__ void crash(int* p) { *p = 1; }', "crash")


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 128),)


class Communicator:
    def __init__(self, rank: int, line: Connection) -> None:
        wheel = next(each for each in distributions() if each.name.startswith("nvidia-nccl"))
        self.nccl = ctypes.CDLL(str(wheel.locate_file("nvidia/nccl/lib/libnccl.so.2")))
        self.handle, name = ctypes.c_void_p(), UniqueId()
        if rank == 0:
            self.nccl.ncclGetUniqueId(ctypes.byref(name))
            line.send(bytes(name))
        else:
            name = UniqueId.from_buffer_copy(line.recv())
        if self.nccl.ncclCommInitRank(ctypes.byref(self.handle), RANKS, name, rank) != 0:
            sys.exit("NCCL could not connect")

    def add_up(self, array: cupy.ndarray) -> bool:
        data = ctypes.c_void_p(array.data.ptr)
        size = ctypes.c_size_t(array.size)
        return bool(self.nccl.ncclAllReduce(data, data, size, INT32, SUM, self.handle, None) == 0)

    def abort(self) -> None:
        if self.nccl.ncclCommAbort(self.handle) != 0:
            sys.exit("NCCL could not abort")


def lose_collective(communicator: Communicator, array: cupy.ndarray) -> None:
    CRASH((1,), (1,), (0,))
    communicator.add_up(array)
    try:
        cupy.cuda.runtime.deviceSynchronize()
    except RuntimeError:
        if communicator.add_up(array):
            sys.exit("the next step's collective was paired with the lost one")
    else:
        sys.exit("there was no error")


def run_rank(rank: int, line: Connection) -> None:
    os.environ.update(NCCL_HOSTID=f"rank-{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_NET="Socket")
    os.environ.pop("NCCL_DEBUG", None)
    arrays = [cupy.full(1000, 10 * step + rank, cupy.int32) for step in range(3)]
    communicator = Communicator(rank, line)
    communicator.add_up(arrays[0])
    arrays[0].get()
    line.send(None), line.recv()
    if "--fault" in sys.argv:
        lose_collective(communicator, arrays[1]) if rank == 0 else communicator.add_up(arrays[1])
        line.send(None), line.recv()
        communicator.abort()
        communicator = Communicator(rank, line)
    communicator.add_up(arrays[2])
    sums = [set(arrays[each].get().tolist()) for each in (0, 2)]
    line.send(None), line.recv()
    communicator.abort()
    if rank == 0:
        print(sums)


def main() -> None:
    context = multiprocessing.get_context("spawn")
    own, other = context.Pipe()
    child = context.Process(target=run_rank, args=(1, other), daemon=True)
    child.start()
    run_rank(0, own)
    child.join()
    sys.exit(child.exitcode)


if __name__ == "__main__":
    main()
