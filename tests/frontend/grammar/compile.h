// Compiles requests into grammars, for the real model's tokenizer.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "frontend/conversation/output_syntax.h"
#include "frontend/grammar/grammar.h"
#include "frontend/grammar/vocabulary_index.h"

namespace rekindle {

const std::shared_ptr<const VocabularyIndex>& RealIndex();

// Returns the grammar for a request with these JSON `members`, or null if the request needs none.
// Without a `prompt`, every property's name counts as mentioned in the prompt.
StatusOr<std::shared_ptr<const Grammar>> CompileRequest(
    std::string_view members, const OutputSyntax& syntax = {},
    std::optional<std::string> prompt = std::nullopt);
StatusOr<std::shared_ptr<const Grammar>> CompileSchema(std::string_view schema);

// Returns `pattern` once for each number from 0 up to `count`, with commas between. Each "%" in it
// stands for that number.
std::string Listed(int count, std::string_view pattern);

// Returns whether the grammar accepts `text` as a whole answer.
bool Matches(const Grammar& grammar, std::string_view text);

}  // namespace rekindle
