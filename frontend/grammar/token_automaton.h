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

// Follows one grammar token by token and gives the mask of the tokens that may come next. It
// remembers the states and masks that it has computed, but is only a cache: each stream keeps its
// own position, so an automaton can be dropped between any two calls. Not thread-safe.
class TokenAutomaton {
 public:
  // The most GrammarMatcher steps that one token and the mask after it may take.
  static constexpr int64_t kMaxStepsPerMask = int64_t{1} << 23;
  // The most steps that all the tokens of one call may take. A call brings many tokens only when a
  // stream resumes on another engine.
  static constexpr int64_t kMaxStepsPerReplay = 8 * kMaxStepsPerMask;
  static constexpr size_t kMaxPositionBytes = size_t{256} << 10;
  // The remembered states are dropped when they outgrow the first of these limits, and the
  // remembered masks when they outgrow the second.
  static constexpr size_t kMaxStateBytes = size_t{16} << 20;
  static constexpr size_t kMaxMaskBytes = size_t{8} << 20;

  // The position after the tokens, and what may follow there.
  struct Next {
    GrammarMatcher::Position position;
    // One bit for each allowed token. It is valid until the automaton's next call.
    std::span<const uint32_t> mask;
    bool may_end = false;
    std::optional<uint32_t> max_space_tokens;  // See GrammarMatcher::MaxSpaceTokens().
  };

  // `grammar` and `index` must outlive this object.
  TokenAutomaton(const Grammar& grammar, const VocabularyIndex& index);

  // Follows `tokens` from `position`, or from the grammar's start if there is no position. Returns
  // kInvalidArgument if that exceeds a limit on steps or on the position's size. The automaton must
  // then be discarded.
  StatusOr<Next> Advance(const std::optional<GrammarMatcher::Position>& position,
                         std::span<const Token> tokens);

  size_t size_bytes() const { return matcher_.size_bytes() + mask_bytes(); }

 private:
  size_t mask_bytes() const { return masks_.size() * index_.mask_words() * sizeof(uint32_t); }

  // If the matcher has outgrown kMaxStateBytes, drops every state except `state`. Returns the id
  // that `state` has afterwards.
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
