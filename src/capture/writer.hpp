#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <future>
#include <span>

#include "capture/manifest.hpp"
#include "support/descriptor.hpp"
#include "support/function_ref.hpp"

namespace unstick::capture {

/// Throws `options::BadValue` if no capture could be saved in that directory, which need not exist yet.
void check_writable(const std::filesystem::path& directory);

/// Makes one capture, under a hidden name until it is whole. Large pieces are compressed and written on other
/// threads, a few at a time, so the memory that this takes is small and fixed. Whatever can fail throws, and
/// leaves nothing behind.
class Writer {
 public:
  using Inspect = std::function<void(std::string_view bytes)>;

  explicit Writer(const std::filesystem::path& directory);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer();

  /// Saves the `part` of `data` that `fill` gives, which is no larger than a piece. `inspect` sees the bytes
  /// too, on any thread. `data` must stay in place until `wait` or this writer's end.
  void add(Data& data, Range part, FunctionRef<void(std::span<char>)> fill, const Inspect& inspect = nullptr);
  void add_whole(Data& data, std::string_view bytes);
  void wait();

  /// Returns the capture's path.
  std::filesystem::path finish(Manifest& manifest);

 private:
  struct Slot {
    std::string bytes;
    std::string frame;
    std::future<void> done;
  };

  /// Removes a directory that was never finished.
  struct Unfinished {
    ~Unfinished();
    std::filesystem::path path;
  };

  void store(Slot& slot, Piece& piece);

  Unfinished unfinished_;
  Descriptor file_;
  std::atomic<uint64_t> end_ = 0;
  std::array<Slot, 8> slots_;
  size_t next_slot_ = 0;
};

}  // namespace unstick::capture
