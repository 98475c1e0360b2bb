// The examples that end each `--help`.
#pragma once

#include <string_view>
#include <vector>

namespace rekindle {

struct Example {
  std::string_view purpose;
  std::string_view words;  // What follows the program's name.
};

// Those of a command such as "serve" or "cache gc". The first also stands in the program's own
// help.
std::vector<Example> ExamplesOf(std::string_view command);

}  // namespace rekindle
