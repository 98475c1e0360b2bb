#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "core/base/status.h"

struct pcre2_real_code_8;

namespace rekindle::tokenizing {

// A pattern that never matches the empty string. Any number of threads may share one.
class Pattern {
 public:
  struct Match {
    size_t begin;
    size_t end;
  };

  // `tokenizers` runs `regex` on Oniguruma and we on PCRE2. Syntax that the two read differently
  // is rewritten, or refused by name.
  static StatusOr<Pattern> FromRegex(std::string_view regex);
  static StatusOr<Pattern> FromLiteral(std::string_view text);

  // The first match in `text`, which is valid UTF-8, from byte `from` on. With none, an empty
  // match at the end.
  StatusOr<Match> Find(std::string_view text, size_t from) const;

 private:
  static StatusOr<Pattern> Compile(std::string_view source, unsigned options);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace rekindle::tokenizing
