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

// An entry of the file's `added_tokens`. It is searched for in the text before BPE runs.
struct AddedToken {
  Token id = 0;
  // The text to search for, which is never empty. If `normalized` is set, it has been normalised.
  std::string text;
  bool normalized = false;   // Whether to search the normalised text instead of the raw text.
  bool single_word = false;  // Whether a match next to a letter or digit is ignored.
  bool lstrip = false;       // Whether the token absorbs the white space before it.
  bool rstrip = false;       // Whether the token absorbs the white space after it.
  bool special = false;
};

// Finds the added tokens in a text. The leftmost match wins, and of the matches that start there,
// the longest. Once all tokens have been added, any number of threads may call Split().
class AddedTokenFinder {
 public:
  // Returns whether a match of the token is accepted. The match is a view into the searched text.
  using Filter = absl::FunctionRef<bool(Token, std::string_view)>;

  void Add(const AddedToken& token);
  const std::vector<AddedToken>& tokens() const { return tokens_; }

  // Appends the added tokens of `text` to `out`, and calls `on_text` for each stretch of text
  // between them, in order. The second argument of `on_text` says whether the stretch starts
  // `text`.
  Status Split(std::string_view text, Filter counts,
               absl::FunctionRef<Status(std::string_view, bool)> on_text,
               std::vector<Token>& out) const;

 private:
  const AddedToken* LongestAtStart(std::string_view text, Filter counts) const;

  std::vector<AddedToken> tokens_;
  // The tokens' texts form a trie whose root is node 0. This maps a node and a byte to the child
  // node.
  absl::flat_hash_map<std::pair<int, int>, int> children_;
  std::vector<int> token_at_node_ = {-1};  // For each node, an index into `tokens_`, or -1.
  std::bitset<256> first_bytes_;
};

}  // namespace rekindle::tokenizing
