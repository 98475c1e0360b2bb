#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/token.h"
#include "frontend/tokenizer/string_list.h"

namespace rekindle::tokenizing {

// Tables are indexed by id, so a stray huge id must not size them.
inline constexpr Token kMaxToken = (1 << 22) - 1;
inline constexpr Token kNoToken = -1;

// The model's tokens and their spellings, in both directions.
class Vocabulary {
 public:
  // `ids[i]`, in [0, kMaxToken], is spelled `spellings[i]`.
  static StatusOr<Vocabulary> Create(const StringList& spellings, std::span<const Token> ids);

  std::optional<Token> Find(std::string_view spelling) const {
    const Token token = slots_[SlotFor(spelling)];
    return token == kNoToken ? std::nullopt : std::optional(token);
  }

  // Empty for an id that names no token.
  std::string_view Spelling(Token token) const {
    return token >= 0 && token < size() ? spellings_[token] : std::string_view();
  }

  // One more than the largest id.
  int size() const { return spellings_.size(); }

  // Less than size() if ids are left out.
  int count() const { return count_; }

 private:
  // The slot that holds `spelling`, or the free one where it belongs.
  size_t SlotFor(std::string_view spelling) const;

  StringList spellings_;
  // A hash table that is at most half full. Ids alone take a fifth of the room of a map from views.
  std::vector<Token> slots_ = {kNoToken};
  int count_ = 0;
};

}  // namespace rekindle::tokenizing
