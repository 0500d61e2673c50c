#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

namespace unstick {

/// Runs each test in an empty directory of its own.
class InScratchDirectory : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "unstick-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    directory_ = std::filesystem::canonical(pattern);
    std::filesystem::current_path(directory_);
  }

  void TearDown() override {
    std::filesystem::current_path(before_);
    std::filesystem::remove_all(directory_);
  }

  std::string directory_;

 private:
  std::filesystem::path before_ = std::filesystem::current_path();
};

}  // namespace unstick
