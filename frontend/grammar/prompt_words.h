#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace rekindle {

// Says whether a prompt mentions the name of a schema's property. Not thread-safe.
class PromptWords {
 public:
  // `read_text` is called at most once, when the text is first needed.
  explicit PromptWords(std::function<std::string()> read_text) : read_text_(std::move(read_text)) {}

  // Returns whether the prompt has every word of `name`, ignoring case. A word is a run of ASCII
  // letters and digits, or one character beyond ASCII. So "First name" mentions `first_name`.
  bool Mentions(std::string_view name);

 private:
  const std::function<std::string()> read_text_;
  std::optional<absl::flat_hash_set<std::string>> words_;
};

}  // namespace rekindle
