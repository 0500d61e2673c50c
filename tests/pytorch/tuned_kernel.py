import triton
import triton.language as tl


@triton.autotune([triton.Config({"most": each}) for each in (16, 64)], key=[])
@triton.jit(debug=True)
def double(given, doubled, most: tl.constexpr):
    offsets = tl.arange(0, 64)
    tl.device_assert(offsets < most, "too many")
    tl.store(doubled + offsets, tl.load(given + offsets) * 2)


@triton.jit(do_not_specialize_on_alignment=("given", "written"))
def copy_one(given, written):
    tl.store(written, tl.load(given))


@triton.jit(do_not_specialize=("place",))
def store_at(words, place: tl.int64):
    tl.store(words + place, 0)
