#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "frontend/grammar/grammar_matcher.h"
#include "frontend/grammar/vocabulary_index.h"

namespace rekindle {

// Follows one grammar token by token, and remembers the states and masks that it has computed. It
// is only a cache: each stream keeps its own position, so an automaton can be dropped between any
// two calls. Not thread-safe.
class TokenAutomaton {
 public:
  // The most Matcher steps that one token and the mask after it may take.
  static constexpr int64_t kMaxStepsPerMask = int64_t{1} << 23;
  // The most that all the tokens of one call may take. Only a resumed stream brings many.
  static constexpr int64_t kMaxStepsPerReplay = 8 * kMaxStepsPerMask;
  static constexpr size_t kMaxPositionBytes = size_t{256} << 10;
  // Before a token, states past the first limit are forgotten, and masks past the second.
  static constexpr size_t kMaxStateBytes = size_t{16} << 20;
  static constexpr size_t kMaxMaskBytes = size_t{8} << 20;

  // What may come next.
  struct Next {
    GrammarMatcher::Position position;
    std::span<const uint32_t> mask;  // Valid until the automaton's next call.
    bool may_end = false;
    std::optional<uint32_t> max_space_tokens;  // As Matcher::MaxSpaceTokens().
  };

  // Both must outlive this.
  TokenAutomaton(const Grammar& grammar, const VocabularyIndex& index);

  // Follows `tokens` from `position`, or from the grammar's start if there is none. Returns
  // kInvalidArgument past one of the bounds above, and must then be discarded.
  StatusOr<Next> Advance(const std::optional<GrammarMatcher::Position>& position,
                         std::span<const Token> tokens);

  size_t size_bytes() const { return matcher_.size_bytes() + mask_bytes(); }

 private:
  size_t mask_bytes() const { return masks_.size() * index_.mask_words() * sizeof(uint32_t); }

  // Forgets all states but `state` if there are too many. Returns the number that it has then.
  GrammarMatcher::State DropStatesIfLarge(GrammarMatcher::State state);
  GrammarMatcher::State AfterToken(GrammarMatcher::State state, Token token);
  std::span<const uint32_t> MaskOf(GrammarMatcher::State state);
  void AllowMatches(GrammarMatcher::State state, std::span<const VocabularyIndex::TrieNode> trie,
                    std::span<uint32_t> mask);

  const Grammar& grammar_;
  const VocabularyIndex& index_;
  GrammarMatcher matcher_;
  absl::flat_hash_map<GrammarMatcher::State, std::vector<uint32_t>> masks_;
};

}  // namespace rekindle
