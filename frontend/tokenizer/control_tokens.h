#pragma once

#include <cstddef>
#include <vector>

#include "core/token.h"
#include "frontend/tokenizer/authored_text.h"

namespace rekindle {

// The added tokens that give a prompt its structure, such as <|im_start|>. For each, it records
// which authors may produce the token by writing its spelling. From any other author the spelling
// is plain text, so a client cannot forge a turn. Once filled, any number of threads may read it.
class ControlTokens {
 public:
  // Lets only text by `author`, or by a more trusted author, become `token`.
  void Add(Token token, Author author) {
    const auto index = static_cast<size_t>(token);
    if (index >= least_trusted_.size()) least_trusted_.resize(index + 1, Author::kClient);
    least_trusted_[index] = author;
  }

  bool MayWrite(Author author, Token token) const {
    const auto index = static_cast<size_t>(token);
    return index >= least_trusted_.size() || author <= least_trusted_[index];
  }

  bool Contains(Token token) const { return !MayWrite(Author::kClient, token); }

 private:
  // The least trusted author who may write each token, indexed by token id.
  std::vector<Author> least_trusted_;
};

}  // namespace rekindle
