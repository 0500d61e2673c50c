#include <fstream>
#include <random>

#include "capture/reader.hpp"
#include "capture/writer.hpp"
#include "scratch_directory.hpp"
#include "support/bytes.hpp"
#include "support/files.hpp"

extern "C" int check_manifest(const uint8_t* data, size_t size);

namespace unstick::capture {
namespace {

using CaptureFiles = InScratchDirectory;

std::string sample_file(const std::string& name) {
  return read_file(FIXTURES "/../replay/format_1.capture/" + name);
}

std::string everything_in(const std::string& path) {
  const Reader reader(path);
  std::string all;
  for (const Code& code : reader.manifest().codes) {
    all += reader.read(code.image);
    for (const Constant& each : code.constants) all += reader.read(each.value);
  }
  for (const Buffer& buffer : reader.manifest().buffers) {
    for (const Piece& each : buffer.data.pieces)
      all += each.bytes < largest_piece ? reader.read(each).substr(0, 4096) : "";
  }
  return all;
}

TEST_F(CaptureFiles, WhatIsWrittenIsReadBack) {
  std::string image(largest_piece + 300'000, 'x');
  for (size_t at = 0; at < image.size(); at += 4099) image[at] = static_cast<char>(at);
  Manifest manifest;
  manifest.launches.push_back({.kernel = "a \"name\" ../", .arguments = {std::string("\0\xff", 2), ""}});
  Writer writer("in/two");
  writer.add_whole(manifest.codes.emplace_back().image, image);
  const Reader reader(writer.finish(manifest));
  EXPECT_TRUE(reader.read(reader.manifest().codes.at(0).image) == image);
  EXPECT_EQ(reader.manifest().launches.at(0).kernel, manifest.launches[0].kernel);
  EXPECT_EQ(reader.manifest().launches.at(0).arguments, manifest.launches[0].arguments);
}

TEST_F(CaptureFiles, OneThatIsNotFinishedLeavesNothing) {
  {
    Data data;
    Writer writer(".");
    writer.add_whole(data, std::string(1 << 20, 'x'));
  }
  EXPECT_TRUE(std::filesystem::is_empty("."));
}

TEST_F(CaptureFiles, AChangedByteIsRefusedOrChangesNothing) {
  std::map<std::string, std::string> files{{data_name, sample_file(data_name)},
                                           {manifest_name, sample_file(manifest_name)}};
  for (const auto& [name, bytes] : files) std::ofstream(name) << bytes;
  const std::string wanted = everything_in(".");
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  int refused = 0;
  for (const auto& [name, whole] : files) {
    for (int i = 0; i < 100; ++i) {
      std::string changed = whole;
      changed[random() % changed.size()] ^= static_cast<char>(1 + random() % 255);
      std::ofstream(name) << changed;
      try {
        EXPECT_TRUE(everything_in(".") == wanted);
      } catch (const Malformed&) {
        ++refused;
      }
    }
    std::ofstream(name) << whole;
  }
  EXPECT_GT(refused, 150);
}

TEST(CaptureManifest, WithOtherNumbersIsRefusedOrReadsBack) {
  const std::string whole = sample_file(manifest_name);
  const std::array others{"0", "9", "-", "99999999999999999999", "4294967296", "1e9", "f", ""};
  std::mt19937 random(2);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int i = 0; i < 300; ++i) {
    std::string text = whole;
    text.replace(text.find_last_of("0123456789", 20 + random() % text.size()), 1,
                 others.at(random() % others.size()));
    EXPECT_NO_THROW(check_manifest(reinterpret_cast<const uint8_t*>(text.data()), text.size())) << text;
  }
}

}  // namespace
}  // namespace unstick::capture
