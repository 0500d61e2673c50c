"""`program.py PTX CASE`: faults once, and then prints the error and a word of its memory."""

import random
import resource
import sys
from ctypes import (
    CDLL,
    addressof,
    byref,
    c_int64,
    c_size_t,
    c_ubyte,
    c_uint64,
    c_void_p,
    create_string_buffer,
)
from pathlib import Path
from struct import pack

from driver import CudaError, Gpu, check, cuda

MIB = 1 << 20
COOPERATIVE = 2
gpu = Gpu()
module = c_void_p()
check(cuda.cuModuleLoadData(byref(module), Path(sys.argv[1]).read_bytes()))


def made(call, *arguments):
    """What a call puts in its first argument."""
    result = c_uint64()
    check(getattr(cuda, call)(byref(result), *arguments))
    return result


def launch(name, *arguments, stream=None, grid=(1, 1, 1), block=(1, 1, 1)):
    addresses = (c_void_p * len(arguments))(*map(addressof, arguments))
    check(
        cuda.cuLaunchKernel(
            made("cuModuleGetFunction", module, name.encode()), *grid, *block, 0, stream, addresses, None
        )
    )


def write(address, data, at=0):
    check(cuda.cuMemcpyHtoD_v2(c_uint64(address.value + at), data, c_size_t(len(data))))
    return address


def allocate(size):
    return made("cuMemAlloc_v2", c_size_t(size))


def upload(data):
    return write(allocate(len(data)), data)


def word():
    launch("reveal_word", gpu.store(42))


def stored_pointers():
    pinned = made("cuMemAllocHost_v2", c_size_t(24))
    (c_uint64 * 3).from_address(pinned.value)[2] = (
        write(allocate(20 * MIB), pack("I", 42), 19 * MIB).value + 19 * MIB
    )
    upload(b"a secret" * 1000)
    launch("reveal_through", upload(pack("2Q", 0, pinned.value)))


def past_the_end():
    launch("reveal_last", c_uint64(write(allocate(4 * MIB), pack("I", 42), 4 * MIB - 4).value + 4 * MIB))


def before_the_start():
    launch("reveal_next", c_uint64(write(allocate(4 * MIB), pack("I", 42)).value - 4))


def state():
    for name, value in ((b"variable", 3), (b"constant", 7)):
        write(made("cuModuleGetGlobal_v2", None, module, name), pack("I", value))
    launch("reveal_state")


def shape():
    launch("reveal_shape", c_ubyte(2), c_uint64(1000), grid=(1, 3, 1), block=(1, 1, 4))


def launch_as_graph(*launches, change=lambda _executable, _nodes: None, is_cooperative=False):
    stream, recorded, nodes = made("cuStreamCreate", 1), c_void_p(), (c_void_p * len(launches))()
    gpu.wait()
    check(cuda.cuStreamBeginCapture_v2(stream, 0))
    for each in launches:
        launch(*each, stream=stream)
    check(cuda.cuStreamEndCapture(stream, byref(recorded)))
    check(cuda.cuGraphGetNodes(recorded, nodes, byref(c_size_t(len(nodes)))))
    if is_cooperative:
        check(cuda.cuGraphKernelNodeSetAttribute(c_void_p(nodes[0]), COOPERATIVE, pack("i60x", 1)))
    executable = made("cuGraphInstantiateWithFlags", recorded, c_uint64(0))
    change(executable, nodes)
    check(cuda.cuGraphLaunch(executable, stream))


def graph():
    harmless = ("store_at", gpu.store(0), c_int64(0))
    launch_as_graph(harmless, ("reveal_word", gpu.store(42)), harmless)


def hung_graph():
    data = allocate(20)
    launch_as_graph(*(("store_at", data, c_int64(n)) for n in range(20)), ("linger", c_int64(8_000_000_000)))


def changed_node():
    page = gpu.store(42)
    arguments = (c_void_p * 1)(addressof(page))
    function = made("cuModuleGetFunction", module, b"reveal_word")
    parameters = pack("Q7I4x4Q", function.value, 1, 1, 1, 1, 1, 1, 0, addressof(arguments), 0, 0, 0)

    def change(executable, nodes):
        check(cuda.cuGraphExecKernelNodeSetParams_v2(executable, c_void_p(nodes[0]), parameters))

    launch_as_graph(("reveal_word", gpu.store(41)), change=change, is_cooperative=True)


def freed():
    _kept, gone = allocate(4 * MIB), allocate(4 * MIB)
    check(cuda.cuMemFree_v2(gone))
    launch("store_at", gone, c_int64(0))


def stale_pointer():
    gone, page = gpu.store(0), allocate(16)
    upload(b"a secret" * 1000)
    check(cuda.cuMemFree_v2(gone))
    launch("reveal_word", write(page, pack("2Q", 42, gone.value)))


def no_peer():
    check(cuda.cuCtxSetCurrent(made("cuDevicePrimaryCtxRetain", 1)))
    elsewhere = gpu.store(0)
    gpu.wait()
    gpu.use()
    launch("store_at", elsewhere, c_int64(0))


def freed_behind_it():
    block = made("cuMemAllocAsync", c_size_t(256), None)
    launch("reveal_word", write(block, pack("I", 42)))
    cuda.cuMemFreeAsync(block, None)


def texture():
    array = made("cuArrayCreate_v2", pack("2Q2I", 4, 4, 3, 1))
    texels = create_string_buffer(pack("16I", *range(33, 49)))
    source = pack("2QI4x4Q", 0, 0, 1, addressof(texels), 0, 0, 16)
    check(cuda.cuMemcpy2D_v2(source + pack("2QI4x4Q", 0, 0, 3, 0, 0, array.value, 0) + pack("2Q", 16, 4)))
    resource = pack("I4xQ128x", 0, array.value)
    reads_integers = pack("5I84x", 0, 0, 0, 0, 1)
    numbers = [made("cuTexObjectCreate", resource, reads_integers, None) for _ in range(3)]
    check(cuda.cuTexObjectDestroy(numbers[1]))
    launch("reveal_texel", numbers[2])


def two_streams():
    """Only for the simulator, whose streams run side by side once it has a seed."""
    CDLL(None)["_ZN3sim5board17set_schedule_seedEj"](1)
    innocent, guilty = made("cuStreamCreate", 1), made("cuStreamCreate", 1)
    gpu.wait()
    launch("linger", c_int64(2_000_000_000), stream=innocent)
    launch("reveal_state", stream=guilty)


def overrun():
    launch("store_at", allocate(4 * MIB), c_int64(8 * MIB))


def damage():
    """Small buffers share a page, so this declines."""
    launch("store_at", gpu.store(0), c_int64(8 * MIB))


def sealed():
    start = c_uint64()
    check(cuda.unstick_python_allocate_to_seal(0, c_size_t(4), byref(start)))
    check(cuda.unstick_python_seal(0, c_size_t(4), start))
    launch("store_at", start, c_int64(0))


def managed():
    """This declines."""
    made("cuMemAllocManaged", c_size_t(4), 1)
    word()


def once():
    launch("reveal_once", gpu.store(42))


def then_trap():
    launch("reveal_then_trap", gpu.store(42))


def hang():
    launch("linger", c_int64(8_000_000_000))


def no_room_on_disk():
    page = upload(pack("I", 42) + random.Random(1).randbytes(20 * MIB))
    # The simulator's memory is in files too, so this comes last.
    resource.setrlimit(resource.RLIMIT_FSIZE, (10 * MIB, resource.RLIM_INFINITY))
    launch("reveal_word", page)


kept = gpu.store(7)
try:
    globals()[sys.argv[2]]()
    gpu.wait()
except CudaError as error:
    print("error", error)
try:
    cuda.cuCtxSynchronize()
    print("kept", gpu.read(kept))
except CudaError:
    print("stuck")
