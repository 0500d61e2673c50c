#pragma once

#include "intercept/bounds.hpp"
#include "intercept/work.hpp"

/// Copies and fills, in all their shapes. They come down to one `Transfer`.
namespace unstick::intercept {

struct Transfer {
  Side to;
  Side from;
  CUstream stream;
  bool is_async;
  bool may_be_rerouted = false;             ///< A peer call could make this copy instead.
  const CUDA_MEMCPY3D_PEER* box = nullptr;  ///< For that call, if the copy has rows.
};

/// `submit` is given the two addresses to use.
CUresult transfer(Site& site, Transfer transfer, FunctionRef<CUresult(uint64_t to, uint64_t from)> submit);

/// `Async` is the stream parameter, if the call has one.
template <class... Async>
CUresult transfer(Site& site, Side to, Side from, FunctionRef<CUresult(uint64_t, uint64_t)> submit,
                  Async... stream) {
  return transfer(site, Transfer{to, from, first_of<CUstream>(stream...), sizeof...(stream) > 0}, submit);
}

/// A copy between contexts that names no stream is ordered with the work of both.
CUresult across_contexts(Site& site, std::array<CUcontext, 2> ends, FunctionRef<CUresult()> copy);

inline CUstream driver_stream(CUstream app_side, const Site& site) {
  return Argument<CUstream>(app_side, site).driver_side;
}

template <class Address>
Address as_address(uint64_t address) {
  if constexpr (std::is_pointer_v<Address>) {
    return as_pointer<Address>(address);
  } else {
    return address;
  }
}

/// `space` is what a `CUdeviceptr` means to the call.
template <Side::Space space>
struct CopiesWithin : Policy {
  template <class Driver, class To, class From, class... Async>
  static CUresult run(Driver target, To to, From from, size_t size, Async... stream) {
    const auto submit = [&](uint64_t driver_to, uint64_t driver_from) {
      return target.raw(as_address<To>(driver_to), as_address<From>(driver_from), size,
                        driver_stream(stream, target.site)...);
    };
    const Transfer copy{
        {to, size, space}, {from, size, space}, first_of<CUstream>(stream...), sizeof...(stream) > 0, true};
    return transfer(target.site, copy, submit);
  }
};

using Copies = CopiesWithin<Side::Space::device>;
using CopiesAnywhere = CopiesWithin<Side::Space::either>;

struct CopiesToPeer : Policy {
  template <class Driver, class... Async>
  static CUresult run(Driver target, CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                      CUcontext from_context, size_t size, Async... stream) {
    const auto submit = [&](uint64_t driver_to, uint64_t driver_from) {
      return target.raw(driver_to, to_driver(to_context), driver_from, to_driver(from_context), size,
                        driver_stream(stream, target.site)...);
    };
    constexpr auto device = Side::Space::device;
    const auto copy = [&] {
      return transfer(target.site, {to, size, device}, {from, size, device}, submit, stream...);
    };
    return sizeof...(stream) > 0 ? copy() : across_contexts(target.site, {to_context, from_context}, copy);
  }
};

struct CopiesBox : Policy {
  template <class Driver, class Copy, class... Async>
  static CUresult run(Driver target, const Copy* given, Async... stream) {
    if (given == nullptr) return target.raw(given, driver_stream(stream, target.site)...);
    Copy copy = *given;
    translate_arrays(copy);
    const CUDA_MEMCPY3D_PEER box = widened(copy);
    constexpr bool names_contexts = std::is_same_v<Copy, CUDA_MEMCPY3D_PEER>;
    if constexpr (names_contexts) {
      copy.dstContext = to_driver(copy.dstContext);
      copy.srcContext = to_driver(copy.srcContext);
    }
    const auto submit = [&](uint64_t driver_to, uint64_t driver_from) {
      if (copy.dstMemoryType != CU_MEMORYTYPE_HOST) copy.dstDevice = driver_to;
      if (copy.srcMemoryType != CU_MEMORYTYPE_HOST) copy.srcDevice = driver_from;
      return target.raw(&copy, driver_stream(stream, target.site)...);
    };
    const auto run = [&] {
      const Transfer whole{target_of(box),        source_of(box),  first_of<CUstream>(stream...),
                           sizeof...(stream) > 0, !names_contexts, &box};
      return transfer(target.site, whole, submit);
    };
    if constexpr (sizeof...(stream) == 0 && names_contexts) {
      return across_contexts(target.site, {given->dstContext, given->srcContext}, run);
    }
    return run();
  }
};

struct Fills : Policy {
  template <class Driver, class Element, class... Async>
  static CUresult run(Driver target, CUdeviceptr to, Element value, size_t count, Async... stream) {
    const auto submit = [&](uint64_t driver_to, uint64_t) {
      return target.raw(driver_to, value, count, driver_stream(stream, target.site)...);
    };
    return transfer(target.site, {to, count * sizeof value, Side::Space::device}, {}, submit, stream...);
  }
};

struct FillsBox : Policy {
  template <class Driver, class Element, class... Async>
  static CUresult run(Driver target, CUdeviceptr to, size_t pitch, Element value, size_t width, size_t height,
                      Async... stream) {
    const auto submit = [&](uint64_t driver_to, uint64_t) {
      return target.raw(driver_to, pitch, value, width, height, driver_stream(stream, target.site)...);
    };
    const Box box{.width = width * sizeof value, .height = height, .pitch = pitch};
    return transfer(target.site, {to, box.extent(), Side::Space::device}, {}, submit, stream...);
  }
};

/// Between one row of an array and linear memory.
struct CopiesArray : Policy {
  template <class Driver, class From, class... Async>
  static CUresult run(Driver target, CUarray to, size_t offset, From from, size_t size, Async... stream) {
    const auto submit = [&](uint64_t, uint64_t driver_from) {
      return target.raw(to_driver(to), offset, as_address<From>(driver_from), size,
                        driver_stream(stream, target.site)...);
    };
    return transfer(target.site, row(size), {from, size, Side::Space::device}, submit, stream...);
  }

  template <class Driver, class To, class... Async>
  static CUresult run(Driver target, To to, CUarray from, size_t offset, size_t size, Async... stream) {
    const auto submit = [&](uint64_t driver_to, uint64_t) {
      return target.raw(as_address<To>(driver_to), to_driver(from), offset, size,
                        driver_stream(stream, target.site)...);
    };
    return transfer(target.site, {to, size, Side::Space::device}, row(size), submit, stream...);
  }

 private:
  static Side row(size_t size) { return {CUdeviceptr{0}, size, Side::Space::array}; }
};

/// `to` are the addresses that the copies write to.
CUresult queue_batch(Site& site, CUstream stream, std::span<const CUdeviceptr> to,
                     FunctionRef<CUresult()> submit);

std::vector<CUdeviceptr> translated_batch(const CUdeviceptr* addresses, size_t count, bool are_written);
std::vector<CUDA_MEMCPY3D_BATCH_OP> translated_batch(const CUDA_MEMCPY3D_BATCH_OP* copies, size_t count);

struct QueuesBatch : Policy {
  template <class Driver, class... Rest>
  static CUresult run(Driver target, CUdeviceptr* to, CUdeviceptr* from, size_t* sizes, size_t count,
                      CUmemcpyAttributes* attributes, size_t* starts, Rest... rest) {
    std::vector<CUdeviceptr> driver_to = translated_batch(to, count, true);
    std::vector<CUdeviceptr> driver_from = translated_batch(from, count, false);
    if (const auto index = first_overrun(driver_to, driver_from, sizes))
      return refuse(*index, first_of<size_t*>(rest...));
    return queue_batch(target.site, first_of<CUstream>(rest...), driver_to, [&] {
      return target(driver_to.data(), driver_from.data(), sizes, count, attributes, starts, rest...);
    });
  }

  template <class Driver, class... Rest>
  static CUresult run(Driver target, size_t count, CUDA_MEMCPY3D_BATCH_OP* copies, Rest... rest) {
    std::vector<CUDA_MEMCPY3D_BATCH_OP> batch = translated_batch(copies, count);
    if (const auto index = first_overrun(batch)) return refuse(*index, first_of<size_t*>(rest...));
    std::vector<CUdeviceptr> to;
    for (const CUDA_MEMCPY3D_BATCH_OP& each : batch) {
      if (each.dst.type == CU_MEMCPY_OPERAND_TYPE_POINTER) to.push_back(each.dst.op.ptr.ptr);
    }
    return queue_batch(target.site, first_of<CUstream>(rest...), to,
                       [&] { return target(count, batch.data(), rest...); });
  }

 private:
  /// Only CUDA 12's forms of the calls say which copy failed.
  static CUresult refuse(size_t index, size_t* failed) {
    if (failed != nullptr) *failed = index;
    return overrun_error();
  }
};

}  // namespace unstick::intercept
