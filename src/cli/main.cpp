#include <cstdio>
#include <exception>

#include "cli/command_line.hpp"
#include "cli/failure.hpp"
#include "report/publish.hpp"

int main(int argc, char** argv) {
  using namespace unstick;
  try {
    const cli::Request request = cli::parse_command_line({argv, argv + argc});
    if (const auto* run = std::get_if<cli::Run>(&request)) cli::execute(*run);
    std::fputs(std::get<cli::Print>(request).text.c_str(), stdout);
    return 0;
  } catch (const cli::Failure& failure) {
    report::say(failure.what());
    return static_cast<int>(failure.status);
  } catch (const std::exception& error) {
    report::say(error.what());
    return static_cast<int>(cli::Status::refused);
  }
}
