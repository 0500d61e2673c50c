#pragma once

#include <filesystem>

#include "capture/manifest.hpp"
#include "support/descriptor.hpp"

namespace unstick::capture {

/// An open capture. It reads two files of fixed names, and takes no path from either. Whatever can fail
/// throws `Malformed`, whose text says what is wrong with the capture.
class Reader {
 public:
  /// `path` is the capture's directory, or its manifest.
  explicit Reader(std::filesystem::path path);

  const Manifest& manifest() const { return manifest_; }

  std::string read(const Piece& piece) const;

  /// For code and constants, which are whole.
  std::string read(const Data& data) const;

 private:
  Descriptor file_;
  Manifest manifest_;
};

}  // namespace unstick::capture
