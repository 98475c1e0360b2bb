#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/token.h"
#include "frontend/tokenizer/tokenizer.h"

namespace rekindle {

// Sets or clears the bit of `token` in a mask of the layout that TokenConstraint describes. A token
// beyond the mask is ignored.
inline void SetTokenBit(std::span<uint32_t> mask, Token token, bool allowed) {
  if (token < 0 || token / 32 >= std::ssize(mask)) return;
  const uint32_t bit = 1U << (token % 32);
  mask[token / 32] = allowed ? mask[token / 32] | bit : mask[token / 32] & ~bit;
}

// A tokenizer's non-special tokens, arranged in tries so that computing a mask need not try each
// token. Immutable, so any number of threads may share one.
//
// "Plain text" is what a JSON string can hold without escapes: whole UTF-8 characters other than
// quotes, backslashes and those below U+0020. Most tokens are plain text. They are grouped by
// length, so that a string with enough room left can allow a whole group at once.
class VocabularyIndex {
 public:
  // A trie is a list of these in depth-first order.
  struct TrieNode {
    uint32_t depth = 0;  // The number of bytes before this one.
    uint32_t end = 0;    // The index of the first node that is not below this one.
    Token token = -1;    // The token that ends here, or -1.
    uint8_t byte = 0;
  };

  struct Group {
    // No token of the group has more characters than this. The last group holds the tokens that are
    // not plain text or are very long. Its `max_characters` exceeds the room in any string, so its
    // tokens are always tried through the trie.
    uint64_t max_characters = 0;
    std::vector<uint32_t> mask;
    std::vector<TrieNode> trie;
  };

  explicit VocabularyIndex(std::shared_ptr<const Tokenizer> tokenizer);

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  const std::vector<Group>& groups() const { return groups_; }
  size_t mask_words() const { return (tokenizer_->size() + 31) / 32; }
  size_t max_token_bytes() const { return max_token_bytes_; }

  // Returns the tokens that are all white space, in rising order.
  const std::vector<Token>& space_tokens() const { return space_tokens_; }

 private:
  std::shared_ptr<const Tokenizer> tokenizer_;
  std::vector<Group> groups_;
  std::vector<Token> space_tokens_;
  size_t max_token_bytes_ = 0;
};

}  // namespace rekindle
