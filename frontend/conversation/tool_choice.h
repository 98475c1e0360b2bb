#pragma once

#include <string_view>
#include <vector>

#include "frontend/json/request_field.h"

namespace rekindle {

// A function that a request lets the model call. It points into the request's body.
struct Tool {
  std::string_view name;
  RequestField parameters;  // The JSON Schema of the arguments, which may be absent.
  bool strict = false;      // Whether the arguments must be constrained to that schema.
};

// The tools that the answer to one request may call.
struct ToolChoice {
  std::vector<Tool> tools;
  bool required = false;   // Whether the answer must be a call.
  bool parallel = false;   // Whether the answer may have more than one call.
  bool is_subset = false;  // Whether the prompt may list other tools, which must not be called.
};

}  // namespace rekindle
