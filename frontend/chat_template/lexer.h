#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"

namespace rekindle::jinja {

struct Token {
  enum class Kind {
    kText,    // The literal text between tags.
    kSymbol,  // An operator, a bracket, or a tag's start or end.
    kName,
    kString,  // A string literal, with its escapes resolved.
    kInteger,
    kReal,
    kEnd,
  };

  Kind kind;
  std::string text;
  int line;
};

// Splits a template into tokens, the last of which is kEnd. It drops comments, and the white space
// that Jinja's trim_blocks, lstrip_blocks and `-` remove. An error's message starts with "line N".
StatusOr<std::vector<Token>> Tokenize(std::string_view source);

}  // namespace rekindle::jinja
