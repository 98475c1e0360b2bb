#pragma once

#include <string>
#include <vector>

namespace rekindle {

struct ToolCall {
  int index = 0;  // The call's position among the calls of its answer.
  std::string id;
  std::string name;
  std::string arguments;  // The text of a JSON object.
};

// A stretch of a model's answer, separated into its parts. Each text is valid UTF-8, and may be
// empty.
struct ParsedOutput {
  std::string text;
  std::string reasoning;
  std::vector<ToolCall> calls;
};

}  // namespace rekindle
