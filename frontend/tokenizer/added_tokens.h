#pragma once

#include <bitset>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "core/base/status.h"
#include "core/token.h"

namespace rekindle::tokenizing {

// A token that is looked for in the text itself, ahead of the model.
struct AddedToken {
  Token id = 0;
  std::string text;          // Never empty. Already normalised if `normalized`.
  bool normalized = false;   // It is looked for in normalised text.
  bool single_word = false;  // It does not count next to a letter or digit.
  bool lstrip = false;       // It takes the white space before it.
  bool rstrip = false;       // It takes the white space after it.
  bool special = false;
};

// Finds added tokens: the leftmost first, and the longest of those that start there.
class AddedTokenFinder {
 public:
  // Says whether a spelling of the token, which is a view into the searched text, counts.
  using Filter = absl::FunctionRef<bool(Token, std::string_view)>;

  void Add(const AddedToken& token);
  const std::vector<AddedToken>& tokens() const { return tokens_; }

  // Appends the tokens in `text` to `out`, and in their order calls `on_text` for the text between
  // them, saying whether that is the start of `text`.
  Status Split(std::string_view text, Filter counts,
               absl::FunctionRef<Status(std::string_view, bool)> on_text,
               std::vector<Token>& out) const;

 private:
  const AddedToken* LongestAtStart(std::string_view text, Filter counts) const;

  std::vector<AddedToken> tokens_;
  // A trie of bytes, with node 0 as its root.
  absl::flat_hash_map<std::pair<int, int>, int> children_;
  std::vector<int> token_at_node_ = {-1};  // An index into `tokens_`, or -1.
  std::bitset<256> first_bytes_;
};

}  // namespace rekindle::tokenizing
