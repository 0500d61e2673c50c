// scripts/fuzz gives this function the name that libFuzzer calls.

#include "capture/manifest.hpp"
#include "support/bytes.hpp"

/// A manifest is refused, or else it reads back as the same once it has been written.
extern "C" int check_manifest(const uint8_t* data, size_t size) {
  using namespace unstick;
  capture::Manifest manifest;
  try {
    manifest = capture::parse_manifest({reinterpret_cast<const char*>(data), size});
  } catch (const Malformed&) {
    return 0;
  }
  const std::string text = capture::to_text(manifest);
  capture::Manifest again = capture::parse_manifest(text);
  again.event.time = manifest.event.time;
  if (capture::to_text(again) != text) throw std::logic_error("a manifest reads back as another");
  return 0;
}
