#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"

namespace rekindle::jinja {

struct Token {
  enum class Kind {
    kText,    // What stands between tags.
    kSymbol,  // An operator, a bracket, or a tag's start or end.
    kName,
    kString,  // Its escapes are resolved.
    kInteger,
    kReal,
    kEnd,
  };

  Kind kind;
  std::string text;
  int line;
};

// Drops comments and the white space that trim_blocks, lstrip_blocks and `-` remove. The last token
// is kEnd. An error starts with "line N".
StatusOr<std::vector<Token>> Tokenize(std::string_view source);

}  // namespace rekindle::jinja
