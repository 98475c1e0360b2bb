#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "core/base/status.h"

struct pcre2_real_code_8;

namespace rekindle::tokenizing {

// A compiled regular expression or literal by which a pre-tokenizer splits text. It never matches
// the empty string. Any number of threads may share one.
class Pattern {
 public:
  struct Match {
    size_t begin;
    size_t end;
  };

  // Hugging Face's `tokenizers` runs `regex` with Oniguruma, while we run it with PCRE2. Syntax
  // that the two read differently is rewritten, or else refused with an error that quotes it.
  static StatusOr<Pattern> FromRegex(std::string_view regex);
  static StatusOr<Pattern> FromLiteral(std::string_view text);

  // Returns the first match at or after byte `from` of `text`, which must be valid UTF-8. If there
  // is none, returns an empty match at the end of `text`.
  StatusOr<Match> Find(std::string_view text, size_t from) const;

 private:
  static StatusOr<Pattern> Compile(std::string_view source, unsigned options);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace rekindle::tokenizing
