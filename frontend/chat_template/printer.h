// Converts template values to text exactly as Python does.
#pragma once

#include <optional>

#include "core/base/status.h"
#include "frontend/chat_template/heap.h"
#include "frontend/chat_template/value.h"

namespace rekindle::jinja {

// Returns Python's str(value). A value that Python would print with its address, such as a
// generator, is an error.
StatusOr<Text> ToText(Heap& heap, const Value& value);

// The arguments of json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator{", "};
  Text key_separator{": "};
};

StatusOr<Text> ToJson(Heap& heap, const Value& value, const JsonStyle& style);

}  // namespace rekindle::jinja
