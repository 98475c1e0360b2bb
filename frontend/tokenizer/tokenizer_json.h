#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/token.h"
#include "frontend/tokenizer/string_list.h"

namespace rekindle::tokenizing {

// The file's `model.vocab` and `model.merges` in a compact form. As JSON values they would take
// tens of times as much memory.
struct ModelTables {
  StringList spellings;
  std::vector<Token> ids;  // The id of each spelling, from 0 to kMaxToken.
  StringList merges;       // The left and the right spelling of each merge in turn.
  // The error for the first malformed entry. The caller reports it only once it knows that the
  // model is BPE, because other kinds of model lay these tables out differently.
  Status status;
};

// Parses a tokenizer.json. The vocabulary and the merges go to `tables` and are left out of the
// result.
StatusOr<nlohmann::json> ParseTokenizerJson(std::string_view json, ModelTables& tables);

}  // namespace rekindle::tokenizing
