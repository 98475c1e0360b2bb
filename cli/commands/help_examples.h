// The examples that end each `--help`.
#pragma once

#include <string_view>
#include <vector>

namespace rekindle {

struct Example {
  std::string_view purpose;
  std::string_view words;  // The command line after the program's name.
};

// Returns the examples of a command such as "serve" or "cache gc". The first one also appears in
// `rekindle --help`.
std::vector<Example> ExamplesOf(std::string_view command);

}  // namespace rekindle
