#include "capture/reader.hpp"

#include <fcntl.h>
#include <zstd.h>

#include "support/bytes.hpp"

namespace unstick::capture {
namespace {

namespace fs = std::filesystem;

/// Returns its size too. A pipe or a device has none.
std::pair<Descriptor, uint64_t> open_plain_file(const fs::path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  Descriptor file(error ? -1 : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && !error) error.assign(errno, std::generic_category());
  if (error) throw Malformed("its " + path.filename().string() + " can't be read: " + error.message());
  return {std::move(file), size};
}

std::string read_range(const Descriptor& file, Range range) {
  std::string bytes(range.size, '\0');
  if (std::cmp_not_equal(pread(file.get(), bytes.data(), bytes.size(), range.start), bytes.size()))
    throw Malformed("it is cut short");
  return bytes;
}

}  // namespace

Reader::Reader(fs::path path) {
  if (path.filename() == manifest_name) path.remove_filename();
  std::error_code error;
  fs::path latest;
  for (const fs::directory_entry& each : fs::directory_iterator(path.empty() ? "." : path, error)) {
    if (each.path().extension() == suffix) latest = std::max(latest, each.path());
  }
  if (error)
    throw Malformed(error == std::errc::not_a_directory ? "a capture is a directory" : error.message());
  if (!latest.empty() && !fs::exists(path / manifest_name))
    throw Malformed("name one of the captures in it, such as " + latest.string());
  const auto [manifest_file, length] = open_plain_file(path / manifest_name);
  if (length > largest_manifest) throw Malformed("its manifest is larger than 16 MiB");
  const std::string text = read_range(manifest_file, {0, length});
  manifest_ = parse_manifest(text);

  uint64_t size = 0;
  std::tie(file_, size) = open_plain_file(path / data_name);
  if (size <= manifest_.data_bytes) throw Malformed("its data is cut short");
  const Piece copy{0, length, manifest_.data_bytes, size - manifest_.data_bytes};
  if (copy.stored > ZSTD_compressBound(length) || read(copy) != text)
    throw Malformed("it has been cut short or altered");
}

std::string Reader::read(const Piece& piece) const {
  const std::string frame = read_range(file_, {piece.offset, piece.stored});
  std::string bytes(piece.bytes, '\0');
  if (ZSTD_decompress(bytes.data(), bytes.size(), frame.data(), frame.size()) != bytes.size())
    throw Malformed("it has been cut short or altered");
  return bytes;
}

std::string Reader::read(const Data& data) const {
  std::string bytes(data.bytes, '\0');
  for (const Piece& each : data.pieces) bytes.replace(each.at, each.bytes, read(each));
  return bytes;
}

}  // namespace unstick::capture
