#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string_view>

namespace unstick {

struct Malformed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline std::string_view slice(std::string_view bytes, size_t offset, size_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) throw Malformed("it is cut short");
  return bytes.substr(offset, size);
}

template <class T>
T load_unaligned(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
T read_at(std::string_view bytes, size_t offset) {
  return load_unaligned<T>(slice(bytes, offset, sizeof(T)).data());
}

/// The NUL-terminated string that starts at `offset`.
inline std::string_view string_at(std::string_view bytes, size_t offset) {
  const size_t end = bytes.find('\0', offset);
  if (end == std::string_view::npos) throw Malformed("a name has no end");
  return bytes.substr(offset, end - offset);
}

template <class Pointer = void*>
Pointer as_pointer(uint64_t address) {
  return reinterpret_cast<Pointer>(address);  // NOLINT(performance-no-int-to-ptr)
}

constexpr size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

}  // namespace unstick
