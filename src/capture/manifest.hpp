#pragma once

#include <deque>
#include <string_view>

#include "report/event.hpp"
#include "support/free_ranges.hpp"

/// A capture is a directory of two files. `manifest.json` describes the launches and their memory. `data`
/// holds the bytes, as one zstd frame for each piece, and then a frame with a copy of the manifest. The
/// frames' checksums and that copy show any accident to either file. Nothing here calls CUDA.
namespace unstick::capture {

inline constexpr int format_version = 1;
inline constexpr const char* suffix = ".capture";
inline constexpr const char* manifest_name = "manifest.json";
inline constexpr const char* data_name = "data";

// The docs state these limits. The reader holds a capture to them too.
inline constexpr size_t most_captures = 10;
inline constexpr size_t most_launches = 16;
inline constexpr size_t most_buffers = 20'000;
inline constexpr size_t most_memory = size_t{4} << 30;
inline constexpr size_t most_code = size_t{1} << 30;
inline constexpr size_t largest_piece = size_t{8} << 20;
inline constexpr size_t largest_manifest = size_t{16} << 20;

struct Piece {
  uint64_t at = 0;  ///< In what it is a piece of.
  uint64_t bytes = 0;
  uint64_t offset = 0;  ///< Of its frame in the file,
  uint64_t stored = 0;  ///< and the frame's length.
};

/// Bytes that no piece covers were left out.
struct Data {
  uint64_t bytes = 0;
  std::deque<Piece> pieces = {};
};

struct Buffer {
  uint64_t address = 0;
  bool is_pinned = false;
  bool is_allocation = true;  ///< If not, it is freed memory, or the program's own mapping.
  Data data = {};

  Range range() const { return {address, data.bytes}; }
};

/// Device addresses that a kernel could touch without a fault.
struct Mapped {
  Range range;
  bool is_read_only = false;
};

/// A `__device__` variable, whose value is in a buffer.
struct Variable {
  std::string name;
  Range range;
};

struct Constant {
  std::string name;
  Data value = {};
};

struct Code {
  Data image;  ///< A cubin, a fat binary or PTX.
  std::vector<Variable> variables;
  std::deque<Constant> constants;
};

struct Launch {
  std::string kernel;  ///< As the code names it.
  uint64_t code = 0;   ///< An index.
  report::Shape grid{};
  report::Shape block{};
  report::Shape cluster{};  ///< All 0 unless the launch gave one.
  unsigned shared_bytes = 0;
  bool is_cooperative = false;
  std::vector<std::string> arguments = {};  ///< The bytes of each.
};

/// An array that lies over the buffer at `address`.
struct Array {
  uint64_t address = 0;
  std::string shape;  ///< A `CUDA_ARRAY3D_DESCRIPTOR`.
  unsigned levels = 1;
  unsigned level = 0;
};

/// A texture or a surface. The strings are the bytes of the driver's descriptors, with no handles in them.
struct Texture {
  uint64_t number = 0;
  std::string resource;
  std::string sampling;  ///< Empty for a surface.
  std::string view;      ///< May be empty.
  std::optional<Array> array = std::nullopt;
};

struct Manifest {
  report::Event event;
  std::string gpu;
  unsigned architecture = 0;  ///< 90 for sm_90.
  uint64_t stack_bytes = 0;
  uint64_t heap_bytes = 0;
  std::vector<Launch> launches;  ///< The likeliest first.
  bool has_all_suspects = true;
  std::deque<Code> codes;
  std::vector<Texture> textures;  ///< By number.
  std::vector<Range> reserved;
  std::vector<Mapped> mapped;
  std::deque<Buffer> buffers;
  std::vector<std::string> left_out;
  uint64_t data_bytes = 0;  ///< Of the frames ahead of the manifest's copy.
};

std::string to_text(const Manifest& manifest);

/// These throw `Malformed`. The first also checks the limits, and that the parts fit together.
Manifest parse_manifest(std::string_view text);

/// As much of a report's line as tells one fault from another.
report::Event parse_event(std::string_view line);

}  // namespace unstick::capture
