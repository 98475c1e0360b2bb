#pragma once

#include <cstddef>
#include <vector>

#include "core/token.h"
#include "frontend/tokenizer/authored_text.h"

namespace rekindle {

// The added tokens that give a prompt its structure, and whose text may spell each of them.
class ControlTokens {
 public:
  // Only text by `author`, or by a more trusted one, makes `token`.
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
  std::vector<Author> least_trusted_;  // By id.
};

}  // namespace rekindle
