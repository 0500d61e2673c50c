#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "support/descriptor.hpp"

namespace unstick::cli {

/// A file with no name, which child processes inherit. Nothing is left behind, however they end.
class ScratchFile {
 public:
  ScratchFile();

  int descriptor() const { return file_.get(); }
  std::string path() const;
  std::vector<std::string> lines() const;

 private:
  Descriptor file_;
};

struct ChildOutcome {
  std::string failure;  ///< Such as "exited with status 3". Empty if it exited with 0.
  std::vector<std::string> output;
  std::vector<std::string> errors;
};

/// Runs this program again, in this environment, and kills it if it outlasts `patience`.
ChildOutcome run_self(std::vector<std::string> arguments, std::chrono::seconds patience);

}  // namespace unstick::cli
