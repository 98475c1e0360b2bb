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

// The largest token id that a file may use. Tables are indexed by id, so one stray huge id would
// otherwise make them huge.
inline constexpr Token kMaxToken = (1 << 22) - 1;
inline constexpr Token kNoToken = -1;

// Maps the BPE model's tokens to their spellings and back. Immutable, so any number of threads may
// share one.
class Vocabulary {
 public:
  // The token `ids[i]`, which must be from 0 to kMaxToken, is spelled `spellings[i]`.
  static StatusOr<Vocabulary> Create(const StringList& spellings, std::span<const Token> ids);

  std::optional<Token> Find(std::string_view spelling) const {
    const Token token = slots_[SlotFor(spelling)];
    return token == kNoToken ? std::nullopt : std::optional(token);
  }

  // Returns an empty text if no token has that id.
  std::string_view Spelling(Token token) const {
    return token >= 0 && token < size() ? spellings_[token] : std::string_view();
  }

  // Returns one more than the largest id.
  int size() const { return spellings_.size(); }

  // Returns the number of tokens, which is less than size() if the ids have gaps.
  int count() const { return count_; }

 private:
  // Returns the slot that holds `spelling`, or else the free slot where it belongs.
  size_t SlotFor(std::string_view spelling) const;

  StringList spellings_;
  // An open-addressing hash table of token ids, which is at most half full. It takes a fifth of the
  // memory of a map from string views to ids.
  std::vector<Token> slots_ = {kNoToken};
  int count_ = 0;
};

}  // namespace rekindle::tokenizing
