#pragma once

#include "objects/core/context.hpp"
#include "support/free_ranges.hpp"
#include "support/mutex.hpp"

/// An array's own memory can't be passed to another instance. So each array is laid over memory that can, the
/// way an array that is shared with a graphics API is. Whatever can fail throws `driver::Failure`.
namespace unstick::objects {

class Array;

/// An array with no memory, since the driver tells the size only of such an array. Destroying any array waits
/// for running kernels, so a model lives as long as the array that it was made for, or else its context.
class ArrayModel {
 public:
  ArrayModel(CUDA_ARRAY3D_DESCRIPTOR shape, unsigned levels);

  std::optional<size_t> size_on(CUdevice device) const;
  void destroy() const;

 private:
  CUmipmappedArray driver_handle_ = nullptr;
  driver::Generation generation_ = driver::generation();
};

class Mipmap final : public Object<CUmipmappedArray>, public std::enable_shared_from_this<Mipmap> {
 public:
  /// Null if this kind of array can't be made so; the driver's own call then has the last word.
  static std::shared_ptr<Mipmap> make(Context& context, const CUDA_ARRAY3D_DESCRIPTOR& shape,
                                      unsigned levels);

  Mipmap(Context& owner, const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels, uint64_t start,
         const ArrayModel& model)
      : context(owner), memory(start), shape_(shape), levels_(levels), model_(model) {}

  /// The object for one level, which the driver has just called `driver_side`.
  Array& level(unsigned index, CUarray driver_side);

  /// Ends the mipmap and its levels. The caller frees the memory.
  void destroy();

  static void forget(const Context& context);

  const CUDA_ARRAY3D_DESCRIPTOR& shape() const { return shape_; }
  unsigned levels() const { return levels_; }

  Context& context;
  const uint64_t memory;        ///< An entry of `allocations`.
  bool is_plain_array = false;  ///< The program knows only its one level.

 private:
  static std::shared_ptr<Mipmap> make_like(const ArrayModel& model, Context& context,
                                           const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels);
  CUmipmappedArray rebuild() override;

  const CUDA_ARRAY3D_DESCRIPTOR shape_;
  const unsigned levels_;
  const ArrayModel model_;
  CUexternalMemory import_ = nullptr;
  Mutex<LockKind::mipmap> mutex_;
  std::map<unsigned, Array*> known_levels_;
};

class Array final : public Object<CUarray> {
 public:
  Array(CUarray driver_side, std::shared_ptr<Mipmap> owner, unsigned index)
      : Object(driver_side), whole(std::move(owner)), level(index) {}

  const std::shared_ptr<Mipmap> whole;
  const unsigned level;

 private:
  CUarray rebuild() override;
};

}  // namespace unstick::objects
