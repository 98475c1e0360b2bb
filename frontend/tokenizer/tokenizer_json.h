#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/token.h"
#include "frontend/tokenizer/string_list.h"

namespace rekindle::tokenizing {

// `model.vocab` and `model.merges`, which as JSON values would take tens of times the room.
struct ModelTables {
  StringList spellings;
  std::vector<Token> ids;  // One for each spelling, in [0, kMaxToken].
  StringList merges;       // The left and the right spelling of each merge in turn.
  Status status;           // The first malformed entry. Other kinds of model have other tables.
};

// Parses a tokenizer.json, moving those two into `tables` as they go by.
StatusOr<nlohmann::json> ParseTokenizerJson(std::string_view json, ModelTables& tables);

}  // namespace rekindle::tokenizing
